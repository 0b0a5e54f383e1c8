"""Runs each kernel on a device beside the reference on the host.

Both start every instruction from the same bytes. So an error names its kernel, and no ReLU that
rounding has tipped over can grow into a false alarm further on.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.backends.base import REFERENCE, Backend, Memory, Segment, Update
from session.backends.gather import Gather, Pixels, Stock
from session.backends.gpu.backend import GpuBackend
from session.backends.gpu.loss_scale import FIRST_SCALE
from session.backends.gpu.numbers import HALVES
from session.backends.reference.backend import ReferenceBackend
from session.backends.reference.interpreter import interpret
from session.compiler.compile import compile_program
from session.compiler.lower import Request
from session.compiler.parameters import ParameterTable
from session.compiler.program import PHASES, Space
from session.errors import DeviceError
from session.graph.op import Shape, Variable
from session.graph.ops.activation import Relu
from session.graph.ops.dropout import Dropout
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.loss import SoftmaxOutput
from session.graph.ops.matrix import Attention
from session.graph.ops.norm import BatchNorm, LayerNorm
from session.graph.ops.pool import Pool
from session.graph.ops.reduce import Reduce
from session.graph.ops.shape import Reshape, Transpose
from session.graph.ops.update import AdamRule, SgdRule
from session.graph.symbol import Graph, Symbol, layer

#: What was run, its error as a share of the largest expected value, and the share allowed.
Finding = tuple[str, float, float]

_EXACT = 1e-4
#: For the libraries' products, and for halves. TF32 and float16 keep 11 bits, and bfloat16 8.
_ROUGH = {"float32": 1e-3, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 2e-2}


def _error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    largest = np.abs(expected).max(initial=1e-6, where=np.isfinite(expected))
    with np.errstate(invalid="ignore"):
        error = float(np.abs(found - expected).max(initial=0, where=found != expected) / largest)
    return math.inf if math.isnan(error) else error


class Step:
    """A network's training step on a device, with seeded parameters, inputs and labels."""

    def __init__(self, backend: GpuBackend, graph: Graph, inputs: Mapping[str, Shape]) -> None:
        shapes, self._rng = graph.infer_shapes(inputs), np.random.default_rng(0)
        table = ParameterTable(graph, shapes, (), backend)
        given = tuple((name, shapes[name]) for name in dict.fromkeys(graph.inputs + graph.labels))
        request = Request(given, tuple(node.name for node in graph.outputs), True, graph.inputs)
        program = compile_program(graph, table, request, backend)
        self.backend, self.executable = backend, backend.prepare(program)
        sizes: dict[Space, int] = {
            "parameters": table.size,
            "gradients": table.trainable_size,
            "arena": program.arena_size + self.executable.workspace,
        }
        host = Memory(program, {space: np.zeros(size, np.float32) for space, size in sizes.items()})
        for name, slot in table.slots.items():
            values = self._rng.standard_normal(slot.shape) / math.sqrt(math.prod(slot.shape[1:]))
            if graph.parameters[name].slot == "running_var":
                values = 0.5 + np.abs(values)
            slot.layout.write(
                host.spaces["parameters"][slot.offset : slot.stop], slot.shape, values
            )
        for term in (*program.inputs.values(), *program.output_gradients.values()):
            is_label = len(term.shape) == 1
            draw = self._rng.integers(2, size=term.shape) if is_label else self.normal(term.shape)
            host.write(term, draw)
        if program.noise_key is not None:
            host.write(program.noise_key, self._rng.integers(2**16, size=4))
        if program.loss_scale is not None:
            host.write(program.loss_scale, np.array([FIRST_SCALE]))
        self._start = host.spaces
        self.memory = Memory(program, {space: backend.zeros(size) for space, size in sizes.items()})
        self.executable.bind(self.memory)

    def normal(self, shape: Shape) -> NDArray[np.float32]:
        return self._rng.standard_normal(shape, np.float32)

    def reset(self) -> None:
        for space, flat in self.memory.spaces.items():
            flat[...] = self.backend.to_device(self._start[space])

    def on_host(self) -> Memory:
        spaces = {space: self.backend.to_host(flat) for space, flat in self.memory.spaces.items()}
        return Memory(self.memory.program, spaces)

    def instructions(self) -> Iterator[Finding]:
        precision, executable = self.backend.precision, self.executable
        self.reset()
        instructions, calls = self.memory.program.instructions, executable.one_by_one()
        for instruction, kernel, call in zip(instructions, executable.kernels, calls, strict=True):
            interpret(np, instruction, expected := self.on_host())
            call()
            found = self.on_host()
            is_rough = kernel.startswith(("cudnn", "cublas")) or precision in HALVES
            for term in instruction.writes():
                error = _error(found.read(term), expected.read(term))
                allowed = _ROUGH[precision] if is_rough else _EXACT
                yield f"{kernel} in {instruction.layer}", error, allowed


