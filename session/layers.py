"""The layers that networks are built from. Each takes symbols and gives a symbol.

A layer named `a.b` has the parameters `a.b.weight`, `.bias`, `.gamma`, `.beta`, `.running_mean` and
`.running_var`, as far as it uses them. A layer with no name is numbered by its place in the graph.
"""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from numbers import Real
from typing import Any, TypeGuard, get_args

import numpy as np
from numpy.typing import ArrayLike

from session.base.arrays import as_array
from session.base.checks import whole_number
from session.errors import GraphError
from session.graph.op import Constant, Pair, Parameter, Role, Variable
from session.graph.ops.activation import Activation, Clip, Relu, Softmax
from session.graph.ops.dropout import Dropout
from session.graph.ops.indexing import Concat
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.loss import MeanLoss, SigmoidOutput, SoftmaxOutput, SquaredError
from session.graph.ops.matrix import Attention, MatMul
from session.graph.ops.norm import BatchNorm, LayerNorm
from session.graph.ops.pool import GlobalPool, Pool, Reduction
from session.graph.ops.reduce import Reduce
from session.graph.ops.shape import Flatten, Reshape, Transpose
from session.graph.symbol import Symbol, layer, nested_scope

# `abs` and `sum` are public too. Here, `import *` would put them in place of Python's own.
__all__ = [
    "attention",
    "avg_pool",
    "batch_norm",
    "clip",
    "concat",
    "constant",
    "conv2d",
    "dense",
    "drop_path",
    "dropout",
    "exp",
    "flatten",
    "gelu",
    "global_avg_pool",
    "hard_sigmoid",
    "hard_swish",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log",
    "loss",
    "matmul",
    "max_pool",
    "mean",
    "parameter",
    "relu",
    "relu6",
    "reshape",
    "scope",
    "sigmoid",
    "sigmoid_output",
    "silu",
    "softmax",
    "softmax_output",
    "sqrt",
    "squared_error",
    "tanh",
    "transpose",
    "variable",
]

Size = int | tuple[int, int]
Axes = int | Sequence[int] | None
_MOST_CONSTANTS = 65_536


def variable(name: str) -> Symbol:
    """An input or a label. Scopes leave its name alone, because batches use it."""
    return Symbol(Variable(), name=_text("variable", name))


def parameter(
    name: str, shape: Sequence[int], *, role: Role | None = None, initial: float | None = None
) -> Symbol:
    """An array that is learnt and saved, for use in arithmetic.

    Its `role` decides how it starts, unless `initial` is given: a "weight" by the default
    initializer, a "bias" at 0, a "norm" at 1 and an "embedding" at small normal values. Without a
    role, a vector is a bias and anything else a weight.
    """
    sizes = tuple(_whole("shape", size) for size in _listed("shape", shape))
    role = role or ("bias" if len(sizes) == 1 else "weight")
    if role not in get_args(Role):
        raise GraphError(f"{name}: role is one of {', '.join(get_args(Role))}, not {role!r}.")
    start = None if initial is None else _real("initial", initial)
    return layer(Parameter(role, sizes, start), name=_text("parameter", name))


def constant(values: ArrayLike, *, name: str | None = None) -> Symbol:
    """A small array that is part of the network, for use in arithmetic. It is never learnt."""
    array = np.atleast_1d(as_array(values, "constant", GraphError)).astype(float)
    if array.size > _MOST_CONSTANTS:
        raise GraphError(
            f"constant: has {array.size:,} values; the limit is {_MOST_CONSTANTS:,}. Use a "
            "parameter, named in fixed_params."
        )
    return layer(Constant(array.shape, tuple(array.ravel().tolist())), name=name)


def scope(name: str) -> AbstractContextManager[None]:
    """`with scope("se"):` puts `se.` before the names of the layers made inside. Scopes nest."""
    return nested_scope(_text("scope", name))


