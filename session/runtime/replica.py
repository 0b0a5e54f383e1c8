"""One device's copy of a network: its parameters, optimizer state and compiled programs.

A replica takes and gives host arrays in NCHW. It trusts its caller to have checked them, and its
gradients are those of the loss summed over the batch.
"""

import gc
import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.backends.base import REFERENCE, Backend, Executable, Memory, Segment, Update
from session.base.records import record
from session.compiler.compile import compile_program
from session.compiler.cost import elements_moved, flops
from session.compiler.layout import Array
from session.compiler.lower import Request
from session.compiler.parameters import ParameterTable
from session.compiler.program import Program
from session.errors import ConfigError
from session.graph.op import Shape
from session.graph.ops.update import UpdateRule
from session.graph.symbol import Graph
from session.runtime.lock import holding

Arrays = dict[str, NDArray[Any]]
NoiseKey = tuple[int, ...]
#: For consecutive trainable parameters: how many they are, their rate and their decay.
Rates = Sequence[tuple[int, float, float]]

#: Each batch size has a program. Few recur, so the ones used longest ago are dropped.
_MAX_PROGRAMS = 64


@dataclass(frozen=True)
class PlannedKernel:
    """One call in a step. `reference` says that it runs in plain NumPy or CuPy."""

    name: str
    phase: str
    kernel: str
    flops: int
    reference: bool


@record
class Description:
    """What a step runs, the bytes that each kernel moves, and those of all the step's arrays."""

    kernels: tuple[PlannedKernel, ...]
    bytes_moved: tuple[int, ...]
    peak_bytes: int


@dataclass
class _Compiled:
    program: Program
    executable: Executable
    memory: Memory | None = None

    @property
    def arena_size(self) -> int:
        return self.program.arena_size + self.executable.workspace


_on_device = holding(lambda replica: replica._backend.active())


