"""Networks as values: symbols, operators and their gradients. Nothing here holds an array."""
