"""ResNets and ResNeXts: a style, which says how layers are wired, and a table of stages."""

from dataclasses import replace
from typing import Literal

from session.base.records import record
from session.graph.symbol import Symbol
from session.layers import batch_norm, flatten, global_avg_pool, max_pool, relu, scope
from zoo.blocks import Filters, numbered, preactivated_unit, residual_unit
from zoo.family import Network

StemLayer = Literal["input_norm", "conv7", "conv3", "norm", "relu", "pool"]


@record
class Style:
    """What the publishers of residual networks disagree on.

    Attributes:
        stem: The layers before the first stage.
        eps: That of every batch norm.
        preactivated: Norm and ReLU come before each convolution (version 2).
        project_raw: A pre-activated unit projects its input, and not the ReLU of it.
        stride_first: A bottleneck strides in its first 1x1 convolution, and not in its 3x3.
        biased: A bottleneck's 1x1 convolutions have biases.
        always_project: The first stage has a projection even if it keeps the stem's width.
    """

    stem: tuple[StemLayer, ...]
    eps: float = 1e-5
    preactivated: bool = False
    project_raw: bool = False
    stride_first: bool = False
    biased: bool = False
    always_project: bool = False


TORCH = Style(("conv7", "norm", "relu", "pool"))
GLUON_V1 = replace(TORCH, stride_first=True, biased=True)
GLUON_V2 = Style(("input_norm", *TORCH.stem), preactivated=True)
FEI_RESNET = replace(GLUON_V2, eps=2e-5, always_project=True)
FEI_RESNEXT = Style(("input_norm", "conv3"), eps=2e-5, always_project=True)
CIFAR_V1 = Style(("conv3", "norm"))
CIFAR_V2 = Style(("input_norm", "conv3"), preactivated=True, project_raw=True)
CIFAR_RESNEXT = Style(("conv3", "norm", "relu"))


@record
class Stage:
    """Units that give `width` channels: bottlenecks of `inner` channels, or else two 3x3s."""

    units: int
    width: int
    inner: int | None = None
    groups: int = 1


@record
class ResNet:
    """A residual network up to its pooled features. Each stage but the first halves the map."""

    style: Style
    stem_width: int
    stages: tuple[Stage, ...]

    def network(self, channels: int = 3) -> Network:
        side = 224 if "conv7" in self.style.stem else 32
        return Network(self.features, (channels, side, side), sum(s.units for s in self.stages))

    @property
    def family(self) -> str:
        return "resnext" if self.stages[0].groups > 1 else "resnet"

    def features(self, x: Symbol, eps: float | None = None) -> Symbol:
        eps = self.style.eps if eps is None else eps
        name = numbered("features")
        for kind in self.style.stem:
            x = self._stem_layer(x, kind, next(name), eps)
        for number, stage in enumerate(self.stages):
            project = number > 0 or stage.width != self.stem_width or self.style.always_project
            with scope(next(name)):
                x = self._stage(x, stage, stride=2 if number else 1, project=project, eps=eps)
        if self.style.preactivated:
            x = relu(batch_norm(x, eps=eps, name=next(name)), name=next(name))
        return flatten(global_avg_pool(x))

    def _stem_layer(self, x: Symbol, kind: StemLayer, name: str, eps: float) -> Symbol:
        match kind:
            case "conv7":
                return Filters(self.stem_width, 7, stride=2)(x, name)
            case "conv3":
                return Filters(self.stem_width, 3)(x, name)
            case "input_norm" | "norm":
                return batch_norm(x, eps=eps, fix_gamma=kind == "input_norm", name=name)
            case "relu":
                return relu(x, name=name)
            case "pool":
                return max_pool(x, 3, stride=2, padding=1, name=name)

    def _stage(self, x: Symbol, stage: Stage, *, stride: int, project: bool, eps: float) -> Symbol:
        projection = Filters(stage.width, 1, stride) if project else None
        for unit in range(stage.units):
            body = self._body(stage, stride)
            with scope(str(unit)):
                if self.style.preactivated:
                    raw = self.style.project_raw
                    x = preactivated_unit(x, body, projection, eps=eps, project_raw=raw)
                else:
                    x = residual_unit(x, body, projection, eps=eps)
            projection, stride = None, 1
        return x

    def _body(self, stage: Stage, stride: int) -> list[Filters]:
        if stage.inner is None:
            return [Filters(stage.width, 3, stride), Filters(stage.width, 3)]
        first, second = (stride, 1) if self.style.stride_first else (1, stride)
        return [
            Filters(stage.inner, 1, first, bias=self.style.biased),
            Filters(stage.inner, 3, second, stage.groups),
            Filters(stage.width, 1, bias=self.style.biased),
        ]


