"""One link of a `Chain`."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from session.config import Config
from session.errors import ConfigError, SessionError, did_you_mean
from session.graph.op import Shape
from session.graph.ops.dropout import Dropout
from session.graph.symbol import Graph, Symbol
from session.models.session import Session, engine_of
from session.optim import Optimizer
from session.runtime.engine import Engine, Values
from session.runtime.updates import rule_of


@dataclass(frozen=True)
class Stage:
    """A network with its own settings and optimizer.

    Attributes:
        name: Names its files, so it has only letters, digits, "_", "." and "-".
        net: A symbol or a list of them.
        config: Its `data` needs only the inputs that come from the batch.
        optimizer: Without one, the stage uses the one given to `fit`.
        inputs: For any input, the earlier output that feeds it, as "NAME" or "STAGE/NAME". Inputs
            left out are wired to the previous stage's outputs by name, or else by position.
    """

    name: str
    net: Symbol | Sequence[Symbol]
    config: Config = field(default_factory=Config)
    optimizer: Optimizer | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[\w.-]+", self.name)):
            raise ConfigError(
                f"A stage's name has letters, digits, '_', '.' and '-', unlike {self.name!r}."
            )
        if not isinstance(self.config, Config):
            raise ConfigError(f"{self.name}: expected a Config, but got {self.config!r}.")
        if not isinstance(self.inputs, Mapping):
            raise ConfigError(f"{self.name}: inputs is a dict from input to earlier output.")
        if self.optimizer is not None:
            rule_of(self.optimizer)


@dataclass(frozen=True)
class Link:
    """A stage, ready to run. `wires` has the source of each input that is not from the batch."""

    stage: Stage
    session: Session
    wires: dict[str, str]

    @property
    def engine(self) -> Engine:
        return engine_of(self.session)

    @property
    def prefix(self) -> str:
        return f"{self.stage.name}/"

    @property
    def offers(self) -> dict[str, Shape]:
        """The outputs that can feed a later stage. No gradient flows back through a loss."""
        binding = self.engine.binding
        names = (name for name in binding.outputs if name not in binding.objectives)
        return {self.prefix + name: binding.shapes[name] for name in names}

    def own(self, nodes: Iterable[str]) -> tuple[str, ...]:
        """Those of a chain's `nodes` that are in this stage, by their names in it."""
        return tuple(bare(name) for name in nodes if name.startswith(self.prefix))

    def named(self, values: Values) -> Values:
        """This stage's `values`, by their names in the chain."""
        return {self.prefix + name: array for name, array in values.items()}

    def fed(self, inputs: Values, earlier: Values) -> Values:
        """This stage's inputs, from a chain's checked `inputs` and the `earlier` results."""
        wired = {name: earlier[source] for name, source in self.wires.items() if source in earlier}
        return wired | {name: inputs[self.prefix + name] for name in self.own(inputs)}


def bare(node: str) -> str:
    return node.partition("/")[2]


def link(stage: Stage, earlier: list[Link]) -> Link:
    try:
        graph = Graph.of(stage.net)
        offers = {name: shape for other in earlier for name, shape in other.offers.items()}
        wires = _wires(stage, graph, earlier, offers)
        shapes = {name: offers[source] for name, source in wires.items()}
        for name, shape in shapes.items():
            if stage.config.data.get(name, shape)[1:] != shape[1:]:
                raise ConfigError(
                    f"data gives {name!r} the shape {stage.config.data[name]}, but {wires[name]} "
                    f"feeds it with {shape}. Leave it out of data."
                )
        changes = {
            "data": stage.config.data | shapes,
            "input_grads": tuple(dict.fromkeys([*stage.config.input_grads, *wires])),
            "seed": _seed(stage, graph, earlier),
        }
        return Link(stage, Session(graph.outputs, stage.config.model_copy(update=changes)), wires)
    except SessionError as error:
        raise type(error)(f"stage {stage.name!r}: {error}") from None


def _wires(
    stage: Stage, graph: Graph, earlier: list[Link], offers: Mapping[str, Shape]
) -> dict[str, str]:
    latest = {bare(name): name for name in offers} | {name: name for name in offers}
    wires = {}
    for name, source in stage.inputs.items():
        if name not in graph.inputs:
            hint = did_you_mean(name, graph.inputs)
            raise ConfigError(f"inputs: the stage has no input {name!r}.{hint}")
        if source not in latest:
            hint = did_you_mean(source, offers)
            raise ConfigError(f"inputs: no earlier stage offers the output {source!r}.{hint}")
        wires[name] = latest[source]
    if not earlier:
        return wires

    previous = earlier[-1].offers
    namesakes = {bare(name): name for name in previous}
    wires = {name: namesakes[name] for name in graph.inputs if name in namesakes} | wires
    spare = [name for name in previous if name not in wires.values()]
    unfed = [name for name in graph.inputs if name not in wires]
    if wires or len(unfed) != len(spare):  # then an input with a shape comes from the batch
        unfed = [name for name in unfed if name not in stage.config.data]
    if len(unfed) == len(spare):
        wires |= zip(unfed, spare, strict=True)
    if not wires or not wires.keys() >= set(unfed):
        raise ConfigError(
            f"its inputs {list(graph.inputs)} cannot be paired with the outputs {list(previous)} "
            "of the stage before, losses aside. Pair them with inputs={INPUT: OUTPUT}, and give "
            "those that come from the batch a shape in data."
        )
    return wires


def _seed(stage: Stage, graph: Graph, earlier: list[Link]) -> int:
    """Draws depend on a seed and a name, so namesakes in two stages need different seeds."""
    seed = stage.config.seed
    rivals = (other.engine for other in earlier if other.session.config.seed == seed)
    if any(_drawing(graph) & _drawing(rival.binding.graph) for rival in rivals):
        return zlib.crc32(f"{seed}/{stage.name}".encode())
    return seed


def _drawing(graph: Graph) -> set[str]:
    return {*graph.parameters, *(n.name for n in graph.nodes if isinstance(n.op, Dropout))}
