"""Optimizer steps over the flat buffers. The equations are in `session.graph.ops.update`."""

from session.backends.base import ADAM, DECOUPLED_ADAM, NESTEROV, PLAIN
from session.backends.cpu.host import LANES
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import inlined
from session.backends.cpu.native.simd import Vec, at_least, at_most, fma, load, splat, sqrt, store
from session.backends.cpu.native.structs import Doubles, Floats, Struct

#: The floats in one task.
SLICE = 32768


class UpdateJob(Struct):
    rule: int
    weights: Floats
    gradients: Floats
    #: SGD's velocity or Adam's mean, and Adam's variance, each with the weight of its old value.
    first: Floats
    first_momentum: float
    second: Floats
    second_momentum: float
    epsilon: float
    scale: float
    clip: float
    #: (start, stop, lr, decay) for each. They start and stop on whole vectors.
    segments: Doubles
    segment_count: int


@inlined
def _clipped(x: Vec, limit: float) -> Vec:
    return at_most(at_least(x, splat(-limit)), splat(limit))


@inlined
def _sgd(job: UpdateJob, start: int, stop: int, lr: Vec, decay: Vec) -> None:
    weights, gradients, velocities = job.weights, job.gradients, job.first
    rule, clip = job.rule, job.clip
    scale, momentum = splat(job.scale), splat(job.first_momentum)
    for at in range(start, stop, LANES):
        weight = load(weights, at)
        descent = lr * fma(decay, weight, _clipped(scale * load(gradients, at), clip))
        if rule == PLAIN:
            store(weights, at, weight - descent)
            continue
        velocity = momentum * load(velocities, at) - descent
        store(velocities, at, velocity)
        store(
            weights, at, weight + (momentum * velocity - descent if rule == NESTEROV else velocity)
        )


@inlined
def _adam(job: UpdateJob, start: int, stop: int, lr: Vec, decay: Vec) -> None:
    weights, gradients, means, variances = job.weights, job.gradients, job.first, job.second
    beta1, beta2, clip = job.first_momentum, job.second_momentum, job.clip
    scale, epsilon, zero = splat(job.scale), splat(job.epsilon), splat(0)
    inner, outer = (zero, decay) if job.rule == DECOUPLED_ADAM else (decay, zero)
    for at in range(start, stop, LANES):
        weight = load(weights, at)
        gradient = _clipped(fma(inner, weight, scale * load(gradients, at)), clip)
        mean = fma(splat(beta1), load(means, at), splat(1 - beta1) * gradient)
        variance = fma(splat(beta2), load(variances, at), splat(1 - beta2) * gradient * gradient)
        store(means, at, mean)
        store(variances, at, variance)
        store(weights, at, weight - outer * weight - lr * mean / (sqrt(variance) + epsilon))


@Kernel
def update(job: UpdateJob, task: int, scratch: Floats) -> None:
    for number in range(job.segment_count):
        segment = job.segments + 4 * number
        start, stop = max(int(segment[0]), task * SLICE), min(int(segment[1]), (task + 1) * SLICE)
        lr, decay = splat(segment[2]), splat(segment[3])
        if job.rule >= ADAM:
            _adam(job, start, stop, lr, decay)
        else:
            _sgd(job, start, stop, lr, decay)


class SquaresJob(Struct):
    values: Floats
    size: int
    totals: Doubles


@Kernel
def sum_squares(job: SquaresJob, task: int, scratch: Floats) -> None:
    """Each task's sum of squares, in float64, over whole vectors."""
    totals = job.totals + task * LANES
    for at in range(task * SLICE, min((task + 1) * SLICE, job.size), LANES):
        for lane in range(LANES):
            value = 1.0 * job.values[at + lane]
            totals[lane] += value * value
