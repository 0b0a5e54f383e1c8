"""Job records: dataclasses to the code that plans a launch, and C structs to the kernel."""

from __future__ import annotations

import functools
import struct
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class _Pointer:
    """An address: so many bytes into a table of its own, or into a buffer known only by name."""

    element: ClassVar[type[np.generic]]
    base: str | NDArray[Any] | None = None
    offset: int = 0

    @classmethod
    def to(cls, values: ArrayLike) -> Self:
        """Points at `values`, and keeps them alive."""
        return cls(np.ascontiguousarray(values, cls.element))

    def __add__(self, elements: int) -> Self:
        return type(self)(self.base, self.offset + elements * np.dtype(self.element).itemsize)

    def address(self, buffers: Mapping[str, int]) -> int:
        if self.base is None:
            return 0
        start = buffers[self.base] if isinstance(self.base, str) else self.base.ctypes.data
        return start + self.offset

    if TYPE_CHECKING:  # Only compiled code reads and writes through a pointer.

        def __getitem__(self, index: int) -> Any: ...
        def __setitem__(self, index: int, value: float) -> None: ...


class Floats(_Pointer):
    element = np.float32


class Doubles(_Pointer):
    element = np.float64


class Ints(_Pointer):
    element = np.int32


class Longs(_Pointer):
    element = np.int64


@dataclass(frozen=True, eq=False)
class Addresses(Longs):
    """Points at the addresses of other arrays, which are filled in when the job is packed."""

    pointers: tuple[Floats, ...] = ()

    @classmethod
    def of(cls, pointers: Sequence[Floats]) -> Self:
        return cls(np.zeros(len(pointers), np.int64), 0, tuple(pointers))

    def address(self, buffers: Mapping[str, int]) -> int:
        assert isinstance(self.base, np.ndarray)
        self.base[:] = [pointer.address(buffers) for pointer in self.pointers]
        return super().address(buffers)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Struct:
    """A record whose fields are numbers, pointers and other structs, eight bytes to a value."""

    def __init_subclass__(cls) -> None:
        # Each method that this makes slows every start. The type checker keeps it frozen.
        dataclass(kw_only=True, eq=False, repr=False)(cls)

    def packed(self, buffers: Mapping[str, int]) -> bytes:
        """The record's bytes, given where the named buffers start."""
        return struct.pack(_format(type(self)), *self._gather_values([], buffers))

    def _gather_values(self, values: list[float], buffers: Mapping[str, int]) -> list[float]:
        for name in _fields(type(self)):
            value = getattr(self, name)
            if isinstance(value, Struct):
                value._gather_values(values, buffers)
            else:
                values.append(value.address(buffers) if isinstance(value, _Pointer) else value)
        return values


_Result = TypeVar("_Result")


def _by_type(function: Callable[[type], _Result]) -> Callable[[type], _Result]:
    return functools.cache(function)


@_by_type
def _fields(kind: type) -> dict[str, type]:
    return typing.get_type_hints(kind)


@_by_type
def _format(kind: type) -> str:
    if issubclass(kind, Struct):
        return "".join(map(_format, _fields(kind).values()))
    return "d" if kind is float else "q"


def layout_of(kind: type) -> tuple[list[tuple[str, type, int]], int]:
    """The name, type and offset of each of a struct's fields, and its size, in bytes."""
    fields, offset = [], 0
    for name, field in _fields(kind).items():
        fields.append((name, field, offset))
        offset += 8 * len(_format(field))
    return fields, offset
