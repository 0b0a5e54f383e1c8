"""Frozen dataclasses that are quick to define, for the types that users do not see.

`dataclass(frozen=True)` compiles six methods for each class, which for our two hundred would be a
quarter of the time that importing takes. This compiles one.
"""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: _Class) -> _Class:
    """It is compared, hashed and shown by its fields. The type checker keeps it frozen."""
    kind: Any = dataclass(eq=False, repr=False)(cls)
    names = [each.name for each in fields(kind)]
    shown = [each.name for each in fields(kind) if each.repr]

    def values(self: object) -> tuple[object, ...]:
        return tuple([getattr(self, name) for name in names])

    def equals(self: object, other: object) -> bool:
        return values(self) == values(other) if type(other) is type(self) else NotImplemented

    def text(self: object) -> str:
        parts = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__qualname__}({parts})"

    methods = {"__eq__": equals, "__hash__": lambda self: hash(values(self)), "__repr__": text}
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls
