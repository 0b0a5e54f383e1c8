"""The layers that networks are built from. Each takes symbols and gives a symbol.

A layer named `a.b` has the parameters `a.b.weight`, `.bias`, `.gamma`, `.beta`, `.running_mean` and
`.running_var`, as far as it uses them. A layer with no name is numbered by its place in the graph.
"""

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
from session.graph.ops.activation import Activation, Relu
from session.graph.ops.dropout import Dropout
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.loss import SigmoidOutput, SoftmaxOutput, SquaredError
from session.graph.ops.norm import BatchNorm
from session.graph.ops.pool import GlobalPool, Pool, Reduction
from session.graph.ops.shape import Concat, Flatten, Reshape
from session.graph.symbol import Symbol, layer, nested_scope

__all__ = [
    "avg_pool",
    "batch_norm",
    "concat",
    "constant",
    "conv2d",
    "dense",
    "dropout",
    "flatten",
    "global_avg_pool",
    "leaky_relu",
    "max_pool",
    "parameter",
    "relu",
    "reshape",
    "scope",
    "sigmoid",
    "sigmoid_output",
    "silu",
    "softmax_output",
    "squared_error",
    "tanh",
    "variable",
]

Size = int | tuple[int, int]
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


def flatten(x: Symbol, *, name: str | None = None) -> Symbol:
    """(N, everything else), in C, H, W order."""
    return layer(Flatten(), x, name=name)


def reshape(x: Symbol, shape: Sequence[int], *, name: str | None = None) -> Symbol:
    """x under a new shape, batch axis included. A 0 keeps that axis, and one -1 is inferred."""
    sizes = tuple(_whole("shape", size) for size in _listed("shape", shape))
    return layer(Reshape(sizes), x, name=name)


def concat(*inputs: Symbol | Sequence[Symbol], axis: int = 1, name: str | None = None) -> Symbol:
    """Symbols, given one by one or as a list, joined along `axis`."""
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
