"""Trained weights, opened for use with their own head."""

from typing import Any

from experiments.settings.resolving import check_size, input_shape, notes_that_hold, with_overrides
from experiments.settings.uses import TrainedModel
from experiments.terminal.screen import Screen
from session import ModelInfo
from zoo.predicting import Predictor, network_of
from zoo.weights.opening import Pretrained


class Trained(Predictor):
    """A `Predictor` with the input that the flags give it, which shows what had to be assumed."""

    def __init__(self, settings: TrainedModel, screen: Screen, **options: Any) -> None:
        with screen.busy(f"Opening {settings.weights}"):
            super().__init__(settings.weights, model=settings.model, **options)
        self.network = network_of(self)
        if not self._stated.preprocessing:
            screen.note(*notes_that_hold(self.network, settings))
        self.preprocessing = with_overrides(self.preprocessing, settings)
        self.input_shape = input_shape(self.preprocessing)
        check_size(self.network, self.preprocessing)

    def _opened(self, weights: Pretrained) -> None:
        self.source = weights.source
        self._stated = weights.info or ModelInfo()

    @property
    def info(self) -> ModelInfo:
        """What the weights say of themselves, and what has been found out or given since."""
        network = self.network
        found = {
            "input_shape": self.input_shape,
            "preprocessing": self.preprocessing,
            "classes": self.classes,
            "task": network.task,
            "thresholds": self.thresholds,
            "target": network.classes[0] if self.task == "number" else None,
        }
        return self._stated.model_copy(update=found)
