"""A graph as a symbol document. Every attribute whose default differs from ours is stated."""

from dataclasses import field
from typing import Any

from session.base.records import record
from session.errors import FormatError, GraphError
from session.formats.symbol_json.attributes import Attributes
from session.formats.symbol_json.document import (
    HELPER,
    VARIABLE,
    DocumentError,
    Names,
    check_node_count,
    checked_name,
)
from session.formats.symbol_json.from_mxnet import CLASS_WEIGHTS, READERS, SCALE
from session.graph.op import Constant, Parameter, Variable
from session.graph.ops.activation import Activation, Clip, Prelu, Relu, Softmax
from session.graph.ops.arithmetic import Add, Identity, Multiply, ScalarAffine, StopGradient
from session.graph.ops.dropout import Dropout
from session.graph.ops.indexing import Concat, Pad
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.loss import SigmoidOutput, SoftmaxOutput, SquaredError
from session.graph.ops.norm import BatchNorm, LocalResponseNorm
from session.graph.ops.pool import GlobalPool, Pool
from session.graph.ops.shape import Flatten, Reshape
from session.graph.symbol import Graph, Symbol

_MXNET_VERSION = 10901


@record
class Spelling:
    """An MXNet operator, and the one that its first input must pass through beforehand, if any."""

    op: str
    attributes: dict[str, object] = field(default_factory=dict)
    helper: "Spelling | None" = None


_PLAIN = {
    Relu: Spelling("Activation", {"act_type": "relu"}),
    Prelu: Spelling("LeakyReLU", {"act_type": "prelu"}),
    Flatten: Spelling("Flatten"),
    Identity: Spelling("_copy"),
    StopGradient: Spelling("BlockGrad"),
    Add: Spelling("broadcast_add"),
    Multiply: Spelling("broadcast_mul"),
}


def _spell(node: Symbol) -> Spelling:
    """The node's operator in MXNet's words."""
    match op := node.op:
        case Conv():
            sizes = {"kernel": op.kernel, "stride": op.stride, "pad": op.padding}
            counts = {"num_filter": op.filters, "num_group": op.groups}
            return _as("Convolution", **sizes, dilate=op.dilation, **counts, no_bias=not op.bias)
        case Dense():
            return _as(
                "FullyConnected", num_hidden=op.units, no_bias=not op.bias, flatten=op.flatten
            )
        case BatchNorm():
            switches = {"fix_gamma": op.fix_gamma, "use_global_stats": op.use_global_stats}
            return _as("BatchNorm", eps=op.eps, momentum=op.momentum, **switches)
        case LocalResponseNorm():
            return _as("LRN", nsize=op.size, alpha=op.alpha, beta=op.beta, knorm=op.bias)
        case Pool():
            return _pooling(op)
        case GlobalPool():
            return _as("Pooling", pool_type=op.reduction, global_pool=True, kernel=(1, 1))
        case Activation("leaky_relu" | "elu"):
            return _as("LeakyReLU", act_type=op.function.removesuffix("_relu"), slope=op.slope)
        case Activation("selu" | "gelu"):
            return _as("LeakyReLU", act_type=op.function)
        case Activation("tanh" | "sigmoid" | "softrelu" | "softsign"):
            return _as("Activation", act_type=op.function)
        case Variable() if not isinstance(op, Constant) and not (
            isinstance(op, Parameter) and op.size
        ):
            return _as(VARIABLE)
        case Clip():
            return _as("clip", a_min=op.low, a_max=op.high)
        case Softmax():
            return _as("softmax", axis=op.axis)
        case Dropout(per_sample=False):
            return _as("Dropout", p=op.rate, axes=op.axes)
        case Reshape():
            return _as("Reshape", shape=op.target)
        case Concat():
            return _as("Concat", dim=op.axis, num_args=len(node.inputs))
        case Pad():
            widths = tuple(width for pair in op.widths for width in pair)
            return _as("Pad", mode="constant", pad_width=widths, constant_value=op.value)
        case ScalarAffine():
            return _scalar_affine(op)
        case SoftmaxOutput():
            return _softmax_output(op, node.inputs[0])
        case SigmoidOutput():
            return _as("LogisticRegressionOutput", grad_scale=op.weight)
        case SquaredError():
            return _as("LinearRegressionOutput", grad_scale=op.weight)
    if type(op) not in _PLAIN:
        raise GraphError(
            f"{node.name}: MXNet's symbol JSON cannot hold this {op.kind}. Save the network "
            "with its weights, or export it to ONNX."
        )
    return _PLAIN[type(op)]


