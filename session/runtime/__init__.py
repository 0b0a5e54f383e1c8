"""One bound network that runs steps, on all of its devices."""
