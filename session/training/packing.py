"""Nested state as strict JSON, with its arrays set aside under keys that the JSON refers to."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from session.base.arrays import Array
from session.errors import ConfigError, FormatError


def pack(state: object, arrays: dict[str, Array], where: str) -> Any:
    """The JSON for `state`. Its arrays are added to `arrays`, and tuples become lists."""
    match state:
        case np.generic() | np.ndarray(ndim=0):
            return pack(state.item(), arrays, where)
        case np.ndarray():
            if not state.size:  # MXNet's lists cannot hold an empty array
                return {"$empty": [state.shape, state.dtype.str]}
            key = f"state:{len(arrays)}"
            arrays[key] = state
            return {"$array": key}
        case float() if not math.isfinite(state):
            return {"$float": str(state)}
        case None | int() | float() | str():
            return state
        case list() | tuple():
            return [pack(item, arrays, where) for item in state]
        case Mapping() if all(isinstance(key, str) and key[:1] != "$" for key in state):
            return {key: pack(item, arrays, f"{where}.{key}") for key, item in state.items()}
    raise ConfigError(
        f"{where}: a checkpoint cannot hold this {type(state).__name__}. Use numbers, text, None "
        "and arrays, in lists and in dicts whose keys are text that does not start with '$'."
    )


def unpack(packed: Any, arrays: Mapping[str, Array], source: str) -> Any:
    """The state that `pack` was given."""
    try:
        match packed:
            case {"$array": str(key)}:
                return arrays[key].copy()
            case {"$empty": [list(shape), str(dtype)]} if 0 in shape:
                return np.empty(shape, dtype)
            case {"$float": str(text)}:
                return float(text)
            case dict():
                return {key: unpack(item, arrays, source) for key, item in packed.items()}
            case list():
                return [unpack(item, arrays, source) for item in packed]
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise FormatError(f"{source}: the stored state of the run is damaged.") from error
    return packed
