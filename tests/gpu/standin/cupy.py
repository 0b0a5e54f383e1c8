"""The part of CuPy, and of its NCCL, that the backend may use. Anything else is missing."""

import functools
from types import SimpleNamespace

import numpy as np

from tests.gpu.standin import compiler, cublas
from tests.gpu.standin.arrays import ndarray, note, unwrap, wrap
from tests.gpu.standin.machine import CUDARuntimeError, OutOfMemoryError, machine

__version__ = "stand-in"
float32, float64, uint8, uint32 = np.float32, np.float64, np.uint8, np.uint32
finfo, inf = np.finfo, np.inf


def noted(name):
    """Records the calls of a function or method, to be checked against the real `name`."""

    def decorate(function):
        skipped = "." in function.__qualname__.rpartition("<locals>.")[2]  # a method's self

        @functools.wraps(function)
        def call(*args, **kwargs):
            note(name, args[skipped:], kwargs)
            return function(*args, **kwargs)

        return call

    return decorate


def _like_numpy(name):
    @noted(name)
    def function(*args, **kwargs):
        if name in ("concatenate", "stack"):
            operands = [[unwrap(part) for part in args[0]], *args[1:]]
        elif name == "pad":
            operands = [unwrap(args[0]), *args[1:]]
        else:
            operands = map(unwrap, args)
        return wrap(getattr(np, name)(*operands, **kwargs))

    return function


_FUNCTIONS = """abs arange ascontiguousarray clip concatenate exp expm1 log logaddexp maximum
minimum pad sqrt stack tanh where zeros_like"""
globals().update({name: _like_numpy(name) for name in _FUNCTIONS.split()})


