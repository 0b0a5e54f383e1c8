"""Weights in the names of other libraries."""

from dataclasses import replace

import numpy as np

from session.base.arrays import Array
from session.base.patterns import some_of
from session.errors import WeightsError
from session.graph.op import Shape
from session.graph.ops.norm import LayerNorm
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Graph, Symbol
from zoo import catalog
from zoo.family import Arrays, Settings
from zoo.positions import position_table
from zoo.structure.heads import find_head, main_output
from zoo.structure.identity import eps_values, family_of, networks_like, pads_apart, zoo_names

#: A layer norm has no stored variance to make up for another eps, so it must be this near.
_EPS_TOLERANCE = 1e-5


def to_timm(
    graph: Graph | Symbol, arrays: Arrays, sample: Shape | None = None
) -> tuple[str, Arrays, dict[str, str]]:
    """The timm architecture that computes `graph`, its state dict, and its first and last layer.

    With the shape of a `sample`, a table of positions is the one that `timm_arguments` asks for.
    """
    graph = Graph.of(graph)
    output, family = main_output(graph, "The export"), family_of(graph)
    if not (family and (found := networks_like(output, family.timm))):
        name = next(iter(zoo_names(output)), "this network")
        name += " with this padding" if pads_apart(graph) else ""
        known = family.timm if family and family.timm else catalog.timm_names()
        raise WeightsError(
            f"timm has no architecture that computes what {name} does; it has "
            f"{some_of(known, 12)}. Export to ONNX instead."
        )
    architecture, keys = next(iter(found.items()))
    naming, body = family.timm_naming, Graph.of(family.timm[architecture].body())
    their_eps = max(eps_values(body), default=0)
    for node in graph.nodes:
        if isinstance(node.op, LayerNorm) and abs(node.op.eps - their_eps) > _EPS_TOLERANCE:
            raise WeightsError(
                f"{node.name} has eps {node.op.eps:g}, and timm's {architecture} has "
                f"{their_eps:g}. Export to ONNX instead."
            )
    if sample and (table := position_table(graph)):
        grid = table.grid({graph.inputs[0]: (1, *sample)})
        theirs = replace(table, side=max(grid), resampling=PositionedTokens(antialias=True))
        arrays = {**arrays, table.name: table.converted(arrays[table.name], theirs, grid)}
    state: dict[str, Array] = {}
    for name, key in naming.table(body).items():
        parameter = graph.parameters[keys[name]]
        state[key] = np.asarray(arrays[keys[name]], np.float32)
        if parameter.slot == "running_var":
            # Only variance + eps counts, so the variance can make up for another eps.
            state[key] = state[key] + np.float32(vars(parameter.layer.op)["eps"] - their_eps)
            state[key.replace("running_var", "num_batches_tracked")] = np.zeros((), np.int64)
    if head := find_head(output):
        weight, *bias = (np.asarray(arrays[name], np.float32) for name in head.parameters)
        state[f"{naming.head}.weight"] = weight
        state[f"{naming.head}.bias"] = bias[0] if bias else np.zeros(len(weight), np.float32)
    first = next(key for key in state if key.endswith(".weight")).removesuffix(".weight")
    return architecture, naming.pack(state), {"first_conv": first, "classifier": naming.head}


def timm_arguments(graph: Graph | Symbol, sample: Shape) -> Settings:
    """What timm must be told, beside the architecture, to take samples of this shape."""
    graph, (_, height, width) = Graph.of(graph), sample
    if not (table := position_table(graph)):
        return {}
    if height == width:
        return {"img_size": height}
    # The table stays square, so that we can read it back, and timm resamples it.
    patch = vars(table.patches.op)["stride"][0]
    if height % patch or width % patch:
        raise WeightsError(
            f"timm resamples positions only for sides that are multiples of {patch}, and "
            f"{height}x{width} is not. Give another image size, or export to ONNX."
        )
    return {"img_size": max(height, width), "dynamic_img_size": True}
