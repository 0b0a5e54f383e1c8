"""Stored weights and checkpoints."""
