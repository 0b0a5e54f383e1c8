"""The settings that say what a model is and what it expects, which most commands share."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt

from experiments.settings.flags import Settings, flag
from experiments.terminal.shell import expanded

MOST_PIXELS_A_SIDE = 8192


def _listed(value: Any) -> Any:
    return (value,) if isinstance(value, str | int | float) else value


def _one_or_three(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(values) not in (1, 3):
        raise ValueError("should be three numbers, R G B, or one for all channels")
    return values


def _sides(value: Any) -> Any:
    sides = re.split(r"[xX,]", value) if isinstance(value, str) else _listed(value)
    if not isinstance(sides, list | tuple) or len(sides) not in (1, 2):
        raise ValueError("should be one side, as in 96, or height and width, as in 96x128")
    return (sides[0], sides[-1])


def _black_and_white(values: tuple[float, ...]) -> tuple[float, ...]:
    if values[0] >= values[1]:
        raise ValueError("should be black, then a greater value for white, as in 0 4095")
    return values


def _located(value: Any) -> Any:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(text, str) and (not text or "\0" in text):
        raise ValueError("should be a name or a path")
    # Unlike pathlib's, this one leaves a name such as "~backup" alone.
    return os.path.expanduser(text) if isinstance(text, str) else text  # noqa: PTH111


def _check_context(context: str) -> str:
    if not re.fullmatch(r"auto|(cpu|gpu)(:\d+)?(,(cpu|gpu)(:\d+)?)*", context.lower()):
        raise ValueError("should be auto, cpu, cpu:N, gpu or gpu:N")
    return context.lower()


def _with_matches(names: Any) -> Any:
    if not isinstance(names, list | tuple) or not all(isinstance(n, str | Path) for n in names):
        return names
    return [match for name in names for match in expanded(_located(name))]


Patterns = BeforeValidator(_with_matches)
OneOrMore = BeforeValidator(_listed)
Source = Annotated[str, BeforeValidator(_located)]
Location = Annotated[Path, BeforeValidator(_located)]
Context = Annotated[str, AfterValidator(_check_context)]
FrozenDtype = Literal["float32", "auto", "bfloat16", "int16", "int8"]
Dtype = Literal["float32", "bfloat16", "float16", "auto"]
_Side = Annotated[PositiveInt, Field(le=MOST_PIXELS_A_SIDE)]
_Size = Annotated[tuple[_Side, _Side], BeforeValidator(_sides)]
_Means = Annotated[tuple[float, ...], OneOrMore, AfterValidator(_one_or_three)]
_Deviations = Annotated[tuple[PositiveFloat, ...], OneOrMore, AfterValidator(_one_or_three)]
_Levels = Annotated[tuple[float, float], AfterValidator(_black_and_white)]

_input_flag = partial(flag, section="input (taken from the weights unless given)")


class ModelSettings(Settings):
    model: Source | None = flag(
        None,
        "a zoo name or a symbol JSON. resnet and resnext are families: the member that the "
        "weights fit (default: what the weights say they are)",
        "MODEL",
        short="-m",
    )
    image_size: _Size | None = _input_flag(None, "the model's input, as 96 or 96x128", "N")
    fit: Literal["crop", "stretch", "pad"] | None = _input_flag(
        None, "crop keeps a picture's centre; stretch and pad keep all of it", "HOW"
    )
    levels: _Levels | None = _input_flag(
        None, "black and white in pictures of more than 8 bits, as in 0 4095", "V", nargs=2
    )
    mean: _Means | None = _input_flag(None, "R G B, subtracted from pixels / 255", "M", nargs="+")
    std: _Deviations | None = _input_flag(
        None, "R G B, by which the result is divided", "S", nargs="+"
    )
    raw_pixels: bool | None = _input_flag(
        None, "pixels stay 0 to 255, as classic MXNet models expect"
    )
    bgr: bool | None = _input_flag(None, "the model takes blue, green, red")
