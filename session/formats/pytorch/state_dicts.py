"""Finding the weights among all that a training script saves."""

import logging
from collections.abc import Iterator
from typing import Any, TypeAlias

from session.errors import FormatError
from session.formats.pytorch.records import Call
from session.formats.pytorch.tensors import is_tensor

MAX_DEPTH = 8
# Averages come last, because early in training they are still close to the random start.
_USUAL_KEYS = (
    *("state_dict", "model_state_dict", "model_state", "model", "net", "module"),
    *("state_dict_ema", "model_ema", "ema"),
)
_OPTIMIZER_KEYS = {"param_groups", "momentum_buffer", "exp_avg", "square_avg"}

_Place: TypeAlias = tuple[str | int, ...]

logger = logging.getLogger(__name__)


def choose_state_dict(saved: Any, source: str) -> dict[str, Any]:
    """The tensors under the most usual key, or else the most numerous."""
    found = sorted(_state_dicts(saved, (), set()), key=lambda candidate: _rank(*candidate))
    if not found:
        raise FormatError(
            f"{source}: holds no dictionary of weights. Save one with "
            "torch.save(model.state_dict(), FILE)."
        )
    place, tensors = found[0]
    if not tensors:
        raise FormatError(
            f"{source}: holds a whole pickled model, which only its own code can rebuild. Where "
            "that is installed, save its weights: torch.save(model.state_dict(), FILE)."
        )
    # A tensor beside the weights, such as the best score, does not make their wrapper a rival.
    if others := [other for other, _ in found if other != place[: len(other)]]:
        logger.warning(
            "%s: the weights are read from %s, not from %s. For others, save them alone.",
            *(source, _spelled(place), " or ".join(map(_spelled, others[:4]))),
        )
    return tensors


def _state_dicts(
    value: Any, place: _Place, seen: set[int]
) -> Iterator[tuple[_Place, dict[str, Any]]]:
    """The tensors of each dictionary outside an optimizer's state, and none for a whole model."""
    items = value.items if isinstance(value, Call) else value
    if not isinstance(items, dict | list | tuple) or id(value) in seen or len(place) > MAX_DEPTH:
        return
    seen.add(id(value))
    if isinstance(value, Call) and isinstance(value.state, dict) and "_modules" in value.state:
        yield place, {}
    elif not isinstance(items, dict):
        for index, item in enumerate(items):
            yield from _state_dicts(item, (*place, index), seen)
    elif _OPTIMIZER_KEYS.isdisjoint(items):
        if tensors := {key: item for key, item in items.items() if is_tensor(key, item)}:
            yield place, tensors
        for key, item in items.items():
            if key not in tensors and "optimizer" not in key:
                yield from _state_dicts(item, (*place, key), seen)


def _rank(place: _Place, tensors: dict[str, Any]) -> tuple[int, int]:
    usual = (_USUAL_KEYS.index(key) for key in place if key in _USUAL_KEYS)
    return next(usual, len(_USUAL_KEYS)), -len(tensors)


def _spelled(place: _Place) -> str:
    return "".join(f"[{key!r}]" for key in place) or "the top level"
