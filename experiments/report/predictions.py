"""What the model said of each validation picture, as a table for a spreadsheet."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from experiments.runs.spreadsheet import tag_headings, write_csv
from experiments.training.recording import Validation
from session.data import Dataset
from session.formats.atomic import unless_in_use


def write_predictions(path: Path, val: Dataset, best: Validation) -> None:
    """The columns are those of `predict`, with the label before them and the outcome after."""
    lines = _LINES[str(val.task)](val, best)
    headings = ["file", *next(lines)]
    with unless_in_use():
        write_csv(path, headings, ([val.name_of(index), *line] for index, line in enumerate(lines)))


def _of_classes(val: Dataset, best: Validation) -> Iterator[list[str]]:
    yield ["label", "class", "probability", "correct"]
    for label, guess, confidence in zip(val.labels, best.guesses, best.confidences, strict=True):
        yield [
            val.classes[label],
            val.classes[guess],
            f"{confidence:.6f}",
            str(int(label == guess)),
        ]


def _of_tags(val: Dataset, best: Validation) -> Iterator[list[str]]:
    tags = np.array(val.classes, object)
    yield ["label", "tags", *tag_headings(tags, ("file", "label", "tags", "correct")), "correct"]
    for truth, probabilities in zip(val.labels > 0.5, best.guesses, strict=True):
        given = probabilities > best.thresholds
        chances = (f"{probability:.6f}" for probability in probabilities)
        is_right = np.array_equal(truth, given)
        yield [";".join(tags[truth]), ";".join(tags[given]), *chances, f"{is_right:d}"]


def _of_number(val: Dataset, best: Validation) -> Iterator[list[str]]:
    yield ["label", "value", "error"]
    for label, value in zip(val.labels, best.guesses, strict=True):
        yield [str(label), str(value), f"{value - label:.6g}"]


_LINES = {"classes": _of_classes, "tags": _of_tags, "number": _of_number}
