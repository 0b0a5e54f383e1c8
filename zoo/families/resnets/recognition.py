"""Telling a residual network from its graph, or from the names and shapes of its arrays."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from session.base.patterns import guess_prefix
from session.graph.op import Shape
from session.graph.ops.activation import Relu
from session.graph.ops.arithmetic import Add
from session.graph.ops.indexing import Concat
from session.graph.ops.linear import Conv
from session.graph.ops.norm import BatchNorm
from session.graph.ops.pool import GlobalPool
from session.graph.symbol import Graph, Symbol, data_inputs
from session.layers import conv2d, variable
from zoo.families.resnets.namings import NAMINGS
from zoo.families.resnets.networks import (
    FEI_RESNET,
    GLUON_V2,
    RESNETS,
    TIMM_RESNETS,
    TORCH,
    ResNet,
    Stage,
)
from zoo.family import INPUT, OWN_NAMES, RAW_MEAN_ABOVE, Arrays, Clues, Naming, Reading

_AS_IN_TORCHVISION = (
    "No config.json describes it, so it is assumed to be wired as in torchvision, "
    "with ReLU and eps 1e-05."
)


def unit_sums(family: str, graph: Graph) -> list[Symbol]:
    """The sum of each unit, if the graph is a `resnet`, or a `resnext` of one cardinality."""
    kinds = {type(node.op) for node in graph.nodes}
    cardinalities = {node.op.groups for node in graph.nodes if isinstance(node.op, Conv)} - {1}
    is_plain = {BatchNorm, Relu, GlobalPool} <= kinds and Concat not in kinds
    if not is_plain or len(cardinalities) != (1 if family == "resnext" else 0):
        return []
    depth: dict[Symbol, int] = {}  # The fewest convolutions on any path to a node.
    for node in graph.nodes:
        depth[node] = min(map(depth.__getitem__, data_inputs(node)), default=0)
        depth[node] += isinstance(node.op, Conv)
    sums = [node for node in graph.nodes if isinstance(node.op, Add)]
    # Every unit has a shortcut. A MobileNet has none where its map shrinks.
    return sums if all(depth[b] - depth[a] <= 1 for a, b in pairwise(sums)) else []


def readings(family: str, clues: Clues) -> Iterator[Reading]:
    for naming, styles in NAMINGS.items():
        if (found := _first_convolution(clues.arrays, naming)) is None:
            continue
        prefix, stem = found
        inferred = _infer_layout(_filters_in_order(clues.arrays, prefix))
        # A missing or stray array misleads the inference, and a published network is then nearer.
        layouts = (net for net in (inferred, *RESNETS.values()) if net and net.family == family)
        for layout in dict.fromkeys(replace(net, style=TORCH) for net in layouts):
            for style in styles(layout.stages):
                if f"conv{stem[-1]}" in style.stem:
                    reading = _reading(replace(layout, style=style), stem[1], naming, prefix, clues)
                    yield replace(reading, is_fallback=layout != inferred)


def _reading(resnet: ResNet, channels: int, naming: Naming, prefix: str, clues: Clues) -> Reading:
    """Settles what the shapes do not show: the eps, and where a bottleneck strides."""
    style, config = resnet.style, clues.config
    named = None if config.get("model_args") else TIMM_RESNETS.get(config.get("architecture", ""))
    notes: tuple[str, ...] = ()
    if naming.library != "torch":
        if naming is OWN_NAMES and style == GLUON_V2 and _is_feis(clues, prefix):
            style = replace(style, eps=FEI_RESNET.eps)
        notes = (f"Assumed that its batch norms have eps {style.eps:g}.",)
    elif config and named in (None, resnet):
        style = replace(style, stride_first=config.get("downsample_in_bottleneck", False))
    else:
        notes = (_AS_IN_TORCHVISION,)
    network = replace(resnet, style=style).network(channels)
    return Reading(network, naming, prefix, notes, follows_config=not notes)


def _is_feis(clues: Clues, prefix: str) -> bool:
    """Fei and Gluon share version 2's names, but Fei saves gradients and feeds raw pixels."""
    means = clues.arrays.get(f"{prefix}features.0.running_mean")
    is_raw = means is not None and means.sum() > RAW_MEAN_ABOVE * means.size
    return clues.has_gradients or bool(is_raw)


def _first_convolution(arrays: Arrays, naming: Naming) -> tuple[str, Shape] | None:
    """The shortest prefix before the stem's filters, and their shape."""
    # The first convolution is `features.1` where a norm comes before it.
    stems = [conv2d(variable(INPUT), 1, 1, bias=False, name=f"features.{i}") for i in (0, 1)]
    keys = [key for stem in stems for key in naming.table(Graph.of(stem)).values()]
    filters = sorted((key for key in arrays if arrays[key].ndim == 4), key=lambda k: (len(k), k))
    prefix = guess_prefix(filters, keys)
    return next(((prefix, arrays[prefix + k].shape) for k in keys if prefix + k in filters), None)


def _filters_in_order(arrays: Arrays, prefix: str) -> list[Shape]:
    """In every naming, sorting by numbers gives the stem, then each unit's body and shortcut."""
    keys = [key for key, array in arrays.items() if array.ndim == 4 and key.startswith(prefix)]
    keys.sort(key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(9), key))
    return [arrays[key].shape for key in keys]


def _infer_layout(filters: list[Shape]) -> ResNet | None:
    """The stages that these filters make. Each after the first starts with a projection."""
    if len(filters) < 3 or not all(map(all, filters)):
        return None
    kernels = [shape[-1] for shape in filters]
    unit = [1, 3, 1] if kernels[1] == 1 else [3, 3]
    stages: list[Stage] = []
    start = 1
    while start < len(filters):
        end = start + len(unit)
        if kernels[start:end] != unit:
            return None
        projects = kernels[end : end + 1] == [1] and kernels[end : end + len(unit)] != unit
        if stages and not projects:
            stages[-1] = replace(stages[-1], units=stages[-1].units + 1)
        elif len(unit) == 2:
            stages.append(Stage(1, filters[start][0]))
        else:
            inner, per_group = filters[start + 1][:2]
            stages.append(Stage(1, filters[end - 1][0], inner, max(inner // per_group, 1)))
        start = end + projects
    return ResNet(TORCH, filters[0][0], tuple(stages))
