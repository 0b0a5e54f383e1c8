"""All that training does differently for classes, for tags and for a number."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from experiments.settings.experiment import Experiment, Score
from experiments.settings.in_python import Augmentation
from experiments.terminal.text import counted
from experiments.training import losses
from experiments.training.thresholds import count_by_probability
from session import metrics
from session.base.arrays import Array
from session.base.records import record
from session.data import Dataset
from session.data.preprocessing import Fit
from session.errors import ConfigError
from zoo.assembly import Assembly
from zoo.defaults import Start


@record
class Task:
    """A kind of label.

    Attributes:
        title: What to call it in a sentence.
        describe: What a data set's labels are, in a few words.
        error: The result that is finite whenever the outputs are.
        scores: What judges a model. The first picks the best epoch unless the user names another.
        guess: What is kept of a batch's outputs for the report.
        has_thresholds: Whether `metric` counts by probability, from which they are chosen.
        fit: For a new head, where any part of a picture may decide its label.
        augment: In place of the augmentation that suits the pictures.
        suit: Changes the defaults of the network's family.
    """

    title: str
    describe: Callable[[Dataset], str]
    objective: Callable[[Assembly, Experiment, Dataset], losses.Objective]
    metric: metrics.Metric
    error: str
    scores: tuple[Score, ...]
    guess: Callable[[Array], Array]
    has_thresholds: bool = False
    fit: Fit | None = None
    augment: Augmentation | None = None
    suit: Callable[[Start], Start] = lambda start: start

    @property
    def main(self) -> str:
        """The first score, without its prefix."""
        return self.scores[0].removeprefix("val_")

    @property
    def results(self) -> tuple[str, ...]:
        """The keys of a line of `metrics.jsonl`, before its time."""
        both = (f"{part}_{name}" for part in ("train", "val") for name in (self.error, self.main))
        return tuple(dict.fromkeys(["epoch", *both, *self.scores, "lr"]))

    def best_by(self, asked: Score | None) -> Score:
        if asked not in (None, *self.scores):
            raise ConfigError(
                f"--best-by {asked} is no score of {self.title}. Give {' or '.join(self.scores)}."
            )
        return asked or self.scores[0]


def _for_a_number(start: Start) -> Start:
    """Unlike the cross-entropy's, this loss's gradient has no bound of its own.

    A head that learns alone has a tenth as far to go, as standard scores are that much smaller
    than logits.
    """
    start = replace(start, label_smoothing=0.0, clip_norm=start.clip_norm or 1.0)
    if start.freeze != "body":
        return start
    return replace(start, sgd_rate=start.sgd_rate / 10, adam_rate=start.adam_rate / 10)


TASKS = {
    "classes": Task(
        "classes",
        lambda data: counted(len(data.classes), "class"),
        losses.of_classes,
        metrics.CrossEntropy() + metrics.Accuracy() + metrics.F1(),
        error="ce",
        scores=("val_acc", "val_f1", "val_ce"),
        guess=lambda output: output.argmax(axis=1),
    ),
    "tags": Task(
        "tags",
        lambda data: counted(len(data.classes), "tag"),
        losses.of_tags,
        metrics.CrossEntropy()
        + metrics.AveragePrecision(skip_empty=True)
        + metrics.Custom(count_by_probability, name="counts"),
        error="ce",
        scores=("val_map", "val_f1", "val_ce"),
        guess=np.array,
        has_thresholds=True,
        fit="stretch",
        augment="flip",  # a crop may lose what a tag is for
        suit=lambda start: replace(start, label_smoothing=0.0),
    ),
    "number": Task(
        "a number",
        lambda data: f"the number {data.target}",
        losses.of_number,
        metrics.MAE() + metrics.R2(),
        error="mae",
        scores=("val_r2", "val_mae"),
        guess=lambda output: output.flatten(),
        fit="pad",
        augment="none",  # the number may be a size, a place, an angle or a brightness
        suit=_for_a_number,
    ),
}


def task_of(data: Dataset) -> Task:
    assert data.task is not None
    return TASKS[data.task]