def dense(x: Symbol, units: int, *, bias: bool = True, name: str | None = None) -> Symbol:
    """x @ weight.T + bias, with all axes of x after the first flattened."""
    return layer(Dense(_whole("units", units), bool(bias)), x, name=name)


def linear(x: Symbol, units: int, *, bias: bool = True, name: str | None = None) -> Symbol:
    """x @ weight.T + bias, along the last axis alone."""
    return layer(Dense(_whole("units", units), bool(bias), flatten=False), x, name=name)


def conv2d(
    x: Symbol,
    filters: int,
    kernel: Size,
    *,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
    bias: bool = True,
    name: str | None = None,
) -> Symbol:
    """A convolution of images (N, C, H, W). Each size is one number or (height, width)."""
    conv = Conv(
        _whole("filters", filters),
        _pair("kernel", kernel),
        _pair("stride", stride),
        _pair("padding", padding),
        _pair("dilation", dilation),
        _whole("groups", groups),
        bool(bias),
    )
    return layer(conv, x, name=name)


def batch_norm(
    x: Symbol,
    *,
    eps: float = 1e-5,
    momentum: float = 0.9,
    fix_gamma: bool = False,
    name: str | None = None,
) -> Symbol:
    """Normalises each channel, by the batch's statistics in training and by running ones outside.

    `momentum` is the weight of the old running value. With `fix_gamma`, gamma counts as 1.
    """
    norm = BatchNorm(_real("eps", eps), _real("momentum", momentum), bool(fix_gamma))
    return layer(norm, x, name=name)


def layer_norm(x: Symbol, *, axis: int = -1, eps: float = 1e-5, name: str | None = None) -> Symbol:
    """Normalises along `axis`, and then applies a gamma and a beta for each position on it."""
    return layer(LayerNorm(_whole("axis", axis), _real("eps", eps)), x, name=name)


def relu(x: Symbol, *, name: str | None = None) -> Symbol:
    """max(x, 0)."""
    return layer(Relu(), x, name=name)


def leaky_relu(x: Symbol, slope: float = 0.01, *, name: str | None = None) -> Symbol:
    """x above 0, and slope * x elsewhere."""
    return layer(Activation("leaky_relu", _real("slope", slope)), x, name=name)


def tanh(x: Symbol, *, name: str | None = None) -> Symbol:
    """The hyperbolic tangent."""
    return layer(Activation("tanh"), x, name=name)


def sigmoid(x: Symbol, *, name: str | None = None) -> Symbol:
    """1 / (1 + exp(-x))."""
    return layer(Activation("sigmoid"), x, name=name)


def silu(x: Symbol, *, name: str | None = None) -> Symbol:
    """x * sigmoid(x)."""
    return layer(Activation("silu"), x, name=name)


def gelu(x: Symbol, *, name: str | None = None) -> Symbol:
    """x times the normal distribution's cumulative probability at x: the exact one, with erf."""
    return layer(Activation("gelu"), x, name=name)


def relu6(x: Symbol, *, name: str | None = None) -> Symbol:
    """min(max(x, 0), 6)."""
    return layer(Activation("relu6"), x, name=name)


def hard_sigmoid(x: Symbol, *, name: str | None = None) -> Symbol:
    """relu6(x + 3) / 6."""
    return layer(Activation("hard_sigmoid"), x, name=name)


def hard_swish(x: Symbol, *, name: str | None = None) -> Symbol:
    """x * hard_sigmoid(x)."""
    return layer(Activation("hard_swish"), x, name=name)


def exp(x: Symbol, *, name: str | None = None) -> Symbol:
    """e ** x."""
    return layer(Activation("exp"), x, name=name)


def log(x: Symbol, *, name: str | None = None) -> Symbol:
    """The natural logarithm."""
    return layer(Activation("log"), x, name=name)


def sqrt(x: Symbol, *, name: str | None = None) -> Symbol:
    """The square root."""
    return layer(Activation("sqrt"), x, name=name)


