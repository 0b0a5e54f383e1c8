"""The initializers of a run, for the parameters that no weights fill."""

import math
from collections.abc import Collection, Iterator

from experiments.training.presets import Method
from session import init
from session.graph.ops.arithmetic import Add
from session.graph.ops.linear import Conv
from session.graph.ops.norm import BatchNorm
from session.graph.symbol import Graph, Symbol

_HEAD = init.Normal(0.01)  # small, so that the first guesses are near even


def choose_initializers(
    method: Method, graph: Graph, head: Collection[str]
) -> dict[str, init.Initializer]:
    if method.weights is None:
        return usual_initializers(graph, head)
    return {
        name: initializer
        for name, use in graph.parameters.items()
        for kind, initializer in method.weights.items()
        if use.role == "weight" and isinstance(use.layer.op, kind)
    }


def usual_initializers(graph: Graph, head: Collection[str]) -> dict[str, init.Initializer]:
    """He's rule, with a small head and quiet residual branches.

    Each of n branches starts with 1/n of the usual variance, so that all together add as much as
    one would. At full strength, a network as deep as resnext164 learns nothing for many updates.
    """
    rules: dict[str, init.Initializer] = {}
    ends = list(_branch_ends(graph))
    for node in ends:
        if isinstance(node.op, BatchNorm) and not node.op.fix_gamma:
            rules[node.inputs[1].name] = init.Constant(1 / math.sqrt(len(ends)))
        elif isinstance(node.op, Conv):
            rules[node.inputs[1].name] = init.Xavier(2 / len(ends), distribution="normal", fan="in")
    rules |= {name: _HEAD for name in head if graph.parameters[name].role == "weight"}
    return {name: rule for name, rule in rules.items() if name in graph.parameters}


def _branch_ends(graph: Graph) -> Iterator[Symbol]:
    """The last node of each residual branch: the deeper of the two that a sum joins."""
    depths: dict[str, int] = {}
    for node in graph.nodes:
        depths[node.name] = 1 + max((depths[source.name] for source in node.inputs), default=0)
        if isinstance(node.op, Add):
            yield max(node.inputs, key=lambda source: depths[source.name])
