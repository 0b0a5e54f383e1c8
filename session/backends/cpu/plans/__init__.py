"""Turns instructions into launches: picks algorithms and block sizes, and builds index tables."""