def abs(x: Symbol, *, name: str | None = None) -> Symbol:
    """The absolute value."""
    return layer(Activation("abs"), x, name=name)


def clip(x: Symbol, low: float | None, high: float | None, *, name: str | None = None) -> Symbol:
    """x limited to [low, high], where None sets no limit. The gradient passes at the bounds too."""
    least = -math.inf if low is None else _real("low", low)
    return layer(Clip(least, math.inf if high is None else _real("high", high)), x, name=name)


def softmax(x: Symbol, axis: int = -1, *, name: str | None = None) -> Symbol:
    """exp(x), divided by its sum along `axis`."""
    return layer(Softmax(_whole("axis", axis)), x, name=name)


def sum(x: Symbol, axis: Axes = None, *, keepdims: bool = False, name: str | None = None) -> Symbol:
    """The sum along one axis, several or all. A single number has the shape (1,)."""
    return layer(Reduce("sum", _axes(axis), bool(keepdims)), x, name=name)


def mean(
    x: Symbol, axis: Axes = None, *, keepdims: bool = False, name: str | None = None
) -> Symbol:
    """The mean along one axis, several or all. A single number has the shape (1,)."""
    return layer(Reduce("mean", _axes(axis), bool(keepdims)), x, name=name)


def matmul(a: Symbol, b: Symbol, *, name: str | None = None) -> Symbol:
    """a @ b on the last two axes. The axes before them are broadcast."""
    return layer(MatMul(), a, b, name=name)


def attention(q: Symbol, k: Symbol, v: Symbol, heads: int, *, name: str | None = None) -> Symbol:
    """softmax(q k' / sqrt(width / heads)) v for each head, on (N, tokens, width)."""
    return layer(Attention(_whole("heads", heads)), q, k, v, name=name)


def max_pool(
    x: Symbol,
    kernel: Size,
    *,
    stride: Size | None = None,
    padding: Size = 0,
    name: str | None = None,
) -> Symbol:
    """The maximum of each window, ignoring padding. The stride is the kernel unless given."""
    return layer(_pool("max", kernel, stride, padding), x, name=name)


def avg_pool(
    x: Symbol,
    kernel: Size,
    *,
    stride: Size | None = None,
    padding: Size = 0,
    name: str | None = None,
) -> Symbol:
    """The mean of each window, counting padding as zeros. The stride is the kernel unless given."""
    return layer(_pool("avg", kernel, stride, padding), x, name=name)


def global_avg_pool(x: Symbol, *, name: str | None = None) -> Symbol:
    """The mean of each map, as (N, C, 1, 1)."""
    return layer(GlobalPool("avg"), x, name=name)


def dropout(x: Symbol, rate: float, *, name: str | None = None) -> Symbol:
    """In training, zeroes each element with probability `rate` and scales the rest to make up."""
    return layer(Dropout(_real("rate", rate)), x, name=name)


def drop_path(x: Symbol, rate: float, *, name: str | None = None) -> Symbol:
    """Dropout of whole samples, for the branch of a residual block."""
    return layer(Dropout(_real("rate", rate), per_sample=True), x, name=name)


def transpose(x: Symbol, axes: Sequence[int], *, name: str | None = None) -> Symbol:
    """x with its axes in the order `axes`."""
    return layer(Transpose(tuple(_whole("axes", n) for n in _listed("axes", axes))), x, name=name)


def flatten(x: Symbol, *, name: str | None = None) -> Symbol:
    """(N, everything else), in C, H, W order."""
    return layer(Flatten(), x, name=name)


def reshape(x: Symbol, shape: Sequence[int], *, name: str | None = None) -> Symbol:
    """x under a new shape, batch axis included. A 0 keeps that axis, and one -1 is inferred."""
    sizes = tuple(_whole("shape", size) for size in _listed("shape", shape))
    return layer(Reshape(sizes), x, name=name)


