"""A transformer's table of positions, and carrying it over to a table of another kind."""

import math
from dataclasses import dataclass

import numpy as np

from session.base.arrays import Array
from session.graph.op import Pair, Parameter
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Graph


@dataclass(frozen=True)
class PositionTable:
    """The parameter `name`, of shape (1, side * side, C), and how it is fitted to a picture."""

    name: str
    side: int
    resampling: PositionedTokens

    def converted(self, values: Array, target: "PositionTable", grid: Pair) -> Array:
        """The values with which `target` gives a `grid` of patches the positions that this does.

        That is exact unless the grid is larger than `target`.
        """
        down, across = (np.linalg.pinv(target._matrix(n)) @ self._matrix(n) for n in grid)
        square = values.reshape(self.side, self.side, -1)
        table = np.einsum("ia,jb,abc->ijc", down, across, square, optimize=True)
        return np.asarray(table.reshape(1, target.side**2, -1), values.dtype)

    def _matrix(self, count: int) -> Array:
        return np.reshape(self.resampling.matrix(self.side, count).values, (count, self.side))


def position_table(graph: Graph) -> PositionTable | None:
    for node in graph.nodes:
        if isinstance(node.op, PositionedTokens):
            table = node.inputs[1]
            if isinstance(table.op, Parameter) and table.op.size:
                return PositionTable(table.name, math.isqrt(table.op.size[1]), node.op)
    return None
