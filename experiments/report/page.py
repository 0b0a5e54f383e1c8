"""`report.html`: one page that loads nothing and runs nothing."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path, PurePath

from experiments.report import classes, numbers, tags
from experiments.report.charts import curves
from experiments.report.markup import Markup, section, table, tag
from experiments.settings.config_file import stored_settings
from experiments.settings.experiment import Experiment
from experiments.terminal.text import counted, duration, result_text, setting_text
from experiments.training.recording import Validation
from experiments.training.tasks import Task, task_of
from session.data import Dataset
from session.formats.atomic import atomic_write

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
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

Rows = Sequence[Mapping[str, float]]


def write_report(
    path: Path,
    experiment: Experiment,
    rows: Rows,
    val: Dataset,
    best: Validation,
    warning: str | None = None,
) -> None:
    """`rows` are the epochs' results, after those of the starting weights if they were scored.

    `warning` is a reason to doubt the scores.
    """
    model = experiment.model or experiment.pretrained
    data = PurePath(experiment.data).name if isinstance(experiment.data, str) else "a data set"
    title = f"{PurePath(str(model)).name} on {data}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", title),
        tag("style", Markup(files("experiments.report").joinpath("style.css").read_text("utf-8"))),
    )
    *overviews, mistakes = _SECTIONS[str(val.task)]
    body = tag(
        "body",
        tag("h1", title),
        tag("p", warning, class_="warning") if warning else "",
        _headline(experiment, rows, val, best),
        _curves(rows, task_of(val)) if rows[-1]["epoch"] else "",
        tag("div", *(part(val, best) for part in overviews), class_="pair"),
        mistakes(val, best),
        tag("div", _epochs(rows), _settings(experiment), class_="pair"),
    )
    with atomic_write(path) as stream:
        stream.write(f"<!doctype html>\n{tag('html', head, body, lang='en')}\n".encode())


def _headline(experiment: Experiment, rows: Rows, val: Dataset, best: Validation) -> Markup:
    task = task_of(val)
    figures = {
        _NAMES[score.removeprefix("val_")]: result_text(score, best.results[score])
        for score in task.scores
    }
    figures["time"] = duration(sum(row["seconds"] for row in rows))
    weights = "The starting weights"
    if best.epoch:
        weights = f"Epoch {best.epoch} of {rows[-1]['epoch']}, the best by {experiment.best_by}"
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
