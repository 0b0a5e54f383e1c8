"""The layers that a file without a graph has after its network's body."""

import re
from collections.abc import Collection, Iterable
from string import digits

import numpy as np

from session.base.records import record
from zoo.family import Arrays, Naming

# What people call the head that they put on a backbone.
_USUAL_NAMES = ("fc", "head", "classifier")
_SLOTS = ("weight", "gamma", "bias", "beta", "mean", "var")


@record
class StoredHead:
    """A head's keys, layer by layer.

    Attributes:
        layer: Its name, if the head is one linear layer that reads the features. Of any other
            head the file does not tell what it computes, as activations leave no trace in it.
    """

    keys: tuple[str, ...] = ()
    layer: str | None = None


def stored_head(
    arrays: Arrays, body: Collection[str], naming: Naming, prefix: str, width: int
) -> StoredHead:
    """The head among those `arrays` that are not of the `body`, whose features have `width`."""
    usual, root = prefix + naming.head, naming.head.partition(".")[0].rstrip(digits)
    spare = [key for key in arrays if key not in body]
    keys = _under(spare, [prefix + root], naming.separator)
    if not keys:
        # A model of the user's own holds the body, and may do anything between that and its head.
        parts = prefix.split(".")
        owners = ["".join(f"{part}." for part in parts[:end]) for end in range(len(parts))]
        names = [owner + name for owner in owners for name in _USUAL_NAMES]
        return StoredHead(_in_order(_under(spare, names, "."), "."))

    layers = {key: _layer_and_slot(key, naming.separator)[0] for key in keys}
    if (weight := arrays.get(f"{usual}{naming.separator}weight")) is not None and weight.ndim == 2:
        # A numbered namesake that cannot read this layer's outputs is the head of another task.
        namesakes = [key for key in keys if "." not in layers[key].removeprefix(prefix)]
        if not any(arrays[key].shape[1:] == weight.shape[:1] for key in namesakes):
            keys = [key for key in keys if layers[key] == usual or key not in namesakes]
    layer, *others = {layers[key] for key in keys}
    shape = np.shape(arrays.get(f"{layer}{naming.separator}weight", ()))
    # A body may end in the same `Sequential`. If the head has moved in it, it was built anew.
    neighbours = _under(arrays.keys() & body, [prefix + root], naming.separator)
    has_moved = not layer.startswith(usual) and any(arrays[key].ndim == 2 for key in neighbours)
    reads_features = shape[1:] == (width,) or (layer == usual and len(shape) == 2)
    is_plain = reads_features and not (others or has_moved)
    return StoredHead(_in_order(keys, naming.separator), layer if is_plain else None)


def _under(keys: Iterable[str], names: Iterable[str], separator: str) -> list[str]:
    """Those of the layers with these names, which may end in a number, and of their parts."""
    start = re.compile(rf"({'|'.join(map(re.escape, names))})\d*{re.escape(separator)}")
    return list(filter(start.match, keys))


def _layer_and_slot(key: str, separator: str) -> tuple[str, str]:
    layer, _, slot = re.sub("(running|moving)_", "", key).rpartition(separator)
    return layer, slot


def _in_order(keys: Iterable[str], separator: str) -> tuple[str, ...]:
    def place(key: str) -> tuple[str, int]:
        layer, slot = _layer_and_slot(key, separator)
        by_number = re.sub(r"\d+", lambda number: number[0].zfill(9), layer)
        return by_number, _SLOTS.index(slot) if slot in _SLOTS else len(_SLOTS)

    return tuple(sorted(keys, key=place))
