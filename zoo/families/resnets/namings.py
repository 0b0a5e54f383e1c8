"""How each library names the layers of a residual network, and which styles it publishes."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from session.base.records import record
from session.graph.ops.norm import BatchNorm
from session.graph.symbol import Graph
from zoo.families.resnets import networks as resnets
from zoo.families.resnets.networks import Stage, Style
from zoo.family import OWN_NAMES, Naming

Part = Literal["input", "stem", "body", "shortcut", "final"]


@record
class Place:
    """Where a convolution or a norm sits. All counts are from 0.

    Attributes:
        stage: None outside the stages.
        in_unit: How many layers of its kind come before it in its unit.
        in_stage: The same for its stage, or for all that lies outside the stages.
    """

    is_norm: bool
    part: Part
    stage: int | None = None
    unit: int = 0
    in_unit: int = 0
    in_stage: int = 0


def _places(graph: Graph) -> dict[str, Place]:
    """Those of a zoo ResNet, by the names of its layers."""
    found: dict[str, Place] = {}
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
        found[node.name] = Place(is_norm, part, stage, unit, *(before[s] for s in scopes))
        before.update(scopes)
    return found


def _by_place(name: Callable[[Place], str], prefix: str = "") -> Callable[[Graph], dict[str, str]]:
    return lambda graph: {ours: prefix + name(place) for ours, place in _places(graph).items()}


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


TIMM = Naming("timm and torchvision", "torch", _by_place(_torch_layer), "fc")
_TRANSFORMERS = Naming("Transformers", "torch", _by_place(_transformers_layer), "classifier.1")

#: With each, the styles that its library builds with such stages, the likeliest first.
NAMINGS = {
    OWN_NAMES: _gluon_styles,
    TIMM: _torch_styles,
    replace(_TRANSFORMERS, layers=_by_place(_transformers_layer, "resnet.")): _torch_styles,
    _TRANSFORMERS: _torch_styles,
    Naming("Gluon's export", "gluon", _by_place(_gluon_export_layer), "dense0", "_"): _gluon_styles,
    replace(TIMM, title="GluonCV's v1b", library="gluon"): _torch_styles,
    Naming("MXNet's examples", "module", _by_place(_module_layer), "fc1", "_"): _module_styles,
}