def _network() -> Graph:
    """It uses every kernel, on channels that fill whole packs and on some that do not."""
    x, y = Symbol(Variable(), name="x"), Symbol(Variable(), name="y")

    def unit(x: Symbol, filters: int, stride: int = 1, groups: int = 1) -> Symbol:
        conv = Conv(filters, (3, 3), (stride, stride), (1, 1), groups=groups, bias=False)
        return layer(BatchNorm(), layer(conv, x))

    x = layer(Pool("max", (3, 3), (2, 2), (1, 1)), layer(Relu(), unit(x, 16)))
    x = layer(Dropout(0.25), layer(Relu(), x + unit(x, 16, groups=4)))
    x = layer(Pool("avg", (2, 2), (2, 2)), layer(Relu(), unit(x, 6, stride=2)))
    tokens = layer(Transpose((0, 2, 1)), layer(Reshape((0, 0, -1)), x))
    tokens = layer(LayerNorm(), layer(Dense(16, flatten=False), tokens))
    x = layer(Reduce("mean", (1,)), tokens + layer(Attention(2), tokens, tokens, tokens))
    return Graph.of(layer(SoftmaxOutput(smoothing=0.1), layer(Dense(5), x), y))


def findings(backend: GpuBackend) -> Iterator[Finding]:
    """Call it while `backend` is active."""
    step = Step(backend, _network(), {"x": (6, 3, 16, 16)})
    if REFERENCE in step.executable.kernels:
        raise DeviceError(
            f"cuDNN has no plan for a plain convolution on {backend.device}, so it is broken or "
            "does not know this GPU. Reinstall it, or update the driver."
        )
    yield from step.instructions()
    yield from _whole_steps(step)
    yield from _counts(step)
    yield from _inputs(step)
    yield from _updates(step)


def _whole_steps(step: Step) -> Iterator[Finding]:
    """The same without a pause between kernels. Where they are captured, the last two replay."""
    (output,) = step.memory.program.outputs
    expected = step.on_host()
    if step.backend.scales_loss:
        expected.spaces["gradients"][...] /= FIRST_SCALE
    for _ in range(3):
        step.reset()
        for phase in PHASES:
            step.executable.run(phase)
    found, allowed = step.on_host(), _ROUGH[step.backend.precision]
    yield "a whole step's outputs", _error(found.read(output), expected.read(output)), allowed
    for space in ("parameters", "gradients"):
        error = _error(found.spaces[space], expected.spaces[space])
        yield f"a whole step's {space}", error, allowed


def _counts(step: Step) -> Iterator[Finding]:
    memory, host, finite_check = step.memory, step.on_host(), step.backend.finite_check
    (output,), labels = memory.program.outputs, memory.program.inputs["y"]
    scores, ids = host.read(output), host.read(labels).astype(np.intp)
    counting = finite_check.start_counting(SoftmaxOutput(), output.shape[1], confusion=True)
    counting.add(memory, output, ids)
    counts = counting.read(wait=True)
    confusion = np.zeros_like(counts.confusion)
    np.add.at(confusion, (ids, scores.argmax(axis=1)), 1)
    nll = -np.log(scores[np.arange(len(ids)), ids]).sum()
    yield "count_classes", _error(counts.confusion, confusion), 0
    yield "count_classes", _error(np.array(counts.nll), nll), _EXACT
    finite_check.require_finite(memory, output, 1)
    memory.flat(output)[-1:].fill(math.nan)
    finite_check.require_finite(memory, output, 2)
    yield "halt_unless_finite", finite_check.take_failure(wait=True) != 2, 0


def _inputs(step: Step) -> Iterator[Finding]:
    term = step.memory.program.inputs["x"]
    samples, channels, height, width = term.shape
    rng = np.random.default_rng(0)
    batch = Gather(
        Stock(rng.integers(256, size=(9, channels, 7, 8), dtype=np.uint8)),
        samples=rng.integers(9, size=samples),
        rows=rng.integers(-1, 7, (samples, height)),
        columns=rng.integers(-1, 8, (samples, width)),
        sources=rng.permutation(channels),
        gains=step.normal((channels,)),
        offsets=step.normal((channels,)),
    )
    pixels = Pixels(rng.integers(256, size=term.shape, dtype=np.uint8), batch.gains, batch.offsets)
    given: dict[str, Any] = {"gather_images": batch, "widen_pixels": pixels}
    given["an input's copy"] = step.normal(term.shape)
    allowed = 1e-2 if step.backend.precision in HALVES else _EXACT
    for name, values in given.items():
        step.backend.write_input(step.memory, term, values)
        yield name, _error(step.on_host().read(term), np.asarray(values)), allowed


def _updates(step: Step) -> Iterator[Finding]:
    segments = [Segment(0, 1600, 0.1, 0.01), Segment(1600, 4000, 0.02, 0.0)]
    start = [*step.normal((3, 4000)), 1 + step.normal((4000,)) ** 2]
    for rule in (SgdRule(0.9, nesterov=True, clip=0.1), AdamRule(), AdamRule(decoupled=True)):
        moves = []
        backend: Backend
        for backend in (step.backend, ReferenceBackend()):
            weights, gradients, *state = (backend.to_device(values.copy()) for values in start)
            del state[len(rule.slots) :]
            backend.update(Update(rule, weights, gradients, state, segments, 0.5, clip_norm=9))
            moves.append(backend.to_host(weights) - start[0])
        yield f"update by {rule}", _error(*moves), _EXACT
