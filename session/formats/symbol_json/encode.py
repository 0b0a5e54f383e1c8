"""From a graph to a symbol document."""

from typing import Any

from session.errors import FormatError
from session.formats.symbol_json.attributes import Attributes
from session.formats.symbol_json.document import (
    HELPER,
    VARIABLE,
    DocumentError,
    Names,
    check_node_count,
    checked_name,
)
from session.formats.symbol_json.from_mxnet import READERS
from session.formats.symbol_json.to_mxnet import Spelling, spell
from session.graph.symbol import Graph

_MXNET_VERSION = 10901


def encode_symbol(graph: Graph) -> dict[str, Any]:
    """Symbol JSON, ready for `json.dumps`, from which `decode_symbol` gives an equal graph."""
    entries: list[dict[str, Any]] = []
    positions: dict[str, int] = {}
    names = Names(node.name for node in graph.nodes)
    for node in graph.nodes:
        inputs = [positions[source.name] for source in node.inputs]
        spelling = spell(node)
        if spelling.helper is not None:
            helper = Spelling(spelling.helper.op, {**spelling.helper.attributes, HELPER: True})
            entries.append(_entry(helper, names.fresh(f"{node.name}_input"), inputs[:1]))
            inputs[0] = len(entries) - 1
        positions[node.name] = len(entries)
        entries.append(_entry(spelling, node.name, inputs))
    check_node_count(len(entries))
    return {
        "nodes": entries,
        "arg_nodes": [index for index, entry in enumerate(entries) if entry["op"] == VARIABLE],
        "heads": [[positions[output.name], 0, 0] for output in graph.outputs],
        "attrs": {"mxnet_version": ["int", _MXNET_VERSION]},
    }


def _entry(spelling: Spelling, name: str, inputs: list[int]) -> dict[str, Any]:
    entry: dict[str, Any] = {"op": spelling.op, "name": checked_name(name)}
    if spelling.attributes:
        entry["attrs"] = {key: _text(value) for key, value in spelling.attributes.items()}
        try:
            # A file that could not be read back, as with a scalar that is NaN, is never written.
            READERS[spelling.op](Attributes(entry["attrs"]))
        except DocumentError as error:
            raise FormatError(f"{name}: cannot be stored: {error}") from None
    entry["inputs"] = [[position, 0, 0] for position in inputs]
    return entry


def _text(value: object) -> str:
    return f"({', '.join(map(str, value))})" if isinstance(value, tuple) else str(value)