def _allocated(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return machine.allocate(size).view(dtype).reshape(shape)


@noted("empty")
def empty(shape, dtype):
    return wrap(_allocated(shape, dtype))


@noted("zeros")
def zeros(shape, dtype):
    (values := _allocated(shape, dtype))[...] = 0
    return wrap(values)


@noted("asarray")
def asarray(given, dtype=None):
    given = np.asarray(given, dtype)
    (values := _allocated(given.shape, given.dtype))[...] = given
    machine.bytes_sent += values.nbytes
    return wrap(values)


@noted("asnumpy")
def asnumpy(array):
    return array.get()


@noted("cupyx.empty_pinned")
def empty_pinned(shape, dtype):
    machine.pinned.append(np.full(shape, 77, dtype))
    return machine.pinned[-1]


class Device:
    @noted("cuda.Device")
    def __init__(self, index):
        if index >= machine.device_count:
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        self._index, self.pci_bus_id = index, f"0000:{index:02}:00.0"

    @noted("cuda.Device.use")
    def use(self):
        machine.set_device(self._index)

    def __enter__(self):
        machine.current.devices.append(self._index)
        machine.set_device(self._index)

    def __exit__(self, *error):
        machine.current.devices.pop()
        machine.set_device(machine.device)


class Event:
    @noted("cuda.Event")
    def __init__(self, *, disable_timing=False):
        self._device, self._stream, self._position = machine.device, None, 0
        self._is_timed = not disable_timing

    @property
    def done(self):
        return machine.is_prompt or self._stream.finished >= self._position

    @noted("cuda.Event.synchronize")
    def synchronize(self):
        if self._stream is not None and self._stream.finished < self._position:
            # Waiting for the stream's latest event leaves the device with nothing to do.
            machine.syncs += self._position == self._stream.queued
            self._stream.finished = self._position


class Stream:
    """`queued` counts what was put on it, and `finished` what the host knows to be done."""

    @noted("cuda.Stream")
    def __init__(self, *, non_blocking):
        self.device, self.ptr, self.captured = machine.device, id(self), None
        self.queued = self.finished = 0
        self._on_their_way = []

    def __enter__(self):
        assert self.device == machine.device, "the stream belongs to another device"
        machine.current.streams[self.device].append(self)

    def __exit__(self, *error):
        machine.current.streams[self.device].pop()

    def issue(self, name, work):
        if self.captured is None:
            machine.launches[name] += 1
            work()
        else:
            self.captured.append(work)

    def expect(self, values, other):
        """`values` are written on the `other` stream, so this one may not read them yet."""
        if other is not self:
            self._on_their_way.append((values, other, other.queued))

    def require_arrived(self, values):
        for copied, _, _ in self._on_their_way:
            assert not np.shares_memory(values, copied), "read before its copy was waited for"

    @noted("cuda.Stream.record")
    def record(self, event):
        assert event._device == self.device and self.captured is None
        self.queued += 1
        event._stream, event._position, event._time = self, self.queued, machine.milliseconds
        return event

    @noted("cuda.Stream.wait_event")
    def wait_event(self, event):
        self._on_their_way = [
            (values, other, position)
            for values, other, position in self._on_their_way
            if other is not event._stream or position >= event._position
        ]

    @noted("cuda.Stream.synchronize")
    def synchronize(self):
        assert self is machine.stream
        machine.sync()

    @noted("cuda.Stream.begin_capture")
    def begin_capture(self):
        self.captured = []

    @noted("cuda.Stream.end_capture")
    def end_capture(self):
        graph, self.captured = Graph(self.captured), None
        return graph


class Graph:
    def __init__(self, work):
        self._work = work

    @noted("cuda.Graph.launch")
    def launch(self, stream):
        assert stream is machine.stream
        stream.issue("graph", lambda: [work() for work in self._work])


class RawModule:
    @noted("RawModule")
    def __init__(self, *, code, options):
        assert type(options) is tuple
        self._code, self._options = code, options

    @noted("RawModule.get_function")
    def get_function(self, name):
        machine.outside_capture("loading a module")
        return RawKernel(name, compiler.Kernel(self._code, self._options, name))


class RawKernel:
    def __init__(self, name, kernel):
        self._name, self._kernel, self._device = name, kernel, machine.device

    @noted("RawKernel.__call__")
    def __call__(self, grid, block, args):
        assert type(grid) is type(block) is type(args) is tuple and self._device == machine.device
        values = []
        for value in args:
            if isinstance(value, ndarray):
                value = np.uint64(value.here().ctypes.data)
            assert isinstance(value, np.generic), "a Python number would arrive in 64 bits"
            values.append(value.tobytes())
        machine.stream.issue(self._name, lambda: self._kernel(grid, block, values))


@noted("cuda.runtime.getDeviceCount")
def _count_devices():
    if not machine.device_count:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return machine.device_count


@noted("cuda.runtime.getDeviceProperties")
def _properties(index):
    major, minor = machine.capability
    return {"name": b"Stand-in", "major": major, "minor": minor, "totalGlobalMem": 8 << 30}


@noted("cuda.get_elapsed_time")
def _elapsed(start, end):
    assert start._is_timed and end._is_timed and end._stream.finished >= end._position
    return end._time - start._time


@noted("cuda.cublas.gemmStridedBatchedEx")
def _products(*arguments):
    cublas.gemmStridedBatchedEx(*arguments)


def _constant(name, value):
    return noted(name)(lambda: value)


cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    Stream=Stream,
    compiler=SimpleNamespace(CompileException=type("CompileException", (Exception,), {})),
    cublas=SimpleNamespace(
        gemmStridedBatchedEx=_products,
        **{name: value for name, value in vars(cublas).items() if name.startswith("CUBLAS_")},
    ),
    driver=SimpleNamespace(
        ctxGetCurrent=noted("cuda.driver.ctxGetCurrent")(lambda: int(machine.current.has_context))
    ),
    get_cublas_handle=noted("cuda.get_cublas_handle")(cublas.handle),
    get_elapsed_time=_elapsed,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        **cublas.DATA_TYPES,
        CUDARuntimeError=CUDARuntimeError,
        driverGetVersion=_constant("cuda.runtime.driverGetVersion", 13000),
        getDeviceCount=_count_devices,
        getDeviceProperties=_properties,
        runtimeGetVersion=_constant("cuda.runtime.runtimeGetVersion", 13000),
    ),
)
