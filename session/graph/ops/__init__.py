"""Operators, filed by kind. Each is its attributes, its shape rule and its gradient."""
