"""The size and the scale of a trained network's input, where no file states them."""

import math
from collections.abc import Iterator

import numpy as np

from session.data.preprocessing import Preprocessing
from session.errors import GraphError, WeightsError
from session.graph.op import Shape
from session.graph.ops.arithmetic import ScalarAffine
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.norm import BatchNorm
from session.graph.ops.pool import GlobalPool
from session.graph.symbol import Graph
from zoo.family import IMAGENET, RAW_MEAN_ABOVE, Arrays, Library
from zoo.structure.freezing import strides
from zoo.structure.heads import find_head, logits_of
from zoo.structure.matching import passes_through

#: These deviations are not CIFAR-10's true ones, but GluonCV's models were trained with them.
GLUONCV_CIFAR = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
_IMAGENET_RAW_MEAN = (123.68, 116.779, 103.939)
_COMMON_SIDES = (224, 32, 28, 112, 299, 227, 96, 64, 128, 256, 48)
_LARGEST_SIDE = 512
_LARGEST_CIFAR_SIDE = 64


def misfit(graph: Graph, arrays: Arrays, sample: Shape) -> str | None:
    """Why a graph of one output, with these arrays, cannot take a sample of this shape."""
    given = {name: arrays[name].shape for name in graph.parameters if name in arrays}
    logits = logits_of(graph.outputs[0]).name
    try:
        shape = graph.infer_shapes(given | {graph.inputs[0]: (1, *sample)}, [logits])[logits]
    except GraphError as error:
        return str(error)
    head = find_head(graph.outputs[0])
    if head and math.prod(shape) != head.class_count:
        return f"{logits}: gives {shape[1:]} for one sample, and not one score for each class."
    return None


def native_shape(graph: Graph, arrays: Arrays, source: str) -> Shape:
    """The likeliest shape of a sample among those that the weights allow."""
    reasons = []
    for sample in _candidates(graph, arrays):
        if (reason := misfit(graph, arrays, sample)) is None:
            return sample
        reasons.append(f"For an input of {sample}, {reason}")
    raise WeightsError(f"{source}: does not fit its network at any square size. {reasons[0]}")


def takes_any_size(graph: Graph, arrays: Arrays, sample: Shape) -> bool:
    return len(sample) == 3 and not misfit(graph, arrays, (sample[0], 2 * sample[1], 2 * sample[2]))


def _candidates(graph: Graph, arrays: Arrays) -> Iterator[Shape]:
    first = next((node for node in graph.nodes if isinstance(node.op, Conv | Dense)), None)
    weight = arrays.get(first.inputs[1].name) if first else None
    channels = 3
    if first and weight is not None and weight.ndim > 1:
        if not isinstance(first.op, Conv):
            yield from _unflattened(weight.shape[1])
            return
        channels = weight.shape[1] * first.op.groups
    shrinks = max(stride for stride in strides(graph).values() if math.isfinite(stride))
    sides = [224 if shrinks >= 16 else 28 if channels == 1 else 32, *_COMMON_SIDES]
    if not any(isinstance(node.op, GlobalPool) for node in graph.nodes):
        sides += range(1, _LARGEST_SIDE + 1)
    yield from ((channels, side, side) for side in sides)


def _unflattened(count: int) -> Iterator[Shape]:
    for channels in (3, 1):
        if channels * (side := math.isqrt(count // channels)) ** 2 == count:
            yield (channels, side, side)
    yield (count,)


def guess_preprocessing(
    graph: Graph, arrays: Arrays, sample: Shape, library: Library
) -> tuple[Preprocessing, str]:
    """How pixels most likely reached the network, and a sentence on what that rests on."""
    channels, height, width = sample
    is_small = max(height, width) <= _LARGEST_CIFAR_SIDE
    plain = Preprocessing(
        (height, width), channels=channels, crop_fraction=0.875 if height >= 224 else 1.0
    )
    raw = plain.model_copy(update={"raw_pixels": True})

    first = next(node for node in graph.nodes if node.inputs and not passes_through(node.op))
    if isinstance(first.op, ScalarAffine) and (
        -first.op.shift > RAW_MEAN_ABOVE or first.op.scale < 0.05
    ):
        return raw, "Pixels are taken as 0 to 255, because the network scales them itself."
    is_standardised = False
    if isinstance(first.op, BatchNorm):
        mean, variance = (float(np.mean(arrays[node.name])) for node in first.inputs[3:])
        evidence = f"the input's batch norm has mean {mean:.3g} and variance {variance:.3g}"
        if mean > RAW_MEAN_ABOVE:
            return raw, f"Pixels are taken as 0 to 255, because {evidence}."
        if variance > 100 and channels == 3:
            centred = raw.model_copy(update={"mean": _IMAGENET_RAW_MEAN})
            return centred, f"Assumed pixels of 0 to 255 less ImageNet's mean, because {evidence}."
        if mean > 0.05 and variance < 0.2:
            return plain, f"Pixels are taken as 0 to 1, because {evidence}."
        is_standardised = (mean, variance) != (0, 1)  # Those are an untrained norm's.

    if channels != 3:
        return plain, "Assumed pixels of 0 to 1."
    if library == "module" and not is_standardised:
        return raw, "Assumed RGB pixels of 0 to 255, as classic MXNet models expect."
    is_cifar = is_small and library != "torch"
    means, deviations = GLUONCV_CIFAR if is_cifar else IMAGENET
    whose = "of GluonCV's CIFAR models" if is_cifar else "of ImageNet"
    return (
        plain.model_copy(update={"mean": means, "std": deviations}),
        f"Assumed the mean {means} and deviation {deviations} {whose}.",
    )
