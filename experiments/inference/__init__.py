"""Putting trained weights to use."""
