"""What is left of a network outside training, and its shapes at any batch size."""

from collections.abc import Mapping

from session.errors import GraphError
from session.graph.op import Shape
from session.graph.ops.activation import Activation, Softmax
from session.graph.ops.arithmetic import Identity
from session.graph.ops.loss import Loss, SigmoidOutput, SoftmaxOutput
from session.graph.ops.shape import Flatten, Reshape
from session.graph.symbol import Graph, Symbol

#: Stands in a shape for an axis that grows with the batch.
BATCH = -1
# A reshape that is written for one batch size cannot suit two primes.
_TRIAL_BATCHES = (1009, 1013)


def inference_graph(graph: Graph, *, probabilities: bool) -> Graph:
    """`graph` with each loss replaced by what it outputs, so that no label is left."""
    copies: dict[str, Symbol] = {}
    for node in graph.nodes:
        inputs = [copies[source.name] for source in node.inputs]
        if isinstance(node.op, SoftmaxOutput):
            copy = _softmax(inputs[0], node.name)
        elif isinstance(node.op, Loss):
            op = Activation("sigmoid") if isinstance(node.op, SigmoidOutput) else Identity()
            copy = Symbol(op, inputs[:1], node.name)
        else:
            copy = Symbol(node.op.for_inference(), inputs, node.name)
        copies[node.name] = copy
    return Graph(
        [
            _softmax(copies[node.name]) if probabilities and _is_logits(node) else copies[node.name]
            for node in graph.outputs
        ]
    )


def _softmax(logits: Symbol, name: str | None = None) -> Symbol:
    return Symbol(Softmax(), [Symbol(Flatten(), [logits])], name)


def _is_logits(node: Symbol) -> bool:
    while isinstance(node.op, Identity | Flatten | Reshape):
        node = node.inputs[0]
    return not isinstance(node.op, Loss | Softmax)


def batch_shapes(
    graph: Graph, samples: Mapping[str, Shape], parameters: Mapping[str, Shape]
) -> dict[str, Shape]:
    """Every node's shape, with `BATCH` for the axes that depend on the batch size."""

    def shapes_at(batch: int) -> dict[str, Shape]:
        inputs = {name: (batch, *shape) for name, shape in samples.items()}
        return graph.infer_shapes({**parameters, **inputs})

    try:
        fewer, more = map(shapes_at, _TRIAL_BATCHES)
    except GraphError as error:
        raise GraphError(
            f"An export must run at any batch size, with samples of shape {dict(samples)}, "
            f"and this network does not. {error}"
        ) from None
    return {
        name: tuple(m if m == n else BATCH for m, n in zip(shape, more[name], strict=True))
        for name, shape in fewer.items()
    }
