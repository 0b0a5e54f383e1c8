"""The lines before and after the table of epochs, and the plan that `--dry-run` gives instead."""

import math
import os
import timeit
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from experiments.report.contents import Report
from experiments.report.estimates import NO_BETTER
from experiments.report.labels import labels_text
from experiments.settings.experiment import given_in_python
from experiments.settings.in_python import IN_PYTHON
from experiments.settings.resolving import input_text
from experiments.terminal.screen import Screen
from experiments.terminal.text import by, counted, duration, result_text, scaled, setting_text
from experiments.training.job import Job
from experiments.training.optimizers import FEI_STEPS, FallingRate
from experiments.training.recording import Recorder
from session.base.patterns import some_of
from session.callbacks import improves
from session.graph.ops.linear import Conv
from session.runtime.plan import Plan, PlannedParameter
from session.weights.matching import LoadReport

_TRIAL_SIDE = 768


def show_job(screen: Screen, job: Job) -> None:
    """What is about to run, what was assumed, and what looks unwise."""
    experiment, recipe, train = job.experiment, job.recipe, job.train.dataset
    shapes = job.graph.infer_shapes(job.session.config.data)
    sizes = {
        name: math.prod(shapes[name])
        for name, use in job.graph.parameters.items()
        if not use.is_statistic
    }
    to_train = f"{len(train):,} to train on, " if recipe.epochs else ""
    amounts = f"{to_train}{len(job.val.dataset):,} to validate, {job.task.describe(train)}"
    screen.say("Data", f"{nearby(str(experiment.data))}: {amounts}")
    screen.say("Labels", labels_text(train, job.val.dataset))
    screen.say("Model", f"{job.network.title}, {counted(sum(sizes.values()), 'weight')}")
    screen.say("Input", input_text(job.preprocessing))
    if job.loaded:
        _show_load(screen, job.loaded)
    if recipe.epochs:
        fixed = [name for name in job.session.config.fixed_params if name in sizes]
        share = f"{len(fixed)} of {len(sizes)} parameters, {sum(map(sizes.__getitem__, fixed)):,}"
        rules = (
            f"stem and {counted(int(r), 'block')}" if r.isdecimal() else r for r in recipe.freeze
        )
        screen.say("Fixed", f"{' '.join(rules)}: {share} weights" if fixed else "none")
        screen.say("Training", ", ".join(_training(job)))
    screen.note(*job.notes)
    if given := given_in_python(experiment):
        screen.note(
            f"The run folder cannot hold the {' and '.join(given)} given in Python, so only that "
            "program can repeat or resume the run. Its weights need nothing more."
        )
    screen.warn(*_warnings(job, shapes))


def show_outcome(screen: Screen, report: Report, recorder: Recorder) -> None:
    experiment, best = report.experiment, report.validation
    score, folder = recorder.score, recorder.folder
    screen.console.print()
    figure = f"{score} {result_text(score, best.results[score])}"
    if best.epoch:
        seconds = duration(sum(row["seconds"] for row in recorder.history))
        start = recorder.start[score] if recorder.start else None
        since = "" if start is None else f", from {result_text(score, start)} at the start"
        screen.say("Best", f"{figure} in epoch {best.epoch}{since}; {seconds} in all")
        if start is not None and not improves(best.results[score], start, score):
            screen.warn("No epoch beat the starting weights. Try more data or a lower --lr.")
    else:
        screen.say("Score", figure)
    show_estimate(screen, report)
    screen.say("Weights", str(folder.best))
    if experiment.save:
        last = recorder.history[-1]
        saved = f"{experiment.save}, the weights of the last epoch"
        if last["epoch"] != best.epoch:
            saved += f" ({score} {result_text(score, last[score])}), not those of the best"
        screen.say("Saved", saved)
    screen.say("Report", str(folder.report))


def show_estimate(screen: Screen, report: Report) -> None:
    """How far the score can be trusted, beside what it takes no model to get."""
    estimate = report.estimate
    screen.say("Verdict", estimate.sentence())
    if not estimate.beats_baseline:
        screen.warn(NO_BETTER)


def show_plan(screen: Screen, job: Job) -> None:
    """The long tables come first, so that the summary is what stays on the screen."""
    plan = job.session.plan(job.optimizer)
    layers = ([layer.name, layer.kind, by(layer.shape)] for layer in plan.layers)
    screen.table(["layer", "kind", "output"], layers, right={2})
    screen.console.print()
    headings = ["parameter", "shape", "from", "state"]
    parameters = [[p.name, by(p.shape), *_origin_and_state(job, p)] for p in plan.parameters]
    groups = job.optimizer.groups
    if any(group.lr_scale != 1 for group in groups.values()):
        headings.append("rate")
        for row, p in zip(parameters, plan.parameters, strict=True):
            is_trained = p.name in groups and not p.fixed
            row.append(f"{job.recipe.lr * groups[p.name].lr_scale:.2e}" if is_trained else "")
    screen.table(headings, parameters, right={1})
    screen.console.print()
    show_job(screen, job)
    _show_costs(screen, job, plan)


