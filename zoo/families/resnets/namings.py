"""How each library names the layers of a residual network, and which styles it publishes."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from session.graph.op import Slot
from session.graph.ops.norm import BatchNorm
from session.graph.symbol import Graph
from zoo.families.resnets import networks as resnets
from zoo.families.resnets.networks import Stage, Style

Library = Literal["torch", "gluon", "module"]
Part = Literal["input", "stem", "body", "shortcut", "final"]


@dataclass(frozen=True)
class Place:
    """Where a convolution or a norm sits. All counts are from 0.

    Attributes:
        ours: The layer's name in the zoo.
        stage: None outside the stages.
        in_unit: How many layers of its kind come before it in its unit.
        in_stage: The same for its stage, or for all that lies outside the stages.
    """

    ours: str
    is_norm: bool
    part: Part
    stage: int | None = None
    unit: int = 0
    in_unit: int = 0
    in_stage: int = 0


def places(graph: Graph) -> list[Place]:
    """Those of a zoo ResNet without its head."""
    found: list[Place] = []
    stages: dict[str, int] = {}
    before: Counter[tuple[object, ...]] = Counter()
    for node in (node for node in graph.nodes if node.op.slots):
        is_norm = isinstance(node.op, BatchNorm)
        stage, unit = None, 0
        part: Part
        if inside := re.fullmatch(r"features\.(\d+)\.(\d+)\.(.+)", node.name):
            stage, unit = stages.setdefault(inside[1], len(stages)), int(inside[2])
            part = "shortcut" if inside[3].startswith("downsample") else "body"
        else:
            part = "final" if stages else "input" if is_norm and not found else "stem"
        scopes = (is_norm, stage, unit), (is_norm, stage)
        found.append(Place(node.name, is_norm, part, stage, unit, *(before[s] for s in scopes)))
        before.update(scopes)
    return found


@dataclass(frozen=True)
class Naming:
    """One library's way of writing parameter names.

    Attributes:
        styles: Those that the library builds with such stages, the likeliest first.
        roles: The roles that it spells otherwise than we do.
    """

    title: str
    library: Library
    layer: Callable[[Place], str]
    head: str
    styles: Callable[[tuple[Stage, ...]], list[Style]]
    separator: str = "."
    roles: Mapping[Slot, str] = field(default_factory=dict)

    def key(self, layer: str, role: Slot | None) -> str:
        assert role is not None
        return f"{layer}{self.separator}{self.roles.get(role, role)}"

    def table(self, body: Graph) -> dict[str, str]:
        """Their name for each parameter of a zoo ResNet without its head."""
        layers = {place.ours: self.layer(place) for place in places(body)}
        return {
            name: self.key(layers[parameter.layer.name], parameter.slot)
            for name, parameter in body.parameters.items()
        }


def _torch_layer(place: Place) -> str:
    kind = "bn" if place.is_norm else "conv"
    if place.stage is None:
        return f"{kind}1"
    unit = f"layer{place.stage + 1}.{place.unit}"
    if place.part == "shortcut":
        return f"{unit}.downsample.{int(place.is_norm)}"
    return f"{unit}.{kind}{place.in_unit + 1}"


def _transformers_layer(place: Place) -> str:
    kind = "normalization" if place.is_norm else "convolution"
    if place.stage is None:
        return f"embedder.embedder.{kind}"
    part = "shortcut" if place.part == "shortcut" else f"layer.{place.in_unit}"
    return f"encoder.stages.{place.stage}.layers.{place.unit}.{part}.{kind}"


def _gluon_export_layer(place: Place) -> str:
    stage = "" if place.stage is None else f"stage{place.stage + 1}_"
    return f"{stage}{'batchnorm' if place.is_norm else 'conv'}{place.in_stage}"


def _module_layer(place: Place) -> str:
    kind = "bn" if place.is_norm else "conv"
    if place.stage is None:
        return {"input": "bn_data", "stem": f"{kind}0", "final": "bn1"}[place.part]
    unit = f"stage{place.stage + 1}_unit{place.unit + 1}"
    if place.part == "shortcut":
        return f"{unit}_sc_bn" if place.is_norm else f"{unit}_sc"
    return f"{unit}_{kind}{place.in_unit + 1}"


def _torch_styles(stages: tuple[Stage, ...]) -> list[Style]:
    return [resnets.TORCH]


def _gluon_styles(stages: tuple[Stage, ...]) -> list[Style]:
    if stages[0].groups > 1:
        return [resnets.TORCH, resnets.CIFAR_RESNEXT, resnets.FEI_RESNEXT]
    styles = [resnets.GLUON_V1, resnets.TORCH, resnets.GLUON_V2, resnets.FEI_RESNET]
    # With four stages the same names are Gluon's thumbnail networks, which are wired otherwise.
    is_cifar = len(stages) == 3 and stages[0].inner is None
    return [*styles, resnets.CIFAR_V1, resnets.CIFAR_V2] if is_cifar else styles


def _module_styles(stages: tuple[Stage, ...]) -> list[Style]:
    style = resnets.FEI_RESNEXT if stages[0].groups > 1 else resnets.FEI_RESNET
    return [replace(style, stem=s.stem) for s in (resnets.FEI_RESNET, resnets.FEI_RESNEXT)]


_TORCH_ROLES: dict[Slot, str] = {"gamma": "weight", "beta": "bias"}

TIMM = Naming("timm and torchvision", "torch", _torch_layer, "fc", _torch_styles, ".", _TORCH_ROLES)
TRANSFORMERS_BODY = replace(
    TIMM, title="Transformers", layer=_transformers_layer, head="classifier.1"
)
TRANSFORMERS = replace(TRANSFORMERS_BODY, layer=lambda p: f"resnet.{_transformers_layer(p)}")
GLUON = Naming("Gluon and Fei", "gluon", lambda place: place.ours, "output", _gluon_styles)
GLUON_EXPORT = Naming("Gluon's export", "gluon", _gluon_export_layer, "dense0", _gluon_styles, "_")
GLUONCV_V1B = Naming("GluonCV's v1b", "gluon", _torch_layer, "fc", _torch_styles)
MODULE = Naming(
    "MXNet's examples",
    "module",
    _module_layer,
    "fc1",
    _module_styles,
    "_",
    {"running_mean": "moving_mean", "running_var": "moving_var"},
)
NAMINGS = (GLUON, TIMM, TRANSFORMERS, TRANSFORMERS_BODY, GLUON_EXPORT, GLUONCV_V1B, MODULE)

#: The layers with parameters, in order, as MXNet's MNIST examples name them.
EXAMPLE_LAYERS = {
    "lenet": ("convolution0", "convolution1", "fullyconnected0", "fullyconnected1"),
    "mlp": ("fc1", "fc2", "fc3"),
    "convnet": ("conv1", "batchnorm0", "conv2", "batchnorm1", "conv3", "fc"),
    "fc_simple": ("fc1", "fc2"),
}
