"""Operators that take parts of arrays, or put them together."""

from typing import ClassVar, Literal

from session.base.records import record
from session.errors import GraphError
from session.graph.op import Gradients, Op, Pair, Shape, Sized, Term
from session.graph.ops.checks import checked_axis, require_at_least, require_images
from session.graph.ops.elementwise import summed_to
from session.graph.ops.shape import reshaped

#: A position, a slice's (start, stop, step), all remaining axes, or a new axis.
Index = int | tuple[int | None, int | None, int | None] | Literal["...", "new"]


@record
class Crop(Op):
    """The elements of x at these positions along each axis."""

    block: tuple[range, ...]

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(map(len, self.block))


@record
class Uncrop(Sized):
    """x at the positions of `block`, and `value` everywhere else."""

    block: tuple[range, ...]
    value: float = 0.0


@record
class Slice(Op):
    """x[indices], as in NumPy. A single number has the shape (1,)."""

    indices: tuple[Index, ...]

    def selection(self, x: Shape) -> tuple[tuple[range, ...], Shape]:
        """The positions along each axis of x, and the result's shape."""
        indices = [*self.indices, *["..."] * ("..." not in self.indices)]
        spare = len(x) - sum(not isinstance(index, str) for index in indices)
        if spare < 0 or indices.count("...") > 1:
            raise GraphError(f"has too many indices for an input of shape {x}.")
        at = indices.index("...")
        indices[at : at + 1] = [(None, None, None)] * spare
        block: list[range] = []
        sizes = []
        for index in indices:
            if isinstance(index, str):
                sizes.append(1)
                continue
            size = x[len(block)]
            if isinstance(index, int):
                block.append(range(size)[index : index + 1 or None] if index >= -size else range(0))
            else:
                block.append(range(size)[slice(*index)] if index[2] != 0 else range(0))
                sizes.append(len(block[-1]))
            if not block[-1]:
                raise GraphError(f"selects nothing along axis {len(block) - 1} of the shape {x}.")
        return tuple(block), tuple(sizes) or (1,)

    def shape(self, *inputs: Shape) -> Shape:
        return self.selection(inputs[0])[1]

    def mixes_samples(self, x: Shape, /) -> bool:
        return self.indices[:1] not in ((), ("...",), ((None, None, None),)) or (
            self.selection(x)[0][0] != range(x[0])
        )

    def expand(self, *inputs: Term) -> Term:
        block, shape = self.selection(inputs[0].shape)
        return reshaped(Crop(block)(*inputs), shape)

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        block, _ = self.selection(x := inputs[0].shape)
        return (Uncrop(x, block)(reshaped(dy, Crop(block).shape())),)


@record
class Concat(Op):
    """The inputs joined along `axis`. One with a batch axis of 1 is repeated for every sample."""

    arity: ClassVar[int | None] = None
    axis: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        axis, samples = checked_axis(self.axis, inputs[0]), max(x[0] for x in inputs)
        whole = [(samples, *x[1:]) if x[0] == 1 and axis else x for x in inputs]
        if len({(len(x), x[:axis], x[axis + 1 :]) for x in whole}) > 1:
            shapes = ", ".join(map(str, inputs))
            raise GraphError(f"shapes {shapes} must agree on every axis but {self.axis}.")
        return (*whole[0][:axis], sum(x[axis] for x in whole), *whole[0][axis + 1 :])

    def mixes_samples(self, x: Shape, /) -> bool:
        return self.axis % len(x) == 0

    def blocks(self, *inputs: Shape) -> list[tuple[range, ...]]:
        """Where each input lies in the result."""
        block, blocks, start = list(map(range, self.shape(*inputs))), [], 0
        for x in inputs:
            block[self.axis] = range(start, start := start + x[self.axis])
            blocks.append(tuple(block))
        return blocks

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        pairs = zip(inputs, self.blocks(*(x.shape for x in inputs)), strict=True)
        return tuple(summed_to(x.shape, Crop(block)(dy)) for x, block in pairs)


@record
class Pad(Op):
    """x with a border of `value`; `widths` has (before, after) for each axis."""

    widths: tuple[Pair, ...]
    value: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(self, 0, widths=tuple(width for pair in self.widths for width in pair))

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        if len(x) != len(self.widths):
            raise GraphError(f"it pads {len(self.widths)} axes, but its input has shape {x}.")
        return tuple(size + sum(pair) for size, pair in zip(x, self.widths, strict=True))

    def _inside(self, x: Shape) -> tuple[range, ...]:
        return tuple(range(at, at + size) for size, (at, _) in zip(x, self.widths, strict=True))

    def expand(self, *inputs: Term) -> Term:
        x = inputs[0].shape
        return Uncrop(self.shape(x), self._inside(x), self.value)(*inputs)

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (Crop(self._inside(inputs[0].shape))(dy),)


@record
class SamePad(Op):
    """TensorFlow's "same" padding for the convolution that follows: the odd zero comes last."""

    kernel: int
    stride: int

    def __post_init__(self) -> None:
        require_at_least(self, 1, kernel=self.kernel, stride=self.stride)

    def pad(self, x: Shape) -> Pad:
        require_images(x)
        totals = (max(self.kernel - (size % self.stride or self.stride), 0) for size in x[2:])
        return Pad(((0, 0), (0, 0), *((total // 2, total - total // 2) for total in totals)))

    def shape(self, *inputs: Shape) -> Shape:
        return self.pad(*inputs).shape(*inputs)

    def expand(self, *inputs: Term) -> Term:
        return self.pad(inputs[0].shape).expand(*inputs)

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return self.pad(inputs[0].shape).gradient(y, dy, *inputs)
