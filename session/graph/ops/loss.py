"""Losses. Each outputs a prediction, and sends back the gradient of its summed loss."""

import math
from dataclasses import KW_ONLY

from session.base.records import record
from session.errors import GraphError
from session.graph.op import Constant, Gradients, Op, Shape, Slot, Term
from session.graph.ops.activation import Activation, Softmax
from session.graph.ops.arithmetic import Add, ScalarAffine
from session.graph.ops.checks import require_between, require_channels
from session.graph.ops.elementwise import spread
from session.graph.ops.shape import Flatten, reshaped


@record
class Loss(Op):
    """An output that training starts from. `weight` scales its loss among the others."""

    _: KW_ONLY
    weight: float = 1.0

    def __post_init__(self) -> None:
        require_between(self, -math.inf, math.inf, weight=self.weight)

    @property
    def slots(self) -> tuple[Slot, ...]:
        return ("label",)


@record
class SoftmaxOutput(Loss):
    """Probabilities (N, K) over all axes after the first, with the cross-entropy as the loss.

    The target is 1 - smoothing on the label and smoothing / (K - 1) on each other class. A sample's
    loss is scaled by its class's weight, and is 0 where its label is `ignore_label`. With
    `mean_over_valid` the batch's mean counts only the samples that are not ignored.
    """

    _: KW_ONLY
    smoothing: float = 0.0
    class_weights: tuple[float, ...] | None = None
    ignore_label: float | None = None
    mean_over_valid: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, 1, smoothing=self.smoothing)
        for weight in self.class_weights or ():
            require_between(self, 0, math.inf, class_weights=weight)

    def implied(self, x: Shape, /) -> dict[Slot, Shape]:
        require_channels(x)
        return {"label": x[:1]}

    def shape(self, *inputs: Shape) -> Shape:
        samples, classes = Flatten().shape(inputs[0])
        if self.class_weights is not None and len(self.class_weights) != classes:
            raise GraphError(f"{len(self.class_weights)} class weights for {classes} classes.")
        return (samples, classes)

    def expand(self, *inputs: Term) -> Term:
        return Softmax()(Flatten().expand(inputs[0]))

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        x, label = inputs
        return reshaped(CrossEntropyGradient(self)(y, label), x.shape), None


@record
class CrossEntropyGradient(Op):
    """The gradient of `forward` for the logits, from the probabilities and the labels."""

    forward: SoftmaxOutput


@record
class _ElementwiseLoss(Loss):
    """A loss whose gradient is prediction - label, averaged over each sample's outputs."""

    def implied(self, x: Shape, /) -> dict[Slot, Shape]:
        return {"label": x}

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        error = Add()(y, ScalarAffine(-1.0)(inputs[1]))
        return ScalarAffine(self.weight / math.prod(y.shape[1:]))(error), None


@record
class SigmoidOutput(_ElementwiseLoss):
    """sigmoid(x), with the binary cross-entropy as the loss."""

    def expand(self, *inputs: Term) -> Term:
        return Activation("sigmoid")(inputs[0])


@record
class SquaredError(_ElementwiseLoss):
    """x itself, with (x - label) ** 2 / 2 as the loss."""

    def expand(self, *inputs: Term) -> Term:
        return inputs[0]


@record
class MeanLoss(Loss):
    """x itself, with the mean of its elements as the batch's mean loss. It has no label.

    The compiler sets `samples`, since x need not have a batch axis.
    """

    _: KW_ONLY
    samples: int = 1

    @property
    def slots(self) -> tuple[Slot, ...]:
        return ()

    def expand(self, *inputs: Term) -> Term:
        return inputs[0]

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        one = Constant((1,) * len(y.shape), (1.0,))()
        return (spread(one, y.shape, self.weight * self.samples / math.prod(y.shape)),)
