"""How deep in a network each parameter lies, counted in its family's blocks."""

from collections import Counter

from session.errors import ConfigError
from session.graph.ops.arithmetic import Add
from session.graph.ops.linear import Conv, Dense
from session.graph.symbol import Graph, Symbol
from zoo.structure.identity import family_of


def parameters_by_block(graph: Graph, setting: str) -> list[list[str]]:
    """The parameters of the stem, then those of each block. The error names `setting`.

    What stands between two blocks counts as part of the second.
    """
    if (family := family_of(graph)) is None:
        raise ConfigError(
            f"{setting} goes by a network's blocks, and this one is of no family whose blocks the "
            "zoo knows. Pick its parameters with name rules."
        )
    blocks = family.blocks(graph)
    left, groups = dict(graph.parameters), []
    for end in (_stem_end(graph, blocks[0]), *blocks):
        reached = (node.name for node in graph.needed_for([end.name]))
        groups.append([name for name in reached if left.pop(name, None)])
    return groups


def _stem_end(graph: Graph, first_block: Symbol) -> Symbol:
    """Where the first block's shortcut leaves or, if it has none, where its first layer reads."""
    nodes = graph.needed_for([first_block.name])
    layers = [node for node in nodes if isinstance(node.op, Conv | Dense)]
    if not isinstance(first_block.op, Add):
        return layers[1].inputs[0]
    readers = Counter(source for node in nodes for source in node.inputs)
    later = nodes[nodes.index(layers[0]) :]
    return next((node for node in later if node.inputs and readers[node] > 1), layers[0])
