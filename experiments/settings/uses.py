"""The settings of the commands that use what training left."""

from typing import Annotated, Literal, Self, get_args

from pydantic import PositiveInt, model_validator

from experiments.settings.flags import Settings, flag
from experiments.settings.model import (
    Context,
    FrozenDtype,
    Location,
    ModelSettings,
    Patterns,
    Source,
)


class TrainedModel(ModelSettings):
    weights: Source = flag(
        ...,
        "a .params, .pth or .safetensors file, a run folder or a hub name",
        "WEIGHTS",
        positional=True,
    )


class Prediction(TrainedModel):
    pictures: Annotated[tuple[Location, ...], Patterns] = flag(
        ..., "files, or folders to search", "PICTURE", nargs="+", positional=True
    )
    out: Location | None = flag(
        None, "a .csv file, or .npz for embeddings (default: a table on the terminal)", "FILE"
    )
    top: PositiveInt = flag(1, "how many classes to give for each picture", "K")
    doubt: bool = flag(
        False,
        "add a column that marks a picture as unsure, or unfamiliar: unlike those of training",
    )
    embeddings: bool = flag(False, "give the features that enter the head, not classes")
    skip_bad: bool = flag(False, "list unreadable pictures and go on without them")
    batch_size: PositiveInt = flag(32, "pictures in a batch", "N")
    context: Context = flag("auto", "the device", "DEVICE")
    frozen_dtype: FrozenDtype = flag(
        "float32", "or narrower, faster products on a CPU: auto, int8, int16 or bfloat16", "TYPE"
    )

    @model_validator(mode="after")
    def _check_out(self) -> Self:
        suffixes = (".csv", ".npz") if self.embeddings else (".csv",)
        if self.doubt and self.embeddings:
            raise ValueError("--doubt is for predictions, and not for --embeddings. Give one")
        if self.out is None and self.embeddings:
            raise ValueError("--embeddings needs --out, a .csv or .npz file")
        if self.out is not None and self.out.suffix.lower() not in suffixes:
            raise ValueError(f"--out {self.out} should end in {' or '.join(suffixes)}")
        return self


class Export(TrainedModel):
    out: Location = flag(..., "a .onnx, .safetensors or .params file", "FILE")

    @model_validator(mode="after")
    def _check_out(self) -> Self:
        if self.out.suffix.lower() not in (".onnx", ".safetensors", ".params"):
            raise ValueError(
                f"--out {self.out} should end in .onnx, .safetensors (for timm) or .params (for "
                "MXNet)"
            )
        return self


class Comparison(Settings):
    runs: Annotated[tuple[Location, ...], Patterns] = flag(
        ..., "run folders, or a folder of them", "RUN", nargs="+", positional=True
    )


CacheKind = Literal["data", "features", "kernels", "gpu"]


class CacheUpkeep(Settings):
    kinds: tuple[CacheKind, ...] = flag(
        (),
        f"any of {', '.join(get_args(CacheKind))} (default: all)",
        "KIND",
        nargs="*",
        positional=True,
    )
    clear: bool = flag(False, "remove them, but for those that a running process uses")
