"""The flat buffer of a network's parameters, which all of its programs share."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from session.base.records import record
from session.compiler.layout import Layout, Target
from session.compiler.program import aligned
from session.graph.op import Shape
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.norm import BatchNorm
from session.graph.symbol import Graph, Use


@record
class Entry:
    """One parameter's segment of the buffer."""

    shape: Shape
    layout: Layout
    offset: int

    @property
    def stop(self) -> int:
        return self.offset + self.layout.size(self.shape)


class ParameterTable:
    """Puts the trainable parameters first, so that gradients and optimizer state mirror them."""

    def __init__(
        self, graph: Graph, shapes: Mapping[str, Shape], fixed: Collection[str], target: Target
    ) -> None:
        self.fixed = frozenset(fixed)
        self.trainable = tuple(
            name
            for name, parameter in graph.parameters.items()
            if name not in self.fixed and can_learn(parameter)
        )
        groups = _groups_of_readers(graph)
        self.slots: dict[str, Entry] = {}
        self.size = 0
        for name in dict.fromkeys([*self.trainable, *graph.parameters]):
            count, *others = groups[name]
            layout = target.filter_layout(shapes[name], count) if count and not others else Layout()
            self.slots[name] = Entry(shapes[name], layout, self.size)
            self.size = aligned(self.slots[name].stop)
        self.trainable_size = aligned(self.slots[self.trainable[-1]].stop) if self.trainable else 0


def _groups_of_readers(graph: Graph) -> dict[str, set[int]]:
    """For each node, the groups of the layers whose filters it is, and 0 for any other use."""
    groups = defaultdict(set, {output.name: {0} for output in graph.outputs})
    for node in graph.nodes:
        count = node.op.groups if isinstance(node.op, Conv) else int(isinstance(node.op, Dense))
        for position, source in enumerate(node.inputs):
            groups[source.name].add(count if position == 1 else 0)
    return groups


def can_learn(parameter: Use) -> bool:
    """Whether a gradient can change this parameter."""
    op = parameter.layer.op
    unused = parameter.slot == "gamma" and isinstance(op, BatchNorm) and op.fix_gamma
    return not (parameter.is_statistic or unused)
