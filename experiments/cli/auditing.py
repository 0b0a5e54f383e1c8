"""The flags of `audit`, most of which are those of `finetune`."""

from typing import Annotated, Any

from pydantic import create_model

from experiments.settings.experiment import Experiment
from experiments.settings.flags import Settings, flag, validated
from experiments.settings.model import Location, OneOrMore, Source

_SHARED = (
    *("task", "label", "images", "val", "group", "limit", "val_fraction", "split_by", "skip_bad"),
    *("exclude", "image_size", "fit", "levels", "context", "frozen_dtype"),
)


class _OwnFlags(Settings):
    data: Source = flag(..., "a folder, file or URL, in any form that finetune takes", "D")
    out: Location = flag(..., "the folder for audit.html and audit.csv", "DIR")
    backbones: Annotated[tuple[Source, ...], OneOrMore] | None = flag(
        None,
        "the weights whose features are compared, in any form that finetune takes; of several, the "
        "first (default: the automatic recipe's first)",
        "WEIGHTS",
        nargs="+",
    )

    @classmethod
    def from_flags(cls, command: str, given: dict[str, Any]) -> Experiment:
        return validated(Experiment, given)


_fields: dict[str, Any] = {
    name: (Experiment.model_fields[name].annotation, Experiment.model_fields[name])
    for name in _SHARED
}
AuditFlags = create_model("AuditFlags", __base__=_OwnFlags, **_fields)
