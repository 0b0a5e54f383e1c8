"""Declarative, typed training of convolutional networks."""
