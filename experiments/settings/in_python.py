"""Settings that only a program can give: data sets and transforms. A file just marks them."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from pydantic import PlainSerializer, WrapValidator

from experiments.settings.model import Source

#: What is stored and shown in place of such a value.
IN_PYTHON = "(given in Python)"
Augmentation = Literal["none", "flip", "shift", "crop", "photo"]


def _or_dataset(value: Any, as_source: Callable[[Any], Any]) -> Any:
    if isinstance(value, str | os.PathLike):  # which spares `--help` the library's import
        return as_source(value)
    from session.data import Dataset

    return value if isinstance(value, Dataset) else as_source(value)


def _or_transforms(value: Any, as_preset: Callable[[Any], Any]) -> Any:
    if isinstance(value, str):
        return value if value == IN_PYTHON else as_preset(value)
    from session.data import Normalize

    steps = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(callable(step) and not isinstance(step, type) for step in steps):
        raise ValueError(
            "should be a preset, or transforms such as data.Flip() and functions (image, rng)"
        )
    if any(isinstance(step, Normalize) for step in steps):
        raise ValueError("should not normalise, as the model's own preprocessing comes after it")
    return steps or "none"


_Marked = PlainSerializer(lambda value: value if isinstance(value, str) else IN_PYTHON)

if TYPE_CHECKING:
    from collections.abc import Sequence

    from session.data import Dataset
    from session.data.transforms import Transform, TransformFunction

    Data: TypeAlias = str | Dataset
    Augment: TypeAlias = Augmentation | Sequence[Transform | TransformFunction]
else:
    Data = Annotated[Source, WrapValidator(_or_dataset), _Marked]
    Augment = Annotated[Augmentation, WrapValidator(_or_transforms), _Marked]
