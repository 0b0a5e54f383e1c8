"""The flags of MXNet's MNIST example that are other names for shared settings."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, NonNegativeInt

from experiments.settings.experiment import MXNET_SECTION, ExperimentFlags
from experiments.settings.flags import flag, flag_name, validated
from experiments.settings.model import Source

_SHARED = {"network": "model", "data_dir": "data", "gpus": "context", "num_epochs": "epochs"}


def _as_context(gpus: str) -> str:
    if not re.fullmatch(r"[0-9]+(,[0-9]+)*", numbers := gpus.replace(" ", "")):
        raise ValueError("should be the numbers of GPUs, as in 0 or 0,1,2,3")
    return ",".join(f"gpu:{int(number)}" for number in numbers.split(","))


def _as_folder(source: str) -> str:
    return source.removesuffix("/") + "/" if "://" in source else source


class MnistFlags(ExperimentFlags):
    network: Source | None = flag(
        None, "mlp (the default) or lenet; the same as -m", "NAME", section=MXNET_SECTION
    )
    data_dir: Annotated[Source, AfterValidator(_as_folder)] | None = flag(
        None,
        "the folder of the four idx files, which are downloaded if it has none; or a :// address",
        "DIR",
        section=MXNET_SECTION,
    )
    gpus: Annotated[str, AfterValidator(_as_context)] | None = flag(
        None, "the GPUs that share each batch, as in 0,1,2,3", "LIST", section=MXNET_SECTION
    )
    num_epochs: NonNegativeInt | None = flag(
        None, "the same as --epochs", "N", section=MXNET_SECTION
    )

    @classmethod
    def settings_of(cls, given: dict[str, Any]) -> dict[str, Any]:
        from session.errors import ConfigError  # slow to import, so after --help

        own = {name: value for name, value in given.items() if name in _SHARED}
        flags = validated(cls, own)
        settings = {name: value for name, value in given.items() if name not in own}
        for name in own:
            if (shared := _SHARED[name]) in settings:
                raise ConfigError(
                    f"{flag_name(name)} and {flag_name(shared)} set the same thing. Give one."
                )
            settings[shared] = getattr(flags, name)
        return {"dataset": "auto"} | settings if flags.data_dir else settings
