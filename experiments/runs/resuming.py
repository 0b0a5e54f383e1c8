"""The settings of a run that goes on: its own, with at most more epochs and `skip_bad`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from experiments.runs.fingerprint import starting_anew
from experiments.runs.folder import RunFolder
from experiments.settings.config_file import read_experiment
from experiments.settings.experiment import (
    AUTO,
    UNSTORED,
    Experiment,
    given_in_python,
    is_automatic,
)
from experiments.settings.flags import flag_name
from experiments.settings.resolving import split_patch_size, weights_named
from experiments.terminal.shell import command_line
from experiments.terminal.text import as_typed, setting_text
from session.errors import ConfigError, WeightsError
from zoo import catalog


def resumed(asked: Experiment, folder: RunFolder) -> Experiment:
    """The stored experiment. `asked` may repeat its settings, as the first command typed them."""
    if not folder.settings.is_file():
        raise ConfigError(f"{folder.path}: holds no run, as it has no {folder.settings.name}.")
    anew = starting_anew(folder.latest_weights())
    stored = read_experiment(folder.settings)
    needs_checkpoint = not (is_automatic(stored) or folder.checkpoint.exists())
    # One epoch's results are there before the first checkpoint is.
    if needs_checkpoint and (epochs := len(folder.read_metrics())) > 1:
        raise ConfigError(
            f"--resume: {folder.checkpoint} is gone, and starting again would overwrite the "
            f"results of {epochs} epochs. Put it back, or {anew}."
        )
    given = asked.model_dump(exclude_unset=True, exclude_none=True, exclude={"preset", *UNSTORED})
    minutes = given.pop("minutes", None) if is_automatic(stored) else None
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
    once["minutes"] = stored.minutes and (minutes or stored.minutes)  # a finished run has none
    once |= given_in_python(asked)
    return stored.model_copy(update=once | {"epochs": given.get("epochs", stored.epochs)})


def _agrees(name: str, given: Any, stored: Any) -> bool:
    if given == stored or stored is None:
        return bool(given == stored)
    match name:
        case "epochs":
            return bool(given > stored)
        case "frozen_dtype":
            return bool(given == "auto")
        case "model" if given.lower() in catalog.defaults():
            return bool(stored.startswith(given.lower()))
        case "model":
            return stored == given.lower() or _same_source(given, stored)
        case "pretrained":
            with suppress(WeightsError):  # the file may be gone, and a checkpoint does without it
                given = weights_named(given)
            return _same_source(given, stored)
        case "backbones":  # the run has put what it kept in the place of "auto"
            named = [source for source in given if source != AUTO]
            is_whole = AUTO in given or len(named) == len(stored)
            return is_whole and all(map(_same_backbone, named, stored))
        case "images":
            return len(given) == len(stored) and all(map(_same_source, given, stored))
    return name in ("data", "val", "exclude") and _same_source(given, stored)


def _same_backbone(given: str, stored: str) -> bool:
    (weights, patch_size), (own, own_size) = split_patch_size(given), split_patch_size(stored)
    return patch_size == own_size and _agrees("pretrained", weights, own)


def _same_source(given: str, stored: str) -> bool:
    return Path(given).resolve() == Path(stored).resolve()


def resuming_command(experiment: Experiment, folder: RunFolder) -> str:
    if given_in_python(experiment):
        return f"run the same Experiment with resume=True and out={str(folder.path)!r}"
    save = ["--save", str(experiment.save)] if experiment.save else []
    flags = command_line(["--resume", "--out", str(folder.path), *save])
    return f"{as_typed(f'python -m experiments.{experiment.preset}')} {flags}"