def _as(op: str, **attributes: object) -> Spelling:
    return Spelling(op, attributes)


def _pooling(op: Pool) -> Spelling:
    return _as(
        "Pooling",
        pool_type=op.reduction,
        kernel=op.kernel,
        stride=op.stride,
        pad=op.padding,
        pooling_convention="full" if op.round_up else "valid",
        count_include_pad=op.count_padding,
    )


def _scalar_affine(op: ScalarAffine) -> Spelling:
    if op.shift == 0:
        return _as("_mul_scalar", scalar=op.scale)
    if op.scale == 1:
        return _as("_plus_scalar", scalar=op.shift)
    product = _as("_mul_scalar", scalar=op.scale)
    return Spelling("_plus_scalar", {"scalar": op.shift, SCALE: op.scale}, product)


def _softmax_output(op: SoftmaxOutput, logits: Symbol) -> Spelling:
    attributes: dict[str, object] = {
        "grad_scale": op.weight,
        "smooth_alpha": op.smoothing,
        "normalization": "valid" if op.mean_over_valid else "null",
    }
    if op.ignore_label is not None:
        attributes |= {"use_ignore": True, "ignore_label": op.ignore_label}
    if op.class_weights is not None:
        attributes[CLASS_WEIGHTS] = op.class_weights
    # Given more than two axes, MXNet would keep them in the output and ask for them in the label.
    flat = isinstance(logits.op, Flatten) or (isinstance(logits.op, Dense) and logits.op.flatten)
    return Spelling("SoftmaxOutput", attributes, None if flat else _PLAIN[Flatten])


def encode_symbol(graph: Graph) -> dict[str, Any]:
    """Symbol JSON, ready for `json.dumps`, from which `decode_symbol` gives an equal graph."""
    entries: list[dict[str, Any]] = []
    positions: dict[str, int] = {}
    names = Names(node.name for node in graph.nodes)
    for node in graph.nodes:
        inputs = [positions[source.name] for source in node.inputs]
        spelling = _spell(node)
        if spelling.helper is not None:
            helper = Spelling(spelling.helper.op, {**spelling.helper.attributes, HELPER: True})
            entries.append(_entry(helper, names.fresh(f"{node.name}_input"), inputs[:1]))
            inputs[0] = len(entries) - 1
        positions[node.name] = len(entries)
        entries.append(_entry(spelling, node.name, inputs))
    check_node_count(len(entries))
    return {
        "nodes": entries,
        "arg_nodes": [index for index, entry in enumerate(entries) if entry["op"] == VARIABLE],
        "heads": [[positions[output.name], 0, 0] for output in graph.outputs],
        "attrs": {"mxnet_version": ["int", _MXNET_VERSION]},
    }


def _entry(spelling: Spelling, name: str, inputs: list[int]) -> dict[str, Any]:
    entry: dict[str, Any] = {"op": spelling.op, "name": checked_name(name)}
    if spelling.attributes:
        entry["attrs"] = {key: _text(value) for key, value in spelling.attributes.items()}
        try:
            # A file that could not be read back, as with a scalar that is NaN, is never written.
            READERS[spelling.op](Attributes(entry["attrs"]))
        except DocumentError as error:
            raise FormatError(f"{name}: cannot be stored: {error}") from None
    entry["inputs"] = [[position, 0, 0] for position in inputs]
    return entry


def _text(value: object) -> str:
    return f"({', '.join(map(str, value))})" if isinstance(value, tuple) else str(value)
