"""`report.html`: one page that loads nothing and runs nothing."""

from collections.abc import Callable, Sequence
from pathlib import PurePath

from experiments.report import classes, numbers, tags
from experiments.report.charts import curves
from experiments.report.contents import Report, Rows
from experiments.report.estimates import NO_BETTER
from experiments.report.frame import write_page
from experiments.report.looking import where_it_looked
from experiments.report.markup import Markup, section, table, tag, tiles
from experiments.report.mistakes import Mistake
from experiments.report.more_pictures import more_pictures
from experiments.report.predictions import write_predictions
from experiments.report.tradeoffs import by_threshold, by_threshold_of_each_tag, leaving_to_a_person
from experiments.runs.folder import RunFolder
from experiments.settings.config_file import stored_settings
from experiments.settings.experiment import Experiment
from experiments.terminal.text import counted, duration, result_text, setting_text
from experiments.training.recording import Validation
from experiments.training.tasks import Task, task_of
from session.base.records import record
from session.data import Dataset

_NAMES = {
    "acc": "accuracy",
    "f1": "mean F1",
    "ce": "cross-entropy",
    "map": "mean average precision",
    "r2": "R²",
    "mae": "mean absolute error",
}

_Part = Callable[[Dataset, Validation], Markup]


@record
class _Parts:
    """A task's own parts of the page, from the top."""

    outlook: Sequence[_Part]
    details: Sequence[_Part]
    mistakes: Callable[[Dataset, Validation], Sequence[Mistake]]
    gallery: _Part


_PARTS = {
    "classes": _Parts(
        (by_threshold, leaving_to_a_person),
        (classes.confusion_matrix, classes.scores_by_class),
        classes.mistakes,
        classes.worst_mistakes,
    ),
    "tags": _Parts(
        (by_threshold, leaving_to_a_person),
        (by_threshold_of_each_tag, tags.scores_by_tag),
        tags.mistakes,
        tags.worst_mistakes,
    ),
    "number": _Parts(
        (numbers.predicted_against_true,), (), numbers.mistakes, numbers.largest_errors
    ),
}


def write_report(folder: RunFolder, report: Report) -> None:
    """Writes the page, and each validation picture's prediction beside it."""
    experiment, val, best, rows = report.experiment, report.val, report.validation, report.history
    write_predictions(folder.predictions, val, best)
    model = report.model or PurePath(str(experiment.model or experiment.pretrained)).name
    data = PurePath(experiment.data).name if isinstance(experiment.data, str) else "a data set"
    doubts = [*report.warnings, *([] if report.estimate.beats_baseline else [NO_BETTER])]
    parts = _PARTS[str(val.task)]
    outlook = [*(part(val, best) for part in parts.outlook), more_pictures(report)]
    write_page(
        folder.report,
        f"{model} on {data}",
        *(tag("p", doubt, class_="warning") for doubt in doubts),
        _headline(report),
        *(tag("p", note, class_="note") for note in report.notes),
        tag("div", *outlook, class_="columns"),
        tag("div", *(part(val, best) for part in parts.details), class_="pair"),
        where_it_looked(report, parts.mistakes(val, best)),
        parts.gallery(val, best),
        *report.sections,
        _curves(rows, task_of(val)) if rows and rows[-1]["epoch"] else "",
        tag("div", _epochs(rows) if rows else "", _settings(experiment), class_="pair"),
    )


def _headline(report: Report) -> Markup:
    val, best, estimate = report.val, report.validation, report.estimate
    task = task_of(val)
    first, *others = (
        [_NAMES[score.removeprefix("val_")], result_text(score, best.results[score])]
        for score in task.scores
    )
    figures = [
        [*first, estimate.interval_text()],
        [
            "without a model",
            result_text(estimate.name, estimate.baseline),
            estimate.baseline_text(),
        ],
        *others,
        ["time", duration(report.seconds)],
    ]
    weights, caveat = "The starting weights" if report.history else "The model", ""
    if best.epoch:
        last = report.history[-1]["epoch"]
        weights = f"Epoch {best.epoch} of {last}, the best by {report.experiment.best_by}"
        caveat = " Those also picked the epoch, which flatters a little." if last > 1 else ""
    scope = f"{counted(len(val), 'validation image')} with {task.describe(val)}"
    return tag("header", tag("p", f"{weights}, on {scope}.{caveat}"), tiles(figures))


def _curves(rows: Rows, task: Task) -> Markup:
    def of_both(name: str) -> Markup:
        title = _NAMES[name][0].upper() + _NAMES[name][1:]
        return curves(title, rows, {f"train_{name}": "training", f"val_{name}": "validation"})

    return tag(
        "section",
        of_both(task.main),
        of_both(task.error),
        curves("Learning rate at each epoch's end", rows, {"lr": ""}),
        class_="curves",
    )


def _epochs(rows: Rows) -> Markup:
    names = list(rows[-1])
    cells = ([result_text(name, row.get(name)) for name in names] for row in rows)
    return section("Epochs", "", table(names, cells, class_="numbers"))


def _settings(experiment: Experiment) -> Markup:
    cells = ([name, setting_text(value)] for name, value in stored_settings(experiment).items())
    return section("Settings", "", table(["setting", "value"], cells))
