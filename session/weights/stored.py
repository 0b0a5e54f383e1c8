"""What a weights file holds: arrays, and in our own files a trailer that describes them.

The trailer's JSON has the keys `graph` (see `formats.graph`), `inputs` (each input's shape) and
`info` (a `ModelInfo`). A checkpoint adds to it, as `checkpoints` describes. Keys may be added to
it, but files of every earlier release must go on opening.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias, TypeVar

from pydantic import BaseModel, Field, PositiveInt, ValidationError, model_validator

from session.base.arrays import Array
from session.base.checks import require_path
from session.base.records import record
from session.base.values import Value
from session.config import Config
from session.data import Preprocessing
from session.data.labels import Task
from session.errors import ConfigError, FormatError, WeightsError
from session.formats.container import StoredFile, read_file, write_file
from session.formats.graph import decode_graph, encode_graph
from session.formats.symbol_json import load_symbol
from session.graph.op import Shape
from session.graph.symbol import Graph
from session.parallel.base import Ranks
from session.weights.memory import Memory

PathLike: TypeAlias = str | os.PathLike[str]
#: A count in a trailer. JSON's integers have no limit, and those of NumPy and floats have.
Count: TypeAlias = Annotated[int, Field(ge=0, lt=2**53)]

#: The weights in a run folder, in order of preference.
RUN_WEIGHTS = ("best.params", "last.params")

_Record = TypeVar("_Record", bound=BaseModel)


class ModelInfo(Value):
    """Describes a trained model, so that its weights file alone is enough to use it.

    Attributes:
        name: The network's name in the zoo.
        input_shape: The shape of one sample, without the batch axis.
        preprocessing: How a picture becomes a sample.
        classes: The name of each class, in the order of the outputs; or of each tag.
        task: Whether the outputs are for classes, for tags, or for one number in its own units.
        thresholds: For each tag, the probability above which it is given. Without them, 0.5.
        target: The name of the number.
        trained_on: Marks of the training pictures' bytes, which the commands write and read.
        memory: A summary of those pictures' features, likewise. Set it to None if you train any
            layer below the head.
    """

    name: str | None = Field(default=None, kw_only=False)
    input_shape: tuple[PositiveInt, ...] | None = None
    preprocessing: Preprocessing | None = None
    classes: tuple[str, ...] = ()
    trained_on: str | None = Field(default=None, repr=False, pattern=r"^([A-Za-z0-9+/]{8})*$")
    task: Task = "classes"
    thresholds: tuple[Annotated[float, Field(ge=0, le=1)], ...] = ()
    target: str | None = None
    memory: Memory | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        if len(self.thresholds) not in (0, len(self.classes)):
            raise ValueError(f"{len(self.thresholds)} thresholds for {len(self.classes)} tags")
        return self


@record
class Weights:
    """Parameters under their bare names. Only our own files have the rest."""

    arrays: dict[str, Array]
    graph: Graph | None = None
    info: ModelInfo | None = None
    inputs: Mapping[str, Shape] = field(default_factory=dict)


class _Trailer(BaseModel):
    graph: dict[str, Any] | None = None
    inputs: dict[str, tuple[PositiveInt, ...]] = {}
    info: ModelInfo | None = None


def read_weights(path: PathLike, ranks: Ranks | None = None) -> Weights:
    """Reads the weights of any file that `read_file` knows, a checkpoint too."""
    return weights_of(read_shared(path, ranks) if ranks else read_file(path), str(path))


def weights_file(path: PathLike) -> PathLike:
    """`path` itself, or the weights that it holds if it is a run folder."""
    require_path(path)
    if not Path(path).is_dir():
        return path
    for name in RUN_WEIGHTS:
        if Path(path, name).is_file():
            return Path(path, name)
    raise WeightsError(
        f"{path}: is a folder without a run's {' or '.join(RUN_WEIGHTS)}. Give the name of a file."
    )


def read_shared(path: PathLike, ranks: Ranks) -> StoredFile:
    """The file as rank 0 finds it, for the other ranks may be on machines that lack it."""
    require_path(path)
    return ranks.on_first(lambda: read_file(path), "reading a file")


def write_shared(path: PathLike, stored: StoredFile, ranks: Ranks) -> None:
    ranks.on_first(lambda: write_file(path, stored.arrays, stored.metadata), "saving a checkpoint")


def weights_of(stored: StoredFile, source: str) -> Weights:
    """The weights in a file, without Fei's gradients and a checkpoint's state."""
    if "stages" in (stored.metadata or {}):
        raise WeightsError(
            f"{source}: is the checkpoint of a Chain. Read it with that chain's load_checkpoint; "
            "its save_state then writes a weights file for each stage."
        )
    arrays: dict[str, Array] = {}
    for key, array in stored.arrays.items():
        name = key[4:] if key.startswith(("arg:", "aux:")) else key
        is_extra = name == key and (stored.metadata is not None or key.endswith("__grad"))
        if name in arrays:
            raise FormatError(f"{source}: holds two arrays for the parameter {name!r}.")
        if not is_extra:
            arrays[name] = array
    trailer = parse_record(_Trailer, stored.metadata or {}, source)
    graph = None if trailer.graph is None else decode_graph(trailer.graph, source)
    return Weights(arrays, graph, trailer.info, trailer.inputs)


def save_weights(path: PathLike, weights: Weights) -> None:
    """Writes a file that is enough to predict with, and that MXNet reads as its own."""
    require_path(path)
    if Path(path).suffix == ".safetensors":
        raise FormatError(
            f"{path}: weights are saved in MXNet's format, so name the file .params. "
            "`python -m experiments.export` turns that into safetensors."
        )
    write_file(path, *encode_weights(weights))


def encode_weights(weights: Weights) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays under MXNet's keys, and the trailer."""
    assert weights.graph is not None
    if not isinstance(weights.info, ModelInfo | None):
        raise ConfigError(f"info must be a ModelInfo, not a {type(weights.info).__name__}.")
    arrays = {
        ("aux:" if parameter.is_statistic else "arg:") + name: weights.arrays[name]
        for name, parameter in weights.graph.parameters.items()
    }
    return arrays, {
        "graph": encode_graph(weights.graph),
        "inputs": dict(weights.inputs),
        "info": weights.info and weights.info.model_dump(mode="json"),
    }


