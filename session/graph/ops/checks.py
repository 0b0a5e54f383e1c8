"""Checks of attributes and shapes that several operators share."""

import math

from session.errors import GraphError
from session.graph.op import Op, Pair, Shape


def require_at_least(op: Op, least: int, **attributes: int | tuple[int, ...]) -> None:
    """Refuses attributes that are not whole numbers of `least` or more."""
    for name, value in attributes.items():
        numbers = value if isinstance(value, tuple) else (value,)
        if not all(type(number) is int and number >= least for number in numbers):
            raise GraphError(
                f"{op.kind}: {name} takes whole numbers of {least} or more, not {value!r}."
            )


def require_between(op: Op, low: float, high: float, **attributes: float) -> None:
    """Refuses attributes that are not finite numbers from `low` to `high`."""
    for name, value in attributes.items():
        if not (isinstance(value, int | float) and math.isfinite(value) and low <= value <= high):
            raise GraphError(
                f"{op.kind}: {name} must be a finite number from {low} to {high}, not {value!r}."
            )


def require_images(x: Shape) -> None:
    if len(x) != 4:
        raise GraphError(f"expected an input of shape (N, C, H, W), but got {x}.")


def require_channels(x: Shape) -> None:
    if len(x) < 2:
        raise GraphError(f"expected an input with a batch axis and at least one more, but got {x}.")


def checked_axis(axis: int, x: Shape) -> int:
    """`axis` counted from the front."""
    if not -len(x) <= axis < len(x):
        raise GraphError(f"an input of shape {x} has no axis {axis}.")
    return axis % len(x)


def window_counts(
    x: Shape, extent: Pair, stride: Pair, padding: Pair, *, round_up: bool = False
) -> Pair:
    """How many windows of size `extent` fit down and across the padded images."""
    room = [size + 2 * pad - span for size, pad, span in zip(x[2:], padding, extent, strict=True)]
    if min(room) < 0:
        raise GraphError(
            f"a window of {extent[0]}x{extent[1]} does not fit a map of {x[2]}x{x[3]} with padding "
            f"{padding}. Use larger images, or a network that shrinks them less."
        )
    rows, columns = (
        (spare + (step - 1 if round_up else 0)) // step + 1
        for spare, step in zip(room, stride, strict=True)
    )
    return rows, columns
