"""Checking a batch, so that the engine only ever sees sound inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np

from session.backends.gather import Gather, Pixels
from session.base.arrays import (
    Array,
    Batch,
    all_finite,
    as_array,
    as_floats,
    check_class_ids,
    check_probabilities,
    refuse_any,
)
from session.errors import DataError
from session.graph.ops.loss import SigmoidOutput, SoftmaxOutput
from session.runtime.binding import Binding

IsFinite = Callable[[Array], bool]


class CachedBatch(dict[str, Array]):
    """A batch in which the outputs of frozen layers, named in `features`, replace the images."""

    def __init__(self, features: Mapping[str, Array], labels: Mapping[str, Array]) -> None:
        super().__init__({**features, **labels})
        self.features = tuple(features)


def check_batch(
    binding: Binding, batch: Batch, names: Sequence[str], is_finite: IsFinite = all_finite
) -> dict[str, Array]:
    """The arrays called `names`, in the session's type or as pixels in bytes.

    Other entries are left to the metrics.
    """
    if not isinstance(batch, Mapping):
        raise DataError(
            f"A batch is a mapping from the names {list(names)} to arrays, but this one is a "
            f"{type(batch).__name__}."
        )
    inputs = {}
    if isinstance(batch, CachedBatch):
        inputs = {name: batch[name] for name in batch.features}
        names = [name for name in names if name not in binding.graph.inputs]
    check_names(names, list(batch))
    inputs |= {name: check_input(binding, name, batch[name], is_finite) for name in names}
    check_counts(inputs)
    return inputs


def check_counts(inputs: Mapping[str, Array]) -> None:
    if len(set(map(len, inputs.values()))) > 1:
        counts = {name: len(array) for name, array in inputs.items()}
        raise DataError(f"The arrays of a batch must have as many samples each, not {counts}.")


def check_names(needed: Sequence[str], given: Sequence[str]) -> None:
    if missing := [name for name in needed if name not in given]:
        raise DataError(
            f"The batch has no {missing[0]!r}. It has {list(given)}, and the network needs "
            f"{list(needed)}; a Loader takes those as names=."
        )


def check_input(
    binding: Binding, name: str, value: object, is_finite: IsFinite = all_finite
) -> Array:
    """One input or label, for any number of samples."""
    is_label = name in binding.graph.labels
    sample = binding.shapes[name][1:]
    if isinstance(value, (Gather, Pixels)) and value.shape[1:] == sample and not is_label:
        return cast(Array, value)  # the engine takes it as it is, and bytes are finite
    if type(value) is np.ndarray and value.dtype == binding.host_dtype and not is_label:
        is_shaped = value.ndim and len(value) and value.shape[1:] == sample
        if is_shaped and is_finite(value):
            return value  # the rest would show in a small network's latency
    what = f"{'label' if is_label else 'input'} {name!r}"
    array = as_array(value, what)
    if is_label and array.ndim and {array.shape[1:], sample} == {(), (1,)}:
        array = array.reshape(len(array), *sample)
    if not array.ndim or array.shape[1:] != sample:
        needed = ", ".join(["N", *map(str, sample)]) if sample else "N,"
        remedy = _remedy(array.shape, sample, is_label)
        raise DataError(
            f"{what} has shape {array.shape}, but the network needs ({needed}).{remedy}"
        )
    if not len(array):
        raise DataError(f"{what} has no samples.")

    for output, objective in binding.objectives.items():
        if objective.label == name and isinstance(objective.loss, SoftmaxOutput):
            check_class_ids(array, binding.shapes[output][1], what, objective.loss.ignore_label)
        elif objective.label == name and isinstance(objective.loss, SigmoidOutput):
            check_probabilities(array, what)
    if array.dtype == np.uint8 and array.ndim == 4 and not is_label:
        return array  # the device widens pixels itself
    floats = as_floats(array, binding.host_dtype)
    if array.dtype.kind == "f" and not is_finite(floats):
        refuse_any(~np.isfinite(floats), array, what, f"it must be a finite {floats.dtype}")
    return floats


def _remedy(found: tuple[int, ...], sample: tuple[int, ...], is_label: bool) -> str:
    if is_label:
        return " Give each sample's class as one number." if not sample else ""
    if found == sample:
        return " Add a batch axis in front."
    if len(found) == 4 and (found[3], *found[1:3]) == sample:
        return " Put the channels first, with transpose(0, 3, 1, 2)."
    return " Resize the data, or change the session with reconfigure(data=...)."
