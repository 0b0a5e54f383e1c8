"""The residual units that the ResNets and ResNeXts share. Layer names are Gluon's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from session.graph.symbol import Symbol
from session.layers import batch_norm, conv2d, relu


@dataclass(frozen=True)
class Filters:
    """A convolution that keeps the size of the map, apart from its stride."""

    count: int
    kernel: int
    stride: int = 1
    groups: int = 1
    bias: bool = False

    def __call__(self, x: Symbol, name: str) -> Symbol:
        return conv2d(
            x,
            self.count,
            self.kernel,
            stride=self.stride,
            padding=self.kernel // 2,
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
