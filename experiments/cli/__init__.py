"""Flags go in, and an exit status comes out."""
