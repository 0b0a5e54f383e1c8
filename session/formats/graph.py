"""The graph in our weights files: for each node, its operator's class and fields, and its inputs.

Those names are part of the format, which docs/formats.md gives.
"""

import functools
import importlib
import json
import pkgutil
from dataclasses import fields
from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter, ValidationError

from session.errors import FormatError, GraphError
from session.formats.symbol_json import decode_symbol
from session.formats.symbol_json.document import MAX_NODES, checked_name
from session.graph import ops
from session.graph.op import Constant, Op, Parameter, Variable
from session.graph.symbol import Graph, Symbol


class _Node(BaseModel):
    name: str = Field(min_length=1)
    op: str
    attributes: dict[str, Any] = {}
    inputs: list[NonNegativeInt] = []


class _Document(BaseModel):
    nodes: list[_Node] = Field(max_length=MAX_NODES)
    outputs: list[NonNegativeInt] = Field(min_length=1)


@functools.cache
def stored_operators() -> dict[str, type[Op]]:
    """All that a network can hold, by name. The others are made by the compiler."""
    names = (f"{ops.__name__}.{module.name}" for module in pkgutil.iter_modules(ops.__path__))
    found = [kind for name in names for kind in vars(importlib.import_module(name)).values()]
    layers = [kind for kind in found if isinstance(kind, type) and issubclass(kind, Op)]
    kinds = [Variable, Parameter, Constant, *filter(lambda kind: kind.is_layer(), layers)]
    return {kind.__name__: kind for kind in kinds}


def encode_graph(graph: Graph) -> dict[str, Any]:
    """Ready for `json.dumps`."""
    positions = {node.name: position for position, node in enumerate(graph.nodes)}
    nodes = [
        {
            "name": checked_name(node.name),
            "op": type(node.op).__name__,
            "attributes": {field.name: getattr(node.op, field.name) for field in fields(node.op)},
            "inputs": [positions[source.name] for source in node.inputs],
        }
        for node in graph.nodes
    ]
    return {"nodes": nodes, "outputs": [positions[output.name] for output in graph.outputs]}


def decode_graph(document: dict[str, Any], source: str) -> Graph:
    if "heads" in document:  # version 1 stored MXNet's symbol JSON
        return decode_symbol(document, source)
    where, symbols = "its graph", list[Symbol]()
    try:
        parsed = _Document.model_validate(document)
        for node in parsed.nodes:
            where = f"node {node.name!r:.200} ({node.op:.60})"
            symbols.append(Symbol(_operator(node), _picked(symbols, node.inputs), node.name))
        where = "its graph"
        return Graph(_picked(symbols, parsed.outputs))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"{'.'.join(map(str, problem['loc'])):.200}: {problem['msg']}."
    except GraphError as error:
        cause = str(error)
    raise FormatError(f"{source}: {where} is damaged, or from a newer release: {cause}")


def _operator(node: _Node) -> Op:
    if (kind := stored_operators().get(node.op)) is None:
        raise GraphError("this release has no such operator.")
    if unknown := node.attributes.keys() - {field.name for field in fields(kind)}:
        raise GraphError(f"this release knows no attribute {min(unknown)!r:.60}.")
    op: Op = _adapter(node.op).validate_json(json.dumps(node.attributes), strict=True)
    expected = max(len(node.inputs), 1) if op.arity is None else op.arity + len(op.slots)
    if len(node.inputs) != expected:
        raise GraphError(f"it has {len(node.inputs)} inputs, and takes {expected}.")
    return op


@functools.cache
def _adapter(name: str) -> TypeAdapter[Op]:
    return TypeAdapter(stored_operators()[name])


def _picked(symbols: list[Symbol], positions: list[int]) -> list[Symbol]:
    if max(positions, default=-1) >= len(symbols):
        raise GraphError(f"{max(positions)} is not the number of an earlier node.")
    return [symbols[position] for position in positions]