def _origin_and_state(job: Job, parameter: PlannedParameter) -> tuple[str, str]:
    origin = "weights" if job.loaded and parameter.name in job.loaded.loaded else parameter.source
    state = "adapts" if job.graph.parameters[parameter.name].is_statistic else "trained"
    return "checkpoint" if job.experiment.resume else origin, "fixed" if parameter.fixed else state


def _show_costs(screen: Screen, job: Job, plan: Plan) -> None:
    flops: Counter[str] = Counter()
    for kernel in plan.kernels:
        flops[kernel.phase] += kernel.flops
    phases = ", ".join(f"{scaled(n, 'FLOP')} {phase}" for phase, n in flops.items() if n)
    screen.say("A step", f"{scaled(plan.flops, 'FLOP')}: {phases}")
    plain = sum(kernel.reference for kernel in plan.kernels)
    screen.say("Kernels", f"{len(plan.kernels):,} calls a step, {plain:,} of them in plain NumPy")
    if job.experiment.frozen_dtype:
        screen.say("Device", plan.device)
    screen.say("Memory", f"{scaled(plan.peak_bytes, 'B')} at its peak")
    speed, epochs = _arithmetic_speed(), job.recipe.epochs
    validation = len(job.val.dataset) * flops["forward"] / job.recipe.batch_size / speed
    epoch = len(job.train.dataset) * plan.flops / job.recipe.batch_size / speed + validation
    estimate = (
        f"{duration(epoch)} an epoch, {duration(epochs * epoch)} for {counted(epochs, 'epoch')}"
    )
    if "body" in job.recipe.freeze and job.recipe.augment == "none":
        once = validation * (1 + len(job.train.dataset) / len(job.val.dataset))
        estimate = f"{duration(once)} for the body's one pass over the images"
    basis = f"at this processor's {scaled(speed, 'FLOP')}/s"
    screen.say("Time", f"roughly {estimate if epochs else duration(validation)}, {basis}")


def _arithmetic_speed() -> float:
    """FLOP a second in a matrix product, which convolutions come near, and needs no compiling."""
    matrix = np.ones((_TRIAL_SIDE, _TRIAL_SIDE), np.float32)
    return 2 * _TRIAL_SIDE**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))


def nearby(source: str) -> str:
    """A path inside the working folder, without that folder."""
    return source.removeprefix(f"{Path.cwd()}{os.sep}")


def _show_load(screen: Screen, report: LoadReport) -> None:
    others = {"skipped": report.skipped, "fresh": report.fresh, "unused": report.unused}
    counts = ", ".join(f"{len(names)} {what}" for what, names in others.items())
    screen.say("Start", f"{nearby(report.source)}: {len(report.loaded)} loaded, {counts}")
    for what in ("fresh", "unused"):
        if others[what]:
            screen.say("", f"{what}: {some_of(others[what])}")


def _training(job: Job) -> Iterator[str]:
    experiment, recipe = job.experiment, job.recipe
    head_first = f" ({experiment.head_epochs} for the head alone)" if experiment.head_epochs else ""
    yield counted(recipe.epochs, "epoch") + head_first
    times = f" x {experiment.accumulate}" if experiment.accumulate > 1 else ""
    yield f"batch {recipe.batch_size}{times}"
    course: str = recipe.schedule
    if isinstance(rate := job.optimizer.lr, FallingRate):
        course = f"x {rate.schedule.factor:g} every {counted(rate.schedule.step, 'update')}"
    yield f"{recipe.optimizer} at {recipe.lr:g} ({course})"
    if recipe.lr_scale:
        yield f"rates x {setting_text(recipe.lr_scale)}"
    if recipe.layer_decay != 1:
        yield f"layer decay {recipe.layer_decay:g}"
    yield f"augment {recipe.augment if isinstance(recipe.augment, str) else IN_PYTHON}"


def _warnings(job: Job, shapes: dict[str, tuple[int, ...]]) -> Iterator[str]:
    experiment, recipe = job.experiment, job.recipe
    if job.provenance.leak:
        yield job.provenance.leak
    if not recipe.epochs:
        if not job.starts_trained:
            yield "The score is mere chance, as no -p gives a trained head for these classes."
        return
    for node in job.graph.nodes:
        # A padded kernel is meant to slide, unlike one that stands in for a dense layer.
        if isinstance(node.op, Conv) and max(node.op.padding) and shapes[node.name][2:] == (1, 1):
            yield (
                f"The network shrinks a {by(job.preprocessing.size)} image to 1x1 by {node.name}, "
                "so its later layers see no layout. A larger --image-size learns more."
            )
            break
    updates_an_epoch = math.ceil(len(job.train) / experiment.accumulate)
    if recipe.schedule == "fei" and recipe.epochs > 1 and FEI_STEPS[-1] <= updates_an_epoch:
        yield (
            f"The schedule ends in the first epoch, at update {FEI_STEPS[-1]} of "
            f"{updates_an_epoch:,}. --schedule linear spreads it over the run."
        )
    if job.session.config.fixed_params and not experiment.pretrained:
        yield "--freeze fixes parameters that are random, as no -p names weights for them."
