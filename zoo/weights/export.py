"""Weights in the names of other libraries."""

from collections.abc import Mapping

import numpy as np

from session.base.arrays import Array
from session.errors import WeightsError
from session.graph.ops.norm import BatchNorm
from session.graph.symbol import Graph, Symbol
from session.layers import variable
from zoo.catalog import INPUT
from zoo.families.resnets.namings import TIMM
from zoo.families.resnets.networks import TORCH
from zoo.structure.heads import find_head, main_output
from zoo.structure.identity import resnets_like, zoo_names
from zoo.weights.model_cards import TIMM_RESNETS


def to_timm(graph: Graph | Symbol, arrays: Mapping[str, Array]) -> tuple[str, dict[str, Array]]:
    """The timm architecture that computes what `graph` does, and a whole state dict for it."""
    graph = Graph.of(graph)
    output = main_output(graph, "The export")
    found = resnets_like(output, TIMM_RESNETS)
    if not found:
        name = next(iter(zoo_names(output)), "this network")
        raise WeightsError(
            f"timm has no architecture that computes what {name} does; it has "
            f"{', '.join(TIMM_RESNETS)}. Export to ONNX or to an MXNet checkpoint instead."
        )
    architecture, keys = next(iter(found.items()))
    body = Graph.of(TIMM_RESNETS[architecture].features(variable(INPUT)))
    state: dict[str, Array] = {}
    for name, key in TIMM.table(body).items():
        parameter = graph.parameters[keys[name]]
        state[key] = np.asarray(arrays[keys[name]], np.float32)
        if isinstance(norm := parameter.layer.op, BatchNorm) and parameter.slot == "running_var":
            # Only variance + eps counts, so the variance can make up for another eps.
            state[key] = state[key] + np.float32(norm.eps - TORCH.eps)
            state[key.replace("running_var", "num_batches_tracked")] = np.zeros((), np.int64)
    if head := find_head(output):
        weight, *bias = (np.asarray(arrays[name], np.float32) for name in head.parameters)
        state[TIMM.key(TIMM.head, "weight")] = weight
        state[TIMM.key(TIMM.head, "bias")] = bias[0] if bias else np.zeros(len(weight), np.float32)
    return architecture, state
