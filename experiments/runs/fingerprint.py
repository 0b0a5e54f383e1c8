"""What a run remembers of its data and settings, to know them again when it resumes."""

import json
from collections.abc import Mapping
from typing import NamedTuple, Self

from experiments.runs.folder import RunFolder
from experiments.settings.experiment import UNSTORED, Experiment
from session.data import Loader
from session.data.loader import checksums
from session.errors import ConfigError


class Fingerprint(NamedTuple):
    samples: int
    labels: int
    images: int

    @classmethod
    def of(cls, loader: Loader) -> Self:
        return cls(*checksums(loader))

    def change_from(self, earlier: "Fingerprint") -> str | None:
        if self.samples != earlier.samples:
            return f"has {self.samples:,} samples, and had {earlier.samples:,}"
        if self.labels != earlier.labels:
            return "has other labels"
        return "has other images" if self.images != earlier.images else None


def lasting_settings(experiment: Experiment) -> dict[str, str]:
    """What a run must keep to its end, as text. Data may move, for it is known by its content."""
    settings = experiment.model_dump(exclude={"epochs", "data", *UNSTORED})
    return {name: json.dumps(value, default=str) for name, value in settings.items()}


def require_unedited(now: Mapping[str, str], began: Mapping[str, str], folder: RunFolder) -> None:
    """Compares two `lasting_settings`."""
    if edits := [f"{n} is {now[n]}, and was {x}" for n, x in began.items() if now.get(n, x) != x]:
        raise ConfigError(
            f"--resume: {folder.settings} has changed since the run began: {'; '.join(edits)}. "
            f"Put it back, or start a new run with -p {folder.last}."
        )
