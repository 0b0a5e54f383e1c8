"""Reverse-mode differentiation. A gradient is more terms, which the compiler prunes and fuses."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from session.base.records import record
from session.graph.op import Op, Term
from session.graph.ops.arithmetic import Add, Multiply
from session.graph.ops.loss import Loss


@record
class Applied:
    """One node of a network as a step computes it."""

    name: str
    op: Op
    sources: tuple[str, ...]
    inputs: tuple[Term, ...]
    result: Term


def differentiate(
    nodes: Sequence[Applied],
    wanted: Collection[str],
    gradients: dict[str, Term],
    loss_scale: Term | None = None,
) -> Iterator[tuple[str, Term]]:
    """Adds to `gradients`, which starts with those of the outputs, all that lead to `wanted`.

    The gradients are those of the summed losses, times any `loss_scale`. Yields each one with the
    node that made it.
    """
    leads_to_wanted = _downstream(wanted, {node.name: node.sources for node in nodes})
    for node in reversed(nodes):
        # A loss makes its own gradient and ignores any that reaches it.
        dy = node.result if isinstance(node.op, Loss) else gradients.get(node.name)
        if dy is None or leads_to_wanted.isdisjoint(node.sources):
            continue
        parts = node.op.gradient(node.result, dy, *node.inputs)
        if loss_scale and isinstance(node.op, Loss):
            parts = tuple(part and Multiply()(part, loss_scale) for part in parts)
        for source, part in zip(node.sources, parts, strict=True):
            if part is not None and source in leads_to_wanted:
                gradients[source] = Add()(gradients[source], part) if source in gradients else part
                yield node.name, gradients[source]


def _downstream(names: Collection[str], sources: Mapping[str, Sequence[str]]) -> set[str]:
    reached = set(names)
    for name, inputs in sources.items():
        if not reached.isdisjoint(inputs):
            reached.add(name)
    return reached
