"""The small networks of MXNet's MNIST examples, each up to its last dense layer."""

from session.graph.symbol import Symbol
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


SMALL = {"lenet": lenet, "mlp": mlp, "convnet": convnet, "fc_simple": fc_simple}
