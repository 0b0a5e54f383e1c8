"""The code that Numba compiles.

A kernel takes a job record, a task number and its thread's scratch memory. Sizes are fields of the
job, so a kernel compiles once a machine. Nothing is bounds-checked: the plans make every offset
valid, and every buffer ends with a spare vector because loads are always whole.
"""
