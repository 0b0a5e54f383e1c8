"""Experiments as TOML: the files that users write, and each run's `experiment.toml`.

Keys are the fields of `Experiment`. They may be added, but every file that an earlier release wrote
must go on opening with its meaning.
"""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from experiments.settings.experiment import UNSTORED, Experiment
from experiments.settings.flags import validated
from session.errors import ConfigError, FormatError, did_you_mean
from session.formats.text import read_text

FORMAT_VERSION = 1
MAX_CONFIG_BYTES = 1 << 20
_LEADING = ("preset", "model", "pretrained", "data")


def read_experiment(path: Path, overrides: Mapping[str, Any] | None = None) -> Experiment:
    """The experiment in a file, with `overrides` on top."""
    overrides = overrides or {}
    stored = _read_settings(path)
    origins = {name: f"{path}: {name}" for name in stored if name not in overrides}
    return validated(Experiment, {**stored, **overrides}, origins)


def stored_settings(experiment: Experiment) -> dict[str, Any]:
    """What `experiment.toml` holds of an experiment."""
    settings = experiment.model_dump(exclude=set(UNSTORED), exclude_none=True)
    return {name: settings[name] for name in _LEADING if name in settings} | settings


def encode_experiment(experiment: Experiment) -> bytes:
    settings = {"format_version": FORMAT_VERSION, **stored_settings(experiment)}
    text = "".join(f"{name} = {_inline(value)}\n" for name, value in settings.items())
    heading = f"# To run this again: python -m experiments.{experiment.preset} --config THIS_FILE\n"
    try:
        return (heading + text).encode()
    except UnicodeEncodeError as error:
        line = error.object.split("\n")[error.object.count("\n", 0, error.start)]
        raise ConfigError(
            f"{line}: TOML cannot hold a name that is not UTF-8. Rename it."
        ) from None


def _inline(value: Any) -> str:
    """A value on one line. A [table] would swallow the keys that a user adds after it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(k)} = {_inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").removesuffix("\n")


def _read_settings(path: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in _parse(path).items():
        name = key.replace("-", "_")
        if name in settings:
            raise ConfigError(f"{path}: sets {name} twice. Remove one.")
        settings[name] = value
    is_stored = "format_version" in settings
    version = settings.pop("format_version", FORMAT_VERSION)
    if type(version) is not int or version < 1:
        raise FormatError(f"{path}: format_version is {version!r}: should be a number, such as 1.")
    if not settings:
        raise ConfigError(f"{path}: holds no settings.")
    if version > FORMAT_VERSION:
        raise FormatError(
            f"{path}: has format_version {version!r}, and this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade fei-session."
        )
    for name, value in settings.items():
        if name not in Experiment.model_fields:
            hint = did_you_mean(name, Experiment.model_fields)
            if isinstance(value, dict):
                hint = " Put settings at the top of the file, under no [heading]."
            raise ConfigError(f"{path}: {name!r} is not a setting.{hint}")
    if is_stored and "val_fraction" in settings:  # the first release had this one rule, unnamed
        settings.setdefault("split_by", "position")
    return settings


def _parse(path: Path) -> dict[str, Any]:
    if path.is_file() and path.stat().st_size > MAX_CONFIG_BYTES:
        raise FormatError(f"{path}: is too large for settings, at over {MAX_CONFIG_BYTES:,} bytes.")
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise FormatError(f"{path}: is nested too deeply to be settings.") from None
    except ValueError as error:
        raise FormatError(f"{path}: is not valid TOML: {error}.{_likely_cause(text)}") from None


def _likely_cause(text: str) -> str:
    if any(quote in text for quote in "\u201c\u201d\u2018\u2019"):
        return " Change its curly quotes to straight ones."
    if "\u00a0" in text:
        return " Change its non-breaking spaces to plain ones."
    if "\\" in text:
        return " Put a path with backslashes in single quotes."
    return ' Lines should look like lr = 0.01 and model = "resnet18".'
