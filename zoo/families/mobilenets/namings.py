"""How timm, torchvision and Transformers name the layers of MobileNets and EfficientNets."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from session.base.records import record
from session.graph.symbol import Graph
from zoo.family import Arrays, Naming

#: Their names for a convolution and its norm, or for the two layers of a squeeze-and-excite.
Pair = tuple[str, str]


@record
class Place:
    """Where a unit sits. All counts are from 0.

    Attributes:
        number: How many units come before it in the whole network.
        parts: Those that it has of `expand`, `depthwise`, `squeeze` and `project`, in order.
    """

    stage: int
    unit: int
    number: int
    parts: tuple[str, ...]


@record
class Layers:
    """One library's names. `top` is given the place that a further stage would start at."""

    stem: Pair
    part: Callable[[Place, str], Pair]
    top: Callable[[Place], Pair]
    hidden: str = ""
    prefix: str = ""

    def __call__(self, graph: Graph) -> dict[str, str]:
        places = _places(graph)
        end = Place(len({place.stage for place in places.values()}), 0, len(places), ())
        pairs = {_pair("features.0"): self.stem, _pair(f"features.{end.stage + 1}"): self.top(end)}
        for unit, place in places.items():
            for part in place.parts:
                gate = f"{unit}.squeeze", f"{unit}.excite"
                pairs[gate if part == "squeeze" else _pair(f"{unit}.{part}")] = self.part(
                    place, part
                )
        names = {f"features.{end.stage + 2}.hidden": self.hidden}
        for ours, theirs in pairs.items():
            names.update(zip(ours, theirs, strict=True))
        return {ours: self.prefix + theirs for ours, theirs in names.items()}


def _places(graph: Graph) -> dict[str, Place]:
    """Those of a network that the zoo built, by the names of its units."""
    parts: dict[tuple[str, str], list[str]] = {}
    for node in graph.nodes:
        match node.name.split("."):
            case ["features", stage, unit, part, "conv"] | [
                "features",
                stage,
                unit,
                "squeeze" as part,
            ]:
                parts.setdefault((stage, unit), []).append(part)
    return {
        f"features.{stage}.{unit}": Place(int(stage) - 1, int(unit), number, tuple(found))
        for number, ((stage, unit), found) in enumerate(parts.items())
    }


def _pair(parent: str, first: str | int = "conv", second: str | int = "norm") -> Pair:
    return f"{parent}.{first}", f"{parent}.{second}"


def _timm_part(place: Place, part: str) -> Pair:
    unit = f"blocks.{place.stage}.{place.unit}"
    if part == "squeeze":
        return _pair(f"{unit}.se", "conv_reduce", "conv_expand")
    project = "conv_pwl" if "expand" in place.parts else "conv_pw"
    convolution = {"expand": "conv_pw", "depthwise": "conv_dw", "project": project}[part]
    normalised = [other for other in place.parts if other != "squeeze"]
    return _pair(unit, convolution, f"bn{normalised.index(part) + 1}")


def _torchvision_v2_part(place: Place, part: str) -> Pair:
    unit, position = f"features.{place.number + 1}.conv", place.parts.index(part)
    if part == "project":
        return _pair(unit, position, position + 1)
    return _pair(f"{unit}.{position}", 0, 1)


def _torchvision_part(place: Place, part: str, *, staged: bool) -> Pair:
    unit = f"{place.stage + 1}.{place.unit}" if staged else place.number + 1
    parent = f"features.{unit}.block.{place.parts.index(part)}"
    return _pair(parent, "fc1", "fc2") if part == "squeeze" else _pair(parent, 0, 1)


def _transformers_v2_layer(parent: str) -> Pair:
    return _pair(parent, "convolution", "normalization")


def _transformers_v2_part(place: Place, part: str) -> Pair:
    unit = f"layer.{place.number - 1}" if place.number else "conv_stem"
    name = {"expand": "expand_1x1", "depthwise": "conv_3x3", "project": "reduce_1x1"}[part]
    return _transformers_v2_layer(f"{unit}.{name}")


def _transformers_efficientnet_part(place: Place, part: str) -> Pair:
    parent, *layers = {
        "expand": ("expansion", "expand_conv", "expand_bn"),
        "depthwise": ("depthwise_conv", "depthwise_conv", "depthwise_norm"),
        "squeeze": ("squeeze_excite", "reduce", "expand"),
        "project": ("projection", "project_conv", "project_bn"),
    }[part]
    return _pair(f"encoder.blocks.{place.number}.{parent}", *layers)


def _hidden_as_matrix(arrays: Arrays) -> Arrays:
    return {
        key: array[..., 0, 0]
        if key.endswith("conv_head.weight") and array.shape[2:] == (1, 1)
        else array
        for key, array in arrays.items()
    }


def _hidden_as_filters(arrays: Arrays) -> Arrays:
    return {**arrays, "conv_head.weight": arrays["conv_head.weight"][..., None, None]}


def _transformers(layers: Layers, model: str) -> tuple[Naming, ...]:
    """A classifier keeps its body under the name `model`, and a bare body has no prefix."""
    return tuple(
        Naming("Transformers", "torch", replace(layers, prefix=prefix), "classifier")
        for prefix in (f"{model}.", "")
    )


_TIMM = Layers(("conv_stem", "bn1"), _timm_part, lambda end: ("conv_head", "bn2"))
_TIMM_V3 = replace(
    _TIMM, top=lambda end: _pair(f"blocks.{end.stage}.0", "conv", "bn1"), hidden="conv_head"
)
_TORCHVISION_V2 = Layers(
    _pair("features.0", 0, 1),
    _torchvision_v2_part,
    lambda end: _pair(f"features.{end.number + 1}", 0, 1),
)
_TORCHVISION_V3 = replace(
    _TORCHVISION_V2, part=partial(_torchvision_part, staged=False), hidden="classifier.0"
)
_TORCHVISION_EFFICIENTNET = replace(
    _TORCHVISION_V2,
    part=partial(_torchvision_part, staged=True),
    top=lambda end: _pair(f"features.{end.stage + 1}", 0, 1),
)
_TRANSFORMERS_V2 = Layers(
    _transformers_v2_layer("conv_stem.first_conv"),
    _transformers_v2_part,
    lambda end: _transformers_v2_layer("conv_1x1"),
)
_TRANSFORMERS_EFFICIENTNET = Layers(
    _pair("embeddings", "convolution", "batchnorm"),
    _transformers_efficientnet_part,
    lambda end: _pair("encoder", "top_conv", "top_bn"),
)

#: These three are by family.
TIMM = {
    "mobilenet_v2": Naming("timm", "torch", _TIMM, "classifier"),
    "mobilenet_v3": Naming(
        "timm", "torch", _TIMM_V3, "classifier", unpack=_hidden_as_matrix, pack=_hidden_as_filters
    ),
    "efficientnet": Naming("timm", "torch", _TIMM, "classifier"),
}
TORCHVISION = {
    "mobilenet_v2": Naming("torchvision", "torch", _TORCHVISION_V2, "classifier.1"),
    "mobilenet_v3": Naming("torchvision", "torch", _TORCHVISION_V3, "classifier.3"),
    "efficientnet": Naming("torchvision", "torch", _TORCHVISION_EFFICIENTNET, "classifier.1"),
}
TRANSFORMERS = {
    "mobilenet_v2": _transformers(_TRANSFORMERS_V2, "mobilenet_v2"),
    "mobilenet_v3": (),
    "efficientnet": _transformers(_TRANSFORMERS_EFFICIENTNET, "efficientnet"),
}
