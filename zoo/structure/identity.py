"""Which of the zoo's networks a graph is, whatever its layers are called."""

from collections.abc import Mapping

from session.graph.ops.arithmetic import Add
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.norm import BatchNorm
from session.graph.ops.pool import GlobalPool
from session.graph.symbol import Graph, Symbol
from session.layers import variable
from zoo.catalog import INPUT
from zoo.families.resnets.networks import RESNETS, ResNet
from zoo.families.small import SMALL
from zoo.structure.heads import find_head, logits_of
from zoo.structure.matching import passes_through, same_network


def body_of(output: Symbol) -> Symbol:
    """All below the head, where that is one dense layer as in the zoo; otherwise the logits."""
    head = find_head(output)
    if head is None or not all(passes_through(node.op) for node in head.nodes[1:]):
        return logits_of(output)
    return head.features if isinstance(head.nodes[0].op, Dense) else logits_of(output)


def resnets_like(output: Symbol, resnets: Mapping[str, ResNet]) -> dict[str, dict[str, str]]:
    """Those of `resnets` that have this body, each with the body's names for its parameters."""
    body = body_of(output)
    sums = sum(isinstance(node.op, Add) for node in Graph.of(body).nodes)
    return {
        name: keys
        for name, resnet in resnets.items()
        if sum(stage.units for stage in resnet.stages) == sums
        and (keys := same_network(resnet.features(variable(INPUT)), body))
    }


def zoo_names(output: Symbol) -> tuple[str, ...]:
    """Every name under which the zoo has this network: `resnet18` is also `resnet18_v1`."""
    body, x = body_of(output), variable(INPUT)
    return tuple(resnets_like(output, RESNETS)) or tuple(
        name for name, features in SMALL.items() if same_network(features(x, None), body)
    )


def family_of(graph: Graph) -> str | None:
    """`resnet` or `resnext` for a residual network, which need not be one of the zoo's."""
    ops = [node.op for node in graph.nodes]
    if not {Add, BatchNorm, GlobalPool} <= set(map(type, ops)):
        return None
    return "resnext" if any(isinstance(op, Conv) and op.groups > 1 for op in ops) else "resnet"


def eps_values(graph: Graph) -> set[float]:
    return {node.op.eps for node in graph.nodes if isinstance(node.op, BatchNorm)}
