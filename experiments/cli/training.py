"""The command line of the presets that train, with the flags that are not settings themselves."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, NonNegativeInt

from experiments.settings.experiment import Experiment, mnist_flag, run_flag
from experiments.settings.flags import flag_name, validated
from experiments.settings.model import Location, Source

#: The flags of MXNet's MNIST example that are other names for settings.
_ALIASES = {"network": "model", "data_dir": "data", "gpus": "context", "num_epochs": "epochs"}


def _as_context(gpus: str) -> str:
    if not re.fullmatch(r"[0-9]+(,[0-9]+)*", numbers := gpus.replace(" ", "")):
        raise ValueError("should be the numbers of GPUs, as in 0 or 0,1,2,3")
    return ",".join(f"gpu:{int(number)}" for number in numbers.split(","))


def _as_folder(source: str) -> str:
    return source.removesuffix("/") + "/" if "://" in source else source


class TrainingFlags(Experiment):
    config: Location | None = run_flag(
        None, "a TOML file of settings, which flags override", "FILE"
    )
    network: Source | None = mnist_flag("mlp (the default) or lenet; the same as -m", "NAME")
    data_dir: Annotated[Source, AfterValidator(_as_folder)] | None = mnist_flag(
        "the folder of the four idx files, which are downloaded if it has none; or a :// address",
        "DIR",
    )
    gpus: Annotated[str, AfterValidator(_as_context)] | None = mnist_flag(
        "the GPUs that share each batch, as in 0,1,2,3", "LIST"
    )
    num_epochs: NonNegativeInt | None = mnist_flag("the same as --epochs", "N")

    @classmethod
    def from_flags(cls, command: str, given: dict[str, Any]) -> Experiment:
        """The command names the preset."""
        from experiments.settings.config_file import read_experiment
        from session.errors import ConfigError

        given = given | {"preset": command}
        aliases = {name: given.pop(name) for name in _ALIASES if name in given}
        flags = validated(cls, aliases) if aliases else None  # its schema is slow to build
        for name in aliases:
            if (setting := _ALIASES[name]) in given:
                raise ConfigError(
                    f"{flag_name(name)} and {flag_name(setting)} set the same thing. Give one."
                )
            given[setting] = getattr(flags, name)
        if flags and flags.data_dir:
            given.setdefault("dataset", "auto")
        if (config := given.pop("config", None)) is not None:
            return read_experiment(Path(config), given)
        return validated(Experiment, given)
