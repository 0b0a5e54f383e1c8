"""The Numba backend: fused instructions on NHWC activations, with the reference for the rest."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from session.backends.base import REFERENCE, Backend, Executable, Memory, Update
from session.backends.cpu.calls import Calls
from session.backends.cpu.frozen_filters import FrozenFilters
from session.backends.cpu.host import LANES, dot_instructions, thread_count
from session.backends.cpu.kernels.product import FLOAT32
from session.backends.cpu.layouts import filter_layout
from session.backends.cpu.native.compilation import Kernel, load_kernels
from session.backends.cpu.native.threads import POOL_KERNELS, Batch, aligned_zeros
from session.backends.cpu.plans.conv import Algorithm, joins_gradients, plan_conv
from session.backends.cpu.plans.copy import plan_copy
from session.backends.cpu.plans.elementwise import plan_map, plan_vector_step
from session.backends.cpu.plans.matrix import plan_attention, plan_matmul, plan_narrow_attention
from session.backends.cpu.plans.narrow import NUMBERS, frozen_products
from session.backends.cpu.plans.operands import WORKSPACE, Plan
from session.backends.cpu.plans.pool import plan_pool, plan_pool_gradient
from session.backends.cpu.plans.rows import plan_cross_entropy, plan_dropout, plan_reduction
from session.backends.cpu.self_check import check_once
from session.backends.host_memory import allocate
from session.backends.reference.interpreter import interpret
from session.base.arrays import all_finite
from session.compiler.cost import elements_moved, flops
from session.compiler.layout import CHANNELS_LAST, Array, Layout
from session.compiler.program import PHASES, Instruction, Phase, Program
from session.compiler.reduction import sums_innermost
from session.graph.op import Shape, Term
from session.graph.ops.activation import Softmax
from session.graph.ops.arithmetic import Copy
from session.graph.ops.channel import ChannelSum, RowSums, Sums, SumTo
from session.graph.ops.dropout import DropoutMask
from session.graph.ops.indexing import Concat, Crop, Uncrop
from session.graph.ops.linear import Convolve, ConvolveInputGradient, ConvolveWeightGradient
from session.graph.ops.loss import CrossEntropyGradient
from session.graph.ops.matrix import Attention, AttentionGradient, MatMul
from session.graph.ops.norm import MovingAverage, NormCoefficients, NormGradientCoefficients
from session.graph.ops.pool import MaxPoolGradient, Pool, SumPoolGradient

#: The kernels' index tables are int32.
_MOST_FLOATS = 2**31 - 1
#: Operations that one thread does in about the time that it takes to share them with another.
_BRIEF_WORK = 2_000_000
#: The floats from which an input is worth a launch of its own.
_LARGE_INPUT = 300_000


class CpuBackend(Backend):
    name = "cpu"
    dtype = np.dtype(np.float32)
    fuses = True
    map_layout = CHANNELS_LAST
    # Python, NumPy, LLVM and the loaded kernels.
    overhead_bytes = 170_000_000

    def __init__(
        self,
        threads: int | None = None,
        algorithm: Algorithm = "auto",
        frozen_dtype: str = "float32",
        learning_dtype: str = "float32",
    ) -> None:
        self.threads = threads or thread_count()
        self._algorithm, self._learning_dtype = algorithm, learning_dtype
        self.frozen_dtype = dot_instructions().fastest if frozen_dtype == "auto" else frozen_dtype
        if learning_dtype != "float32":
            self.description = f"cpu, products in {_as_run(learning_dtype)}"
        if frozen_dtype != "float32":
            self.description = f"{self.description}, frozen layers in {_as_run(self.frozen_dtype)}"
        self._frozen_filters, self._calls = FrozenFilters(), Calls(self.threads)

    def filter_layout(self, shape: Shape, groups: int) -> Layout:
        layout = filter_layout(shape, groups)
        return layout if layout.size(shape) <= _MOST_FLOATS else Layout()

    def joins_gradients(self, joined: Instruction) -> bool:
        return joins_gradients(joined, self._algorithm, NUMBERS[self._learning_dtype])

    def zeros(self, size: int) -> Array:
        return allocate(size * self.dtype.itemsize, lambda: aligned_zeros(size))

    def prepare(self, program: Program) -> Executable:
        frozen = frozen_products(program)
        plans = [self._plan(program, each, each.output in frozen) for each in program.instructions]
        work = sum(flops(each) + LANES * elements_moved(each) for each in program.instructions)
        return _Planned(plans, 1 if work < _BRIEF_WORK else self.threads, self._frozen_filters)

    def all_finite(self, values: Array) -> bool:
        is_shared = self._is_worth_sharing(values)
        return self._calls.all_finite(values) if is_shared else all_finite(values)

    def write_input(self, memory: Memory, term: Term, values: Array) -> None:
        values, layout = np.asarray(values), memory.program.places[term].layout
        is_shared = self._is_worth_sharing(values) and values.shape == term.shape
        # One channel needs no reordering, and its whole vectors would be read past the array's end.
        if is_shared and layout == CHANNELS_LAST and 1 < term.shape[1] <= 4:
            return self._calls.to_channels_last(values, memory.flat(term))
        return memory.write(term, values)

    def _is_worth_sharing(self, values: Array) -> bool:
        """All threads check and reorder a large batch, or many cores would wait for one."""
        return bool(
            values.size >= _LARGE_INPUT and values.dtype == self.dtype and values.flags.carray
        )

    def note_written(self, start: int, stop: int) -> None:
        self._frozen_filters.forget(start, stop)

    def _plan(self, program: Program, instruction: Instruction, is_frozen: bool) -> Plan:
        """A plan with no launches leaves the instruction to the reference kernels."""
        plan = Plan(program, instruction, self.threads, is_frozen)
        # Attention's gradient works the scores out again, in float32.
        usual = "float32" if isinstance(instruction.op, Attention) else self._learning_dtype
        is_rounded = is_frozen and self.frozen_dtype != "float32"
        numbers = NUMBERS[self.frozen_dtype if is_rounded else usual]
        match instruction.op:
            case Convolve() | ConvolveInputGradient() | ConvolveWeightGradient():
                plan_conv(plan, self._algorithm, numbers)
            case Pool() as op:
                plan_pool(plan, op)
            case MaxPoolGradient(forward=op) | SumPoolGradient(forward=op):
                plan_pool_gradient(plan, op)
            case NormCoefficients() | NormGradientCoefficients() | MovingAverage():
                plan_vector_step(plan)
            case Copy() if program.keeps_order(instruction):
                plan_map(plan, instruction.operands[0])
            case Copy() | Crop() | Uncrop() | Concat():
                plan_copy(plan)
            case Sums() if sums_innermost(instruction):
                plan_map(plan, instruction.operands[0])
            case ChannelSum() | SumTo() | RowSums() | Softmax():
                plan_reduction(plan)
            case CrossEntropyGradient(loss):
                plan_cross_entropy(plan, loss)
            case DropoutMask() as mask:
                plan_dropout(plan, mask)
            case MatMul():
                plan_matmul(plan)
            case Attention(heads) if numbers != FLOAT32:
                plan_narrow_attention(plan, heads, numbers)
            case Attention(heads) | AttentionGradient(heads):
                plan_attention(plan, heads)
        if any(launch.scratch > _MOST_FLOATS for launch in plan.launches):
            return Plan(program, instruction, self.threads)
        return plan

    def norm(self, values: Array) -> float:
        return self._calls.norm(values)

    def update(self, step: Update) -> None:
        self.note_written(0, step.gradients.size)
        self._calls.update(step)


def _as_run(dtype: str) -> str:
    return f"emulated {dtype}" if dot_instructions().emulates(dtype) else dtype


def compile_all() -> None:
    load_kernels(Kernel.defined)


def _backend_in(dtype: str) -> CpuBackend:
    """One that rounds to `dtype` wherever it can."""
    learning_dtype = dtype if dtype == "bfloat16" else "float32"
    return CpuBackend(1, frozen_dtype=dtype, learning_dtype=learning_dtype)


class _Planned(Executable):
    def __init__(self, plans: Sequence[Plan], threads: int, filters: FrozenFilters) -> None:
        self._plans, self._threads, self._filters = plans, threads, filters
        copies = {plan.filter_copy.name: plan.filter_copy for plan in plans if plan.filter_copy}
        self._copies = list(copies.values())  # layers may share their weights
        self.kernels = [plan.kernel or REFERENCE for plan in plans]
        self.workspace = max((plan.workspace.size for plan in plans), default=0)
        launches = [launch for plan in plans for launch in plan.launches]
        busy = min(threads, max((launch.tasks for launch in launches), default=0))
        self.scratch = busy * max((launch.scratch for launch in launches), default=0)
        self.scratch += sum(copy.size for copy in self._copies)

    def bind(self, memory: Memory) -> None:
        self._memory = memory
        launches = [launch for plan in self._plans for launch in plan.launches]
        launches += [copy.launch for copy in self._copies]
        load_kernels([*POOL_KERNELS, *(launch.kernel for launch in launches)])
        for launch in launches:
            check_once(launch.kernel, _backend_in)
        self._buffers: dict[str, int] = self._filters.addresses(self._copies)
        for name, flat in memory.spaces.items():
            self._buffers[name] = flat.ctypes.data
        arena_bytes = memory.program.arena_size * CpuBackend.dtype.itemsize
        self._buffers[WORKSPACE] = self._buffers["arena"] + arena_bytes
        self._steps = {
            phase: list(self._calls([p for p in self._plans if p.instruction.phase == phase]))
            for phase in PHASES
        }

    def _calls(self, plans: Sequence[Plan]) -> Iterator[Callable[[], None]]:
        """Consecutive fast instructions run in one call, with no Python between them."""
        memory, buffers = self._memory, self._buffers
        for is_fast, group in itertools.groupby(plans, key=lambda plan: bool(plan.launches)):
            if is_fast:
                batch = Batch([launch for plan in group for launch in plan.launches], buffers)
                yield functools.partial(batch.run, self._threads)
            else:
                for plan in group:
                    yield functools.partial(interpret, np, plan.instruction, memory)

    def run(self, phase: Phase) -> None:
        self._filters.refresh(self._copies, self._buffers, self._threads)
        for step in self._steps[phase]:
            step()

    def one_by_one(self) -> list[Callable[[], None]]:
        self._filters.refresh(self._copies, self._buffers, self._threads)
        return [call for plan in self._plans for call in self._calls([plan])]
