"""Our operators as ONNX's."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from session.errors import GraphError
from session.formats.onnx.model import BATCH, Model
from session.graph.formula import variables
from session.graph.op import Constant, Shape, Variable
from session.graph.ops.activation import Activation, Clip, Prelu, Relu, Softmax
from session.graph.ops.arithmetic import Identity, StopGradient
from session.graph.ops.elementwise import Elementwise
from session.graph.ops.indexing import Concat, Pad, SamePad, Slice
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.matrix import Attention, MatMul
from session.graph.ops.norm import BatchNorm, LayerNorm, LocalResponseNorm
from session.graph.ops.pool import GlobalPool, Pool
from session.graph.ops.reduce import Reduce
from session.graph.ops.shape import Flatten, Reshape, Transpose
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Symbol

_PLAIN = {
    Relu: "Relu",
    MatMul: "MatMul",
    Flatten: "Flatten",
    Identity: "Identity",
    StopGradient: "Identity",
}
_FUNCTIONS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "absolute": "Abs",
    **{name: name.title() for name in ("sqrt", "exp", "log", "erf", "tanh", "sigmoid", "softplus")},
}
#: Runtimes are quicker with these than with their formulas.
_ACTIVATIONS = {"softsign": "Softsign", "selu": "Selu"}
_SOME_SAMPLES = 1009
_SLOPED = {"leaky_relu": "LeakyRelu", "elu": "Elu"}


class Translator:
    """Adds the nodes of an inference graph to a model, in order, under their own names."""

    def __init__(
        self, model: Model, shapes: Mapping[str, Shape], parameters: Mapping[str, NDArray[Any]]
    ) -> None:
        self._model = model
        self._shapes = shapes
        self._parameters = parameters
        self._stem = ""
        #: The values that stand in for nodes, such as an input after its normalisation.
        self.values: dict[str, str] = {}

    def value_of(self, node: Symbol) -> str:
        if node.name in self._parameters:
            self._model.add_constant(node.name, self._parameters[node.name])
        return self.values.get(node.name, node.name)

    def translate(self, node: Symbol) -> None:
        if isinstance(node.op, Constant):
            self._model.add_constant(node.name, np.reshape(node.op.values, node.op.size))
        elif not isinstance(node.op, Variable):
            self._stem = node.name
            self._translate(node, self.value_of(node.inputs[0]), self._shapes[node.inputs[0].name])
            self._model.name_last(node.name)

    def _apply(self, op: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        return self._model.apply(op, *inputs, stem=self._stem, **attributes)

    def _translate(self, node: Symbol, x: str, shape: Shape) -> str:
        op = node.op
        if isinstance(op, BatchNorm):
            gamma = np.ones(shape[1]) if op.fix_gamma else self.value_of(node.inputs[1])
            others = [self.value_of(source) for source in node.inputs[2:]]
            return self._apply("BatchNormalization", x, gamma, *others, epsilon=float(op.eps))
        others = [self.value_of(source) for source in node.inputs[1:]]
        match op:
            case Conv():
                window = {"kernel_shape": op.kernel, "strides": op.stride, "pads": op.padding * 2}
                return self._apply(
                    "Conv", x, *others, **window, dilations=op.dilation, group=op.groups
                )
            case Dense():
                return self._dense(op, x, shape, *others)
            case LocalResponseNorm():
                factors = {"alpha": float(op.alpha), "beta": float(op.beta), "bias": float(op.bias)}
                return self._apply("LRN", x, size=op.size, **factors)
            case Pool():
                return self._pool(op, x, shape)
            case GlobalPool(reduction="sum"):
                return self._apply("ReduceSum", x, [2, 3])
            case GlobalPool():
                return self._apply(f"Global{'Max' if op.reduction == 'max' else 'Average'}Pool", x)
            case Activation(function) if function in _SLOPED:
                return self._apply(_SLOPED[function], x, alpha=float(op.slope))
            case Activation(function) if function in _ACTIVATIONS:
                return self._apply(_ACTIVATIONS[function], x)
            case Prelu():
                slope = self._apply("Reshape", *others, [-1, *[1] * (len(shape) - 2)])
                return self._apply("PRelu", x, slope)
            case Clip():
                return self._apply("Clip", x, float(op.low), float(op.high))
            case Softmax():
                return self._apply("Softmax", x, axis=op.axis)
            case Concat():
                return self._apply("Concat", *self._for_every_sample(node), axis=op.axis)
            case SamePad():
                return self._pad(x, op.pad(shape).widths, 0.0)
            case LayerNorm():
                return self._layer_norm(op, x, len(shape), *others)
            case Transpose():
                return self._apply("Transpose", x, perm=op.order(shape))
            case Attention():
                return self._attention(op, shape[2], x, *others)
            case PositionedTokens():
                return self._tokens(op, x, shape, others[0], self._shapes[node.inputs[1].name])
            case Reduce():
                return self._reduce(op, x, len(shape))
            case Slice() if self._shapes[node.name].count(BATCH) == shape.count(BATCH) <= 1:
                return self._apply("Reshape", self._slice(op, x, shape), self._shapes[node.name])
            case Pad():
                return self._pad(x, op.widths, op.value)
            case Reshape() if self._shapes[node.name].count(BATCH) <= 1:
                return self._apply("Reshape", x, self._shapes[node.name])  # ONNX infers the -1
            case Elementwise() if type(op) not in _PLAIN:
                return self._formula(op, x, *others)
        if type(op) not in _PLAIN:
            raise GraphError(f"{node.name}: this {op.kind} cannot be written as ONNX.")
        return self._apply(_PLAIN[type(op)], x, *others)

    def _dense(self, op: Dense, x: str, shape: Shape, weight: str, *bias: str) -> str:
        if op.flatten:
            rows = x if len(shape) == 2 else self._apply("Flatten", x)
            return self._apply("Gemm", rows, weight, *bias, transB=1)
        y = self._apply("MatMul", x, self._apply("Transpose", weight))
        return self._apply("Add", y, *bias) if bias else y

    def _for_every_sample(self, node: Symbol) -> list[str]:
        """The inputs of a `Concat`, of which those with one sample are repeated."""
        values = {x: self.value_of(x) for x in node.inputs}
        batches = [x for x in values if self._shapes[x.name][0] == BATCH]
        for x in values:
            if (
                batches
                and self._shapes[x.name][0] == 1
                and not node.op.mixes_samples(self._shapes[x.name])
            ):
                samples = self._apply("Shape", values[batches[0]], end=1)
                shape = self._apply("Concat", samples, self._shapes[x.name][1:], axis=0)
                values[x] = self._apply("Expand", values[x], shape)
        return [values[x] for x in node.inputs]

    def _layer_norm(self, op: LayerNorm, x: str, rank: int, *vectors: str) -> str:
        normalise = partial(self._apply, "LayerNormalization", epsilon=float(op.eps))
        order = list(range(rank))
        order[op.axis], order[-1] = order[-1], order[op.axis]
        if order == sorted(order):
            return normalise(x, *vectors)
        y = normalise(self._apply("Transpose", x, perm=order), *vectors)
        return self._apply("Transpose", y, perm=order)

    def _attention(self, op: Attention, width: int, *inputs: str) -> str:
        q, k, v = (
            self._apply("Transpose", self._apply("Reshape", x, [0, 0, op.heads, -1]), perm=order)
            for x, order in zip(inputs, [(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)], strict=True)
        )
        scores = self._apply("Mul", self._apply("MatMul", q, k), math.sqrt(op.heads / width))
        y = self._apply("MatMul", self._apply("Softmax", scores, axis=-1), v)
        return self._apply("Reshape", self._apply("Transpose", y, perm=(0, 2, 1, 3)), [0, 0, -1])

    def _tokens(self, op: PositionedTokens, x: str, shape: Shape, table: str, size: Shape) -> str:
        for axis, matrix in enumerate(op.resamplings(shape, size)):
            rows = [matrix.size[1], -1] if axis == 0 else [shape[2], matrix.size[1], -1]
            weights = np.reshape(matrix.values, matrix.size)
            table = self._apply("MatMul", weights, self._apply("Reshape", table, rows))
        tokens = self._apply("Transpose", self._apply("Reshape", x, [0, 0, -1]), perm=(0, 2, 1))
        return self._apply("Add", tokens, self._apply("Reshape", table, [1, -1, shape[1]]))

    def _reduce(self, op: Reduce, x: str, rank: int) -> str:
        axes = list(range(rank) if op.axes is None else op.axes)
        if not axes:
            return self._apply("Identity", x)
        if op.reduction == "sum":
            y = self._apply("ReduceSum", x, axes, keepdims=int(op.keepdims))
        else:
            y = self._apply("ReduceMean", x, axes=axes, keepdims=int(op.keepdims))
        return y if op.keepdims or len(axes) < rank else self._apply("Reshape", y, [1])

    def _slice(self, op: Slice, x: str, shape: Shape) -> str:
        some = tuple(_SOME_SAMPLES if size == BATCH else size for size in shape)
        for axis, at in enumerate(op.selection(some)[0]):
            if at != range(some[axis]):
                if shape[axis] == BATCH:
                    raise GraphError(
                        f"{self._stem}: a slice of the batch cannot be written as ONNX."
                    )
                stop = at.stop if at.stop >= 0 else -1 - some[axis]
                x = self._apply("Slice", x, [at.start], [stop], [axis], [at.step])
        return x

    def _formula(self, op: Elementwise, *inputs: str | float) -> str:
        functions: dict[str, Callable[..., Any]] = {
            **{ours: partial(self._apply, theirs) for ours, theirs in _FUNCTIONS.items()},
            "expm1": lambda x: self._apply("Sub", self._apply("Exp", x), 1.0),
            "where_above": lambda a, b, *ways: self._apply(
                "Where", self._apply("Greater", a, b), *ways
            ),
        }
        return str(op.formula(*variables(len(inputs))).evaluate(inputs, float, functions))

    def _pad(self, x: str, widths: tuple[tuple[int, int], ...], value: float) -> str:
        before, after = zip(*widths, strict=True)
        # ONNX Runtime 1.19 merges a border of +0 into the pool after it, and changes the result.
        return self._apply("Pad", x, [*before, *after], float(value) or -0.0)

    def _pool(self, op: Pool, x: str, shape: Shape) -> str:
        # ONNX's ceil_mode drops a window that MXNet keeps, so the overhang becomes more padding.
        counts = op.shape(shape)[2:]
        ends = tuple(
            max(pad, (count - 1) * stride + kernel - size - pad)
            for count, stride, kernel, size, pad in zip(
                counts, op.stride, op.kernel, shape[2:], op.padding, strict=True
            )
        )
        window: dict[str, Any] = {"kernel_shape": op.kernel, "strides": op.stride}
        # Runtimes refuse padding that could fill a whole window.
        fits = all(end < kernel for end, kernel in zip(ends, op.kernel, strict=True))
        if fits:
            window["pads"] = (*op.padding, *ends)
        else:
            fill = float(np.finfo(np.float32).min) if op.reduction == "max" else 0.0
            x = self._pad(x, ((0, 0), (0, 0), *zip(op.padding, ends, strict=True)), fill)
        if op.reduction == "max":
            return self._apply("MaxPool", x, **window)
        if fits and op.reduction == "avg" and not op.count_padding:
            return self._apply("AveragePool", x, **window, count_include_pad=0)
        y = self._apply("AveragePool", x, **window, count_include_pad=1)
        correction = math.prod(op.kernel) / np.outer(op.spans(shape, 0), op.spans(shape, 1))
        return y if np.all(correction == 1) else self._apply("Mul", y, correction)
