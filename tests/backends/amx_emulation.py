"""A pytest plugin that has the kernels use AMX, and plays its instructions with NumPy.

The kernels then hold an address of this process, so give them an empty FEI_CACHE_DIR.
"""

import ctypes
import threading

import numpy as np
from llvmlite import ir

from session.backends.cpu import host
from session.backends.cpu.native import amx, compilers

LONG = ir.IntType(64)
NAMES = []
played = set()
#: The registers of each thread, which exist only from `ldtilecfg` to `tilerelease`.
own = threading.local()


def memory(address, shape, strides):
    size = 1 + sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    return np.ndarray(shape, np.uint8, (ctypes.c_char * size).from_address(address), 0, strides)


def by_term(b):
    """Each word of b has neighbouring terms of one column."""
    return b.reshape(16, 16, -1).transpose(0, 2, 1).reshape(-1, 16)


@ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
def play(instruction, first, second, third):
    played.add(name := NAMES[instruction])
    if name == "ldtilecfg":
        settings = memory(first, (64,), (1,))
        shapes = zip(settings[48:56], settings[16:32].view(np.uint16), strict=True)
        own.tiles = [np.zeros(shape, np.uint8) for shape in shapes]
    elif name == "tilerelease":
        del own.tiles
    elif name == "tilezero":
        own.tiles[first][:] = 0
    elif name in ("tileloadd64", "tileloaddt164"):
        own.tiles[first][:] = memory(second, own.tiles[first].shape, (third, 1))
    elif name == "tilestored64":
        memory(second, own.tiles[first].shape, (third, 1))[:] = own.tiles[first]
    elif name == "tdpbusd":
        a, b = own.tiles[second].astype(np.int32), own.tiles[third].view(np.int8)
        own.tiles[first].view(np.int32)[:] += a @ by_term(b)
    elif name == "tdpbf16ps":
        halves = (own.tiles[each].view(np.uint16) for each in (second, third))
        a, b = ((each.astype(np.uint32) << 16).view(np.float32) for each in halves)
        with np.errstate(all="ignore"):  # a tile's spare rows hold anything
            own.tiles[first].view(np.float32)[:] += a @ by_term(b)


def call_play(builder, instruction, *arguments):
    def as_long(value):
        if isinstance(value, int):
            return LONG(value)
        return value if value.type == LONG else builder.ptrtoint(value, LONG)

    NAMES.append(instruction)
    kind = ir.FunctionType(ir.VoidType(), [LONG] * 4).as_pointer()
    function = builder.inttoptr(LONG(ctypes.cast(play, ctypes.c_void_p).value), kind)
    builder.call(function, [*map(as_long, (len(NAMES) - 1, *arguments, 0, 0, 0)[:4])])


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"Played {' '.join(sorted(played))}")


amx._call = call_play
instructions = host.dot_instructions()._replace(has_amx=True)
host.dot_instructions = lambda: instructions
# No other process may help to compile, as it could have the real instructions.
compilers._MOST = 0
