"""The ready-made training loop."""
