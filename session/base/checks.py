"""Checks on the plain arguments of public calls. `what` says where an argument was given."""

import math
import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

from session.errors import ConfigError


def whole_number(what: str, value: Any, least: int = 0) -> int:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and least <= value < math.inf and value == int(value)):
        raise ConfigError(f"{what} must be a whole number from {least}, not {value!r}.")
    return int(value)


def names_in(what: str, value: Any) -> tuple[str, ...]:
    """Names or name rules, of which a single one may come without a list."""
    try:
        names = (value,) if isinstance(value, str) else tuple(value)
    except TypeError:
        names = (value,)
    if not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{what} must be a list of names, not {value!r:.80}.")
    return tuple(map(str, names))


def require_mapping(what: str, value: object) -> None:
    if not isinstance(value, Mapping):
        raise ConfigError(f"{what} takes a dict by name, not a {type(value).__name__}.")


def require_path(value: object) -> None:
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise ConfigError(f"Expected the name of a file, but got {value!r:.80}.")
