"""What a run remembers of its data and settings, to know them again when it resumes."""

import json
from pathlib import Path
from typing import NamedTuple

from experiments.settings.experiment import UNSTORED, Experiment
from session.errors import ConfigError


class Fingerprint(NamedTuple):
    samples: int
    labels: int
    images: int

    def change_from(self, earlier: "Fingerprint") -> str | None:
        if self.samples != earlier.samples:
            return f"has {self.samples:,} samples, and had {earlier.samples:,}"
        if self.labels != earlier.labels:
            return "has other labels"
        return "has other images" if self.images != earlier.images else None


def lasting_settings(experiment: Experiment) -> dict[str, str]:
    """What a run must keep to its end, as text. Data may move, for it is known by its content."""
    free = {"epochs", "data", "images", "val", "exclude", "skip_bad", *UNSTORED}
    settings = experiment.model_dump(exclude=free)
    return {name: json.dumps(value, default=str) for name, value in settings.items()}


def changed_error(what: object, how: str, weights: Path | None) -> ConfigError:
    return ConfigError(
        f"--resume: {what} has changed since the run began{how}. Put it back, or "
        f"{starting_anew(weights)}."
    )


def starting_anew(weights: Path | None) -> str:
    return "start a new run" + (f" with -p {weights}" if weights else "")
