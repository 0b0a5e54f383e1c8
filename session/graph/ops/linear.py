"""Convolutions and dense layers. Both run as `Convolve`: a dense layer is a 1x1 one on 1x1 maps."""

import math

from session.base.records import record
from session.errors import GraphError
from session.graph.op import Gradients, Op, Pair, Shape, Sized, Slot, Term
from session.graph.ops.arithmetic import Add, ChannelAffine
from session.graph.ops.channel import ChannelSum
from session.graph.ops.checks import (
    require_at_least,
    require_channels,
    require_images,
    window_counts,
)
from session.graph.ops.shape import reshaped


def as_maps(shape: Shape) -> tuple[int, int, int, int]:
    """The shape of a matrix or of tokens as that of 1x1 maps; four axes as they are."""
    maps = shape if len(shape) == 4 else (math.prod(shape[:-1]), shape[-1], 1, 1)
    first, channels, height, width = maps
    return first, channels, height, width


@record
class Convolve(Op):
    """The cross-correlation of x with weights (filters, C / groups, kh, kw), or x @ weights.T."""

    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        x, weight = inputs
        if len(weight) == 2:
            return (*x[:-1], weight[0])
        height, width = (d * (k - 1) + 1 for d, k in zip(self.dilation, weight[2:], strict=True))
        return (x[0], weight[0], *window_counts(x, (height, width), self.stride, self.padding))


@record
class ConvolveInputGradient(Sized):
    """The gradient of `forward` for x, from dy and the weights."""

    forward: Convolve


@record
class ConvolveWeightGradient(Sized):
    """The gradient of `forward` for the weights, from dy and x."""

    forward: Convolve


def _apply(product: Convolve, x: Term, weight: Term, *bias: Term) -> Term:
    y = product(x, weight)
    add = ChannelAffine(scaled=False) if len(y.shape) == 4 else Add()
    return add(y, *bias) if bias else y


def _gradients(product: Convolve, dy: Term, x: Term, weight: Term, *bias: Term) -> tuple[Term, ...]:
    dbias = [ChannelSum(2 if len(dy.shape) == 3 else 1)(dy) for _ in bias]
    dweight = ConvolveWeightGradient(weight.shape, product)(dy, x)
    return ConvolveInputGradient(x.shape, product)(dy, weight), dweight, *dbias


@record
class Conv(Op):
    """A 2-D convolution layer, padded with zeros equally on both sides."""

    filters: int
    kernel: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    bias: bool = True

    def __post_init__(self) -> None:
        require_at_least(self, 1, filters=self.filters, kernel=self.kernel, groups=self.groups)
        require_at_least(self, 1, stride=self.stride, dilation=self.dilation)
        require_at_least(self, 0, padding=self.padding)

    @property
    def slots(self) -> tuple[Slot, ...]:
        return ("weight", "bias") if self.bias else ("weight",)

    @property
    def _product(self) -> Convolve:
        return Convolve(self.stride, self.padding, self.dilation, self.groups)

    def implied(self, x: Shape, /) -> dict[Slot, Shape]:
        require_images(x)
        for count, what in ((x[1], "input channels"), (self.filters, "filters")):
            if count % self.groups:
                raise GraphError(
                    f"{count} {what} do not divide into {self.groups} groups. "
                    f"Use a multiple of {self.groups}."
                )
        return {
            "weight": (self.filters, x[1] // self.groups, *self.kernel),
            "bias": (self.filters,),
        }

    def shape(self, *inputs: Shape) -> Shape:
        return self._product.shape(*inputs[:2])

    def expand(self, *inputs: Term) -> Term:
        return _apply(self._product, *inputs)

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return _gradients(self._product, dy, *inputs)


@record
class Dense(Op):
    """y = x @ weight.T + bias, over all axes after the first or, without `flatten`, the last."""

    units: int
    bias: bool = True
    flatten: bool = True

    def __post_init__(self) -> None:
        require_at_least(self, 1, units=self.units)

    @property
    def slots(self) -> tuple[Slot, ...]:
        return ("weight", "bias") if self.bias else ("weight",)

    def _matrix(self, x: Shape) -> Shape:
        """Tokens keep their shape, so that the work around the layer can fuse with it."""
        return (
            (x[0], math.prod(x[1:]))
            if self.flatten or len(x) == 2
            else (x[0], math.prod(x[1:-1]), x[-1])
        )

    def implied(self, x: Shape, /) -> dict[Slot, Shape]:
        require_channels(x)
        return {"weight": (self.units, self._matrix(x)[-1]), "bias": (self.units,)}

    def shape(self, *inputs: Shape) -> Shape:
        return (*(inputs[0][:1] if self.flatten else inputs[0][:-1]), self.units)

    def expand(self, *inputs: Term) -> Term:
        x, *parameters = inputs
        y = _apply(Convolve(), reshaped(x, self._matrix(x.shape)), *parameters)
        return reshaped(y, self.shape(x.shape))

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        x, *parameters = inputs
        rows, dy = reshaped(x, self._matrix(x.shape)), reshaped(dy, self._matrix(dy.shape))
        dx, *others = _gradients(Convolve(), dy, rows, *parameters)
        return reshaped(dx, x.shape), *others
