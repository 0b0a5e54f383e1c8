"""What the processor offers, and the environment variables that override it."""

import ctypes
import functools
import os
import sys
from typing import NamedTuple

from llvmlite import binding

from session.base.machine import usable_cores
from session.errors import ConfigError

#: Floats in a vector on every processor: two AVX2 registers, four of NEON or one of AVX-512.
LANES = 16
MOST_THREADS = 1024


class TileSizes(NamedTuple):
    """A register tile's two heights in rows, and its greatest width in vectors.

    Where there are channels enough, *broad* tiles are `short` or `flat` rows of `broad` vectors.
    A tall tile may take `unroll` terms in each turn of its loop.
    """

    tall: int
    short: int
    wide: int
    flat: int = 0
    broad: int = 0
    unroll: int = 1


#: The largest tile's sums fill most of the vector registers. With AVX-512, a tile one vector wide
#: needs a load for every multiplication, and the processor would wait for the loads.
_TILE_SIZES = {
    "avx2": TileSizes(6, 4, 1, unroll=4),
    "avx512": TileSizes(10, 6, 2, 4, 4),
    "neon": TileSizes(5, 3, 1),
    "sse": TileSizes(3, 2, 1),
}


@functools.cache
def tile_sizes() -> TileSizes:
    """The tile sizes for this processor, or for the one that FEI_CPU_TILES names."""
    return _TILE_SIZES[_tiles_name()]


def _tiles_name() -> str:
    name = os.environ.get("FEI_CPU_TILES") or _instruction_set()
    if name not in _TILE_SIZES:
        raise ConfigError(f"FEI_CPU_TILES is {name!r}; use one of {', '.join(_TILE_SIZES)}.")
    return name


class DotInstructions(NamedTuple):
    """For narrow numbers: the bits of the registers that multiply int16 pairs, or 0; and more."""

    register: int = 0
    has_vnni: bool = False
    has_bfloat16: bool = False
    has_amx: bool = False

    @property
    def fastest(self) -> str:
        """With AVX-512, int16 without VNNI takes as many instructions as float32 does."""
        return "int8" if self.has_vnni else "int16" if self.register == 256 else "float32"

    def emulates(self, dtype: str) -> bool:
        has = {"int8": self.has_vnni, "int16": self.register, "bfloat16": self.has_bfloat16}
        return not has.get(dtype, True)


@functools.cache
def dot_instructions() -> DotInstructions:
    """Those that both this processor has, and the kind that FEI_CPU_TILES names."""
    name, features = _tiles_name(), binding.get_host_cpu_features() if is_x86() else {}
    if name == "avx512" and features.get("avx512bw"):
        has_amx = features["amx-int8"] and features["amx-bf16"] and _is_amx_granted()
        return DotInstructions(512, features["avx512vnni"], features["avx512bf16"], has_amx)
    if name in ("avx512", "avx2") and features.get("avx2"):
        return DotInstructions(256, features["avxvnni"])
    return DotInstructions()


def _is_amx_granted() -> bool:
    """Linux lets a process use the matrix registers only once it has asked."""
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(
        *map(ctypes.c_long, (arch_prctl, request_permission, tile_data))
    )


def is_x86() -> bool:
    return bool(binding.get_process_triple().startswith("x86_64"))


def is_arm() -> bool:
    return bool(binding.get_process_triple().startswith(("aarch64", "arm64")))


def _instruction_set() -> str:
    if not is_x86():
        return "neon"
    features = binding.get_host_cpu_features()
    return "avx512" if features.get("avx512f") else "avx2" if features.get("avx") else "sse"


def thread_count() -> int:
    """FEI_NUM_THREADS, or else the cores that this process may use."""
    if setting := os.environ.get("FEI_NUM_THREADS"):
        if not (setting.isdecimal() and 1 <= int(setting) <= MOST_THREADS):
            raise ConfigError(
                f"FEI_NUM_THREADS is {setting!r}; use a number from 1 to {MOST_THREADS}."
            )
        return int(setting)
    return min(usable_cores(), MOST_THREADS)