class Replica:
    def __init__(
        self,
        graph: Graph,
        parameter_shapes: Mapping[str, Shape],
        *,
        fixed: frozenset[str],
        input_grads: tuple[str, ...],
        backend: Backend,
    ) -> None:
        self._graph, self._input_grads, self._backend = graph, input_grads, backend
        self._table = ParameterTable(graph, parameter_shapes, fixed, backend)
        self.trainable = self._table.trainable
        self.device, self.finite_check = backend.description, backend.finite_check
        self.all_finite = backend.all_finite
        starts = (self._table.slots[name].offset for name in self.trainable)
        self._edges = (*starts, self._table.trainable_size)
        #: Whether replicas like this one gain from being driven by a thread each.
        self.runs_apart = backend.finite_check is not None
        with backend.active():
            self._parameters = backend.zeros(self._table.size)
            self._gradients = backend.zeros(self._table.trainable_size)
            # Inference has its own arena, so that it can run between a forward and a backward pass.
            self._arenas = {training: backend.zeros(0) for training in (False, True)}
        self._state: dict[str, Array] = {}
        self._compiled: dict[Request, _Compiled] = {}
        self._pending: tuple[Executable, Memory, Request] | None = None

    def read(self, names: Iterable[str] | None = None) -> Arrays:
        """Copies of parameters, in MXNet's layouts."""
        return self._unpack(self._parameters, self._graph.parameters if names is None else names)

    def write(self, values: Arrays) -> None:
        for slot in (self._table.slots[name] for name in values):
            self._backend.note_written(slot.offset, slot.stop)
        self._pack(self._parameters, values)

    def read_gradients(self) -> Arrays:
        return self._unpack(self._gradients, self.trainable)

    @_on_device
    def clear_gradients(self) -> None:
        self._gradients[...] = 0

    def gradient_layout(self) -> str:
        """Equal for replicas whose gradient buffers can be added element by element."""
        return repr([(name, self._table.slots[name]) for name in self.trainable])

    @contextmanager
    def gradients_on_host(self) -> Iterator[NDArray[Any]]:
        """The flat gradient buffer, to be changed in place."""
        if isinstance(self._gradients, np.ndarray):
            yield self._gradients
            return
        with self._backend.active():
            copy = self._backend.to_host(self._gradients)
        yield copy
        with self._backend.active():
            self._gradients[...] = self._backend.to_device(copy)

    def direct_sum(
        self, replicas: Sequence["Replica"], rank: int, gather: Callable[[Any], list[Any]]
    ) -> Callable[[], None] | None:
        """`Backend.direct_sum` for the gradient buffers of this rank's `replicas`."""
        buffers = [(replica._backend, replica._gradients) for replica in replicas]
        return self._backend.direct_sum(buffers, rank, gather)

    def read_state(self) -> dict[str, Arrays]:
        """The optimizer's arrays, by slot and parameter."""
        return {slot: self._unpack(flat, self.trainable) for slot, flat in self._state.items()}

    def write_state(self, state: Mapping[str, Arrays]) -> None:
        """Replaces the optimizer's arrays. Trainable parameters that `state` lacks get zeros."""
        self._state = {}
        for slot, values in state.items():
            self._pack(self._slot(slot), {n: values[n] for n in self.trainable if n in values})

    @_on_device
    def infer(self, inputs: Arrays, outputs: Sequence[str]) -> list[NDArray[Any]]:
        """The nodes named, in inference mode. `inputs` may name inner nodes to start from."""
        executable, memory = self._ready(self._request(_shapes(inputs), outputs, training=False))
        self._write_inputs(memory, inputs)
        executable.run("forward")
        return self._read_outputs(memory)

    @_on_device
    def forward(
        self, inputs: Arrays, noise_key: NoiseKey, outputs: Sequence[str] | None = None
    ) -> list[NDArray[Any]]:
        """The forward phase of a training step, which changes no parameter."""
        return self._read_outputs(self.start(inputs, noise_key, outputs))

    @_on_device
    def start(self, inputs: Arrays, noise_key: NoiseKey, outputs: Sequence[str] | None) -> Memory:
        """`forward`, leaving the outputs on the device for the `finite_check`."""
        self._pending = None
        request = self._request(_shapes(inputs), outputs, training=True)
        executable, memory = self._ready(request)
        if (key := memory.program.noise_key) is not None:
            digest = hashlib.blake2b(repr(tuple(map(int, noise_key))).encode(), digest_size=8)
            self._backend.write_input(memory, key, np.frombuffer(digest.digest(), "<u2"))
        self._write_inputs(memory, inputs)
        executable.run("forward")
        self._pending = (executable, memory, request)
        return memory

    @_on_device
    def commit_statistics(self) -> None:
        """Moves the running statistics towards those of the last forward pass."""
        self._last_forward()[0].run("statistics")

    @_on_device
    def backward(self, output_grads: Arrays, *, accumulate: bool) -> Arrays:
        """Fills or adds to the gradient buffer, and gives the gradients of `input_grads`."""
        executable, memory, request = self._last_forward()
        self._pending = None
        for name, term in memory.program.output_gradients.items():
            given = output_grads[name] if name in output_grads else np.zeros(term.shape)
            self._backend.write_input(memory, term, given)
        earlier = self._gradients.copy() if accumulate else None
        executable.run("backward")
        if earlier is not None:
            self._gradients += earlier
        reached, shapes = memory.program.input_gradients, dict(request.inputs)
        return {
            name: self._backend.to_host(memory.read(reached[name]))
            if name in reached
            else np.zeros(shapes[name], self._backend.dtype)
            for name in self._input_grads
        }

    @_on_device
    def update(self, rule: UpdateRule, rates: Rates, scale: float, clip_norm: float | None) -> None:
        """One optimizer step.

        The gradient is multiplied by `scale`, and then shrunk to a norm of at most `clip_norm`.
        """
        segments, done = [], 0
        for count, lr, decay in rates:
            segments.append(Segment(self._edges[done], self._edges[done + count], lr, decay))
            done += count
        state = [self._slot(slot) for slot in rule.slots]
        buffers = (self._parameters, self._gradients, state)
        self._backend.update(Update(rule, *buffers, segments, scale, clip_norm))

    def describe(
        self, input_shapes: Mapping[str, Shape], *, training: bool, state_slots: int = 0
    ) -> Description:
        """The plan of a step. It compiles no kernel and allocates no arena."""
        compiled = self._compile(self._request(input_shapes, None, training))
        instructions, itemsize = compiled.program.instructions, self._backend.dtype.itemsize
        kernels = tuple(
            PlannedKernel(
                name=instruction.layer,
                phase=instruction.phase,
                kernel=instruction.op.kind if kernel == REFERENCE else kernel,
                flops=flops(instruction),
                reference=kernel == REFERENCE,
            )
            for instruction, kernel in zip(instructions, compiled.executable.kernels, strict=True)
        )
        mirrors = (1 + state_slots) * self._table.trainable_size if training else 0
        elements = self._table.size + mirrors + compiled.arena_size + compiled.executable.scratch
        moved = tuple(elements_moved(instruction) * itemsize for instruction in instructions)
        return Description(kernels, moved, elements * itemsize + self._backend.overhead_bytes)

    @_on_device
    def time_kernels(self, inputs: Arrays, *, training: bool) -> list[float]:
        """The seconds that each kernel of `describe` takes. The parameters stay as they are."""
        executable, memory = self._ready(self._request(_shapes(inputs), None, training))
        self._pending = None
        self._write_inputs(memory, inputs)
        seconds, calls = [], executable.one_by_one()
        for instruction, call in zip(memory.program.instructions, calls, strict=True):
            start = time.perf_counter()
            if instruction.phase != "statistics":
                call()
            seconds.append(time.perf_counter() - start)
        return seconds

    def _request(
        self, shapes: Mapping[str, Shape], outputs: Sequence[str] | None, training: bool
    ) -> Request:
        names = [output.name for output in self._graph.outputs] if outputs is None else outputs
        input_grads = self._input_grads if training else ()
        return Request(tuple(sorted(shapes.items())), tuple(names), training, input_grads)

    def _compile(self, request: Request) -> _Compiled:
        compiled = self._compiled.pop(request, None)
        if compiled is None:
            with _collector_paused():
                program = compile_program(self._graph, self._table, request, self._backend)
                compiled = _Compiled(program, self._backend.prepare(program))
        self._compiled[request] = compiled
        if len(self._compiled) > _MAX_PROGRAMS:
            del self._compiled[next(iter(self._compiled))]
        return compiled

    def _ready(self, request: Request) -> tuple[Executable, Memory]:
        compiled = self._compile(request)
        if compiled.memory is None:
            if self._arenas[request.training].size < compiled.arena_size:
                self._grow_arena(request, compiled.arena_size)
            arena = self._arenas[request.training]
            memory = Memory(
                compiled.program,
                {"parameters": self._parameters, "gradients": self._gradients, "arena": arena},
            )
            compiled.executable.bind(memory)
            compiled.memory = memory
        return compiled.executable, compiled.memory

    def _grow_arena(self, request: Request, size: int) -> None:
        # The old arena goes first, with the programs bound to it, so that both never coexist.
        self._compiled = {
            other: compiled
            for other, compiled in self._compiled.items()
            if other.training != request.training or compiled.memory is None
        }
        self._arenas[request.training] = self._backend.zeros(0)
        self._arenas[request.training] = self._backend.zeros(size)

    def _read_outputs(self, memory: Memory) -> list[NDArray[Any]]:
        return [self._backend.to_host(memory.read(term)) for term in memory.program.outputs]

    def _write_inputs(self, memory: Memory, inputs: Arrays) -> None:
        for name, term in memory.program.inputs.items():
            self._backend.write_input(memory, term, inputs[name])
        # Programs share the arena, so another may have overwritten these.
        for term, values in memory.program.constants.items():
            self._backend.write_input(memory, term, np.reshape(values, term.shape))

    def _last_forward(self) -> tuple[Executable, Memory, Request]:
        if self._pending is None:
            raise ConfigError("backward() needs a forward_train() of its own before it.")
        return self._pending

    @_on_device
    def _slot(self, name: str) -> Array:
        if name not in self._state:
            self._state[name] = self._backend.zeros(self._table.trainable_size)
        return self._state[name]

    @_on_device
    def _unpack(self, flat: Array, names: Iterable[str]) -> Arrays:
        slots = {name: self._table.slots[name] for name in names}
        return {
            name: self._backend.to_host(slot.layout.read(flat[slot.offset : slot.stop], slot.shape))
            for name, slot in slots.items()
        }

    @_on_device
    def _pack(self, flat: Array, values: Arrays) -> None:
        for name, array in values.items():
            slot = self._table.slots[name]
            on_device = self._backend.to_device(array)
            slot.layout.write(flat[slot.offset : slot.stop], slot.shape, on_device)


def _shapes(inputs: Arrays) -> dict[str, Shape]:
    return {name: values.shape for name, values in inputs.items()}


@contextmanager
def _collector_paused() -> Iterator[None]:
    """For work that makes many objects and keeps them, which each collection would go through."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
