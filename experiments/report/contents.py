"""What a report is made from."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from experiments.report.estimates import Estimate, estimate_of
from experiments.report.markup import Markup
from experiments.settings.experiment import Experiment
from experiments.training.recording import Validation
from session.base.records import record
from session.data import Dataset

Rows = Sequence[Mapping[str, float]]


@record
class Report:
    """A model's validation, and what else is known of the run that made it.

    Attributes:
        weights: The file of the model that `validation` judged, to see where it looks. None
            after a run that was cut short, which should not be kept waiting.
        seconds: What the run took.
        history: The epochs' results, after those of the starting weights if they were scored.
        learning_curve: Numbers of training pictures, rising, each with the task's first score.
        model: What to call the model, where the experiment's `-m` or `-p` does not say.
        warnings: Reasons to doubt the scores.
        notes: Sentences that go under the scores.
        sections: Further parts of the page, which go before the settings.
    """

    experiment: Experiment
    val: Dataset
    validation: Validation
    weights: Path | None
    seconds: float
    history: Rows = ()
    learning_curve: Sequence[tuple[int, float]] = ()
    model: str | None = None
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    sections: Sequence[Markup] = ()

    @cached_property
    def estimate(self) -> Estimate:
        return estimate_of(self.val, self.validation)
