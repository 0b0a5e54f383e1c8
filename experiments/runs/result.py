"""What a finished run gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from experiments.settings.experiment import Experiment


@dataclass(frozen=True)
class Result:
    """What `run` did.

    Attributes:
        experiment: The settings, with every choice filled in.
        folder: The run folder; None after a dry run.
        history: The lines of `metrics.jsonl`.
    """

    experiment: Experiment
    folder: Path | None
    history: list[dict[str, Any]]
