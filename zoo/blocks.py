"""The blocks that the convolutional families share. Those of the ResNets have Gluon's names."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Literal

from session.base.records import record
from session.graph.ops.indexing import Pad, SamePad
from session.graph.ops.linear import Conv
from session.graph.symbol import Symbol, layer
from session.layers import batch_norm, conv2d, global_avg_pool, relu

Nonlinearity = Callable[[Symbol], Symbol]
#: How a strided convolution pads: alike on all sides, as TensorFlow does for the size at hand, or
#: as TensorFlow would for an even size.
Padding = Literal["even", "same", "late"]


@record
class Filters:
    """A convolution that keeps the size of the map, apart from its stride."""

    count: int
    kernel: int
    stride: int = 1
    groups: int = 1
    bias: bool = False
    padding: Padding = "even"

    def __call__(self, x: Symbol, name: str) -> Symbol:
        border = self.kernel // 2
        if self.stride > 1 and self.padding != "even":
            late = Pad(((0, 0), (0, 0), (border - 1, border), (border - 1, border)))
            x = layer(late if self.padding == "late" else SamePad(self.kernel, self.stride), x)
            border = 0
        return conv2d(
            x,
            self.count,
            self.kernel,
            stride=self.stride,
            padding=border,
            groups=self.groups,
            bias=self.bias,
            name=name,
        )


def numbered(prefix: str) -> Iterator[str]:
    """The names of a sequence's layers. Those without parameters take a number too."""
    return (f"{prefix}.{position}" for position in count())


def residual_unit(
    x: Symbol, body: Sequence[Filters], projection: Filters | None, *, eps: float
) -> Symbol:
    """Convolution, norm and ReLU in turn, with the shortcut added before the last ReLU."""
    name = numbered("body")
    y = x
    for filters in body:
        if y is not x:
            y = relu(y, name=next(name))
        y = batch_norm(filters(y, next(name)), eps=eps, name=next(name))
    if projection:
        x = batch_norm(projection(x, "downsample.0"), eps=eps, name="downsample.1")
    return relu(y + x)


def preactivated_unit(
    x: Symbol, body: Sequence[Filters], projection: Filters | None, *, eps: float, project_raw: bool
) -> Symbol:
    """Norm, ReLU and convolution in turn, with nothing after the sum.

    The projection reads the first ReLU or, with `project_raw`, the unit's input.
    """
    y = shortcut = x
    for number, filters in enumerate(body, 1):
        y = relu(batch_norm(y, eps=eps, name=f"bn{number}"))
        if projection and number == 1:
            shortcut = projection(x if project_raw else y, "downsample")
        y = filters(y, f"conv{number}")
    return y + shortcut


def normalised(x: Symbol, filters: Filters, name: str, *, eps: float) -> Symbol:
    """A convolution, `NAME.conv`, and its batch norm, `NAME.norm`."""
    return batch_norm(filters(x, f"{name}.conv"), eps=eps, name=f"{name}.norm")


def squeeze_and_excite(
    x: Symbol, channels: int, squeezed: int, activation: Nonlinearity, gate: Nonlinearity
) -> Symbol:
    """Scales each channel by a gate that two layers compute from the means of all channels."""
    summary = activation(conv2d(global_avg_pool(x), squeezed, 1, name="squeeze"))
    return x * gate(conv2d(summary, channels, 1, name="excite"))


def is_depthwise(node: Symbol) -> bool:
    return isinstance(node.op, Conv) and node.op.groups == node.op.filters > 1
