"""Passes that turn a graph into a `Program`."""
