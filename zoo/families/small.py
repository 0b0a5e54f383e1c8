"""The small networks of MXNet's MNIST examples, each up to its last dense layer."""

from collections.abc import Callable, Iterator

from session.graph.symbol import Graph, Symbol
from session.layers import (
    batch_norm,
    conv2d,
    dense,
    dropout,
    flatten,
    leaky_relu,
    max_pool,
    relu,
    tanh,
)
from zoo.blocks import numbered
from zoo.family import HEAD, OWN_NAMES, Clues, Family, Naming, Network, Reading

#: The layers with parameters, in order, as the examples name them.
EXAMPLE_LAYERS = {
    "lenet": ("convolution0", "convolution1", "fullyconnected0", "fullyconnected1"),
    "mlp": ("fc1", "fc2", "fc3"),
    "convnet": ("conv1", "batchnorm0", "conv2", "batchnorm1", "conv3", "fc"),
    "fc_simple": ("fc1", "fc2"),
}


def lenet(x: Symbol, eps: float | None = None) -> Symbol:
    name = numbered("features")
    for filters in (20, 50):
        x = tanh(conv2d(x, filters, 5, name=next(name)), name=next(name))
        x = max_pool(x, 2, name=next(name))
    x = flatten(x, name=next(name))
    return tanh(dense(x, 500, name=next(name)), name=next(name))


def mlp(x: Symbol, eps: float | None = None) -> Symbol:
    name = numbered("features")
    for units in (128, 64):
        x = relu(dense(x, units, name=next(name)), name=next(name))
    return x


def convnet(x: Symbol, eps: float | None = None) -> Symbol:
    """The slope, eps and `fix_gamma` are MXNet's defaults."""
    name = numbered("features")
    x = leaky_relu(conv2d(x, 128, 5, name=next(name)), 0.25, name=next(name))
    for filters in (256, 512):
        x = batch_norm(x, eps=1e-3 if eps is None else eps, fix_gamma=True, name=next(name))
        x = leaky_relu(conv2d(x, filters, 5, stride=2, name=next(name)), 0.25, name=next(name))
    # The example drops out the logits themselves, which hides the true class half of the time.
    return dropout(x, 0.5, name=next(name))


def fc_simple(x: Symbol, eps: float | None = None) -> Symbol:
    name = numbered("features")
    x = relu(dense(x, 128, name=next(name)), name=next(name))
    return dropout(x, 0.5, name=next(name))


def _family(features: Callable[[Symbol, float | None], Symbol]) -> Family:
    name, network = features.__name__, Network(features, (1, 28, 28))
    notes = (f"Assumed the activations of {name}, which the shapes do not show.",)

    def readings(clues: Clues) -> Iterator[Reading]:
        graph, theirs = Graph.of(dense(network.body(), 1, name=HEAD)), EXAMPLE_LAYERS[name]
        ours = dict.fromkeys(use.layer.name for use in graph.parameters.values())
        layers = dict(zip(ours, theirs, strict=True))
        example = Naming("MXNet's examples", "module", lambda graph: layers, theirs[-1], "_")
        for naming in (OWN_NAMES, example):
            # So few layers say little, so nothing may be left over.
            if clues.arrays.keys() <= set(naming.table(graph).values()):
                yield Reading(network, naming, notes=notes)

    return Family(name, {name: network}, readings)


FAMILIES = [_family(features) for features in (lenet, mlp, convnet, fc_simple)]
