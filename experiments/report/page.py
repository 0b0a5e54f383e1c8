"""`report.html`: one page that loads nothing and runs nothing."""

from pathlib import PurePath

from experiments.report import classes, numbers, tags
from experiments.report.charts import curves
from experiments.report.contents import Report, Rows
from experiments.report.frame import write_page
from experiments.report.markup import Markup, section, table, tag
from experiments.runs.folder import RunFolder
from experiments.settings.config_file import stored_settings
from experiments.settings.experiment import Experiment
from experiments.terminal.text import counted, duration, result_text, setting_text
from experiments.training.tasks import Task, task_of

_NAMES = {
    "acc": "accuracy",
    "f1": "mean F1",
    "ce": "cross-entropy",
    "map": "mean average precision",
    "r2": "R²",
    "mae": "mean absolute error",
}
_SECTIONS = {
    "classes": (classes.confusion_matrix, classes.scores_by_class, classes.worst_mistakes),
    "tags": (tags.scores_by_tag, tags.worst_mistakes),
    "number": (numbers.predicted_against_true, numbers.largest_errors),
}


def write_report(folder: RunFolder, report: Report) -> None:
    experiment, val, best, rows = report.experiment, report.val, report.validation, report.history
    model = report.model or PurePath(str(experiment.model or experiment.pretrained)).name
    data = PurePath(experiment.data).name if isinstance(experiment.data, str) else "a data set"
    *overviews, mistakes = _SECTIONS[str(val.task)]
    write_page(
        folder.report,
        f"{model} on {data}",
        *(tag("p", warning, class_="warning") for warning in report.warnings),
        _headline(report),
        *(tag("p", note) for note in report.notes),
        _curves(rows, task_of(val)) if rows and rows[-1]["epoch"] else "",
        tag("div", *(part(val, best) for part in overviews), class_="pair"),
        mistakes(val, best),
        *report.sections,
        tag("div", _epochs(rows) if rows else "", _settings(experiment), class_="pair"),
    )


def _headline(report: Report) -> Markup:
    val, best, task = report.val, report.validation, task_of(report.val)
    figures = {
        _NAMES[score.removeprefix("val_")]: result_text(score, best.results[score])
        for score in task.scores
    }
    figures["time"] = duration(report.seconds)
    weights = "The starting weights" if report.history else "The model"
    if best.epoch:
        last = report.history[-1]["epoch"]
        weights = f"Epoch {best.epoch} of {last}, the best by {report.experiment.best_by}"
    scope = f"{counted(len(val), 'validation image')} with {task.describe(val)}"
    tiles = (tag("div", tag("dt", name), tag("dd", value)) for name, value in figures.items())
    return tag("header", tag("p", f"{weights}, on {scope}."), tag("dl", *tiles))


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
