"""The CUDA C sources: the ways in which each is compiled, and what its kernels take."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from string import Template

import numpy as np

FOLDER = Path(__file__).with_name("kernels")

#: The most that one instruction of a device loads or stores.
PACK_BYTES = 16

_KERNEL = re.compile(r"^KERNEL (\w+)\((.*?)\) \{", re.MULTILINE | re.DOTALL)
_PARAMETER = re.compile(r"\s*(?:const )?([\w ]+?)(\*?) (\w+)")
_TYPES: dict[str, type[np.generic]] = {
    "unsigned char": np.uint8,
    "int": np.int32,
    "unsigned": np.uint32,
    "long long": np.int64,
    "float": np.float32,
    "double": np.float64,
}


@dataclass(frozen=True)
class Parameter:
    """A number of `type`, or with an `alignment` in bytes, an array of them."""

    name: str
    type: type[np.generic]
    alignment: int | None


@dataclass(frozen=True)
class Module:
    """A source file, compiled for one type of activation and one number of channels a pack."""

    file: str
    bfloat16: bool = False
    width: int = 1
    #: What takes the place of each $name in the file.
    lines: tuple[tuple[str, str], ...] = ()

    @classmethod
    def widest(cls, file: str, bfloat16: bool, channels: int) -> "Module":
        width = PACK_BYTES // (2 if bfloat16 else 4)
        return cls(file, bfloat16, 1 if channels % width else width)

    @property
    def code(self) -> str:
        return _read("common.cuh") + Template(_read(f"{self.file}.cu")).substitute(dict(self.lines))

    @property
    def options(self) -> tuple[str, ...]:
        return (f"-DBFLOAT16={int(self.bfloat16)}", f"-DWIDTH={self.width}")

    @property
    def kernels(self) -> dict[str, tuple[Parameter, ...]]:
        return _kernels(self)


@functools.cache
def _read(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


@functools.cache
def _kernels(module: Module) -> dict[str, tuple[Parameter, ...]]:
    # NumPy has no bfloat16, so its bits travel as uint16.
    element = np.uint16 if module.bfloat16 else np.float32

    def parameter(declaration: str) -> Parameter:
        match = _PARAMETER.fullmatch(declaration)
        assert match is not None, declaration
        word, star, name = match.groups()
        kind = element if word in ("Element", "Pack") else _TYPES[word]
        alignment = np.dtype(kind).itemsize * (module.width if word == "Pack" else 1)
        return Parameter(name, kind, alignment if star else None)

    return {
        name: tuple(map(parameter, declarations.split(",")))
        for name, declarations in _KERNEL.findall(module.code)
    }
