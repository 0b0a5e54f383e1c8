"""A device array that wraps NumPy's, and refuses what CuPy's refuses."""

import operator
from types import SimpleNamespace

import numpy as np

from tests.gpu.standin.machine import machine

#: Each call that was made: its name in CuPy, its number of positional arguments, and its keywords.
CALLS = set()


def note(name, args=(), kwargs=()):
    CALLS.add((name, len(args), tuple(sorted(kwargs))))


def unwrap(value):
    """An operand as NumPy takes it. Host arrays are refused, and so are those of another device."""
    if isinstance(value, ndarray):
        machine.outside_capture("array arithmetic, which allocates,")
        return value.here()
    if isinstance(value, np.ndarray | list):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def wrap(value):
    """Even a full reduction stays on the device."""
    return ndarray(np.asarray(value), machine.device)


def _plain_index(index):
    for part in index if isinstance(index, tuple) else (index,):
        assert isinstance(part, int | slice) or part in (None, ...), "it may wrap, or sync"
    return (*index, ...) if isinstance(index, tuple) and ... not in index else index


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values, device):
        self._values = values
        self.device = SimpleNamespace(id=device)
        self.data = SimpleNamespace(ptr=values.ctypes.data)
        self.shape, self.size, self.ndim = values.shape, values.size, values.ndim
        self.dtype, self.flags = values.dtype, values.flags

    def here(self):
        """The values, for work on the current device and stream."""
        assert self.device.id == machine.device, "the array is on another device"
        machine.stream.require_arrived(self._values)
        return self._values

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        return ndarray(np.asarray(self._values[_plain_index(index)]), self.device.id)

    def __setitem__(self, index, value):
        unwrap(self)[_plain_index(index)] = unwrap(value)

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())

    def get(self, **options):
        note("ndarray.get", (), options)
        values, out = unwrap(self), options.get("out")
        if options.get("blocking", True) or not machine.is_pinned(out):
            machine.sync()
        if out is None:
            return np.array(values, order=options.get("order", "C"))
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = values
        return out

    def set(self, values, *, stream):
        note("ndarray.set", (values,), ["stream"])
        assert isinstance(values, np.ndarray) and self.flags.c_contiguous
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        assert stream.device == self.device.id == machine.device
        if not machine.is_pinned(values):
            machine.sync()
        machine.bytes_sent += values.nbytes
        machine.stream.expect(self._values, stream)
        self._values[...] = values

    def view(self, dtype):
        note("ndarray.view", (dtype,))
        return ndarray(self._values.view(dtype), self.device.id)


def _method(name, *, computes):
    def method(self, *args, **kwargs):
        note(f"ndarray.{name}", args, kwargs)
        values = unwrap(self) if computes else self._values
        result = getattr(values, name)(*map(unwrap, args), **kwargs)
        return None if result is None else ndarray(np.asarray(result), self.device.id)

    return method


def _operator(function, *, reflected=False):
    def method(*operands):
        return wrap(function(*map(unwrap, reversed(operands) if reflected else operands)))

    return method


for _name in ("astype", "copy", "fill", "max", "reshape", "sum"):
    setattr(ndarray, _name, _method(_name, computes=True))
for _name in ("swapaxes", "transpose"):
    setattr(ndarray, _name, _method(_name, computes=False))
for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
):
    _function = getattr(operator, f"__{_name}__")
    setattr(ndarray, f"__{_name}__", _operator(_function))
    setattr(ndarray, f"__r{_name}__", _operator(_function, reflected=True))
for _name in ("iadd", "isub", "imul", "neg", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(ndarray, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
