"""Which parts of a picture a network's answer rests on: class activation maps for any graph."""

import math

import numpy as np

from session.base.arrays import Array
from session.config import Config
from session.errors import GraphError
from session.graph.op import Pair
from session.graph.symbol import Graph
from session.models.session import LoneSession, load_arrays
from zoo.assembly import Assembly
from zoo.structure.maps import attention_keys, last_maps, tail_from

_MOST_DETAILS_ACROSS = 7  # finer ones are mostly noise


class Evidence:
    """Gradient times value at the network's last maps, summed over the channels.

    Under mean pooling and a dense layer, that is each place's exact share of a logit. A class token
    that is worked out alone is traced to the values that it attends to; one that is read beside
    the patches has no place. The shares of several maps are in one unit, and so add up. Only what
    follows the maps is differentiated, and by the reference kernels, which need no compiling.
    """

    def __init__(self, network: Assembly, config: Config) -> None:
        """`config` has the input's shape, and the device for the forward pass."""
        self._network = network
        self._grids = last_maps(network.logits, network.input_name, config.data[network.input_name])
        if not self._grids:
            raise GraphError("No layer of the network has a value for each part of a picture.")
        self._body = self._loaded(Graph.of(network.logits), config)

    def flops(self) -> int:
        """The arithmetic that a whole batch takes."""
        return self._body.plan().flops

    def maps(self, images: Array, directions: Array) -> Array:
        """What each pixel's surroundings add to `directions[n] @ logits[n]`: (N, H, W)."""
        network, names = self._network, tuple(self._grids)
        found = self._body.forward_only({network.input_name: images}, names)
        values = dict(zip(names, found, strict=True))
        graph = tail_from(network.logits, names)
        config = Config(
            data={name: value.shape for name, value in values.items()},
            fixed_params=tuple(graph.parameters),
            input_grads=names,
            context="cpu",
            backend="reference",
        )
        tail = self._loaded(graph, config)
        tail.forward_train(values)
        gradients = tail.backward([directions])
        total = np.zeros((len(images), *images.shape[2:]), np.float32)
        for name in sorted(self._grids.keys() - attention_keys(graph)):
            grid = self._grids[name]
            down, across = map(_spreading, grid, images.shape[2:])
            total += down @ _by_place(gradients[name] * values[name], grid) @ across.T
        return total

    def _loaded(self, graph: Graph, config: Config) -> LoneSession:
        session = LoneSession(graph.outputs, config)
        arrays = {name: self._network.arrays[name] for name in graph.parameters}
        load_arrays(session, arrays, source=self._network.title)
        return session


def _by_place(shares: Array, grid: Pair) -> Array:
    """(N, rows, columns), times their number, so that it does not matter how fine a grid is."""
    cells = math.prod(grid)
    sums = shares.sum(axis=1) if shares.ndim == 4 else shares[:, -cells:].sum(axis=2)
    return np.asarray(cells * sums.reshape(-1, *grid))


def _spreading(places: int, side: int) -> Array:
    """(pixels, places): linear interpolation, which also smooths places that lie close."""
    centres = (np.arange(places) + 0.5) * side / places
    pixels = np.clip(np.arange(side) + 0.5, centres[0], centres[-1])
    reach = side / min(places, _MOST_DETAILS_ACROSS)
    weights = np.maximum(1 - np.abs(pixels[:, None] - centres) / reach, 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
