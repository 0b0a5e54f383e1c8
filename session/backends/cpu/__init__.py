"""The Numba backend.

`native` compiles and runs kernels, `kernels` holds them, and `plans` fits them to shapes.
"""
