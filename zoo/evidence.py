"""Which parts of a picture a network's answer rests on: class activation maps for any graph."""

import math

import numpy as np
from PIL import Image

from session.base.arrays import Array
from session.config import Config
from session.errors import GraphError
from session.graph.op import Pair, Shape
from session.graph.symbol import Graph
from session.models.session import LoneSession, load_arrays
from zoo.assembly import Assembly
from zoo.structure.maps import attention_keys, last_maps, tail_from

_MOST_CELLS_ACROSS = 32  # single pixels would be noise


class Evidence:
    """Gradient times value at the network's last maps, summed over the channels.

    Under mean pooling and a dense layer, that is each place's exact share of a logit. A class token
    is traced through the values that it last attended to. The shares of several maps are in one
    unit, and so add up. Only what follows the maps is differentiated, and by the reference
    kernels, so that no gradient's kernel has to be compiled.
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
        """What each pixel's surroundings add to `directions[n] @ logits[n]`: (N, H, W).

        A map's mean over the picture is the sum of the shares.
        """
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
            shares = _by_place(gradients[name] * values[name], self._grids[name])
            total += [_spread(one, images.shape[2:]) for one in shares]
        return total

    def _loaded(self, graph: Graph, config: Config) -> LoneSession:
        session = LoneSession(graph.outputs, config)
        arrays = {name: self._network.arrays[name] for name in graph.parameters}
        load_arrays(session, arrays, source=self._network.title)
        return session


def _by_place(shares: Array, grid: Pair) -> Array:
    """(N, H, W). A class token comes before the patches, and has no place."""
    if shares.ndim == 4:
        return np.asarray(shares.sum(axis=1))
    return np.asarray(shares[:, -math.prod(grid) :].sum(axis=2)).reshape(-1, *grid)


def _spread(shares: Array, size: Shape) -> Array:
    """A grid's shares as a smooth density, which does not depend on how fine the grid is."""
    density = Image.fromarray(shares * shares.size)
    width, height = (min(side, _MOST_CELLS_ACROSS) for side in density.size)
    coarse = density.resize((width, height), Image.Resampling.BOX)
    return np.asarray(coarse.resize((size[1], size[0]), Image.Resampling.BILINEAR))
