"""What an audit found, as a value, a sentence and a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from experiments.runs.spreadsheet import write_csv
from experiments.terminal.text import counted
from experiments.training.excluding import names_of
from session.base.arrays import Array
from session.base.records import record
from session.data import Dataset

Problem = Literal["leak", "label", "duplicate", "outlier", "blank"]
#: The gravest first, each with what one case of it is called.
NOUNS: dict[Problem, str] = {
    "leak": "leak",
    "label": "doubtful label",
    "duplicate": "duplicate",
    "outlier": "outlier",
    "blank": "blank picture",
}


@record
class Pictures:
    """Both parts under one numbering, in which the training pictures come first.

    Attributes:
        is_held_out: The data came as one part, and `val` was split from it.
    """

    train: Dataset
    val: Dataset
    is_held_out: bool

    def __len__(self) -> int:
        return len(self.train) + len(self.val)

    def locate(self, index: int) -> tuple[Dataset, int]:
        count = len(self.train)
        return (self.train, index) if index < count else (self.val, index - count)

    def names(self) -> list[str]:
        return [name for names in names_of(self.train, self.val) for name in names]

    def label_text(self, index: int) -> str:
        part, place = self.locate(index)
        label = part.labels[place]
        if part.task == "tags":
            return ", ".join(part.classes[tag] for tag in label.nonzero()[0]) or "no tag"
        return str(part.classes[label]) if part.task == "classes" else f"{label:.6g}"


@record
class Finding:
    """`score` runs from 0 to 1, and is higher for worse. A copy has an `original`, which stays."""

    index: int
    problem: Problem
    score: float
    detail: str
    original: int | None = None


@record
class Audit:
    """`findings` go by problem, and then worst first.

    Attributes:
        is_copied: For each validation picture, whether a training picture is the same.
        is_whole: False if time ran out before all pictures were compared.
    """

    pictures: Pictures
    findings: Sequence[Finding]
    is_copied: Array
    is_whole: bool

    def of(self, problem: Problem) -> list[Finding]:
        return [finding for finding in self.findings if finding.problem == problem]

    def sentence(self) -> str:
        counts = ((len(self.of(problem)), noun) for problem, noun in NOUNS.items())
        found = ", ".join(counted(count, noun) for count, noun in counts if count)
        text = f"{found or 'nothing amiss'} among {counted(len(self.pictures), 'picture')}"
        return text if self.is_whole else f"{text}, before its time ran out"

    def write_table(self, path: Path) -> None:
        names = self.pictures.names()
        rows = ([names[f.index], f.problem, f"{f.score:.3f}", f.detail] for f in self.findings)
        write_csv(path, ["file", "problem", "score", "detail"], rows)
