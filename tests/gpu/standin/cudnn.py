"""cuDNN's frontend, for graphs of one convolution. It sees only sizes, strides and addresses."""

import ctypes
import enum
import itertools

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tests.gpu.standin.cupy import noted
from tests.gpu.standin.machine import machine

__version__ = "stand-in"
data_type = enum.Enum("data_type", "FLOAT BFLOAT16")
heur_mode = enum.Enum("heur_mode", "A FALLBACK")
numerical_note = enum.Enum("numerical_note", "DOWN_CONVERT_INPUTS TENSOR_CORE")

_STAGES = ("validate", "build_operation_graph", "create_execution_plans", "check_support")
_handles = {}


class cudnnGraphNotSupportedError(Exception):
    pass


@noted("cudnn.backend_version")
def backend_version():
    return 90000


@noted("cudnn.create_handle")
def create_handle():
    _handles[len(_handles) + 1] = (machine.device, None)
    return len(_handles)


@noted("cudnn.set_stream")
def set_stream(*, handle, stream):
    _handles[handle] = (_handles[handle][0], stream)


def _at(address, count, kind):
    return np.frombuffer((ctypes.c_char * (count * kind().itemsize)).from_address(address), kind)


def with_bits(values, bits):
    """float32 rounded to that many significant bits, with ties to even."""
    fraction, exponent = np.frexp(values.astype(np.float32))
    return np.ldexp(np.rint(fraction * 2**bits) / 2**bits, exponent)


class tensor:
    def __init__(self, uid, dim=None, stride=None, kind=None):
        self._uid, self.dim, self.stride, self.kind, self.is_output = uid, dim, stride, kind, False

    def _view(self, pointers):
        assert pointers[self._uid] % 16 == 0, "cuDNN takes addresses to be aligned"
        kind = np.uint16 if self.kind is data_type.BFLOAT16 else np.float32
        flat = _at(pointers[self._uid], int(np.prod(self.dim)), kind)
        assert np.dot(np.subtract(self.dim, 1), self.stride) == flat.size - 1, "it is not packed"
        return as_strided(flat, self.dim, [step * flat.itemsize for step in self.stride])

    def read(self, pointers):
        values = self._view(pointers)
        is_short = self.kind is data_type.BFLOAT16
        return (values.astype(np.uint32) << 16).view(np.float32) if is_short else values

    def write(self, pointers, values):
        assert list(values.shape) == self.dim
        is_short = self.kind is data_type.BFLOAT16
        self._view(pointers)[...] = (
            with_bits(values, 8).view(np.uint32) >> 16 if is_short else values
        )

    @noted("cudnn.tensor.get_uid")
    def get_uid(self):
        return self._uid


def _setter(method, attribute):
    def set_it(self, value):
        setattr(self, attribute, value)
        return self

    set_it.__qualname__ = f"tensor.{method}"
    setattr(tensor, method, noted(f"cudnn.tensor.{method}")(set_it))


_setter("set_output", "is_output")
_setter("set_dim", "dim")
_setter("set_stride", "stride")
_setter("set_data_type", "kind")


class pygraph:
    @noted("cudnn.pygraph")
    def __init__(self, *, io_data_type, intermediate_data_type, compute_data_type, handle):
        assert intermediate_data_type is compute_data_type is data_type.FLOAT
        self._kind, self._uids, self._done, self._unwanted = (
            io_data_type,
            itertools.count(1),
            [],
            [],
        )

    @noted("cudnn.pygraph.tensor")
    def tensor(self, dim, stride):
        return tensor(next(self._uids), dim, stride, self._kind)

    def _convolution(self, x, weight, y, geometry):
        self._result = tensor(next(self._uids))
        self._tensors = [self._result if each is None else each for each in (x, weight, y)]
        self._geometry = [geometry.pop(name) for name in ("padding", "stride", "dilation")]
        assert not geometry
        return self._result

    @noted("cudnn.pygraph.conv_fprop")
    def conv_fprop(self, *, image, weight, **geometry):
        return self._convolution(image, weight, None, geometry)

    @noted("cudnn.pygraph.conv_dgrad")
    def conv_dgrad(self, *, loss, filter, **geometry):
        return self._convolution(None, filter, loss, geometry)

    @noted("cudnn.pygraph.conv_wgrad")
    def conv_wgrad(self, *, image, loss, **geometry):
        return self._convolution(image, None, loss, geometry)

    @noted("cudnn.pygraph.deselect_numeric_notes")
    def deselect_numeric_notes(self, notes):
        assert self._done == list(_STAGES[:3]), "it acts only on the plans that exist"
        self._unwanted += notes

    @noted("cudnn.pygraph.deselect_workspace_greater_than")
    def deselect_workspace_greater_than(self, size):
        assert self._done == list(_STAGES[:3])

    @noted("cudnn.pygraph.get_workspace_size")
    def get_workspace_size(self):
        return int(np.prod(self._result.dim))

    @noted("cudnn.pygraph.execute")
    def execute(self, pointers, workspace, *, handle):
        assert self._done == [*_STAGES, "build_plans"] and self._result.is_output
        assert _handles[handle] == (machine.device, machine.stream.ptr)
        assert all(type(address) is int for address in (workspace, *pointers.values()))
        machine.stream.issue("cudnn", lambda: self._compute(pointers, workspace))

    def _compute(self, pointers, workspace):
        _at(workspace, self.get_workspace_size(), np.uint8)[...] = 0
        bits = 24 if numerical_note.TENSOR_CORE in self._unwanted else 11
        x, weight, y = (
            np.zeros(each.dim) if each is self._result else with_bits(each.read(pointers), bits)
            for each in self._tensors
        )
        (top, left), stride, dilation = self._geometry
        padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (top, top), (left, left)])
        reach = [d * (k - 1) + 1 for d, k in zip(dilation, weight.shape[2:], strict=True)]
        groups = x.shape[1] // weight.shape[1]
        maps = padded.reshape(len(x), groups, -1, *padded.shape[2:])
        windows = sliding_window_view(maps, reach, axis=(3, 4), writeable=True)
        windows = windows[..., :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
        filters = weight.reshape(groups, -1, *weight.shape[1:]).astype(np.float64)
        outputs = y.reshape(len(y), groups, -1, *y.shape[2:])
        if self._result is self._tensors[2]:
            result = np.einsum("ngchwrs,gkcrs->ngkhw", windows, filters).reshape(y.shape)
        elif self._result is self._tensors[1]:
            result = np.einsum("ngchwrs,ngkhw->gkcrs", windows, outputs).reshape(weight.shape)
        else:
            for r, s in np.ndindex(weight.shape[2:]):
                windows[..., r, s] += np.einsum("ngkhw,gkc->ngchw", outputs, filters[..., r, s])
            result = maps.reshape(padded.shape)[
                ..., top : top + x.shape[2], left : left + x.shape[3]
            ]
        self._result.write(pointers, result)


def _stage(name):
    def run(self, *args):
        self._done.append(name)

    run.__qualname__ = f"pygraph.{name}"
    setattr(pygraph, name, noted(f"cudnn.pygraph.{name}")(run))


for _name in (*_STAGES, "build_plans"):
    _stage(_name)
