"""Finding the part of a network whose result for a sample never changes in training."""

from collections.abc import Collection, Iterable

from session.graph.cost import multiply_adds
from session.graph.op import Constant
from session.graph.ops.activation import Softmax
from session.graph.ops.dropout import Dropout
from session.graph.ops.loss import Loss
from session.graph.ops.norm import BatchNorm
from session.graph.symbol import Symbol
from session.runtime.binding import Binding


def frozen_edge(binding: Binding, trainable: Collection[str], kept: Iterable[str]) -> list[str]:
    """The last frozen nodes: from these and the labels, the outputs and `kept` can be computed.

    It is empty where no layer is frozen, or where the rest of the network reads an input itself.
    """
    graph, changing = binding.graph, set(trainable)
    sources = set(graph.inputs) - set(binding.config.input_grads) - set(graph.labels)
    constant = {name for name in graph.parameters if name not in changing}
    constant |= {node.name for node in graph.nodes if isinstance(node.op, Constant)}
    frozen = set(sources)
    for node in graph.nodes:
        inputs = {source.name for source in node.inputs}
        is_settled = all(name in frozen or name in constant for name in inputs)
        if inputs and is_settled and _is_steady(node, binding):
            if inputs.isdisjoint(frozen):
                constant.add(node.name)
            elif _keeps_samples_apart(node, binding):
                frozen.add(node.name)
    rest = graph.needed_for(binding.with_outputs(kept), frozen)
    if any(node.name in graph.inputs for node in rest):
        return []
    return [node.name for node in rest if node.name in frozen]


def products_up_to(binding: Binding, edge: Iterable[str]) -> int:
    """The multiplications that one sample takes in the convolutions and dense layers to `edge`."""
    shapes = binding.shapes
    a_batch = sum(
        multiply_adds(node.op, [shapes[source.name] for source in node.inputs], shapes[node.name])
        for node in binding.graph.needed_for(edge)
    )
    return a_batch // binding.batch_size


def _is_steady(node: Symbol, binding: Binding) -> bool:
    """Whether the node acts in training as it does in inference."""
    if isinstance(node.op, BatchNorm):
        return node.inputs[3].name not in binding.adapting
    if isinstance(node.op, Dropout):
        return node.op.rate == 0
    return not isinstance(node.op, Loss)


def _keeps_samples_apart(node: Symbol, binding: Binding) -> bool:
    shape = binding.shapes[node.name]
    if isinstance(node.op, Softmax) and node.op.axis % len(shape) == 0:
        return False
    return shape[0] == binding.batch_size
