"""A number's head in the two units: the user's, and the standard scores that it learns in."""

from dataclasses import replace

import numpy as np

from session.base.arrays import Array
from session.graph.ops.arithmetic import ScalarAffine
from session.graph.symbol import Graph, Symbol
from session.weights.stored import Weights
from zoo.structure.heads import Head, find_head


def rescaled(head: Head, arrays: dict[str, Array], scale: float, shift: float) -> dict[str, Array]:
    """The arrays with which a linear head gives `scale` times what it gave, plus `shift`."""
    weight, bias = head.parameters
    return arrays | {
        name: (arrays[name].astype(np.float64) * scale + offset).astype(arrays[name].dtype)
        for name, offset in ((weight, 0.0), (bias, shift))
    }


def in_users_units(weights: Weights) -> Weights:
    """The same model, with the step from standard scores to a number folded into its head."""
    if not (weights.graph and weights.info and weights.info.task == "number"):
        return weights
    output, *others = weights.graph.outputs
    step = output.inputs[0]
    if others or not isinstance(step.op, ScalarAffine):
        return weights
    head = find_head(step.inputs[0])
    if not (head and head.is_linear and head.nodes[-1] is step.inputs[0]):
        return weights
    if not weights.arrays.keys() >= set(head.parameters):
        return weights
    graph = Graph.of(Symbol(output.op, (step.inputs[0], *output.inputs[1:]), output.name))
    arrays = rescaled(head, weights.arrays, step.op.scale, step.op.shift)
    return replace(weights, graph=graph, arrays=arrays)
