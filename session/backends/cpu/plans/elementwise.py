"""Plans the instructions that need no staging: blends, sums, activations and per-channel steps."""

import math

from session.backends.cpu.kernels import activation as flat
from session.backends.cpu.kernels import vectors
from session.backends.cpu.kernels.bands import MapJob, map_bands
from session.backends.cpu.native.threads import Launch
from session.backends.cpu.plans.bands import Banding, Span, as_one_run, chunk_count
from session.backends.cpu.plans.operands import Plan, Region, constant
from session.compiler.fuse import SUMS
from session.graph.ops.activation import Activation
from session.graph.ops.arithmetic import Copy
from session.graph.ops.norm import MovingAverage, NormCoefficients, NormGradientCoefficients

_FUNCTIONS = {"tanh": flat.TANH, "sigmoid": flat.SIGMOID, "leaky_relu": flat.LEAKY_RELU}
#: A band's sums are taken in float32, so it must not have too many pixels.
_BAND_FLOATS, _MOST_PIXELS, _LEAST_PIXELS = 32 * 1024, 1024, 32


def plan_map(plan: Plan) -> None:
    """A blend with the sums of its result, or sums alone."""
    instruction, blend = plan.instruction, plan.instruction.operands[0]
    sums = instruction.output if isinstance(instruction.op, SUMS) else instruction.sums
    channels = blend.tensor.shape[1]
    tensor = (math.prod(blend.tensor.shape) // channels, channels, 1, 1)
    banding = Banding.of(tensor, max(min(_BAND_FLOATS / channels, _MOST_PIXELS), _LEAST_PIXELS))
    window = as_one_run(banding.window(tensor, banding.own_rows, Span(0, 1), channels, Region()))
    chunks, scratch = chunk_count(banding.count, plan.threads), Region()
    scratch.take(channels)  # Values that are only summed are stored here, one over another.
    sink = plan.sink(blend, window, chunks, scratch, sums)
    job = MapJob(sink=sink, bands=banding.count, chunks=chunks)
    plan.kernel = "channel sums" if sums is instruction.output else "blend"
    plan.launches.append(Launch(map_bands, job, chunks, scratch.size))
    plan.finish(sink, chunks, sums)


def plan_activation(plan: Plan, op: Activation) -> bool:
    """An activation or its gradient, unless its function has no fast kernel."""
    if op.function not in _FUNCTIONS:
        return False
    inputs = [plan.pointer(operand.tensor) for operand in plan.instruction.operands]
    job = flat.ActivationJob(
        function=_FUNCTIONS[op.function],
        slope=op.slope,
        is_gradient=len(inputs) > 1,
        x=inputs[-1],
        dy=inputs[0],
        output=plan.pointer(plan.instruction.output),
        size=math.prod(plan.instruction.output.shape),
    )
    plan.kernel = f"{op.function} gradient" if job.is_gradient else op.function
    plan.launches.append(Launch(flat.activation, job, math.ceil(job.size / flat.SLICE)))
    return True


def plan_vector_step(plan: Plan) -> bool:
    """A step with one number a channel, if the instruction is one."""
    instruction = plan.instruction
    inputs = [plan.pointer(operand.tensor) for operand in instruction.operands]
    output, channels = plan.pointer(instruction.output), instruction.output.shape[-1]

    def mix(first_weight: float, second_weight: float) -> Launch:
        job = vectors.MixJob(
            first=inputs[0],
            first_weight=first_weight,
            second=inputs[1] if len(inputs) > 1 else constant(0, channels),
            second_weight=second_weight,
            output=output,
            channels=channels,
        )
        return Launch(vectors.mix, job)

    match instruction.op:
        case NormCoefficients(eps, fix_gamma):
            forward = vectors.CoefficientsJob(
                mean=inputs[0],
                variance=inputs[1],
                gamma=constant(1, channels) if fix_gamma else inputs[2],
                beta=inputs[3],
                output=output,
                channels=channels,
                eps=eps,
            )
            launch = Launch(vectors.norm_coefficients, forward)
        case NormGradientCoefficients(count):
            backward = vectors.GradientCoefficientsJob(
                sums=inputs[0],
                mean=inputs[1],
                coefficients=inputs[2],
                output=output,
                channels=channels,
                count=count,
            )
            launch = Launch(vectors.norm_gradient_coefficients, backward)
        case MovingAverage(momentum):
            launch = mix(momentum, 1 - momentum)
        case Copy() if len(instruction.output.shape) == 1:
            launch = mix(1, 0)
        case _:
            return False
    plan.kernel = "per-channel step"
    plan.launches.append(launch)
    return True
