"""Weights in the names of other libraries."""

import numpy as np

from session.base.arrays import Array
from session.errors import WeightsError
from session.graph.symbol import Graph, Symbol
from zoo import catalog
from zoo.family import Arrays
from zoo.structure.heads import find_head, main_output
from zoo.structure.identity import eps_values, family_of, networks_like, pads_apart, zoo_names


def to_timm(graph: Graph | Symbol, arrays: Arrays) -> tuple[str, Arrays, dict[str, str]]:
    """The timm architecture that computes `graph`, its state dict, and its first and last layer."""
    graph = Graph.of(graph)
    output, family = main_output(graph, "The export"), family_of(graph)
    if not (family and (found := networks_like(output, family.timm))):
        name = next(iter(zoo_names(output)), "this network")
        name += " with this padding" if pads_apart(graph) else ""
        raise WeightsError(
            f"timm has no architecture that computes what {name} does; it has "
            f"{', '.join(catalog.timm_names())}. Export to ONNX or to an MXNet checkpoint instead."
        )
    architecture, keys = next(iter(found.items()))
    naming, body = family.timm_naming, Graph.of(family.timm[architecture].body())
    their_eps = max(eps_values(body), default=0)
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
