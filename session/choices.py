"""Fields that take one of several values, a plain function or a number."""

from numbers import Real

from pydantic import Discriminator

from session.values import Value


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
