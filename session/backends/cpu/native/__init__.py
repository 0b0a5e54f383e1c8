"""The machinery under the kernels: vectors, job records, compilation and threads."""
