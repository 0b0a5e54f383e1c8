"""MobileNets and EfficientNets: stages of inverted residual units."""

import math
from dataclasses import replace
from itertools import count

from session.base.records import record
from session.graph.ops.indexing import Pad, SamePad
from session.graph.symbol import Graph, Symbol
from session.layers import (
    dense,
    flatten,
    global_avg_pool,
    hard_sigmoid,
    hard_swish,
    relu,
    relu6,
    scope,
    sigmoid,
    silu,
)
from zoo.blocks import (
    Filters,
    Nonlinearity,
    Padding,
    is_depthwise,
    normalised,
    numbered,
    squeeze_and_excite,
)
from zoo.family import Network

TENSORFLOW_EPS = 1e-3


@record
class Unit:
    """Widens to `inner` channels, filters each by itself, and narrows to `width`.

    Attributes:
        squeezed: The hidden width of its squeeze-and-excite, or 0 if it has none.
        activation: Given where it is not the network's.
    """

    inner: int
    width: int
    kernel: int
    stride: int = 1
    squeezed: int = 0
    activation: Nonlinearity | None = None


@record
class MobileNet:
    """A network up to the input of its head.

    Attributes:
        top_width: That of the 1x1 convolution before the pooling.
        hidden_width: That of the dense layer after the pooling, or 0 if there is none.
        excitation: The activation inside a squeeze-and-excite, and its gate.
        evenly_padded: The units, counted from 0, that pad evenly whatever `padding` says.
    """

    activation: Nonlinearity
    stem_width: int
    stages: tuple[tuple[Unit, ...], ...]
    top_width: int
    hidden_width: int = 0
    excitation: tuple[Nonlinearity, Nonlinearity] = (silu, sigmoid)
    side: int = 224
    eps: float = 1e-5
    padding: Padding = "even"
    evenly_padded: tuple[int, ...] = ()

    def network(self, channels: int = 3) -> Network:
        return Network(self.features, (channels, self.side, self.side), sum(map(len, self.stages)))

    def member(self) -> Network:
        """The network under the zoo's name for it, which it keeps however a publisher pads it."""
        return replace(self.network(), variant=lambda graph: self._padded_as(graph).network())

    def _padded_as(self, graph: Graph) -> "MobileNet":
        kinds = {type(node.op) for node in graph.nodes}
        if Pad not in kinds:
            return replace(self, padding="same" if SamePad in kinds else "even")
        sources = [node.inputs[0].op for node in graph.nodes if is_depthwise(node)]
        even = tuple(number for number, op in enumerate(sources) if not isinstance(op, Pad))
        return replace(self, padding="late", evenly_padded=even)

    def as_in_tensorflow(self) -> "MobileNet":
        return replace(self, eps=TENSORFLOW_EPS, padding="same")

    def features(self, x: Symbol, eps: float | None = None) -> Symbol:
        eps = self.eps if eps is None else eps
        name, position, channels = numbered("features"), count(), self.stem_width
        stem = Filters(channels, 3, stride=2, padding=self.padding)
        x = self.activation(normalised(x, stem, next(name), eps=eps))
        for stage in self.stages:
            for unit, unit_name in zip(stage, numbered(next(name)), strict=False):
                padding = "even" if next(position) in self.evenly_padded else self.padding
                with scope(unit_name):
                    x = self._unit(x, channels, unit, padding, eps)
                channels = unit.width
        x = self.activation(normalised(x, Filters(self.top_width, 1), next(name), eps=eps))
        x = flatten(global_avg_pool(x))
        if self.hidden_width:
            x = self.activation(dense(x, self.hidden_width, name=f"{next(name)}.hidden"))
        return x

    def _unit(self, x: Symbol, channels: int, unit: Unit, padding: Padding, eps: float) -> Symbol:
        y, activation = x, unit.activation or self.activation
        if unit.inner != channels:
            y = activation(normalised(y, Filters(unit.inner, 1), "expand", eps=eps))
        depthwise = Filters(unit.inner, unit.kernel, unit.stride, unit.inner, padding=padding)
        y = activation(normalised(y, depthwise, "depthwise", eps=eps))
        if unit.squeezed:
            y = squeeze_and_excite(y, unit.inner, unit.squeezed, *self.excitation)
        y = normalised(y, Filters(unit.width, 1), "project", eps=eps)
        return y + x if unit.stride == 1 and unit.width == channels else y


def _rounded(width: float) -> int:
    """The nearest multiple of 8, or the next one if that would lose over a tenth."""
    nearest = int(width + 4) // 8 * 8
    return nearest if nearest >= 0.9 * width else nearest + 8


