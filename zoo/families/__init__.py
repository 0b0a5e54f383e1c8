"""The architectures, one module or folder a family."""
