"""Compiles CUDA C for the CPU, and launches its kernels."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

HEADER = Path(__file__).with_name("cuda_on_cpu.h")
# Builds last between runs in the folder that git ignores for pytest.
BUILDS = Path(__file__).parents[3] / ".pytest_cache" / "cuda_on_cpu"
# A pack that is loaded from a misaligned address is a fault on a device too.
FLAGS = ("-Og", "-shared", "-fPIC", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error")
FLAGS += ("-U_FORTIFY_SOURCE",)  # which would refuse a jump between two stacks
# This halves the time of a build. The C library is in the process, and libgcc converts float16.
FLAGS += ("-pipe", "-fno-exceptions", "-nostdlib")


@functools.cache
def library(code, options):
    entries = "".join(f"ENTRY({name})\n" for name in re.findall(r"^KERNEL (\w+)", code, re.M))
    source = HEADER.read_text() + code + entries
    command = ["g++", *FLAGS, *options, "-std=c++20", "-fno-gnu-unique", "-x", "c++", "-", "-lgcc"]
    path = BUILDS / f"{hashlib.sha256(repr((source, command)).encode()).hexdigest()[:16]}.so"
    if not path.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILDS) as folder:
            built = Path(folder) / path.name
            done = subprocess.run(
                [*command, "-o", built], input=source, text=True, capture_output=True
            )
            assert done.returncode == 0, done.stderr
            os.replace(built, path)  # noqa: PTH105
    return ctypes.PyDLL(str(path))  # it keeps the GIL, as the emulator's state is global


class Kernel:
    def __init__(self, code, options, name):
        built = library(code, options)
        self._launch, self._entry = built.launch, built[f"call_{name}"]
        sizes = (ctypes.c_int * 64)()
        built[f"sizes_{name}"](sizes)
        self._name, self._sizes = name, [size for size in sizes if size]

    def __call__(self, grid, block, values):
        """`values` has each argument's bytes."""
        assert list(map(len, values)) == self._sizes, f"{self._name}: wrong types of argument"
        (columns, rows), (across, down) = (*grid, 1)[:2], (*block, 1)[:2]
        assert len(grid) <= 2 and 0 < columns < 2**31 and 0 < rows < 2**16, grid
        assert len(block) <= 2 and 0 < across * down <= 1024, block
        addresses = (ctypes.c_char_p * len(values))(*values)
        sizes = (ctypes.c_uint * 4)(columns, rows, across, down)
        assert not self._launch(self._entry, addresses, sizes), f"{self._name}: uneven barriers"
