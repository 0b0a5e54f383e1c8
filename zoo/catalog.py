"""The zoo's families, and their networks by name."""

from session.errors import ConfigError, did_you_mean
from session.graph.op import Shape
from session.graph.symbol import Symbol
from session.layers import dense
from zoo.families import convnext, mobilenets, resnets, small, transformers
from zoo.family import HEAD, Network

FAMILIES = [
    *resnets.FAMILIES,
    convnext.FAMILY,
    *mobilenets.FAMILIES,
    *transformers.FAMILIES,
    *small.FAMILIES,
]


def members() -> dict[str, Network]:
    return {name: network for family in FAMILIES for name, network in family.members.items()}


def timm_names() -> list[str]:
    """The architectures of timm that the zoo computes exactly."""
    return list(dict.fromkeys(name for family in FAMILIES for name in family.timm))


def defaults() -> dict[str, str]:
    """The families' names that stand for one of their members."""
    return {family.name: family.default for family in FAMILIES if family.default}


def names() -> list[str]:
    """Every name that `build` takes."""
    return [*defaults(), *members()]


def build(name: str, x: Symbol, *, num_classes: int, eps: float | None = None) -> Symbol:
    """The logits of the network `name`, in any letter case, for the images `x`.

    The body's layers are named `features.N...` and the head `output`. `eps` is that of every
    norm; left out, it is the value that the network was published with. With
    `num_classes=0` there is no head, and the result is the features that it would read.
    """
    features = members()[member_named(name)].features(x, eps)
    return features if num_classes == 0 else dense(features, num_classes, name=HEAD)


def member_named(name: str) -> str:
    """The one spelling of a network's name."""
    lowered = str(name).lower()
    if lowered not in names():
        raise ConfigError(f"The zoo has no network {name!r}.{did_you_mean(lowered, names())}")
    return defaults().get(lowered, lowered)


def native_shape(name: str) -> Shape:
    """The shape of the images that the network `name` was designed for."""
    return members()[member_named(name)].input_shape
