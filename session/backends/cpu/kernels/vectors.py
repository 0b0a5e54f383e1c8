"""The small steps of batch norm, with one number a channel. See `session.graph.ops.norm`."""

import math

from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.structs import Floats, Struct


class CoefficientsJob(Struct):
    mean: Floats
    variance: Floats
    gamma: Floats
    beta: Floats
    output: Floats
    channels: int
    eps: float


@Kernel
def norm_coefficients(job: CoefficientsJob, task: int, scratch: Floats) -> None:
    output, channels = job.output, job.channels
    for channel in range(channels):
        inverse = 1 / math.sqrt(job.variance[channel] + job.eps)
        output[channel] = job.gamma[channel] * inverse
        output[channels + channel] = job.beta[channel] - 1.0 * job.mean[channel] * output[channel]
        output[2 * channels + channel] = inverse


class GradientCoefficientsJob(Struct):
    sums: Floats
    mean: Floats
    coefficients: Floats
    output: Floats
    channels: int
    count: int


@Kernel
def norm_gradient_coefficients(job: GradientCoefficientsJob, task: int, scratch: Floats) -> None:
    output, channels, share = job.output, job.channels, -1 / job.count
    for channel in range(channels):
        scale, inverse = share * job.coefficients[channel], job.coefficients[2 * channels + channel]
        dgamma = 1.0 * job.sums[channels + channel] * inverse
        slope = scale * inverse * dgamma
        output[channel] = dgamma
        output[channels + channel] = slope
        output[2 * channels + channel] = scale * job.sums[channel] - slope * job.mean[channel]


class AverageJob(Struct):
    running: Floats
    batch: Floats
    output: Floats
    channels: int
    momentum: float


@Kernel
def moving_average(job: AverageJob, task: int, scratch: Floats) -> None:
    for channel in range(job.channels):
        kept = job.momentum * job.running[channel]
        job.output[channel] = kept + (1 - job.momentum) * job.batch[channel]
