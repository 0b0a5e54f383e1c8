"""Frozen backbones' features, and heads that are fitted to them in closed form."""