def basic(style: Style, units: tuple[int, ...], *, width: int = 64) -> ResNet:
    """Units of two 3x3 convolutions. The width doubles with each stage."""
    return ResNet(style, width, tuple(Stage(n, width << i) for i, n in enumerate(units)))


def bottleneck(
    style: Style,
    units: tuple[int, ...],
    *,
    groups: int = 1,
    group_width: int = 64,
    width: int = 256,
    stem_width: int = 64,
) -> ResNet:
    """Units of 1x1, 3x3 and 1x1 convolutions. Both widths double with each stage."""
    inner = groups * group_width
    stages = tuple(Stage(n, width << i, inner << i, groups) for i, n in enumerate(units))
    return ResNet(style, stem_width, stages)


RESNETS = {
    "resnet18": basic(TORCH, (2, 2, 2, 2)),
    "resnet34": basic(TORCH, (3, 4, 6, 3)),
    "resnet50": bottleneck(TORCH, (3, 4, 6, 3)),
    "resnet101": bottleneck(TORCH, (3, 4, 23, 3)),
    "resnet152": bottleneck(TORCH, (3, 8, 36, 3)),
    "resnet18_v1": basic(GLUON_V1, (2, 2, 2, 2)),
    "resnet34_v1": basic(GLUON_V1, (3, 4, 6, 3)),
    "resnet50_v1": bottleneck(GLUON_V1, (3, 4, 6, 3)),
    "resnet101_v1": bottleneck(GLUON_V1, (3, 4, 23, 3)),
    "resnet152_v1": bottleneck(GLUON_V1, (3, 8, 36, 3)),
    "resnet18_v2": basic(GLUON_V2, (2, 2, 2, 2)),
    "resnet34_v2": basic(GLUON_V2, (3, 4, 6, 3)),
    "resnet50_v2": bottleneck(FEI_RESNET, (3, 4, 6, 3)),
    "resnet101_v2": bottleneck(GLUON_V2, (3, 4, 23, 3)),
    "resnet152_v2": bottleneck(GLUON_V2, (3, 8, 36, 3)),
    "resnet20": basic(CIFAR_V1, (3, 3, 3), width=16),
    "resnet56": basic(CIFAR_V1, (9, 9, 9), width=16),
    "resnet110": basic(CIFAR_V1, (18, 18, 18), width=16),
    "resnet20_v2": basic(CIFAR_V2, (3, 3, 3), width=16),
    "resnet56_v2": basic(CIFAR_V2, (9, 9, 9), width=16),
    "resnet110_v2": basic(CIFAR_V2, (18, 18, 18), width=16),
    "resnext50_32x4d": bottleneck(TORCH, (3, 4, 6, 3), groups=32, group_width=4),
    "resnext101_32x4d": bottleneck(TORCH, (3, 4, 23, 3), groups=32, group_width=4),
    "resnext101_64x4d": bottleneck(TORCH, (3, 4, 23, 3), groups=64, group_width=4),
    "resnext29_8x64d": bottleneck(CIFAR_RESNEXT, (3, 3, 3), groups=8, group_width=64),
    "resnext29_16x64d": bottleneck(CIFAR_RESNEXT, (3, 3, 3), groups=16, group_width=64),
    "resnext29_32x4d": bottleneck(CIFAR_RESNEXT, (3, 3, 3), groups=32, group_width=4),
    "resnext164": bottleneck(
        FEI_RESNEXT, (18, 18, 18), groups=32, group_width=1, width=64, stem_width=16
    ),
}
TIMM_RESNETS = {
    **{name: resnet for name, resnet in RESNETS.items() if resnet.style == TORCH},
    "resnet26": bottleneck(TORCH, (2, 2, 2, 2)),
    "resnet200": bottleneck(TORCH, (3, 24, 36, 3)),
    "wide_resnet50_2": bottleneck(TORCH, (3, 4, 6, 3), group_width=128),
    "wide_resnet101_2": bottleneck(TORCH, (3, 4, 23, 3), group_width=128),
    "resnext101_32x8d": bottleneck(TORCH, (3, 4, 23, 3), groups=32, group_width=8),
    "resnext101_32x16d": bottleneck(TORCH, (3, 4, 23, 3), groups=32, group_width=16),
    "resnext101_32x32d": bottleneck(TORCH, (3, 4, 23, 3), groups=32, group_width=32),
}