def concat(*inputs: Symbol | Sequence[Symbol], axis: int = 1, name: str | None = None) -> Symbol:
    """Symbols, given one by one or as a list, joined along `axis`.

    One with a batch axis of 1, such as a class token, is repeated for every sample.
    """
    parts: list[Any] = []
    for entry in inputs:
        parts += entry if isinstance(entry, list | tuple) else [entry]
    if not parts:
        raise GraphError("concat: there is nothing to join.")
    return layer(Concat(_whole("axis", axis)), *parts, name=name)


def softmax_output(
    logits: Symbol,
    label: Symbol,
    *,
    smoothing: float = 0,
    class_weights: Sequence[float] | None = None,
    weight: float = 1,
    name: str | None = None,
) -> Symbol:
    """Outputs probabilities (N, K), and trains by the cross-entropy with class numbers `label`.

    As in MXNet, the target is 1 - smoothing on the label and smoothing / (K - 1) on each other
    class. `class_weights` scales each sample's loss, and `weight` this loss among several.
    """
    by_class = None
    if class_weights is not None:
        by_class = tuple(_real("class_weights", w) for w in _listed("class_weights", class_weights))
    loss = SoftmaxOutput(
        smoothing=_real("smoothing", smoothing),
        class_weights=by_class,
        weight=_real("weight", weight),
    )
    return layer(loss, logits, label, name=name)


def sigmoid_output(
    logits: Symbol, label: Symbol, *, weight: float = 1, name: str | None = None
) -> Symbol:
    """Outputs sigmoid(logits), and trains by the binary cross-entropy, averaged over elements."""
    return layer(SigmoidOutput(weight=_real("weight", weight)), logits, label, name=name)


def squared_error(
    prediction: Symbol, label: Symbol, *, weight: float = 1, name: str | None = None
) -> Symbol:
    """Outputs `prediction`, and trains by half the squared error, averaged over elements."""
    return layer(SquaredError(weight=_real("weight", weight)), prediction, label, name=name)


def loss(x: Symbol, *, weight: float = 1, name: str | None = None) -> Symbol:
    """Outputs x, and trains by the mean of its elements. Its targets are inputs like any other."""
    return layer(MeanLoss(weight=_real("weight", weight)), x, name=name)


def _axes(axis: Axes) -> tuple[int, ...] | None:
    if axis is None:
        return None
    return tuple(_whole("axis", n) for n in (_listed("axis", axis) if _has_items(axis) else [axis]))


def _pool(reduction: Reduction, kernel: Size, stride: Size | None, padding: Size) -> Pool:
    window, border = _pair("kernel", kernel), _pair("padding", padding)
    pool = Pool(reduction, window, window if stride is None else _pair("stride", stride), border)
    if border[0] >= window[0] or border[1] >= window[1]:
        raise GraphError(f"{pool.kind}: padding {border} must be smaller than the kernel {window}.")
    return pool


def _text(what: str, name: object) -> str:
    if not (isinstance(name, str) and name):
        raise GraphError(f"{what}: a name must be a non-empty string, not {name!r}.")
    return name


def _whole(what: str, value: Any) -> int:
    return whole_number(what, value, least=None, error=GraphError)


def _real(what: str, value: object) -> float:
    if not isinstance(value, Real):
        raise GraphError(f"{what} must be a number, not {value!r}.")
    return float(value)


def _listed(what: str, values: object) -> list[Any]:
    # A dict would give its keys, and a set its members in an order of its own.
    if not _has_items(values) or isinstance(values, Mapping | Set):
        raise GraphError(f"{what} must be a list of numbers, not {values!r}.")
    return list(values)


def _has_items(value: object) -> TypeGuard[Iterable[Any]]:
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def _pair(what: str, value: object) -> Pair:
    numbers = _listed(what, value) if _has_items(value) else [value, value]
    if len(numbers) != 2:
        raise GraphError(f"{what} must be one number or (height, width), not {value!r}.")
    return _whole(what, numbers[0]), _whole(what, numbers[1])
