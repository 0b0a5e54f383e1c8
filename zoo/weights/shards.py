"""Weights that are split over several files, with an index that gives each array's file."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from session.base.arrays import Array
from session.base.patterns import some_of
from session.errors import FormatError
from session.formats.container import StoredFile, read_file
from session.formats.text import read_text

INDEX_SUFFIX = ".index.json"


class _Index(BaseModel):
    # Bare names, so that an index cannot lead out of its folder.
    weight_map: dict[str, Annotated[str, Field(pattern=r"^\w[\w.-]*$")]]


def shards_of(weights: Path) -> dict[str, list[str]]:
    """The keys in each file that an index names. Other weights have no shards."""
    if not weights.name.endswith(INDEX_SUFFIX):
        return {}
    try:
        index = _Index.model_validate_json(read_text(weights))
    except ValidationError as error:
        raise FormatError(
            f"{weights}: is not an index of shards, whose weight_map gives a file beside it for "
            f"each array: {error.errors()[0]['msg']}."
        ) from error
    shards: dict[str, list[str]] = {}
    for key, shard in index.weight_map.items():
        shards.setdefault(shard, []).append(key)
    return shards


def read_whole(weights: Path) -> StoredFile:
    """A file's arrays, or those of all the shards of an index."""
    if not weights.name.endswith(INDEX_SUFFIX):
        return read_file(weights)
    arrays: dict[str, Array] = {}
    for shard, keys in shards_of(weights).items():
        path = weights.with_name(shard)
        held = read_file(path).arrays
        if missing := [key for key in keys if key not in held]:
            raise FormatError(
                f"{path}: lacks {some_of(missing)}, which {weights.name} says it has. Get a fresh "
                "copy of the index and its shards."
            )
        arrays |= {key: held[key] for key in keys}
    return StoredFile(arrays, None)
