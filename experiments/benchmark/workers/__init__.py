"""The processes that are timed, one module for each program.

A peer may live in another Python, as old as 3.9, that lacks this project. So this package is run
from a copy, its imports are relative, and only `ours` imports anything outside it but NumPy and
its own peer.
"""
