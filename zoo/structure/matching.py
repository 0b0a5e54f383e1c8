"""Telling whether two graphs compute the same thing, whatever their names, and pairing them up.

Every node gets a signature, a number that stands for its operator and its inputs' signatures.
"""

from collections.abc import Hashable
from dataclasses import replace

from session.graph.op import Op, Parameter, Variable
from session.graph.ops.arithmetic import Add, Identity, Multiply, ScalarAffine
from session.graph.ops.dropout import Dropout
from session.graph.ops.indexing import Slice
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.norm import BatchNorm
from session.graph.ops.pool import Pool
from session.graph.ops.shape import Flatten, Reshape
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Graph, Symbol, data_inputs

_INPUT = -1
_AS_ROWS = Reshape((0, -1))
#: `x[:, :1]`. A last block has the same weights whether or not it goes on with the other tokens.
_CLASS_TOKEN = Slice(((None, None, None), (None, 1, None)))


def same_network(ours: Graph, theirs: Graph) -> dict[str, str] | None:
    """Their name for each of our parameters, or None if the networks differ by more than eps."""
    signatures = _signatures((ours, theirs), exact=True)
    mine, other = ours.outputs[0], theirs.outputs[0]
    return _paired(mine, other, signatures) if signatures[mine] == signatures[other] else None


def shared_parameters(ours: Graph, theirs: Graph) -> dict[str, str]:
    """Their name for each of our parameters, from the input on, for as long as the wiring agrees.

    Widths are left for the caller to compare, and so are any scaling of the input and the
    resampling of positions.
    """
    signatures = _signatures((ours, theirs), exact=False)
    mine = {signatures[node]: node for node in ours.nodes}
    # A signature is larger than those it is made of, so the largest reaches furthest.
    reached = (node for node in theirs.nodes if node.inputs or node.name in theirs.inputs)
    last = max((node for node in reached if signatures[node] in mine), key=signatures.__getitem__)
    pairs = _paired(mine[signatures[last]], last, signatures)
    return {name: other for name, other in pairs.items() if name in ours.parameters}


def passes_through(op: Op) -> bool:
    """Whether a dense layer after `op` sees the same numbers without it, outside training."""
    return isinstance(op, Identity | Dropout | Flatten) or op == _AS_ROWS


def _essence(op: Op, *, exact: bool) -> Hashable:
    match op:
        case BatchNorm():
            return BatchNorm(fix_gamma=op.fix_gamma)
        case Pool(reduction="max"):
            return replace(op, count_padding=True)
        case Conv() if not exact:
            return replace(op, filters=1)
        case Dense():
            return Dense(op.units if exact else 1, op.bias)
        case PositionedTokens() if not exact:
            return PositionedTokens()
        case Parameter():
            return op.role
    return op.kind, tuple(value for name, value in vars(op).items() if name != "eps")


def _operands(node: Symbol, signatures: dict[Symbol, int]) -> list[Symbol]:
    if isinstance(node.op, Add | Multiply):
        return sorted(node.inputs, key=signatures.__getitem__)
    return list(data_inputs(node))


def _signatures(graphs: tuple[Graph, Graph], *, exact: bool) -> dict[Symbol, int]:
    numbers: dict[Hashable, int] = {}
    signatures: dict[Symbol, int] = {}
    for node in (node for graph in graphs for node in graph.nodes):
        operands = tuple(signatures[source] for source in _operands(node, signatures))
        scales_input = isinstance(node.op, ScalarAffine) and operands == (_INPUT,)
        if type(node.op) is Variable or (scales_input and not exact):
            signatures[node] = _INPUT
        elif passes_through(node.op) or (node.op == _CLASS_TOKEN and not exact):
            signatures[node] = operands[0]
        else:
            key = (_essence(node.op, exact=exact), operands)
            signatures[node] = numbers.setdefault(key, len(numbers))
    return signatures


def _paired(ours: Symbol, theirs: Symbol, signatures: dict[Symbol, int]) -> dict[str, str]:
    """Walks back from two nodes of one signature. Twin layers are told apart by who reads them."""
    names: dict[str, str] = {}
    seen: set[Symbol] = set()
    waiting = [(ours, theirs)]
    while waiting:
        mine, other = map(_producer, waiting.pop())
        if mine in seen or signatures[mine] == _INPUT:
            continue
        seen.add(mine)
        if isinstance(mine.op, Parameter):
            names[mine.name] = other.name
        elif mine.op.slots:
            parameters = zip(mine.inputs[1:], other.inputs[1:], strict=True)
            names |= {a.name: b.name for a, b in parameters}
        waiting += zip(_operands(mine, signatures), _operands(other, signatures), strict=True)
    return names


def _producer(node: Symbol) -> Symbol:
    while passes_through(node.op) or node.op == _CLASS_TOKEN:
        node = node.inputs[0]
    return node
