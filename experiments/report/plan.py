"""`--dry-run`: the plan of a run, as tables."""

import timeit
from collections import Counter

import numpy as np

from experiments.report.summary import show_job
from experiments.terminal.screen import Screen
from experiments.terminal.text import by, counted, duration, scaled
from experiments.training.job import Job
from session.runtime.plan import Plan

_TRIAL_SIDE = 768


def show_plan(screen: Screen, job: Job) -> None:
    """The long tables come first, so that the summary is what stays on the screen."""
    plan = job.session.plan(job.optimizer)
    screen.table(
        ["layer", "kind", "output"],
        ([layer.name, layer.kind, by(layer.shape)] for layer in plan.layers),
        right={2},
    )
    screen.console.print()
    loaded = job.loaded.loaded if job.loaded else ()
    origins = dict.fromkeys(loaded, "weights")
    if job.experiment.resume:
        origins = dict.fromkeys(job.graph.parameters, "checkpoint")
    screen.table(
        ["parameter", "shape", "from", "state"],
        (
            [p.name, by(p.shape), origins.get(p.name, p.source), _state(job, p.name, p.fixed)]
            for p in plan.parameters
        ),
        right={1},
    )
    screen.console.print()
    show_job(screen, job)
    _show_costs(screen, job, plan)


def _state(job: Job, name: str, is_fixed: bool) -> str:
    if is_fixed:
        return "fixed"
    return "adapts" if job.graph.parameters[name].is_statistic else "trained"


def _show_costs(screen: Screen, job: Job, plan: Plan) -> None:
    flops: Counter[str] = Counter()
    for kernel in plan.kernels:
        flops[kernel.phase] += kernel.flops
    phases = ", ".join(f"{scaled(n, 'FLOP')} {phase}" for phase, n in flops.items() if n)
    screen.say("A step", f"{scaled(plan.flops, 'FLOP')}: {phases}")
    plain = sum(kernel.reference for kernel in plan.kernels)
    screen.say("Kernels", f"{len(plan.kernels):,} calls a step, {plain:,} of them in plain NumPy")
    screen.say("Memory", f"{scaled(plan.peak_bytes, 'B')} at its peak")
    speed, epochs = _arithmetic_speed(), job.recipe.epochs
    validation = len(job.val.dataset) * flops["forward"] / job.recipe.batch_size / speed
    epoch = len(job.train.dataset) * plan.flops / job.recipe.batch_size / speed + validation
    estimate = (
        f"{duration(epoch)} an epoch, {duration(epochs * epoch)} for {counted(epochs, 'epoch')}"
    )
    basis = f"at this processor's {scaled(speed, 'FLOP')}/s"
    screen.say("Time", f"roughly {estimate if epochs else duration(validation)}, {basis}")


def _arithmetic_speed() -> float:
    """FLOP a second in a matrix product, which convolutions come near, and needs no compiling."""
    matrix = np.ones((_TRIAL_SIDE, _TRIAL_SIDE), np.float32)
    return 2 * _TRIAL_SIDE**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))
