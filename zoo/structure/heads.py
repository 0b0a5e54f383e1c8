"""Finding a classifier's head by the structure of its graph, and putting another in its place."""

from dataclasses import replace
from itertools import count
from typing import Literal

from session.base.records import record
from session.errors import GraphError
from session.graph.op import Op
from session.graph.ops.activation import Activation, Clip, Prelu, Relu, Softmax
from session.graph.ops.arithmetic import Identity, ScalarAffine
from session.graph.ops.dropout import Dropout
from session.graph.ops.indexing import Slice
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.loss import Loss, SigmoidOutput, SquaredError
from session.graph.ops.norm import BatchNorm, LayerNorm
from session.graph.ops.pool import GlobalPool, Pool
from session.graph.ops.reduce import Reduce
from session.graph.ops.shape import Flatten, Reshape
from session.graph.symbol import Graph, Symbol
from session.layers import dense
from zoo.family import HEAD

_RESHAPING = (Flatten, Reshape, Identity)
_NORMS = (BatchNorm, LayerNorm)
_POOLING = (GlobalPool, Reduce, Slice)  # A slice picks the class token.
_NONLINEAR = (Relu, Prelu, Activation, Clip, Dropout)

Ending = Literal["softmax", "sigmoid", "values"]


@record
class Head:
    """The layer that has one output for each class, then each node up to the logits."""

    nodes: tuple[Symbol, ...]

    @property
    def features(self) -> Symbol:
        return self.nodes[0].inputs[0]

    @property
    def class_count(self) -> int:
        op = self.nodes[0].op
        assert isinstance(op, Dense | Conv)
        return op.units if isinstance(op, Dense) else op.filters

    @property
    def parameters(self) -> tuple[str, ...]:
        """Each has the classes along its first axis."""
        return tuple(source.name for node in self.nodes for source in node.inputs[1:])

    @property
    def is_linear(self) -> bool:
        """Whether it is one dense layer with a bias, and so can give any value."""
        return (
            len(self.nodes) == 1
            and isinstance(self.nodes[0].op, Dense)
            and len(self.parameters) == 2
        )

    @property
    def is_bounded(self) -> bool:
        """Whether a sigmoid keeps its outputs between two values, which suits only its own task."""
        return any(node.op == Activation("sigmoid") for node in self.nodes)

    def resized(self, class_count: int) -> Symbol:
        """The logits of the same head, under the same names, for another number of classes."""
        x = self.features
        for node in self.nodes:
            x = Symbol(_resized(node.op, class_count), (x, *node.inputs[1:]), node.name)
        return x


def _resized(op: Op, class_count: int) -> Op:
    match op:
        case Dense():
            return replace(op, units=class_count)
        case Conv():
            return replace(op, filters=class_count)
        case Reshape():  # It may spell out the old number of classes.
            return Flatten()
    return op


def _ends_a_classifier(op: Op) -> bool:
    return isinstance(op, Loss | Softmax) or op == Activation("sigmoid")


def logits_of(output: Symbol) -> Symbol:
    """The node under the losses and softmaxes at the top of a network."""
    node = logits = output
    while _ends_a_classifier(node.op) or isinstance(node.op, _RESHAPING):
        if _ends_a_classifier(node.op):
            logits = node.inputs[0]
        node = node.inputs[0]
    return logits


def ending_of(output: Symbol) -> Ending | None:
    """What a network makes of its logits, or None if it stops at them."""
    logits, node, op = logits_of(output), output, None
    while node is not logits:
        node, op = node.inputs[0], node.op
    if isinstance(op, SigmoidOutput | Activation):
        return "sigmoid"
    if isinstance(op, SquaredError):
        return "values"
    return None if op is None else "softmax"


def find_head(output: Symbol) -> Head | None:
    """The head below one output of a `Graph`, or None if that output is an embedding."""
    node = logits_of(output)
    # Only a softmax or a loss tells a norm on the logits from a norm on an embedding.
    has_loss = node is not output
    tail: list[Symbol] = []
    if isinstance(node.op, ScalarAffine) and node.inputs[0].op == Activation("sigmoid"):
        tail, node = [node.inputs[0], node], node.inputs[0].inputs[0]  # a number between bounds
    while isinstance(
        node.op, (*_RESHAPING, Dropout, ScalarAffine, Pool, GlobalPool, Relu, BatchNorm)
    ):
        tail.insert(0, node)
        node = node.inputs[0]
    kinds = {type(step.op) for step in tail}
    match node.op:
        case Dense():
            is_head = has_loss or not kinds & {Relu, BatchNorm}
        case Conv(kernel=kernel, groups=1):
            is_head = has_loss or (kernel == (1, 1) and BatchNorm not in kinds)
        case _:
            is_head = False
    return Head((node, *tail)) if is_head else None


def hidden_layers(head: Head) -> list[list[Symbol]]:
    """The hidden layers between the pooled features and `head`: each a dense node and its sequel.

    A dense layer that reads a whole map or image is the body's, as in LeNet and VGG. So is one
    with no activation or dropout after it, which projects to an embedding.
    """
    layers: list[list[Symbol]] = []
    nodes: list[Symbol] = []
    node = head.features
    while isinstance(node.op, (Dense, *_NORMS, *_NONLINEAR, *_RESHAPING)):
        nodes.insert(0, node)
        if isinstance(node.op, Dense):
            if not any(isinstance(step.op, _NONLINEAR) for step in nodes):
                return layers
            layers.insert(0, nodes)
            nodes = []
        node = node.inputs[0]
    is_pooled = any(isinstance(step.op, _POOLING) for step in Graph.of(node).nodes)
    return layers if is_pooled else []


def main_output(graph: Graph, source: str) -> Symbol:
    """The only output or, among several, the only one that gives probabilities."""
    outputs = graph.outputs
    if len(outputs) > 1:
        outputs = tuple(output for output in outputs if logits_of(output) is not output)
    if len(outputs) != 1:
        listed = ", ".join(output.name for output in graph.outputs)
        raise GraphError(
            f"{source}: the network has the outputs {listed}, and which of them gives the classes "
            "is unclear. Keep that one: save_symbol(load_symbol(path)[name], new_path)."
        )
    return outputs[0]


def add_head(embedding: Symbol, class_count: int) -> Symbol:
    """A dense layer on `embedding`, under a name that its graph does not use."""
    taken = {name.partition(".")[0] for name in embedding.names()}
    free = (f"{HEAD}{number or ''}" for number in count())
    return dense(embedding, class_count, name=next(name for name in free if name not in taken))
