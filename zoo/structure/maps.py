"""The last places in a graph where values still belong to parts of the picture."""

import math
from collections.abc import Collection, Mapping

from session.graph.op import Pair, Shape
from session.graph.ops.matrix import Attention
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Graph, Symbol
from session.layers import variable


def last_maps(logits: Symbol, input_name: str, shape: Shape) -> dict[str, Pair]:
    """On every way back from the logits, the first feature map or row of tokens, with its grid.

    So there is one for each trunk of a network, and for each depth that its head reads.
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
    for node in graph.nodes:
        earlier = next((source.name for source in node.inputs if source.name in grids), None)
        match shapes[node.name]:
            case (_, _, height, width) if height * width > 1:
                if earlier or node.name == input_name:
                    grids[node.name] = (height, width)
            case (_, tokens, _) if earlier and tokens >= math.prod(grids[earlier]):
                # A map that is only reshaped to three axes has its channels where tokens would be.
                if len(shapes[earlier]) == 3 or isinstance(node.op, PositionedTokens):
                    grids[node.name] = grids[earlier]
    return grids
