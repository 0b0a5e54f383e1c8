"""Plans the kernels on vectors and matrices, which are float32 at every precision."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from session.backends.gpu.launch import Launch
from session.backends.gpu.plans.plan import HALTED, Plan, View
from session.backends.gpu.sources import Module
from session.graph.op import Op
from session.graph.ops.loss import CrossEntropyGradient, SoftmaxOutput
from session.graph.ops.norm import MovingAverage, NormCoefficients, NormGradientCoefficients

_SAMPLE_THREADS = 64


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


def plan_vectors(plan: Plan, op: Op, y: View, inputs: Sequence[View]) -> None:
    """It adds nothing for an operator that has no kernel."""

    def by_channel(kernel: str, **arguments: Any) -> None:
        channels = y.shape[-1]
        launch = Launch.each(channels, Module("norm"), kernel, channels=channels, **arguments)
        plan.add(kernel, launch)

    match op, inputs:
        case NormCoefficients(eps, fix_gamma), (mean, variance, gamma, beta):
            vectors = {"mean": mean, "variance": variance, "beta": beta}
            by_channel(
                "norm_coefficients", table=y, gamma=None if fix_gamma else gamma, eps=eps, **vectors
            )
        case NormGradientCoefficients(count), (sums, mean, coefficients):
            vectors = {"sums": sums, "mean": mean, "coefficients": coefficients}
            by_channel("norm_gradient_coefficients", table=y, count=count, **vectors)
        case MovingAverage(momentum), (running, batch):
            shares = {"momentum": momentum, "rest": 1 - momentum}
            by_channel(
                "moving_average", moved=y, running=running, batch=batch, halted=HALTED, **shares
            )
        case CrossEntropyGradient(loss), (probabilities, labels):
            arguments = loss_settings(loss, y.shape[1])
            arguments |= {"dx": y, "probabilities": probabilities, "labels": labels}
            arguments["mean_over_valid"] = loss.mean_over_valid and loss.ignore_label is not None
            launch = Launch(Module("loss"), op.kind, y.shape[:1], (_SAMPLE_THREADS,), arguments)
            plan.add(launch.kernel, launch)
