"""Checks on the plain arguments of public calls. `what` says where an argument was given."""

import os
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, SupportsIndex, cast

from session.errors import ConfigError, SessionError


def whole_number(
    what: str, value: object, least: int | None = 0, error: type[SessionError] = ConfigError
) -> int:
    number = None
    if isinstance(value, Real | SupportsIndex) and not isinstance(value, bool):
        with suppress(OverflowError, TypeError, ValueError):  # infinity, an array or NaN
            number = int(cast(Any, value))
    if number is None or number != value or (least is not None and number < least):
        bound = "" if least is None else f" from {least}"
        raise error(f"{what} must be a whole number{bound}, not {value!r}.")
    return number


def parse_context(context: str) -> tuple[str, int | None]:
    """The kind of device, and its number if it has one. `Config` passes the error on."""
    kind, colon, index = context.partition(":")
    if context != "auto" and (kind not in ("cpu", "gpu") or (colon and not index.isdecimal())):
        raise ValueError(f"{context!r} is not 'auto', 'cpu', 'cpu:N', 'gpu' or 'gpu:N'")
    return kind, int(index) if colon else None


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
