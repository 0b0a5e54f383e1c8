"""The two public models, `Session` and `Chain`."""
