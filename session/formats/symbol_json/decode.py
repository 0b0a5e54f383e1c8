"""From a symbol document to a graph."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from session.errors import FormatError, GraphError
from session.formats.symbol_json.attributes import Attributes
from session.formats.symbol_json.document import (
    HELPER,
    VARIABLE,
    DocumentError,
    Edge,
    Names,
    Node,
    check_node_count,
    parse_document,
)
from session.formats.symbol_json.from_mxnet import DIFFERENCES, READERS, SUMS, first_pooling
from session.formats.tables import parse_number
from session.graph.op import Op, Variable
from session.graph.ops.arithmetic import Identity, ScalarAffine
from session.graph.ops.norm import BatchNorm
from session.graph.ops.pool import Pool
from session.graph.symbol import Graph, Symbol

_MOST_LISTED = 50

logger = logging.getLogger(__name__)


def decode_symbol(document: object, source: str) -> Graph:
    """The graph in parsed symbol JSON. `source` names the document in messages."""
    try:
        nodes, heads = parse_document(document)
        ops = _read_operators(nodes, heads)
        builder = _Builder(nodes)
        for node, op in zip(nodes, ops, strict=True):
            builder.add(node, op)
        graph = Graph([builder.symbols[position] for position, _ in heads])
    except (DocumentError, GraphError) as error:
        raise FormatError(f"{source}: {error}") from None
    _warn_of_multipliers(nodes, source)
    return graph


def _read_operators(nodes: Sequence[Node], heads: Sequence[Edge]) -> list[Op]:
    ops: list[Op] = []
    lacking: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        if node.op == VARIABLE:
            ops.append(Variable())
        elif node.op not in READERS:
            lacking[f"the operator {node.op:.60}"].append(node.name)
        else:
            attributes = Attributes(node.attributes)
            attributes.ignore(HELPER)
            try:
                ops.append(READERS[node.op](attributes))
            except (DocumentError, GraphError) as error:
                raise DocumentError(f"node {node.name!r:.200} ({node.op}): {error}") from None
            for setting in attributes.unsupported():
                lacking[f"{node.op} with {setting}"].append(node.name)
    for position, output in dict.fromkeys([*(e for node in nodes for e in node.inputs), *heads]):
        if output and (node := nodes[position]).op in (VARIABLE, *READERS):
            lacking[f"the extra outputs of {node.op}"].append(node.name)
    if lacking:
        raise DocumentError(_describe_lacking(lacking))
    return ops


def _describe_lacking(lacking: dict[str, list[str]]) -> str:
    lines = [f"{what}, at {_some_nodes(names)}" for what, names in lacking.items()]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED:,} more"]
    return (
        "the network needs what this release of fei-session lacks:\n"
        + "".join(f"  - {line}\n" for line in lines)
        + "Export it without those nodes. docs/mxnet.md lists the operators that can be read."
    )


def _some_nodes(names: Sequence[str]) -> str:
    others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return f"node {names[0]!r:.200}{others}"


def _warn_of_multipliers(nodes: Sequence[Node], source: str) -> None:
    for multiplier, setting in (("lr_mult", "lr_scale"), ("wd_mult", "weight_decay")):
        names = [
            node.name
            for node in nodes
            if any(
                key.endswith(f"_{multiplier}__") and parse_number(value.strip()) != 1
                for key, value in node.attributes.items()
            )
        ]
        if names:
            logger.warning(
                "%s: %s is not 1 at %s, and training here does not apply it. "
                "For the same effect, give the optimizer groups with %s.",
                *(source, multiplier, _some_nodes(names), setting),
            )


class _Builder:
    """Makes a symbol for each node of a document, in order."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.symbols: list[Symbol] = []
        self._names = Names(node.name for node in nodes)
        # Weights are stored under the names of variables, so those never give way.
        self._claimed = {"", *(node.name for node in nodes if node.op == VARIABLE)}
        self._made = 0

    def add(self, node: Node, op: Op) -> None:
        inputs = [self.symbols[position] for position, _ in node.inputs]
        if node.op == VARIABLE:
            self.symbols.append(self._make(op, [], node.name))
        elif HELPER in node.attributes and len(inputs) == 1:
            self.symbols.append(inputs[0])
        else:
            self.symbols.append(self._apply(node, op, inputs))

    def _apply(self, node: Node, op: Op, inputs: list[Symbol]) -> Symbol:
        name = self._claim(node)
        if isinstance(op, BatchNorm) and len(inputs) == 3:  # as up to MXNet 0.8
            statistics = (f"{node.name}_moving_mean", f"{node.name}_moving_var")
            inputs += [self._make(Variable(), [], statistic) for statistic in statistics]
        count, is_any_number = len(inputs), op.arity is None or node.op in SUMS
        expected = max(count, 1) if is_any_number else (op.arity or 0) + len(op.slots)
        if count != expected:
            raise DocumentError(
                f"node {node.name!r:.200} ({node.op}): has {count} inputs, and takes {expected}."
            )
        if node.op in DIFFERENCES:
            inputs[1] = self._part(ScalarAffine(-1.0), inputs[1:], f"{name}_negated")
        elif node.op in SUMS and len(inputs) == 1:
            op = Identity()
        elif node.op in SUMS:
            inputs[:-1] = [reduce(lambda *two: self._part(op, two, f"{name}_part"), inputs[:-1])]
        elif node.op == "Pooling_v1" and isinstance(op, Pool):
            *steps, op = first_pooling(op)
            for step in steps:
                inputs = [self._part(step, inputs, f"{name}_part")]
        return self._make(op, inputs, name)

    def _claim(self, node: Node) -> str:
        # MXNet lets operators share a name, as they do in a Gluon block that is called twice.
        if node.name in self._claimed:
            return self._names.fresh(node.name or node.op)
        self._claimed.add(node.name)
        return node.name

    def _part(self, op: Op, inputs: Sequence[Symbol], stem: str) -> Symbol:
        return self._make(op, inputs, self._names.fresh(stem))

    def _make(self, op: Op, inputs: Sequence[Symbol], name: str) -> Symbol:
        self._made += 1
        check_node_count(self._made)
        return Symbol(op, inputs, name)