def parse_record(model: type[_Record], document: object, source: str) -> _Record:
    """A part of a trailer, checked."""
    with checking_trailer(source):
        return model.model_validate(document)


@contextmanager
def checking_trailer(source: str) -> Iterator[None]:
    """Blames the file for what pydantic refuses."""
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise FormatError(
            f"{source}: its trailer is damaged, or from a newer release: {place}: {problem['msg']}."
        ) from error


def symbol_beside(path: PathLike) -> Path | None:
    """The graph that MXNet (`net-symbol.json` for `net-0003.params`) or Fei (`net.json`) left."""
    weights = Path(path)
    prefix = re.sub(r"-\d{4,}$", "", weights.stem)
    candidates = weights.with_name(f"{prefix}-symbol.json"), weights.with_suffix(".json")
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def graph_of(weights: Weights, path: PathLike) -> Graph:
    """The file's own graph, or the one beside it."""
    if weights.graph is not None:
        return weights.graph
    if (symbol := symbol_beside(path)) is None:
        raise WeightsError(
            f"{path}: holds weights but no graph, and no symbol JSON lies beside it. Build the "
            "network and a Session for it, and call load_state."
        )
    return Graph.of(load_symbol(symbol))


def config_of(weights: Weights, graph: Graph, path: PathLike, given: Mapping[str, Any]) -> Config:
    """The fields that are `given`, over the inputs that the file describes."""
    data = given.get("data") or weights.inputs
    if not data and weights.info and weights.info.input_shape and len(graph.inputs) == 1:
        data = {graph.inputs[0]: (1, *weights.info.input_shape)}
    if not data:
        example = ", ".join(f"{name!r}: (1, 3, 224, 224)" for name in graph.inputs)
        raise ConfigError(
            f"{path}: does not say what shape its input has. Give that, batch axis first, as in "
            f"Session.load(path, data={{{example}}})."
        )
    labels = [name for name in graph.labels if name not in data]
    return Config.model_validate({"labels": labels, **given, "data": data})
