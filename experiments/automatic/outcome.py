"""What the automatic recipe says before and after its search, on the screen and in the report."""

from collections.abc import Iterator

import numpy as np

from experiments.automatic.preparing import Start
from experiments.automatic.search import Search
from experiments.probing.opening import CANDIDATES
from experiments.report.contents import Report
from experiments.report.labels import labels_text
from experiments.report.markup import Markup, section, table
from experiments.report.summary import nearby, show_estimate
from experiments.runs.folder import RunFolder
from experiments.settings.experiment import AUTO
from experiments.settings.resolving import input_text
from experiments.terminal.screen import Screen
from experiments.terminal.text import counted, duration, result_text
from experiments.training.recording import Validation
from experiments.training.tasks import task_of
from session.base.patterns import some_of
from session.data import Dataset

_NOTEWORTHY_GAP = 0.03
_FEW_PICTURES = 5
_FEW_IN_ALL = 30
_UNEVEN = 10
_FEW_GROUPS = 5


def show_start(screen: Screen, start: Start) -> None:
    experiment, train = start.experiment, start.train
    amounts = f"{len(train):,} to train on, {len(start.val):,} to validate"
    screen.say(
        "Data", f"{nearby(str(experiment.data))}: {amounts}, {task_of(train).describe(train)}"
    )
    screen.say("Labels", labels_text(train, start.val))
    named = [nearby(source) for source in experiment.backbones or () if source != AUTO]
    plan = f"a head on {' and '.join(named or list(CANDIDATES)[:1])}"
    if AUTO in (experiment.backbones or ()):
        plan += ", then on further backbones where they pay"
    limit = f", in at most {duration(60 * experiment.minutes)}" if experiment.minutes else ""
    screen.say("Plan", f"{plan}{limit}; products in {experiment.frozen_dtype}")
    screen.say("Input", input_text(start.backbone.preprocessing))
    screen.note(*start.notes, *_class_notes(train, is_balanced=experiment.class_weights != "none"))
    screen.warn(*_data_warnings(train))


def report_of(search: Search, start: Start, folder: RunFolder, seconds: float) -> Report:
    scored = search.check.scored(search.val)
    order = scored[np.argsort(start.val_places[scored])]
    val, thresholds = search.val.subset(order), search.validation.thresholds
    return Report(
        search.experiment,
        val,
        Validation.of_outputs(search.val_outputs()[order], val, thresholds),
        weights=folder.best,
        seconds=seconds,
        learning_curve=search.learning_curve,
        model=" + ".join(member.backbone.title for member in search.members),
        warnings=list(_warnings(search, start)),
        notes=[*search.check.notes(search.val), *_given_up(search, start)],
        sections=[_steps(search)],
    )


def show_outcome(screen: Screen, search: Search, report: Report, folder: RunFolder) -> None:
    score = search.task.scores[0]
    screen.console.print()
    screen.say("Model", f"{report.model}, after {duration(report.seconds)}")
    screen.say("Estimate", f"{search.display.best}, on training pictures that were left out")
    figure = result_text(score, report.validation.results[score])
    pictures = counted(len(report.val), "picture")
    screen.say("Score", f"{score} {figure}, on {pictures} that chose nothing")
    show_estimate(screen, report)
    screen.note(*report.notes)
    screen.warn(*report.warnings)
    screen.say("Weights", str(folder.best))
    if search.experiment.save:
        screen.say("Saved", str(search.experiment.save))
    screen.say("Report", str(folder.report))


def _class_notes(train: Dataset, *, is_balanced: bool) -> Iterator[str]:
    if train.task != "classes":
        return
    counts = np.bincount(train.labels, minlength=len(train.classes))
    if few := [
        name for name, n in zip(train.classes, counts, strict=True) if 1 < n < _FEW_PICTURES
    ]:
        yield (
            f"With fewer than {_FEW_PICTURES} training pictures, these classes will often be "
            f"missed: {some_of(few)}."
        )
    least = counts[counts > 0].min()
    if counts.max() >= _UNEVEN * least and not is_balanced:
        yield (
            f"The commonest class has {counts.max() / least:.0f} times the pictures of the rarest. "
            "If rare classes matter as much, give --class-weights balanced."
        )


def _data_warnings(train: Dataset) -> Iterator[str]:
    if train.groups is not None:
        count = len(np.unique(train.groups))
        if count == 1:
            yield (
                "All training pictures are of one group, which cannot be left out. So the estimate "
                "says nothing of other groups, and is likely to be too high."
            )
        elif count < _FEW_GROUPS:
            yield (
                f"The training pictures are of only {count} groups. Leaving one out takes much "
                "away, so the estimate may be too low, and the model too cautious."
            )
    if train.task == "number" and len(train) >= _FEW_IN_ALL:
        squares = np.square(train.labels - train.labels.mean(dtype=np.float64))
        if squares[worst := int(squares.argmax())] > squares.sum() / 2:
            yield (
                f"{train.name_of(worst)}: its value, {train.labels[worst]:g}, is so far from the "
                "rest that it outweighs them all in the fit. If it is a mistake, mend it. If not, "
                "the values' logarithms may be easier to learn."
            )


def _given_up(search: Search, start: Start) -> Iterator[str]:
    """Only what the clock took comes back with more minutes."""
    used = len(search.train), len(search.val)
    parts = [
        f"{total - count:,} of the {total:,} {part} pictures"
        for part, count, total in zip(("training", "validation"), used, start.sizes, strict=True)
        if count < total
    ]
    parts += [s.source for s in search.steps if s.outcome in ("no time", "no room in memory")]
    if parts:
        advice = " A new run with more --minutes finds the work so far in the cache."
        yield (
            f"To keep to its limits, the run gave up {', and '.join(parts)}."
            + (advice if search.passes.was_short_of_time else "")
        )


def _warnings(search: Search, start: Start) -> Iterator[str]:
    leaks = list(search.check.warnings(search.val, search.val_outputs(), search.validation))
    yield from leaks
    if start.provenance.leak and not (leaks or start.provenance.is_held_out):
        yield start.provenance.leak  # the audit had no time, or saw only some of the pictures
    name = search.task.main
    alone, apart = (search.estimate(search.head, apart=apart) for apart in (False, True))
    if len(search.train) < _FEW_IN_ALL:
        yield f"An estimate from {len(search.train)} pictures is little more than a guess."
    elif alone - apart > _NOTEWORTHY_GAP and search.train.groups is None:
        yield (
            "Many training pictures are near-copies of each other, as several shots of one scene "
            f"are. Leaving out one at a time promises {result_text(name, alone)}, and leaving out "
            f"its near-copies too gives {result_text(name, apart)}. Pictures from other scenes may "
            "score lower still: more variety helps more than more shots."
        )


def _steps(search: Search) -> Markup:
    name = search.task.main
    rows = (
        [
            nearby(step.source),
            result_text(name, step.estimate),
            step.outcome,
            duration(step.seconds),
        ]
        for step in search.steps
    )
    caption = "Each estimate is of the whole model, on training pictures that were left out."
    return section(
        "What was tried", caption, table(["backbone", "estimate", "outcome", "time"], rows)
    )
