"""Ready-made networks, their published weights, and presets for fine-tuning them."""

from zoo.catalog import build, names
from zoo.freezing import freeze

__all__ = ["build", "freeze", "names"]
