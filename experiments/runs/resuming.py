"""The settings of a run that goes on: its own, with at most more epochs and `skip_bad`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from experiments.runs.fingerprint import starting_anew
from experiments.runs.folder import RunFolder
from experiments.settings.config_file import read_experiment
from experiments.settings.experiment import UNSTORED, Experiment, given_in_python
from experiments.settings.flags import flag_name
from experiments.settings.resolving import weights_named
from experiments.terminal.text import setting_text
from session.errors import ConfigError, WeightsError
from zoo import catalog


def resumed(asked: Experiment, folder: RunFolder) -> Experiment:
    """The stored experiment. `asked` may repeat its settings, as the first command typed them."""
    if not folder.settings.is_file():
        raise ConfigError(f"{folder.path}: holds no run, as it has no {folder.settings.name}.")
    anew = starting_anew(folder.latest_weights())
    # One epoch's results are there before the first checkpoint is.
    if not folder.checkpoint.exists() and (epochs := len(folder.read_metrics())) > 1:
        raise ConfigError(
            f"--resume: {folder.checkpoint} is gone, and starting again would overwrite the "
            f"results of {epochs} epochs. Put it back, or {anew}."
        )
    stored = read_experiment(folder.settings)
    given = asked.model_dump(exclude_unset=True, exclude_none=True, exclude={"preset", *UNSTORED})
    changes = [
        f"{flag_name(name)} is {setting_text(value)}, and the run has "
        + setting_text(getattr(stored, name))
        for name, value in given.items()
        if name != "skip_bad" and not _agrees(name, value, getattr(stored, name))
    ]
    if changes:
        raise ConfigError(
            f"--resume goes on with the run's own settings, and only --epochs may grow: "
            f"{'; '.join(changes)}. For other settings, {anew}."
        )
    once = {name: getattr(asked, name) for name in UNSTORED}
    once["skip_bad"] = asked.skip_bad or stored.skip_bad
    once |= given_in_python(asked)
    return stored.model_copy(update=once | {"epochs": given.get("epochs", stored.epochs)})


def _agrees(name: str, given: Any, stored: Any) -> bool:
    if given == stored or stored is None:
        return bool(given == stored)
    match name:
        case "epochs":
            return bool(given > stored)
        case "model" if given.lower() in catalog.defaults():
            return bool(stored.startswith(given.lower()))
        case "model":
            return stored == given.lower() or _same_source(given, stored)
        case "pretrained":
            with suppress(WeightsError):  # the file may be gone, and a checkpoint does without it
                given = weights_named(given)
            return _same_source(given, stored)
        case "images":
            return len(given) == len(stored) and all(map(_same_source, given, stored))
    return name in ("data", "val") and _same_source(given, stored)


def _same_source(given: str, stored: str) -> bool:
    return Path(given).resolve() == Path(stored).resolve()