def _stages(
    channels: int, rows: list[tuple[int, int, int, int]], *, excited: bool
) -> tuple[tuple[Unit, ...], ...]:
    """From rows of units, width, kernel and stride. All stages but the first widen six times."""
    stages: list[tuple[Unit, ...]] = []
    for units, width, kernel, stride in rows:
        expansion = 6 if stages else 1
        entries = [(channels, stride), *[(width, 1)] * (units - 1)]
        stages.append(
            tuple(
                Unit(expansion * given, width, kernel, step, given // 4 if excited else 0)
                for given, step in entries
            )
        )
        channels = width
    return tuple(stages)


def _mobilenet_v2() -> MobileNet:
    units, widths = (1, 2, 3, 4, 3, 3, 1), (16, 24, 32, 64, 96, 160, 320)
    rows = list(zip(units, widths, [3] * 7, (1, 2, 2, 2, 1, 2, 1), strict=True))
    return MobileNet(relu6, 32, _stages(32, rows, excited=False), 1280)


def _efficientnet(wider: float, deeper: float, side: int) -> MobileNet:
    units = [math.ceil(deeper * units) for units in (1, 2, 2, 3, 3, 4, 1)]
    widths = [_rounded(wider * width) for width in (16, 24, 40, 80, 112, 192, 320)]
    rows = list(zip(units, widths, (3, 3, 5, 3, 5, 5, 3), (1, 2, 2, 2, 1, 2, 1), strict=True))
    stem = _rounded(wider * 32)
    return MobileNet(silu, stem, _stages(stem, rows, excited=True), 4 * widths[-1], side=side)


_V3_SMALL = (
    (Unit(16, 16, 3, 2, 8, relu),),
    (Unit(72, 24, 3, 2, 0, relu), Unit(88, 24, 3, 1, 0, relu)),
    (Unit(96, 40, 5, 2, 24), Unit(240, 40, 5, 1, 64), Unit(240, 40, 5, 1, 64)),
    (Unit(120, 48, 5, 1, 32), Unit(144, 48, 5, 1, 40)),
    (Unit(288, 96, 5, 2, 72), Unit(576, 96, 5, 1, 144), Unit(576, 96, 5, 1, 144)),
)
_V3_LARGE = (
    (Unit(16, 16, 3, 1, 0, relu),),
    (Unit(64, 24, 3, 2, 0, relu), Unit(72, 24, 3, 1, 0, relu)),
    (Unit(72, 40, 5, 2, 24, relu), Unit(120, 40, 5, 1, 32, relu), Unit(120, 40, 5, 1, 32, relu)),
    (Unit(240, 80, 3, 2), Unit(200, 80, 3), Unit(184, 80, 3), Unit(184, 80, 3)),
    (Unit(480, 112, 3, 1, 120), Unit(672, 112, 3, 1, 168)),
    (Unit(672, 160, 5, 2, 168), Unit(960, 160, 5, 1, 240), Unit(960, 160, 5, 1, 240)),
)

#: The members of each family.
MOBILENETS = {
    "mobilenet_v2": {"mobilenet_v2": _mobilenet_v2()},
    "mobilenet_v3": {
        "mobilenet_v3_small": MobileNet(hard_swish, 16, _V3_SMALL, 576, 1024, (relu, hard_sigmoid)),
        "mobilenet_v3_large": MobileNet(hard_swish, 16, _V3_LARGE, 960, 1280, (relu, hard_sigmoid)),
    },
    "efficientnet": {
        "efficientnet_b0": _efficientnet(1.0, 1.0, 224),
        "efficientnet_b1": _efficientnet(1.0, 1.1, 240),
        "efficientnet_b2": _efficientnet(1.1, 1.2, 260),
        "efficientnet_b3": _efficientnet(1.2, 1.4, 300),
    },
}
_TIMM_NAMES = {
    "mobilenet_v2": "mobilenetv2_100",
    "mobilenet_v3_small": "mobilenetv3_small_100",
    "mobilenet_v3_large": "mobilenetv3_large_100",
}


def timm_variants(name: str, net: MobileNet) -> dict[str, MobileNet]:
    """A member under timm's name for it, and timm's port of it from TensorFlow if there is one."""
    theirs = _TIMM_NAMES.get(name, name)
    ported = {} if name == "mobilenet_v2" else {f"tf_{theirs}": net.as_in_tensorflow()}
    return {theirs: net, **ported}
