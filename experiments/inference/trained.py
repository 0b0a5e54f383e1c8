"""Trained weights, opened for use with their own head."""

from dataclasses import dataclass

from experiments.settings.resolving import check_size, input_shape, notes_that_hold, with_overrides
from experiments.settings.uses import TrainedModel
from experiments.terminal.screen import Screen
from session.data import Preprocessing
from session.errors import WeightsError
from zoo.assembly import Assembly, assemble, check_model
from zoo.weights.opening import open_weights


@dataclass(frozen=True)
class Trained:
    """`classes` is empty for a network that gives an embedding, or the values of a regression."""

    source: str
    network: Assembly
    preprocessing: Preprocessing
    input_shape: tuple[int, int, int]
    classes: tuple[str, ...]


def open_trained(settings: TrainedModel, screen: Screen) -> Trained:
    """Shows what had to be assumed about weights that do not state their input."""
    if settings.model:
        check_model(settings.model)
    source = settings.weights
    with screen.busy(f"Opening {source}"):
        weights = open_weights(source)
        network = assemble(settings.model, weights, classes=None)
    if network.preprocessing is None:
        raise WeightsError(f"{source}: the network's input, {network.input_shape}, is no image.")
    if not (weights.info and weights.info.preprocessing):
        screen.note(*notes_that_hold(network, settings))
    preprocessing = with_overrides(network.preprocessing, settings)
    check_size(network, preprocessing)
    classes = () if network.ending == "values" else network.classes
    return Trained(weights.source, network, preprocessing, input_shape(preprocessing), classes)
