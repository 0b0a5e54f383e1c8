"""Chooses the launches for each instruction. Nothing here touches a device.

Arrays appear in a launch as terms, as `Scratch`, as `Rounded` weights, as `HALTED`, or as small
NumPy tables, until the program is bound to memory.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from session.backends.base import REFERENCE
from session.backends.gpu.bfloat16 import BFLOAT16
from session.backends.gpu.blends import blend_lines
from session.backends.gpu.convolution import Direction, Precision, Problem
from session.backends.gpu.launch import MOST_ELEMENTS, THREADS, Launch, blocks
from session.backends.gpu.sources import Module
from session.compiler.blend import Blend
from session.compiler.layout import CHANNELS_LAST, ROW_ORDER, Layout
from session.compiler.program import Instruction, Program
from session.compiler.reduction import sums_innermost
from session.graph.op import Shape, Term
from session.graph.ops.activation import Softmax
from session.graph.ops.arithmetic import Copy
from session.graph.ops.channel import CentredSums, Moments, Sums
from session.graph.ops.dropout import DropoutMask
from session.graph.ops.linear import Convolve, ConvolveInputGradient, ConvolveWeightGradient
from session.graph.ops.loss import CrossEntropyGradient, SoftmaxOutput
from session.graph.ops.norm import MovingAverage, NormCoefficients, NormGradientCoefficients
from session.graph.ops.pool import MaxPoolGradient, Pool, SumPoolGradient
from session.graph.ops.shape import Reinterpret

#: The flag of `halt_unless_finite`.
HALTED = object()

#: Enough blocks to fill the largest devices, and few enough that their partial sums cost little.
_BLEND_BLOCKS = 1024
_WARP, _SAMPLE_THREADS = 32, 64


@dataclass(frozen=True)
class Scratch:
    """Room that lasts for one instruction."""

    type: type[np.generic]
    count: int

    @property
    def elements(self) -> int:
        """Its size in the arena's float32."""
        return blocks(self.count * np.dtype(self.type).itemsize, 4)


@dataclass(frozen=True)
class Rounded:
    """The bfloat16 copy of a parameter, which each forward phase makes first."""

    term: Term


@dataclass(frozen=True)
class Convolution:
    """A call to cuDNN, on two operands and a result."""

    problem: Problem
    arrays: tuple[Term | Rounded | Scratch, ...]


@dataclass(frozen=True)
class Plan:
    """With no steps, it leaves the instruction to the reference kernels."""

    kernel: str = REFERENCE
    steps: tuple[Launch | Convolution, ...] = ()

    def arrays(self) -> list[Any]:
        return [
            array
            for step in self.steps
            for array in (step.arguments.values() if isinstance(step, Launch) else step.arrays)
        ]


def map_sizes(shape: Shape) -> dict[str, int]:
    """The arguments that tell a kernel how row order differs from NHWC."""
    channels, area = (shape[1], shape[2] * shape[3]) if len(shape) == 4 else (1, 1)
    return {"size": math.prod(shape), "channels": channels, "area": area}


def converted(kernel: str, y: Any, x: Any, shape: Shape, bfloat16: bool) -> Launch:
    """`to_channels_last` or `to_row_order`."""
    module = Module("layout", bfloat16)
    return Launch.each(math.prod(shape), module, kernel, y=y, x=x, **map_sizes(shape))


def loss_settings(loss: SoftmaxOutput, classes: int) -> dict[str, Any]:
    weights = loss.class_weights
    return {
        "class_weights": None if weights is None else np.array(weights, np.float32),
        "weight": loss.weight,
        "on_label": 1 - loss.smoothing,
        "off_label": loss.smoothing / max(classes - 1, 1),
        "ignored": math.nan if loss.ignore_label is None else loss.ignore_label,
        "classes": classes,
    }


