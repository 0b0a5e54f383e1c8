"""Products of two computed arrays: of matrices, and attention."""

import math
from typing import ClassVar

from session.base.records import record
from session.errors import GraphError
from session.graph.op import Gradients, Op, Shape, Term
from session.graph.ops.arithmetic import Add
from session.graph.ops.checks import require_at_least
from session.graph.ops.elementwise import summed_to
from session.graph.ops.shape import Transpose, pieces, reshaped


def transposed(x: Term) -> Term:
    """With its last two axes exchanged."""
    *batch, rows, columns = range(len(x.shape))
    return Transpose((*batch, columns, rows))(x)


@record
class MatMul(Op):
    """a @ b on the last two axes. The axes before them are broadcast."""

    arity: ClassVar[int | None] = 2

    @property
    def kind(self) -> str:
        return "matmul"

    def shape(self, *inputs: Shape) -> Shape:
        a, b = inputs
        if min(len(a), len(b)) < 2 or a[-1] != b[-2]:
            raise GraphError(f"takes shapes (..., M, K) and (..., K, N), but got {a} and {b}.")
        return (*Add().shape(a[:-2], b[:-2]), a[-2], b[-1])

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        a, b = inputs
        da = summed_to(a.shape, self(dy, transposed(b)))
        if len(b.shape) == 2:  # One product over all rows, and not one for each matrix.
            a, dy = (reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1])) for x in (a, dy))
        return da, summed_to(b.shape, self(transposed(a), dy))


@record
class Attention(Op):
    """softmax(q k' / sqrt(width / heads)) v for each head, on (N, tokens, width).

    A head has consecutive channels. There may be fewer queries than keys, or more.
    """

    arity: ClassVar[int | None] = 3
    heads: int

    def __post_init__(self) -> None:
        require_at_least(self, 1, heads=self.heads)

    def shape(self, *inputs: Shape) -> Shape:
        q, k, v = inputs
        if not (len(q) == len(k) == 3 and k == v and (q[0], q[2]) == (k[0], k[2])):
            raise GraphError(
                "takes queries, keys and values of shape (N, tokens, width), with as many keys as "
                f"values, but got {q}, {k} and {v}."
            )
        if q[2] % self.heads:
            raise GraphError(f"a width of {q[2]} does not divide into {self.heads} heads.")
        return q

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return pieces(AttentionGradient(self.heads)(dy, *inputs), *(x.shape for x in inputs))


@record
class AttentionGradient(Op):
    """From dy, q, k and v, the gradients of the last three, flat and one after another."""

    heads: int

    def shape(self, *inputs: Shape) -> Shape:
        return (sum(map(math.prod, inputs[1:])),)
