"""MXNet's operators as ours. Every default here is MXNet's, and several differ from our layers'."""

from collections.abc import Callable
from dataclasses import replace

from session.formats.symbol_json.attributes import Attributes
from session.graph.op import Op
from session.graph.ops.activation import Activation, Clip, Prelu, Relu, Softmax
from session.graph.ops.arithmetic import Add, Identity, Multiply, ScalarAffine, StopGradient
from session.graph.ops.dropout import Dropout
from session.graph.ops.indexing import Concat, Pad
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.loss import SigmoidOutput, SoftmaxOutput, SquaredError
from session.graph.ops.norm import BatchNorm, LocalResponseNorm
from session.graph.ops.pool import GlobalPool, Pool, Reduction
from session.graph.ops.shape import Flatten, Reshape

CLASS_WEIGHTS = "__fei_class_weights__"
#: On `_plus_scalar`: the factor of the helper node before it.
SCALE = "__fei_scale__"

# These are read as `Add`, and made of several nodes.
SUMS = ("add_n", "ElementWiseSum")
DIFFERENCES = ("elemwise_sub", "_Minus", "_minus", "_sub", "broadcast_sub", "broadcast_minus")

_REDUCTIONS: dict[str, Reduction] = {"max": "max", "avg": "avg", "sum": "sum"}
_ACTIVATIONS: dict[str, Op] = {
    "relu": Relu(),
    "tanh": Activation("tanh"),
    "sigmoid": Activation("sigmoid"),
    "softrelu": Activation("softrelu"),
    "softsign": Activation("softsign"),
}

Reader = Callable[[Attributes], Op]


def _convolution(attrs: Attributes) -> Op:
    attrs.require(layout="NCHW")
    return Conv(
        attrs.integer("num_filter"),
        attrs.pair("kernel"),
        attrs.pair("stride", (1, 1)),
        attrs.pair("pad", (0, 0)),
        attrs.pair("dilate", (1, 1)),
        attrs.integer("num_group", 1),
        bias=not attrs.flag("no_bias", False),
    )


def _fully_connected(attrs: Attributes) -> Op:
    bias = not attrs.flag("no_bias", False)
    return Dense(attrs.integer("num_hidden"), bias, attrs.flag("flatten", True))


def _batch_norm(attrs: Attributes) -> Op:
    attrs.require(axis="1", min_calib_range="None", max_calib_range="None")
    attrs.require_off("output_mean_var")
    return BatchNorm(
        attrs.number("eps", 1e-3),
        attrs.number("momentum", 0.9),
        attrs.flag("fix_gamma", True),
        attrs.flag("use_global_stats", False),
    )


def _local_response_norm(attrs: Attributes) -> Op:
    return LocalResponseNorm(
        attrs.integer("nsize"),
        attrs.number("alpha", 1e-4),
        attrs.number("beta", 0.75),
        attrs.number("knorm", 2.0),
    )


def _pooling(attrs: Attributes) -> Op:
    attrs.require(layout="NCHW")
    attrs.ignore("p_value")  # read by `lp` pooling alone
    reduction = attrs.choice("pool_type", _REDUCTIONS, "max")
    if attrs.flag("global_pool", False):
        attrs.ignore("kernel", "stride", "pad", "pooling_convention", "count_include_pad")
        return GlobalPool(reduction)
    return Pool(
        reduction,
        attrs.pair("kernel"),
        attrs.pair("stride", (1, 1)),
        attrs.pair("pad", (0, 0)),
        round_up=attrs.choice("pooling_convention", {"valid": False, "full": True}, "valid"),
        count_padding=attrs.flag("count_include_pad", True),
    )


def first_pooling(pool: Pool) -> tuple[Op, ...]:
    """The steps of `Pooling_v1`, whose maximum counts padding and whose mean counts overhang."""
    if pool.reduction == "max" and any(pool.padding):
        border = Pad(tuple((width, width) for width in (0, 0, *pool.padding)))
        return border, replace(pool, padding=(0, 0))
    if pool.reduction == "avg" and pool.round_up:
        return replace(pool, reduction="sum"), ScalarAffine(1 / (pool.kernel[0] * pool.kernel[1]))
    return (pool,)


def _adaptive_pooling(attrs: Attributes) -> Op:
    if attrs.integers("output_size", ()) not in ((), (1,), (1, 1)):
        attrs.refuse("output_size")
    return GlobalPool("avg")


def _leaky_relu(attrs: Attributes) -> Op:
    attrs.ignore("lower_bound", "upper_bound")  # read by `rrelu` alone
    slope = attrs.number("slope", 0.25)
    kinds: dict[str, Op] = {
        "leaky": Activation("leaky_relu", slope),
        "elu": Activation("elu", slope),
        "selu": Activation("selu"),
        "gelu": Activation("gelu"),
        "prelu": Prelu(),
    }
    return attrs.choice("act_type", kinds, "leaky")


def _softmax(attrs: Attributes) -> Op:
    attrs.require(dtype="float32")
    attrs.require_off("use_length")
    if attrs.number("temperature", 1.0) != 1:
        attrs.refuse("temperature")
    return Softmax(attrs.integer("axis", -1))


def _dropout(attrs: Attributes) -> Op:
    attrs.require(mode="training")
    return Dropout(attrs.number("p", 0.5), attrs.integers("axes", ()))


def _concat(attrs: Attributes) -> Op:
    attrs.ignore("num_args")
    return Concat(attrs.integer("dim", 1))


