"""Ready-made networks, their published weights, and presets for fine-tuning them."""

from zoo.catalog import build, names
from zoo.predicting import Predictor
from zoo.structure.freezing import freeze
from zoo.weights.loading import load_weights

__all__ = ["Predictor", "build", "freeze", "load_weights", "names"]
