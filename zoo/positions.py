"""A transformer's table of positions, and carrying it over to a table of another kind."""

import math
from collections.abc import Mapping

import numpy as np

from session.base.arrays import Array
from session.base.records import record
from session.graph.op import Pair, Parameter, Shape
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Graph, Symbol


@record
class PositionTable:
    """The parameter `name`, of shape (1, side * side, C), and how it is fitted to `patches`."""

    name: str
    side: int
    resampling: PositionedTokens
    patches: Symbol

    def grid(self, inputs: Mapping[str, Shape]) -> Pair:
        """The patches down and across, for inputs of these shapes."""
        graph = Graph.of(self.patches)
        shapes = graph.infer_shapes({name: inputs[name] for name in graph.inputs})
        return shapes[self.patches.name][2], shapes[self.patches.name][3]

    def converted(self, values: Array, target: "PositionTable", grid: Pair) -> Array:
        """The values with which `target` gives a `grid` of patches the positions that this does.

        That is exact unless the grid is larger than `target`.
        """
        if (self.side, self.resampling) == (target.side, target.resampling):
            return values
        # The plainly resampled table serves all sizes. The least change makes it exact for one.
        plain = self._matrix(target.side)
        down, across = (
            plain + np.linalg.pinv(theirs) @ (ours - theirs @ plain)
            for ours, theirs in ((self._matrix(n), target._matrix(n)) for n in grid)
        )
        square = values.reshape(self.side, self.side, -1)
        table = np.einsum("ia,jb,abc->ijc", down, across, square, optimize=True)
        return np.asarray(table.reshape(1, target.side**2, -1), values.dtype)

    def _matrix(self, count: int) -> Array:
        return np.reshape(self.resampling.matrix(self.side, count).values, (count, self.side))


def position_table(graph: Graph) -> PositionTable | None:
    for node in graph.nodes:
        if isinstance(node.op, PositionedTokens):
            patches, table = node.inputs
            if isinstance(table.op, Parameter) and table.op.size:
                return PositionTable(table.name, math.isqrt(table.op.size[1]), node.op, patches)
    return None
