"""Plans matrix products and attention, as calls to cuBLAS with a softmax between them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from session.backends.gpu.launch import Launch, blocks
from session.backends.gpu.plans.plan import Plan, Product, View
from session.backends.gpu.plans.rows import by_row
from session.backends.gpu.sources import Module
from session.compiler.layout import OWN_TYPE, NumberType

#: Heads take turns once their scores would pass this many numbers, 128 MiB in float32.
_MOST_SCORES = 1 << 25
#: Tensor cores are fastest on rows that start at multiples of 16 bytes.
_ROW_MULTIPLE = 8
#: Which factor is transposed.
_FIRST, _SECOND = (True, False), (False, True)


def _matrices(view: View) -> View:
    """An array in row order, with one axis before its last two."""
    return view.reshaped((math.prod(view.shape[:-2]), *view.shape[-2:]))


def plan_matmul(plan: Plan, y: View, a: View, b: View) -> None:
    """It is in float32. A lone matrix serves the whole batch, and any other is repeated."""

    def factor(x: View) -> View:
        is_lone = math.prod(x.shape[:-2]) == 1
        whole = x if is_lone else x.broadcast((*y.shape[:-2], *x.shape[-2:]))
        matrices = _matrices(plan.packed(whole, OWN_TYPE))
        strides = (0 if is_lone else matrices.strides[0], *matrices.strides[1:])
        return replace(matrices, strides=strides)

    a, b = factor(a), factor(b)
    with plan.packed_result(y, OWN_TYPE) as result:
        plan.add("cublas matmul", Product(_matrices(result), a, b, plan.tf32))


def _by_head(tokens: View, heads: int) -> View:
    """(N, heads, tokens, width / heads)."""
    samples, count, width = tokens.shape
    return tokens.reshaped((samples, count, heads, width // heads)).transposed((0, 2, 1, 3))


class _Scores:
    """The room for as many heads' scores as are worked out at once."""

    def __init__(self, plan: Plan, q: View, k: View) -> None:
        self._plan, (self._heads, queries, depth) = plan, q.shape
        self._keys = k.shape[1]
        pitch = blocks(self._keys, _ROW_MULTIPLE) * _ROW_MULTIPLE
        self._shape = (min(max(_MOST_SCORES // (queries * pitch), 1), self._heads), queries, pitch)
        self._module = Module("rows", OWN_TYPE, q.number_type)
        self.scale = depth**-0.5

    def room(self, number_type: NumberType) -> View:
        rows = self._plan.temporary(self._shape, number_type).reshaped(self._shape)
        return rows.cropped([*map(range, self._shape[:2]), range(self._keys)])

    def turns(self, arrays: Sequence[View], rooms: Sequence[View]) -> Iterator[list[View]]:
        """For each turn, its heads of `arrays`, and as much of each of `rooms`."""
        for first in range(0, self._heads, self._shape[0]):
            heads = range(first, min(first + self._shape[0], self._heads))
            parts = [array.cropped([heads]) for array in arrays]
            yield parts + [room.cropped([range(len(heads))]) for room in rooms]

    def launch(self, kernel: str, **arrays: View) -> Launch:
        heads, queries, keys = arrays["y"].shape
        return by_row(self._module, kernel, heads * queries, keys, pitch=self._shape[2], **arrays)


def plan_attention(plan: Plan, heads: int, output: View, inputs: Sequence[View]) -> None:
    """The factors have the result's type, and the scores are float32."""
    number_type, product = output.number_type, partial(Product, tf32=plan.tf32)
    operands = [_matrices(plan.packed(_by_head(x, heads), number_type)) for x in inputs]
    scoring = _Scores(plan, *operands[:2])
    rooms = [scoring.room(OWN_TYPE), scoring.room(number_type)]
    with plan.packed_result(_by_head(output, heads), number_type) as result:
        for q, k, v, y, scores, weights in scoring.turns([*operands, _matrices(result)], rooms):
            plan.add(
                "cublas attention",
                product(scores, q, k, transposes=_SECOND, scale=scoring.scale),
                scoring.launch("softmax", y=weights, x=scores),
                product(y, weights, v),
            )


def plan_attention_gradient(plan: Plan, heads: int, output: View, inputs: Sequence[View]) -> None:
    """`inputs` are dy, q, k and v. The weights are worked out again."""
    number_type, product = output.number_type, partial(Product, tf32=plan.tf32)
    arrays = [_matrices(plan.packed(_by_head(x, heads), number_type)) for x in inputs]
    scoring = _Scores(plan, *arrays[1:3])
    rooms = [scoring.room(each) for each in (OWN_TYPE, number_type, number_type)]
    with ExitStack() as results:
        skipped = 0
        for x in inputs[1:]:
            piece = _by_head(output.reshaped(x.shape, skipped), heads)
            arrays.append(_matrices(results.enter_context(plan.packed_result(piece, number_type))))
            skipped += x.size
        for dy, q, k, v, dq, dk, dv, floats, weights, dscores in scoring.turns(arrays, rooms):
            plan.add(
                "cublas attention gradient",
                product(floats, q, k, transposes=_SECOND, scale=scoring.scale),
                scoring.launch("softmax", y=weights, x=floats),
                product(floats, dy, v, transposes=_SECOND),
                scoring.launch("softmax_gradient", dx=dscores, y=weights, dy=floats),
                product(dq, dscores, k, scale=scoring.scale),
                product(dk, dscores, q, transposes=_FIRST, scale=scoring.scale),
                product(dv, weights, dy, transposes=_FIRST),
            )
