"""Export to ONNX: a network as it runs in inference, with its normalisation, at any batch size."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.errors import FormatError, GraphError
from session.formats.atomic import atomic_write
from session.formats.exported import exported_parameters
from session.formats.onnx.model import BATCH, Axes, Model
from session.formats.onnx.model import require_onnx as require_onnx
from session.formats.onnx.operators import Translator
from session.graph.op import Shape
from session.graph.ops.activation import Activation, Softmax
from session.graph.ops.arithmetic import Identity
from session.graph.ops.loss import Loss, SigmoidOutput, SoftmaxOutput
from session.graph.ops.shape import Flatten, Reshape
from session.graph.symbol import Graph, Symbol

# A reshape that is written for one batch size cannot suit two primes.
_TRIAL_BATCHES = (1009, 1013)


def write_onnx(
    path: str | os.PathLike[str],
    graph: Graph,
    arrays: Mapping[str, NDArray[Any]],
    *,
    input_shape: Shape | Mapping[str, Shape],
    scale: float = 1.0,
    mean: Sequence[float] = (0.0,),
    std: Sequence[float] = (1.0,),
    bgr: bool = False,
    metadata: Mapping[str, object] | None = None,
    probabilities: bool = True,
) -> None:
    """Writes one self-contained float32 file. Its inputs keep their names, and it needs no label.

    `input_shape` has no batch axis, and is given by name where there are several inputs. The first
    input becomes (x * scale - mean) / std, and then has its channels reversed for `bgr`.

    With `probabilities`, an output that is neither a loss nor a softmax is taken for logits and
    gets a softmax, and a lone output is named "probabilities". Metadata that is not text is JSON.
    """
    require_onnx()
    graph = _inference_graph(graph, probabilities=probabilities)
    parameters = exported_parameters(graph, arrays, path)
    samples = _sample_shapes(graph, input_shape)
    fewer, more = _trial_shapes(graph, samples, {n: array.shape for n, array in parameters.items()})
    shapes = {
        name: tuple(m if m == n else BATCH for m, n in zip(shape, more[name], strict=True))
        for name, shape in fewer.items()
    }

    def declared(name: str) -> Axes:
        """Runtimes take axes of one name to be equal, so a multiple of the batch has none."""
        pairs = zip(fewer[name], more[name], strict=True)
        return [m if m == n else "batch" if (m, n) == _TRIAL_BATCHES else None for m, n in pairs]

    model = Model((node.name for node in graph.nodes), {name: declared(name) for name in samples})
    translator = Translator(model, shapes, parameters)
    first = next(iter(samples))
    value, sample = first, samples[first]
    gain, offset = _gain_and_offset(sample, scale, mean, std)
    if np.any(gain != 1):
        value = model.apply("Mul", value, gain, stem="scaled")
    if np.any(offset != 0):
        value = model.apply("Sub", value, offset, stem="normalised")
    if bgr and sample and sample[0] > 1:
        value = model.apply("Gather", value, np.arange(sample[0])[::-1], stem="bgr", axis=1)
    translator.values[first] = value
    for node in graph.nodes:
        translator.translate(node)
    for output in graph.outputs:
        name = "probabilities" if probabilities and len(graph.outputs) == 1 else output.name
        model.add_output(name, translator.value_of(output), declared(output.name))

    texts = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in (metadata or {}).items()
    }
    encoded = model.encode(texts, str(path))
    with atomic_write(path) as stream:
        stream.write(encoded)


def _sample_shapes(graph: Graph, given: Shape | Mapping[str, Shape]) -> dict[str, Shape]:
    by_name = given if isinstance(given, Mapping) else dict.fromkeys(graph.inputs[:1], given)
    if not graph.inputs or set(by_name) != set(graph.inputs):
        raise GraphError(
            f"The network has the inputs {list(graph.inputs)}, and shapes were given for "
            f"{list(by_name)}. An export needs one for each."
        )
    return {name: tuple(shape) for name, shape in by_name.items()}


def _gain_and_offset(
    sample: Shape, scale: float, mean: Sequence[float], std: Sequence[float]
) -> tuple[NDArray[Any], NDArray[Any]]:
    channels = sample[0] if sample else 1
    if {len(mean), len(std)} - {1, channels} or not all(std):
        raise FormatError(
            f"mean {tuple(mean)} and std {tuple(std)} do not fit an input of shape {sample}: "
            "give one value or one for each channel, and no deviation of 0."
        )
    by_channel = (-1, *[1] * (len(sample) - 1))
    return np.divide(scale, std).reshape(by_channel), np.divide(mean, std).reshape(by_channel)


def _inference_graph(graph: Graph, *, probabilities: bool) -> Graph:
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


def _trial_shapes(
    graph: Graph, samples: Mapping[str, Shape], parameters: Mapping[str, Shape]
) -> list[dict[str, Shape]]:
    """Every node's shape at each of two batch sizes, which shows the axes that depend on it."""

    def shapes_at(batch: int) -> dict[str, Shape]:
        inputs = {name: (batch, *shape) for name, shape in samples.items()}
        return graph.infer_shapes({**parameters, **inputs})

    try:
        return list(map(shapes_at, _TRIAL_BATCHES))
    except GraphError as error:
        raise GraphError(
            f"An export must run at any batch size, with samples of shape {dict(samples)}, "
            f"and this network does not. {error}"
        ) from None
