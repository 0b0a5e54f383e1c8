"""All that the zoo knows of a family of networks. Each module of `zoo.families` fills this in."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any, Literal

from session.base.arrays import Array
from session.base.records import record
from session.data.preprocessing import Preprocessing
from session.graph.op import Shape, Slot
from session.graph.symbol import Graph, Symbol
from session.layers import variable
from zoo.defaults import RESNET, Defaults

HEAD = "output"
INPUT = "x"
#: No scaled or standardised pixels have so large a mean.
RAW_MEAN_ABOVE = 5
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Library = Literal["torch", "gluon", "module"]
Arrays = Mapping[str, Array]
Settings = Mapping[str, Any]

_SLOT_NAMES: dict[Library, dict[Slot, str]] = {
    "torch": {"gamma": "weight", "beta": "bias"},
    "gluon": {},
    "module": {"running_mean": "moving_mean", "running_var": "moving_var"},
}


@record
class Network:
    """A network without its head.

    Attributes:
        features: Takes the images, and its norms' eps or None.
        variant: Where publishers differ in details of one network, gives it with a graph's.
        pooled: Gives it with features from all parts and depths too, and the same parameters.
    """

    features: Callable[[Symbol, float | None], Symbol]
    input_shape: Shape
    block_count: int = 0
    variant: Callable[[Graph], "Network"] | None = None
    pooled: Callable[[], "Network"] | None = None

    def as_in(self, graph: Graph) -> "Network":
        return self.variant(graph) if self.variant else self

    def body(self, eps: float | None = None) -> Symbol:
        return self.features(variable(INPUT), eps)


@record
class Naming:
    """One library's way of storing a network's parameters.

    Attributes:
        layers: Their name for each layer, or parameter in no slot, that they name otherwise.
        unpack: Splits, joins or reshapes their arrays, until each is one of our parameters.
        pack: Undoes that, for an export.
    """

    title: str
    library: Library
    layers: Callable[[Graph], Mapping[str, str]] = lambda graph: {}
    head: str = HEAD
    separator: str = "."
    unpack: Callable[[Arrays], Arrays] = dict
    pack: Callable[[Arrays], Arrays] = dict

    def key(self, layer: str, slot: Slot) -> str:
        return f"{layer}{self.separator}{_SLOT_NAMES[self.library].get(slot, slot)}"

    def table(self, graph: Graph) -> dict[str, str]:
        """Their name for each parameter of a network that the zoo built."""
        theirs = {node.name: node.name for node in graph.nodes}
        theirs |= {**self.layers(graph), HEAD: self.head}
        return {
            name: self.key(theirs[use.layer.name], use.slot) if use.slot else theirs[name]
            for name, use in graph.parameters.items()
        }


OWN_NAMES = Naming("Gluon and Fei", "gluon")


@record
class Clues:
    """A file that has no graph. `config` is its config.json, if that names the family."""

    arrays: Arrays
    config: Settings
    has_gradients: bool
    source: str


@record
class Reading:
    """A network that a file may hold. The zoo checks every name and shape.

    Attributes:
        notes: What is assumed, as sentences to show to the user.
        follows_config: The config is this network's, and not one that another left in the folder.
        is_fallback: It is tried only if no other reading fits.
        preprocessing: What its publisher used, where the zoo's general guess would be wrong.
    """

    network: Network
    naming: Naming
    prefix: str = ""
    notes: tuple[str, ...] = ()
    follows_config: bool = False
    is_fallback: bool = False
    preprocessing: Preprocessing | None = None


@record
class Family:
    """Networks of one design.

    Attributes:
        recognise: The readings of a file that are worth checking, the likeliest first.
        default: The member that the family's name stands for when no weights pick another.
        blocks: The last node of each block of a graph, in order; none if it is not of this family.
        stem_blocks: How many blocks the first stage has, if not all on a map of the first's size.
        block_keys: Matches the keys that lie inside a block, and so may not be left over.
        timm: The architectures of timm that the family computes exactly, to read and to export.
        model_types: What Transformers' config.json calls the family.
        config_values: The values that a setting of a config.json may have.
        free_arguments: Those of timm that may have any value. All others are refused.
        processor: Restates Transformers' preprocessor_config.json with `size` and `crop_pct`.
        defaults: How it is trained, where the user does not say.
        pooled_layers: How many dense layers after the pooling are the body's, and not the head's.
    """

    name: str
    members: Mapping[str, Network]
    recognise: Callable[[Clues], Iterable[Reading]]
    default: str | None = None
    blocks: Callable[[Graph], Sequence[Symbol]] = lambda graph: ()
    stem_blocks: int | None = None
    block_keys: str = r"\.\d+\."
    timm: Mapping[str, Network] = field(default_factory=dict)
    timm_naming: Naming = OWN_NAMES
    model_types: Collection[str] = ()
    config_values: Mapping[str, Sequence[object]] = field(default_factory=dict)
    free_arguments: Collection[str] = ()
    processor: Callable[[Settings], Settings] = dict
    defaults: Defaults = RESNET
    pooled_layers: int = 0