def _sum(attrs: Attributes) -> Op:
    attrs.ignore("num_args")
    return Add()


def _reshape(attrs: Attributes) -> Op:
    attrs.require_off("reverse")
    # In the older `target_shape`, it is 0 that is inferred.
    older = tuple(size or -1 for size in attrs.integers("target_shape", ()))
    if attrs.flag("keep_highest", False) and older:
        older = (0, *older[1:])
    return Reshape(attrs.integers("shape", ()) or older or attrs.integers("shape"))


def _expand_dims(attrs: Attributes) -> Op:
    axis = attrs.integer("axis")
    if not 1 <= axis <= 4:
        attrs.refuse("axis")
        return Identity()
    return Reshape((*[0] * (axis - 1), -4, -1, 1, -2))


def _pad(attrs: Attributes) -> Op:
    attrs.require(mode="constant")
    widths = attrs.integers("pad_width")
    if len(widths) % 2:
        attrs.refuse("pad_width")
    pairs = zip(widths[::2], widths[1::2], strict=False)
    return Pad(tuple(pairs), attrs.number("constant_value", 0.0))


def _cast(attrs: Attributes) -> Op:
    attrs.require(dtype="float32")
    return Identity()


def _divide_by_scalar(attrs: Attributes) -> Op:
    divisor = attrs.number("scalar")
    if abs(divisor) < 1e-38:
        attrs.refuse("scalar")
        return Identity()
    return ScalarAffine(1 / divisor)


def _softmax_output(attrs: Attributes) -> Op:
    attrs.require_off("multi_output", "preserve_shape", "out_grad")
    # Our losses are divided by the batch size exactly once, whether or not MXNet's would be.
    normalizations = {"null": False, "batch": False, "valid": True}
    over_valid = attrs.choice("normalization", normalizations, "null")
    ignored, use_ignore = attrs.number("ignore_label", -1.0), attrs.flag("use_ignore", False)
    if over_valid and not use_ignore and ignored >= 0:
        attrs.refuse("ignore_label")  # MXNet would train on that class, yet leave it uncounted
    return SoftmaxOutput(
        weight=attrs.number("grad_scale", 1.0),
        smoothing=attrs.number("smooth_alpha", 0.0),
        class_weights=attrs.numbers(CLASS_WEIGHTS) if attrs.has(CLASS_WEIGHTS) else None,
        ignore_label=ignored if use_ignore else None,
        mean_over_valid=over_valid,
    )


def _always(op: Op) -> Reader:
    return lambda attrs: op


_BY_SPELLINGS: dict[tuple[str, ...], Reader] = {
    ("Convolution", "Convolution_v1"): _convolution,
    ("FullyConnected",): _fully_connected,
    ("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm"): _batch_norm,
    ("LRN",): _local_response_norm,
    ("Pooling", "Pooling_v1"): _pooling,
    ("_contrib_AdaptiveAvgPooling2D",): _adaptive_pooling,
    ("Activation",): lambda attrs: attrs.choice("act_type", _ACTIVATIONS),
    **{(name,): _always(_ACTIVATIONS[name]) for name in ("relu", "tanh", "sigmoid", "softsign")},
    ("LeakyReLU",): _leaky_relu,
    ("clip",): lambda attrs: Clip(
        attrs.number("a_min", finite=False), attrs.number("a_max", finite=False)
    ),
    ("softmax",): _softmax,
    ("SoftmaxActivation",): lambda attrs: Softmax(
        attrs.choice("mode", {"instance": -1, "channel": 1}, "instance")
    ),
    ("Dropout",): _dropout,
    ("Flatten", "flatten"): _always(Flatten()),
    ("Reshape", "reshape"): _reshape,
    ("expand_dims",): _expand_dims,
    ("Concat", "concat"): _concat,
    ("Pad", "pad"): _pad,
    ("_copy", "identity"): _always(Identity()),
    ("Cast", "cast"): _cast,
    ("BlockGrad", "stop_gradient"): _always(StopGradient()),
    ("elemwise_add", "_Plus", "_plus", "_add", "broadcast_add", "broadcast_plus"): _always(Add()),
    ("elemwise_mul", "_Mul", "_mul", "broadcast_mul"): _always(Multiply()),
    SUMS: _sum,
    DIFFERENCES: _always(Add()),
    ("_plus_scalar", "_PlusScalar"): lambda attrs: ScalarAffine(
        attrs.number(SCALE, 1.0), attrs.number("scalar")
    ),
    ("_minus_scalar", "_MinusScalar"): lambda attrs: ScalarAffine(1.0, -attrs.number("scalar")),
    ("_rminus_scalar", "_RMinusScalar"): lambda attrs: ScalarAffine(-1.0, attrs.number("scalar")),
    ("_mul_scalar", "_MulScalar"): lambda attrs: ScalarAffine(attrs.number("scalar")),
    ("_div_scalar", "_DivScalar"): _divide_by_scalar,
    ("SoftmaxOutput", "Softmax"): _softmax_output,
    ("LogisticRegressionOutput",): lambda attrs: SigmoidOutput(
        weight=attrs.number("grad_scale", 1.0)
    ),
    ("LinearRegressionOutput",): lambda attrs: SquaredError(weight=attrs.number("grad_scale", 1.0)),
}
READERS = {name: reader for names, reader in _BY_SPELLINGS.items() for name in names}
