"""Takes a maximum before a rising function and not after it, so the function has less to do."""

from collections import Counter
from collections.abc import Collection, Sequence

from session.graph.op import Op
from session.graph.ops.activation import Activation
from session.graph.ops.pool import Pool
from session.graph.symbol import Symbol


def pooled_first(nodes: Sequence[Symbol], seen: Collection[str]) -> dict[str, Op]:
    """New operators for the nodes that can exchange them. Nodes in `seen` keep their value."""
    uses = Counter(source.name for node in nodes for source in node.inputs)
    exchanged: dict[str, Op] = {}
    for node in nodes:
        if _is_plain_max_pool(node.op):
            (before,) = node.inputs
            rises = isinstance(before.op, Activation) and before.op.function in ("tanh", "sigmoid")
            if rises and uses[before.name] == 1 and before.name not in seen:
                exchanged |= {before.name: node.op, node.name: before.op}
    return exchanged


def _is_plain_max_pool(op: Op) -> bool:
    """Every window of such a pool holds a real value."""
    return isinstance(op, Pool) and op == Pool("max", op.kernel, op.stride)
