"""The CUDA C sources: the ways in which each is compiled, and what its kernels take."""

import functools
import re
from pathlib import Path
from string import Template

import numpy as np

from session.backends.gpu.numbers import C_NAMES, dtype_of
from session.base.records import record
from session.compiler.layout import OWN_TYPE, NumberType

FOLDER = Path(__file__).with_name("kernels")

#: The most that one instruction of a device loads or stores.
PACK_BYTES = 16

_KERNEL = re.compile(r"^KERNEL (\w+)\((.*?)\) \{", re.MULTILINE | re.DOTALL)
_PARAMETER = re.compile(r"\s*(?:const )?(Pack<)?([\w ]+?)>?(\*?) (\w+)")
_TYPES: dict[str, type[np.generic]] = {
    "unsigned char": np.uint8,
    "int": np.int32,
    "unsigned": np.uint32,
    "long long": np.int64,
    "double": np.float64,
    **{name: dtype_of(number_type) for number_type, name in C_NAMES.items()},
}


@record
class Parameter:
    """A number of `type`, or with an `alignment` in bytes, an array of them."""

    name: str
    type: type[np.generic]
    alignment: int | None


@record
class Module:
    """A source file, compiled for its types `In`, `Out` and `Other`, and one width of pack."""

    file: str
    reads: NumberType = OWN_TYPE
    writes: NumberType = OWN_TYPE
    other: NumberType = OWN_TYPE
    width: int = 1
    #: What takes the place of each $name in the file.
    lines: tuple[tuple[str, str], ...] = ()

    @property
    def types(self) -> dict[str, str]:
        given = {"In": self.reads, "Out": self.writes, "Other": self.other}
        return {macro: C_NAMES[number_type] for macro, number_type in given.items()}

    @property
    def code(self) -> str:
        return _read("common.cuh") + Template(_read(f"{self.file}.cu")).substitute(dict(self.lines))

    @property
    def options(self) -> tuple[str, ...]:
        return (
            *(f"-D{macro}={name}" for macro, name in self.types.items()),
            f"-DWIDTH={self.width}",
        )

    @property
    def kernels(self) -> dict[str, tuple[Parameter, ...]]:
        return _kernels(self)


#: The flat buffers hold whole cache lines, so the optimizer can always take the widest packs.
UPDATE = Module("update", width=4)


@functools.cache
def _read(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


@functools.cache
def _kernels(module: Module) -> dict[str, tuple[Parameter, ...]]:
    def parameter(declaration: str) -> Parameter:
        match = _PARAMETER.fullmatch(declaration)
        assert match is not None, declaration
        pack, word, star, name = match.groups()
        kind = _TYPES[module.types.get(word, word)]
        alignment = min(np.dtype(kind).itemsize * (module.width if pack else 1), PACK_BYTES)
        return Parameter(name, kind, alignment if star else None)

    return {
        name: tuple(map(parameter, declarations.split(",")))
        for name, declarations in _KERNEL.findall(module.code)
    }
