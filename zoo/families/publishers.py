"""What the families that come from PyTorch share in reading their publishers' files."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from session.base.patterns import guess_prefix
from session.data.preprocessing import Preprocessing
from session.data.resample import Interpolation
from session.errors import WeightsError
from session.graph.symbol import Graph
from session.layers import conv2d, variable
from zoo.family import IMAGENET, INPUT, Arrays, Clues, Naming

STEM = "features.0.conv"

_Record = TypeVar("_Record", bound=BaseModel)


def stems_in(arrays: Arrays, namings: Iterable[Naming]) -> Iterator[tuple[Naming, str, int]]:
    """Each naming under which the file has a `STEM`, its prefix, and the images' channels."""
    stem = Graph.of(conv2d(variable(INPUT), 1, 1, bias=False, name=STEM))
    filters = sorted((key for key in arrays if arrays[key].ndim == 4), key=len)
    for naming in namings:
        (key,) = naming.table(stem).values()
        if (prefix := guess_prefix(filters, [key])) + key in filters:
            yield naming, prefix, arrays[prefix + key].shape[1]


def depthwise_count(arrays: Arrays, prefix: str, channels: int) -> int:
    """How many blocks a file seems to have, which spares building the members that have not."""
    shapes = (array.shape for key, array in arrays.items() if key.startswith(prefix))
    is_grey = channels == 1  # The stem's filters then look depthwise too.
    return sum(len(shape) == 4 and shape[1] == 1 for shape in shapes) - is_grey


def imagenet_input(
    side: int, resized: float, interpolation: Interpolation = "bicubic"
) -> Preprocessing:
    """The middle `side` pixels of a picture scaled to `resized`, in ImageNet's colours."""
    mean, std = IMAGENET
    return Preprocessing(
        (side, side), mean=mean, std=std, crop_fraction=side / resized, interpolation=interpolation
    )


def checked(model: type[_Record], clues: Clues) -> _Record:
    """The settings of a config.json that `model` asks for."""
    try:
        return model.model_validate(clues.config)
    except ValidationError as error:
        problem = error.errors()[0]
        raise WeightsError(
            f"{clues.source}: its config.json has a bad {problem['loc'][0]}. {problem['msg']}."
        ) from error
