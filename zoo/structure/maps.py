"""The last places in a graph where values still belong to parts of the picture."""

import math
from collections.abc import Collection, Mapping

from session.graph.op import Pair, Shape
from session.graph.ops.linear import Conv
from session.graph.ops.matrix import Attention
from session.graph.ops.pool import Pool
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Graph, Symbol
from session.layers import variable


def last_maps(logits: Symbol, input_name: str, shape: Shape) -> dict[str, Pair]:
    """On every way back from the logits, the first feature map or row of tokens, with its grid.

    So there is one for each trunk of a network, and for each depth that its head reads. A map is
    (N, C, H, W), or has its cells in one row. Tokens are (N, T, C), and those that have no place,
    such as a class token, come first.
    """
    graph = Graph.of(logits)
    grids = _grids(graph, input_name, graph.infer_shapes({input_name: shape}))
    tail = graph.needed_for([graph.outputs[0].name], given=grids)
    return {node.name: grids[node.name] for node in tail if node.name in grids}


def tail_from(logits: Symbol, inputs: Collection[str]) -> Graph:
    """The rest of the network, as it acts in inference, once those nodes are its inputs."""
    graph = Graph.of(logits)
    copies: dict[str, Symbol] = {}
    for node in graph.needed_for([graph.outputs[0].name], given=inputs):
        if node.name in inputs:
            copies[node.name] = variable(node.name)
        else:
            sources = [copies[source.name] for source in node.inputs]
            copies[node.name] = Symbol(node.op.for_inference(), sources, node.name)
    return Graph.of(copies[graph.outputs[0].name])


def attention_keys(graph: Graph) -> set[str]:
    """The nodes that only steer attention, and give none of what it passes on."""
    readers = [node.inputs for node in graph.nodes if isinstance(node.op, Attention)]
    return {keys.name for _, keys, values in readers if keys is not values}


def _grids(graph: Graph, input_name: str, shapes: Mapping[str, Shape]) -> dict[str, Pair]:
    """The height and width of each node that has a value for several places of the picture."""
    grids: dict[str, Pair] = {}
    # A node hands its grid on even if it has another shape, as reshaping may be undone later.
    handed: dict[str, Pair] = {}
    after_tokens: set[str] = set()
    for node in graph.nodes:
        name, shape = node.name, shapes[node.name]
        sources = [x.name for known in (grids, handed) for x in node.inputs if x.name in known]
        lays_grid = name == input_name or (sources and isinstance(node.op, Conv | Pool))
        if lays_grid and len(shape) == 4:
            handed[name] = shape[2], shape[3]
        elif sources:
            handed[name] = handed[sources[0]]
        else:
            continue
        if isinstance(node.op, PositionedTokens) or after_tokens.intersection(sources):
            after_tokens.add(name)
        cells = math.prod(handed[name])
        is_tokens = name in after_tokens and len(shape) == 3 and shape[1] >= cells
        if cells > 1 and (is_tokens or shape[2:] in (handed[name], (cells, 1), (1, cells))):
            grids[name] = handed[name]
    return grids
