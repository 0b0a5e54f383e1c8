"""The zoo's networks by name."""

from session.errors import ConfigError, did_you_mean
from session.graph.op import Shape
from session.graph.symbol import Symbol
from session.layers import dense
from zoo.families.resnets.networks import RESNETS
from zoo.families.small import SMALL

#: The member that a family's name stands for when no weights pick another.
FAMILIES = {"resnet": "resnet50_v2", "resnext": "resnext164"}
HEAD = "output"
INPUT = "x"


def names() -> list[str]:
    """Every name that `build` takes."""
    return [*FAMILIES, *RESNETS, *SMALL]


def build(name: str, x: Symbol, *, num_classes: int, eps: float | None = None) -> Symbol:
    """The logits of the network `name`, in any letter case, for the images `x`.

    The body's layers are named `features.N...` and the head `output`. `eps` is that of every batch
    norm; left out, it is the value that the network was published with.
    """
    return dense(features(name, x, eps), num_classes, name=HEAD)


def features(name: str, x: Symbol, eps: float | None = None) -> Symbol:
    """The network `name` without its head."""
    member = member_named(name)
    return RESNETS[member].features(x, eps) if member in RESNETS else SMALL[member](x, eps)


def member_named(name: str) -> str:
    """The one spelling of a network's name."""
    lowered = str(name).lower()
    if lowered not in names():
        raise ConfigError(f"The zoo has no network {name!r}.{did_you_mean(lowered, names())}")
    return FAMILIES.get(lowered, lowered)


def native_shape(name: str) -> Shape:
    """The shape of the images that the network `name` was designed for."""
    if (resnet := RESNETS.get(member_named(name))) is None:
        return (1, 28, 28)
    return (3, resnet.image_size, resnet.image_size)
