"""The GPU backend: cuDNN's convolutions and our own CUDA C kernels, on CuPy's arrays.

Only `libraries` imports CuPy and cuDNN, and only when a device is opened. So a program can be
planned with neither of them.
"""