class Planner:
    def __init__(self, program: Program, tf32: bool) -> None:
        self._places, self._tf32 = program.places, tf32

    def plan(self, instruction: Instruction) -> Plan:
        if any(
            math.prod(x.shape) > MOST_ELEMENTS for x in (*instruction.reads(), instruction.output)
        ):
            return Plan()
        y, inputs = instruction.output, [operand.tensor for operand in instruction.operands]
        match instruction.op:
            case Convolve() as op:
                return self._convolution("forward", op, *inputs, y)
            case ConvolveInputGradient(forward=op):
                return self._convolution("input gradient", op, y, inputs[1], inputs[0])
            case ConvolveWeightGradient(forward=op):
                return self._convolution("weight gradient", op, inputs[1], y, inputs[0])
            case Copy() if not instruction.operands[0].is_plain:
                return self._blend(instruction.operands[0], y, instruction.sums)
            case Sums() if sums_innermost(instruction):
                return self._blend(instruction.operands[0], None, y)
            case Copy() | Reinterpret() if math.prod(y.shape) == math.prod(inputs[0].shape):
                return self._copy(y, *inputs)
            case (Pool() as op) | MaxPoolGradient(forward=op) | SumPoolGradient(forward=op):
                return self._pool(op, y, inputs)
            case DropoutMask() as op:
                return self._dropout(op, y, *inputs)
        return _plan_float32(instruction, y, inputs)

    def _is_bfloat16(self, term: Term) -> bool:
        return self._places[term].number_type == BFLOAT16

    def _lies(self, term: Term, layout: Layout) -> bool:
        return self._places[term].layout.agrees(layout, term.shape)

    def _module(self, file: str, channels: int, *arrays: Term | None) -> Module | None:
        """None unless the arrays have one type, which a parameter used as an image may spoil."""
        types = {self._is_bfloat16(term) for term in arrays if term is not None}
        return Module.widest(file, types.pop(), channels) if len(types) == 1 else None

    def _convolution(self, direction: Direction, op: Convolve, *terms: Term) -> Plan:
        x, weight, y = terms
        bfloat16 = self._is_bfloat16(x)
        if len(weight.shape) == 4 and not self._lies(weight, CHANNELS_LAST):
            return Plan()  # weights that several layers share
        if self._is_bfloat16(y) != bfloat16 or (self._is_bfloat16(weight) and not bfloat16):
            return Plan()
        precision: Precision = "bfloat16" if bfloat16 else "tf32" if self._tf32 else "float32"
        filters: Term | Rounded | Scratch = weight
        after: tuple[Launch, ...] = ()
        if bfloat16 and not self._is_bfloat16(weight):
            if direction == "weight gradient":
                filters = Scratch(np.uint16, math.prod(weight.shape))
                after = (converted("to_row_order", weight, filters, (filters.count,), True),)
            else:
                filters = Rounded(weight)
        arrays = {
            "forward": (x, filters, y),
            "input gradient": (y, filters, x),
            "weight gradient": (y, x, filters),
        }[direction]
        call = Convolution(Problem(direction, op, x.shape, weight.shape, precision), arrays)
        return Plan(f"cudnn {direction}", (call, *after))

    def _blend(self, blend: Blend, y: Term | None, sums: Term | None) -> Plan:
        other, mean = sums.inputs[1:] if sums and isinstance(sums.op, CentredSums) else (None, None)
        samples, period, channels = blend.extents
        if (module := self._module("blend", channels, y or blend.tensor, other)) is None:
            return Plan()
        lines = blend_lines(blend, [self._is_bfloat16(x.term) for x in blend.inputs], module)
        if lines is None:
            return Plan()
        module = replace(module, lines=lines)
        pixels, packs = samples * period, channels // module.width
        across = min(1 << (packs - 1).bit_length(), _WARP)
        down, columns = THREADS // across, blocks(packs, across)
        # A thread loads its coefficients once, which pays only over several pixels.
        chunks = min(blocks(pixels, 4 * down), blocks(_BLEND_BLOCKS, columns))
        partials = sums and Scratch(np.float64, 2 * chunks * channels)
        arguments: dict[str, Any] = {"y": y, "pixels": pixels, "period": period, "packs": packs}
        arguments |= {"partials": partials, "other": other, "mean": mean}
        arguments |= {f"x{n}": x.term for n, x in enumerate(blend.inputs)}
        steps = [Launch(module, "blend", (columns, chunks), (across, down), arguments)]
        if sums is None:
            return Plan("blend", tuple(steps))
        arguments = {"sums": sums, "partials": partials, "chunks": chunks, "channels": channels}
        arguments |= {"rows": len(sums.shape), "count": pixels * isinstance(sums.op, Moments)}
        grid, block = (blocks(channels, 8),), (8, THREADS // 8)
        steps.append(Launch(Module("norm"), "finish_sums", grid, block, arguments))
        return Plan(f"blend with {sums.op.kind}" if y else sums.op.kind, tuple(steps))

    def _copy(self, y: Term, x: Term) -> Plan:
        """Between float32 in row order, and either type with its channels last."""
        for kernel, plain, other in (("to_row_order", y, x), ("to_channels_last", x, y)):
            if self._lies(plain, ROW_ORDER) and not self._is_bfloat16(plain):
                if self._lies(other, ROW_ORDER):
                    shape: Shape = (math.prod(other.shape),)
                elif len(shape := other.shape) != 4 or not self._lies(other, CHANNELS_LAST):
                    continue
                return Plan("copy", (converted(kernel, y, x, shape, self._is_bfloat16(other)),))
        if self._places[y].layout.agrees(self._places[x].layout, x.shape) and x.shape == y.shape:
            return self._blend(Blend.of(x, self._places[x].layout), y, None)
        return Plan()

    def _pool(self, op: Pool, result: Term, inputs: list[Term]) -> Plan:
        is_forward = isinstance(result.op, Pool)
        x = inputs[0].shape if is_forward else result.shape
        if (module := self._module("pool", x[1], result, *inputs)) is None:
            return Plan()
        y = op.shape(x)
        reduction = {"max": 0, "sum": 1, "avg": 2 if op.count_padding else 3}[op.reduction]
        geometry = {"reduction": reduction, "packs": x[1] // module.width}
        geometry |= {"height": x[2], "width": x[3]}
        for axis, way in enumerate(("down", "across")):
            geometry |= {f"windows_{way}": y[2 + axis], f"kernel_{way}": op.kernel[axis]}
            geometry |= {f"stride_{way}": op.stride[axis], f"padding_{way}": op.padding[axis]}

        def over(shape: Shape, kernel: str, **arrays: Any) -> Launch:
            size = math.prod(shape) // module.width
            return Launch.each(size, module, kernel, size=size, **arrays, **geometry)

        if is_forward:
            return Plan(op.kind, (over(y, "pool", y=result, x=inputs[0]),))
        winners = Scratch(np.int32, math.prod(y)) if op.reduction == "max" else None
        search = (over(y, "pool", winners=winners, x=inputs[1]),) if winners else ()
        spread = over(x, "pool_gradient", dx=result, winners=winners, dy=inputs[0])
        return Plan(f"{op.kind} gradient", (*search, spread))

    def _dropout(self, op: DropoutMask, mask: Term, key: Term) -> Plan:
        module, sizes = Module("layout", self._is_bfloat16(mask)), map_sizes(mask.shape)
        draw = {"salt": op.salt, "threshold": int(op.rate * 2**32), "kept": 1 / (1 - op.rate)}
        launch = Launch.each(
            sizes["size"], module, "dropout_mask", mask=mask, key=key, **draw, **sizes
        )
        return Plan(launch.kernel, (launch,))


def _plan_float32(instruction: Instruction, y: Term, inputs: list[Term]) -> Plan:
    """Kernels on vectors and matrices, which are float32 at every precision."""

    def by_channel(kernel: str, **arguments: Any) -> Plan:
        channels = y.shape[-1]
        launch = Launch.each(channels, Module("norm"), kernel, channels=channels, **arguments)
        return Plan(kernel, (launch,))

    def by_sample(kernel: str, **arguments: Any) -> Plan:
        launch = Launch(Module("loss"), kernel, y.shape[:1], (_SAMPLE_THREADS,), arguments)
        return Plan(kernel, (launch,))

    match instruction.op, inputs:
        case NormCoefficients(eps, fix_gamma), (mean, variance, gamma, beta):
            vectors = {"mean": mean, "variance": variance, "beta": beta}
            return by_channel(
                "norm_coefficients", table=y, gamma=None if fix_gamma else gamma, eps=eps, **vectors
            )
        case NormGradientCoefficients(count), (sums, mean, coefficients):
            vectors = {"sums": sums, "mean": mean, "coefficients": coefficients}
            return by_channel("norm_gradient_coefficients", table=y, count=count, **vectors)
        case MovingAverage(momentum), (running, batch):
            shares = {"momentum": momentum, "rest": 1 - momentum}
            return by_channel(
                "moving_average", moved=y, running=running, batch=batch, halted=HALTED, **shares
            )
        case Softmax(axis), (x,) if len(x.shape) == 2 and axis in (1, -1):
            return by_sample("softmax", y=y, x=x, classes=x.shape[1])
        case CrossEntropyGradient(loss), (probabilities, labels):
            return by_sample(
                "cross_entropy_gradient",
                dx=y,
                probabilities=probabilities,
                labels=labels,
                mean_over_valid=loss.mean_over_valid and loss.ignore_label is not None,
                **loss_settings(loss, y.shape[1]),
            )
    return Plan()
