"""Users' arrays on their way in."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from session.errors import DataError, SessionError

Array: TypeAlias = NDArray[Any]
Batch: TypeAlias = Mapping[str, Any]


def on_host(value: Any, what: str, error: type[SessionError] = DataError) -> Array:
    """`value` as a NumPy array. It may share the caller's memory."""
    try:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        return np.from_dlpack(value) if only_dlpack else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as cause:
        raise error(
            f"{what} cannot be read as an array on the host, with samples of one shape: {cause}"
        ) from cause


def as_array(value: Any, what: str, error: type[SessionError] = DataError) -> Array:
    """The same, for real numbers alone."""
    array = on_host(value, what, error)
    if array.dtype.kind not in "biuf":
        raise error(f"{what} must hold real numbers, but its type is {array.dtype}.")
    return array


def as_floats(array: Array, dtype: str) -> Array:
    """`array` in the session's type. What overflows becomes infinite, for the caller to find."""
    if array.dtype == dtype or array.dtype.kind != "f":
        return array.astype(dtype, copy=False)
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def all_finite(array: Array) -> bool:
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)  # all() is slower to start


def first_not_finite(arrays: Mapping[str, Array]) -> str | None:
    """The name of the first array that holds NaN or an infinity."""
    return next((name for name, array in arrays.items() if not all_finite(array)), None)


def refuse_any(wrong: Array, values: Array, what: str, expected: str) -> None:
    """Raises for the first of `values` that is marked `wrong`, naming it and its sample."""
    if wrong.any():
        position = np.unravel_index(wrong.argmax(), wrong.shape)
        raise DataError(
            f"{what}: sample {position[0]} has the value {values[position]:.10g}, but {expected}."
        )


def check_class_ids(ids: Array, classes: int, what: str, ignored: float | None = None) -> None:
    """Refuses anything but whole numbers below `classes`, and `ignored`."""
    if ids.dtype.kind in "iu" and ids.size and ids.min() >= 0 and ids.max() < classes:
        return
    valid = (ids >= 0) & (ids < classes) & (np.floor(ids) == ids)
    if ignored is not None:
        valid |= ids == ignored
    expected = f"with {classes} classes a label is a whole number from 0 to {classes - 1}"
    refuse_any(~valid, ids, what, expected)


def check_probabilities(targets: Array, what: str) -> None:
    """Refuses anything outside 0 to 1."""
    refuse_any(~((targets >= 0) & (targets <= 1)), targets, what, "a target lies from 0 to 1")
