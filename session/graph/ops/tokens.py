"""From a map of patches to a transformer's tokens."""

import functools
import math
from typing import ClassVar

from session.base.records import record
from session.errors import GraphError
from session.graph.op import Constant, Gradients, Op, Shape, Term
from session.graph.ops.arithmetic import Add
from session.graph.ops.checks import require_images
from session.graph.ops.elementwise import summed_to
from session.graph.ops.matrix import MatMul, transposed
from session.graph.ops.shape import Transpose, reshaped


@record
class PositionedTokens(Op):
    """A map (N, C, H, W) as tokens (N, H * W, C), plus a square table of positions (1, G * G, C).

    The table is resampled to H by W as PyTorch's bicubic `interpolate` does it, with or without
    `antialias` or `align_corners`. So the same weights serve pictures of any size.
    """

    arity: ClassVar[int | None] = 2
    antialias: bool = False
    align_corners: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        x, table = inputs
        require_images(x)
        if len(table) != 3 or table != (1, math.isqrt(table[1]) ** 2, x[1]):
            raise GraphError(f"needs a table of shape (1, G * G, {x[1]}), but got {table}.")
        return (x[0], x[2] * x[3], x[1])

    def resamplings(self, x: Shape, table: Shape) -> list[Constant]:
        """The matrices (H, G) and (W, G), or none where the table fits as it is."""
        side = math.isqrt(table[1])
        return [] if x[2:] == (side, side) else [self.matrix(side, n) for n in x[2:]]

    def matrix(self, old: int, new: int) -> Constant:
        """(new, old), which resamples one axis."""
        return _bicubic(old, new, self.antialias, self.align_corners)

    def expand(self, *inputs: Term) -> Term:
        x, table = inputs
        tokens = reshaped(Transpose((0, 2, 3, 1))(x), self.shape(x.shape, table.shape))
        return Add()(
            tokens, _resampled(table, *(m() for m in self.resamplings(x.shape, table.shape)))
        )

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        x, table = (term.shape for term in inputs)
        dx = Transpose((0, 3, 1, 2))(reshaped(dy, (x[0], *x[2:], x[1])))
        matrices = (transposed(matrix()) for matrix in self.resamplings(x, table))
        return dx, _resampled(summed_to((1, *dy.shape[1:]), dy), *matrices)


def _resampled(table: Term, *matrices: Term) -> Term:
    if not matrices:
        return table
    (down, across), channels = matrices, table.shape[-1]
    rows = MatMul()(down, reshaped(table, (down.shape[1], across.shape[1] * channels)))
    grid = MatMul()(across, reshaped(rows, (down.shape[0], across.shape[1], channels)))
    return reshaped(grid, (1, down.shape[0] * across.shape[0], channels))


def _cubic(distance: float, a: float) -> float:
    """Keys's kernel."""
    d = abs(distance)
    if d < 1:
        return ((a + 2) * d - (a + 3)) * d * d + 1
    return a * (((d - 5) * d + 8) * d - 4) if d < 2 else 0.0


@functools.lru_cache(maxsize=64)
def _bicubic(old: int, new: int, antialias: bool, align_corners: bool) -> Constant:
    values, ratio = [], old / new
    for position in range(new):
        centre, row = (position + 0.5) * ratio - 0.5, [0.0] * old
        if align_corners:
            centre = position * (old - 1) / max(new - 1, 1)
        if antialias:  # The kernel widens as the table shrinks, and ends at the edges.
            row = [_cubic((tap - centre) / max(ratio, 1), -0.5) for tap in range(old)]
        else:
            for tap in range(math.floor(centre) - 1, math.floor(centre) + 3):
                row[min(max(tap, 0), old - 1)] += _cubic(tap - centre, -0.75)
        total = sum(row)
        values += [weight / total for weight in row]
    return Constant((new, old), tuple(values))
