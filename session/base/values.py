"""The base of every setting: a frozen, typed value that survives JSON and TOML."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from pydantic import BaseModel, ConfigDict, Discriminator

from session.errors import ArgumentError


class Value(BaseModel):
    """A frozen pydantic model that refuses unknown keys and takes its first field by position.

    Declare that field with `Field(kw_only=False)`, so that type checkers allow it too. Values that
    share a union carry a `kind` literal, which never counts as the first field.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, *first: Any, **fields: Any) -> None:
        if first:
            name = next((name for name in type(self).model_fields if name != "kind"), None)
            if name is None or len(first) > 1:
                allowed = f"only `{name}`" if name else "nothing"
                raise ArgumentError(
                    f"{type(self).__name__} takes {allowed} by position. Give the rest by name."
                )
            if name in fields:
                raise ArgumentError(f"{type(self).__name__} was given `{name}` twice.")
            fields[name] = first[0]
        super().__init__(**fields)


def _form(setting: object) -> str | None:
    if isinstance(setting, Real):
        return "number"
    if isinstance(setting, Value | dict):
        return "value"
    # A class is callable too, but here it means that the brackets were forgotten.
    return "function" if callable(setting) and not isinstance(setting, type) else None


def by_form(expected: str) -> Discriminator:
    """Sends a setting to the union member tagged "value", "function" or "number".

    Values are callable too, and a plain union would report one mistake once for each member.
    """
    return Discriminator(
        _form, custom_error_type="wrong_form", custom_error_message=f"Input should be {expected}"
    )


def changes(earlier: Mapping[str, Any], now: Mapping[str, Any], phrase: str) -> list[str]:
    """`phrase` for each shared setting that differs, with its {name}, {old} and {new}."""
    return [
        phrase.format(name=name, old=earlier[name], new=value)
        for name, value in now.items()
        if earlier.get(name, value) != value
    ]
