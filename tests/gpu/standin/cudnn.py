"""cuDNN's frontend, for graphs of one convolution. It sees only sizes, strides and addresses."""

import enum
import itertools

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tests.gpu.standin.cupy import noted
from tests.gpu.standin.machine import machine
from tests.gpu.standin.numbers import BFLOAT16, FLOAT16, at, narrowed, widened, with_bits

__version__ = "stand-in"
data_type = enum.Enum("data_type", "FLOAT BFLOAT16 HALF")
heur_mode = enum.Enum("heur_mode", "A FALLBACK")
numerical_note = enum.Enum(
    "numerical_note", "DOWN_CONVERT_INPUTS REDUCED_PRECISION_REDUCTION TENSOR_CORE FFT WINOGRAD"
)

_STAGES = ("validate", "build_operation_graph", "create_execution_plans")
_KINDS = {data_type.FLOAT: np.float32, data_type.BFLOAT16: BFLOAT16, data_type.HALF: FLOAT16}
#: Every graph's plans with their milliseconds, in the heuristics' order. The first is barred.
PLANS = [("barred", 1), ("slow", 9), ("slow", 9), ("fast", 4), ("hardly faster", 3.9), ("last", 6)]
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


class tensor:
    def __init__(self, uid, dim=None, stride=None, kind=None):
        self._uid, self.dim, self.stride, self.kind, self.is_output = uid, dim, stride, kind, False

    def _view(self, pointers):
        assert pointers[self._uid] % 16 == 0, "cuDNN takes addresses to be aligned"
        flat = at(pointers[self._uid], int(np.prod(self.dim)), _KINDS[self.kind])
        assert np.dot(np.subtract(self.dim, 1), self.stride) == flat.size - 1, "it is not packed"
        return as_strided(flat, self.dim, [step * flat.itemsize for step in self.stride])

    def read(self, pointers):
        return widened(self._view(pointers), _KINDS[self.kind])

    def write(self, pointers, values):
        assert list(values.shape) == self.dim
        self._view(pointers)[...] = narrowed(values, _KINDS[self.kind])

    @noted("cudnn.tensor.get_dim")
    def get_dim(self):
        return self.dim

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
        assert machine.capability >= (8, 0) or io_data_type is not data_type.BFLOAT16
        self._kind, self._uids = io_data_type, itertools.count(1)
        self._done, self._unwanted, self._built = [], [], set()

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
        assert self._done == list(_STAGES), "it acts only on the plans that exist"
        self._unwanted += notes

    @noted("cudnn.pygraph.deselect_workspace_greater_than")
    def deselect_workspace_greater_than(self, size):
        assert self._done == list(_STAGES)

    @noted("cudnn.pygraph.get_execution_plan_count")
    def get_execution_plan_count(self):
        return len(PLANS)

    @noted("cudnn.pygraph.get_plan_name_at_index")
    def get_plan_name_at_index(self, index):
        return PLANS[index][0]

    @noted("cudnn.pygraph.build_plan_at_index")
    def build_plan_at_index(self, index):
        assert self._done == list(_STAGES) and self._result.is_output
        if index == 0:
            raise cudnnGraphNotSupportedError("Deselecting execution plan")
        self._built.add(index)

    @noted("cudnn.pygraph.get_workspace_size_plan_at_index")
    def get_workspace_size_plan_at_index(self, index):
        assert index in self._built
        return int(np.prod(self._result.dim)) + index

    @noted("cudnn.pygraph.execute_plan_at_index")
    def execute_plan_at_index(self, pointers, workspace, index, *, handle):
        assert _handles[handle] == (machine.device, machine.stream.ptr)
        assert all(type(address) is int for address in (workspace, *pointers.values()))
        size = self.get_workspace_size_plan_at_index(index)

        def work():
            machine.milliseconds += PLANS[index][1]
            at(workspace, size, np.uint8)[...] = 0
            with np.errstate(all="ignore"):
                if any(each._view(pointers).any() for each in self._tensors):  # timed on zeros
                    self._compute(pointers)

        machine.stream.issue("cudnn", work)

    def _compute(self, pointers):
        has_tf32 = machine.capability >= (8, 0) and numerical_note.TENSOR_CORE not in self._unwanted
        x, weight, y = (
            np.zeros(each.dim)
            if each is self._result
            else with_bits(each.read(pointers), 11 if has_tf32 else 24)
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
            result = np.einsum("ngchwrs,gkcrs->ngkhw", windows, filters, optimize=True).reshape(
                y.shape
            )
        elif self._result is self._tensors[1]:
            result = np.einsum("ngchwrs,ngkhw->gkcrs", windows, outputs, optimize=True).reshape(
                weight.shape
            )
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


for _name in _STAGES:
    _stage(_name)
