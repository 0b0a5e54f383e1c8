"""Chooses the launches for each instruction. Nothing here touches a device.

Arrays appear in a launch as terms, as `Scratch`, as `Rounded` weights, as `HALTED`, or as small
NumPy tables, until the program is bound to memory.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from session.backends.base import REFERENCE
from session.backends.gpu.convolution import Direction, Precision, Problem
from session.backends.gpu.launch import MOST_ELEMENTS, THREADS, Launch, blocks
from session.backends.gpu.layouts import has_channels_last, is_bfloat16
from session.backends.gpu.sources import Module
from session.compiler.program import Blend, Instruction, Program
from session.graph.op import Shape, Term
from session.graph.ops.activation import Softmax
from session.graph.ops.arithmetic import Copy, Multiply
from session.graph.ops.channel import CentredSums, ChannelSum, Moments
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
        for term in (*instruction.reads(), instruction.output):
            fits = math.prod(term.shape) <= MOST_ELEMENTS
            if not (fits and has_channels_last(self._places[term].layout, term.shape)):
                return Plan()
        y, inputs = instruction.output, [operand.tensor for operand in instruction.operands]
        match instruction.op:
            case Convolve() as op:
                return self._convolution("forward", op, *inputs, y)
            case ConvolveInputGradient(forward=op):
                return self._convolution("input gradient", op, y, inputs[1], inputs[0])
            case ConvolveWeightGradient(forward=op):
                return self._convolution("weight gradient", op, inputs[1], y, inputs[0])
            case Copy() if len(y.shape) in (2, 4):
                return self._blend(instruction.operands[0], y, instruction.sums)
            case Moments() | CentredSums() | ChannelSum() if len(inputs[0].shape) in (2, 4):
                return self._blend(instruction.operands[0], None, y)
            case Copy() | Reinterpret():
                return self._copy(y, *inputs)
            case Multiply() if inputs[0].shape == inputs[1].shape:
                return self._multiply(y, *inputs)
            case (Pool() as op) | MaxPoolGradient(forward=op) | SumPoolGradient(forward=op):
                return self._pool(op, y, inputs)
            case DropoutMask() as op:
                return self._dropout(op, y, *inputs)
        return _plan_float32(instruction, y, inputs)

    def _is_bfloat16(self, term: Term) -> bool:
        return is_bfloat16(self._places[term].layout, term.shape)

    def _module(self, file: str, channels: int, *arrays: Term | None) -> Module | None:
        """None unless the arrays have one type, which a parameter used as an image may spoil."""
        types = {self._is_bfloat16(term) for term in arrays if term is not None}
        return Module.widest(file, types.pop(), channels) if len(types) == 1 else None

    def _convolution(self, direction: Direction, op: Convolve, *terms: Term) -> Plan:
        x, weight, y = terms
        bfloat16 = self._is_bfloat16(x)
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
        shape, gate = blend.tensor.shape, blend.gate.tensor if blend.gate else None
        other, mean = sums.inputs[1:] if sums and isinstance(sums.op, CentredSums) else (None, None)
        channels, tensors = shape[1], [part.tensor for part in blend.parts]
        if (module := self._module("blend", channels, y, gate, other, *tensors)) is None:
            return Plan()
        pixels, packs = math.prod(shape) // channels, channels // module.width
        across = min(1 << (packs - 1).bit_length(), _WARP)
        down, columns = THREADS // across, blocks(packs, across)
        # A thread loads its coefficients once, which pays only over several pixels.
        chunks = min(blocks(pixels, 4 * down), blocks(_BLEND_BLOCKS, columns))
        partials = sums and Scratch(np.float64, 2 * chunks * channels)
        arguments: dict[str, Any] = {"y": y, "relu": blend.relu, "gate": gate, "packs": packs}
        arguments |= {"partials": partials, "other": other, "mean": mean, "pixels": pixels}
        for n, part in enumerate(blend.parts):
            arguments |= {f"x{n}": part.tensor, f"scale{n}": part.scale, f"shift{n}": part.shift}
        steps = [Launch(module, "blend", (columns, chunks), (across, down), arguments)]
        if sums is None:
            return Plan("blend", tuple(steps))
        arguments = {"sums": sums, "partials": partials, "chunks": chunks, "channels": channels}
        arguments |= {"rows": len(sums.shape), "count": pixels * isinstance(sums.op, Moments)}
        grid, block = (blocks(channels, 8),), (8, THREADS // 8)
        steps.append(Launch(Module("norm"), "finish_sums", grid, block, arguments))
        return Plan(f"blend with {sums.op.kind}" if y else sums.op.kind, tuple(steps))

    def _copy(self, y: Term, x: Term) -> Plan:
        if len(y.shape) != 4:
            return Plan("copy", (converted("to_row_order", y, x, x.shape, self._is_bfloat16(x)),))
        if len(x.shape) == 4:
            return Plan()
        return Plan("copy", (converted("to_channels_last", y, x, y.shape, self._is_bfloat16(y)),))

    def _multiply(self, y: Term, a: Term, b: Term) -> Plan:
        # Rows of a table, which have one axis, may start between two packs.
        channels = math.prod(y.shape) if len(y.shape) > 1 else 1
        if (module := self._module("blend", channels, y, a, b)) is None:
            return Plan()
        size = math.prod(y.shape) // module.width
        return Plan("multiply", (Launch.each(size, module, "multiply", y=y, a=a, b=b, size=size),))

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
