"""Runs that train a model's last layer alone, and keep what it knew of classes that they lack."""
