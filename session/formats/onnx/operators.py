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
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.norm import BatchNorm, LocalResponseNorm
from session.graph.ops.pool import GlobalPool, Pool
from session.graph.ops.shape import Concat, Flatten, Pad, Reshape
from session.graph.symbol import Symbol

_PLAIN = {
    Relu: "Relu",
    Flatten: "Flatten",
    Identity: "Identity",
    StopGradient: "Identity",
}
_FUNCTIONS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "absolute": "Abs",
    **{name: name.title() for name in ("sqrt", "exp", "log", "erf", "tanh", "sigmoid", "softplus")},
}
#: Runtimes are quicker with these than with their formulas.
_ACTIVATIONS = {"softsign": "Softsign", "selu": "Selu"}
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
                return self._apply("Concat", x, *others, axis=op.axis)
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
