"""Working out a network and its `Config` from a weights file alone."""

from collections.abc import Mapping
from typing import Any

from session.config import Config
from session.errors import ConfigError, WeightsError
from session.formats.symbol_json import load_symbol
from session.graph.symbol import Graph
from session.stored import PathLike, Weights, symbol_beside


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
