"""Plans the instructions that need no staging: blends, sums and per-channel steps."""

import math

from session.backends.cpu.kernels import vectors
from session.backends.cpu.kernels.bands import MapJob, map_bands
from session.backends.cpu.native.threads import Launch
from session.backends.cpu.plans.bands import Banding, Span, as_one_run, chunk_count
from session.backends.cpu.plans.operands import Plan, Region, constant
from session.compiler.blend import Blend
from session.graph.ops.arithmetic import Copy
from session.graph.ops.norm import MovingAverage, NormCoefficients, NormGradientCoefficients

#: A band's sums are taken in float32, so it must not have too many pixels.
_BAND_FLOATS, _MOST_PIXELS, _LEAST_PIXELS = 32 * 1024, 1024, 32


def plan_map(plan: Plan, blend: Blend, samples: int = 1, scale: float = 1.0) -> None:
    """A blend with the sums of its result; or `scale` times its sums alone, by sample."""
    instruction, channels = plan.instruction, blend.extents[2]
    sums = instruction.sums if isinstance(instruction.op, Copy) else instruction.output
    tensor = (math.prod(blend.shape) // channels, channels, 1, 1)
    wanted = max(min(_BAND_FLOATS / channels, _MOST_PIXELS), _LEAST_PIXELS)
    banding = Banding.of(tensor, wanted, threads=plan.threads)
    if samples > 1:  # No band may reach into a second sample.
        pixels = tensor[0] // samples
        shares = (
            pixels // n for n in range(1, math.ceil(2 * pixels / wanted) + 1) if pixels % n == 0
        )
        banding = Banding(tensor, min(shares, key=lambda n: abs(math.log(n / wanted))), 1)
    window = as_one_run(banding.window(tensor, banding.own_rows, Span(0, 1), channels, Region()))
    chunks, scratch = (
        samples * math.ceil(chunk_count(banding.count, plan.threads) / samples),
        Region(),
    )
    scratch.take(channels)  # Values that are only summed are stored here, one over another.
    sink = plan.sink(blend, window, chunks, scratch, sums)
    job = MapJob(sink=sink, bands=banding.count, chunks=chunks)
    name = "channel sums" if sums is instruction.output else "blend"
    plan.add(name, Launch(map_bands, job, chunks, scratch.size))
    plan.finish(sink, chunks, sums, samples, scale)


def plan_vector_step(plan: Plan) -> None:
    """A step of batch norm, with one number a channel."""
    instruction = plan.instruction
    inputs = [plan.pointer(operand.tensor) for operand in instruction.operands]
    output, channels = plan.pointer(instruction.output), instruction.output.shape[-1]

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
            average = vectors.AverageJob(
                running=inputs[0],
                batch=inputs[1],
                output=output,
                channels=channels,
                momentum=momentum,
            )
            launch = Launch(vectors.moving_average, average)
    plan.add("per-channel step", launch)
