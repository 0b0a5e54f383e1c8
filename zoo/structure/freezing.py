"""Presets for `fixed_params`, found from a graph's structure and never from its names."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral

from session.errors import ConfigError
from session.graph.ops.arithmetic import Add
from session.graph.ops.indexing import Concat
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.pool import GlobalPool, Pool
from session.graph.symbol import Graph, Symbol, data_inputs
from zoo.structure.blocks import parameters_by_block
from zoo.structure.heads import find_head, hidden_layers
from zoo.structure.identity import family_of

POLICIES = ("fei", "stem", "body", "none")


def freeze(net: Symbol | Sequence[Symbol] | Graph, policy: str | int) -> tuple[str, ...]:
    """The names to give as `fixed_params`. They never include the head's, and may be none.

    - `fei`: the weights up to the end of the first stage, and every norm's scale and shift. All
      running statistics go on adapting.
    - `stem`: everything up to the end of the first stage, running statistics too.
    - `body`: everything but the head, running statistics too.
    - `none`: nothing.
    - a number N: the stem and the first N blocks, running statistics too.
    """
    graph = Graph.of(net)
    if isinstance(policy, Integral) and not isinstance(policy, bool):
        return first_blocks(graph, int(policy), "freeze")
    if not isinstance(policy, str) or policy not in POLICIES:
        raise ConfigError(
            f"freeze: {policy!r} is not a preset. Use one of {', '.join(POLICIES)}, or a number "
            "of blocks."
        )
    return by_preset(graph, policy, head_parameters(graph))


def head_parameters(graph: Graph) -> tuple[str, ...]:
    """Those of every output's head, with its hidden layers."""
    family = family_of(graph)
    names: list[str] = []
    for head in filter(None, map(find_head, graph.outputs)):
        for layer in hidden_layers(head)[family.pooled_layers if family else 0 :]:
            names += (source.name for node in layer for source in node.inputs[1:])
        names += head.parameters
    return tuple(names)


def first_blocks(graph: Graph, count: int, setting: str) -> tuple[str, ...]:
    """The parameters of the stem and of `count` blocks. Errors name `setting`."""
    groups = parameters_by_block(graph, f"{setting} {count}")
    if not 0 <= count < len(groups):
        raise ConfigError(
            f"{setting} {count}: the network has {len(groups) - 1} blocks. Give a number from 0, "
            f"for the stem alone, to {len(groups) - 1}."
        )
    return tuple(name for group in groups[: count + 1] for name in group)


def by_preset(graph: Graph, policy: str, head: Collection[str]) -> tuple[str, ...]:
    early = {node.name for node in graph.needed_for(_first_stage_ends(graph))}
    return tuple(
        name
        for name, parameter in graph.parameters.items()
        if name not in head
        and {
            "fei": parameter.role == "norm" or (name in early and not parameter.is_statistic),
            "stem": name in early,
            "body": True,
            "none": False,
        }[policy]
    )


def strides(graph: Graph) -> dict[str, float]:
    """How many times lower than the image each node's map is: infinite once no map is left."""
    found: dict[str, float] = {}
    for node in graph.nodes:
        # A gate of pooled channels is broadcast back over its map, so the finest input counts.
        own = 1.0 if node.name in graph.inputs else math.inf
        stride = min((found[source.name] for source in data_inputs(node)), default=own)
        if isinstance(node.op, Conv | Pool):
            stride *= node.op.stride[0]
        found[node.name] = math.inf if isinstance(node.op, Dense | GlobalPool) else stride
    return found


def _first_stage_ends(graph: Graph) -> list[str]:
    """The nodes whose ancestors are the stem and the first stage.

    Unless the family counts its blocks, it ends with the last join of branches on a map as large as
    the first join's. In a plain stack, it ends where the first convolution's map shrinks.
    """
    if (family := family_of(graph)) and family.stem_blocks is not None:
        return [node.name for node in family.blocks(graph)[: family.stem_blocks]]
    stride = strides(graph)
    maps = [node for node in graph.nodes if math.isfinite(stride[node.name])]
    convolutions = [node for node in maps if isinstance(node.op, Conv)]
    if not convolutions:
        return []
    later = maps[maps.index(convolutions[0]) :]
    ends = [node for node in later if isinstance(node.op, Add | Concat)] or later
    return [node.name for node in ends if node.inputs and stride[node.name] == stride[ends[0].name]]
