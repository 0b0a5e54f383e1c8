"""Whether two miniatures show the same pixels, once one is turned, scaled and shifted.

Two pictures from one microscope or one conveyor belt share their layout, and so most of their
variance. Only copies also share the fine detail of every region, so that is what is compared.
"""

from functools import cache

import numpy as np

from session.base.arrays import Array
from session.base.records import record

SIDE = 64
_OUTLINE_SIDE = 12
OUTLINE_WIDTH = _OUTLINE_SIDE**2
#: The mismatch of pictures that have nothing in common.
UNRELATED = 1.0

# The search: the middle of one picture, against windows of the other.
_TEMPLATE_SIDE, _MIDDLE = 10, 0.6
_SCALES, _SHIFTS = (0.8, 0.9, 1.0, 1.11, 1.25), (-0.1, -0.05, 0.0, 0.05, 0.1)
_LEAST_CORRELATION = 0.7
_STEPS, _SETTLED = 4, 1e-3
_LEAST_OVERLAP = 0.65  # of each side
# The comparison.
_REGION, _MOST_POINTS, _LEAST_POINTS = 6, 48, 18
_NOISE = 1.0  # grey levels of detail, which compression adds or takes away
_LEAST_EVIDENCE = 0.05
_MOST_TINT = 12.0  # levels: the same shirt in another colour is another picture
_MARGINS = np.array([-0.47, 0.47], np.float32)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_PIXELS = (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE - 0.5


@record
class Miniature:
    """A picture stretched to (3, SIDE, SIDE) bytes, and the shorter side that it had."""

    pixels: Array
    resolution: int

    @property
    def grey(self) -> Array:
        return _grey(self.pixels)


def mismatch(first: Miniature, second: Miniature) -> float:
    """From 0 for the same detail everywhere, to about `UNRELATED`."""
    if np.array_equal(first.pixels, second.pixels):
        return 0.0
    one, other = first.grey, second.grey
    correlation, turn, placing = _search(one, other)
    if correlation < _LEAST_CORRELATION:
        return UNRELATED
    one = np.ascontiguousarray(_turned(one, turn))
    resolution = min(first.resolution, second.resolution, _MOST_POINTS)
    points = max(resolution - resolution % _REGION, _LEAST_POINTS)
    for count in (_LEAST_POINTS, points):
        if (refined := _refined(one, other, placing, count)) is None:
            return UNRELATED
        placing = refined

    here, spacing = _overlap(placing, _TEMPLATE_SIDE), 1 / _TEMPLATE_SIDE
    tint = _sampled(_turned(first.pixels, turn), here, spacing)
    tint -= _sampled(second.pixels, _moved(here, placing), spacing)
    if (tint - tint.mean(axis=0)).std() > _MOST_TINT:
        return UNRELATED
    return _detail_mismatch(one, other, placing, points)


def outline(miniature: Miniature) -> Array:
    """A row of length 1 that resizing, compression and mirrors leave nearly as it is."""
    grey = miniature.grey
    folded = grey + grey[::-1] + grey[:, ::-1] + grey[::-1, ::-1]
    quarter = np.stack([_grid(2 * _OUTLINE_SIDE)[:_OUTLINE_SIDE]] * 2)
    row = _detail(folded, quarter, 0.5 / _OUTLINE_SIDE).ravel()
    return np.asarray(row / max(np.linalg.norm(row), 1))


def _grey(pixels: Array) -> Array:
    return np.asarray((_LUMA @ pixels.reshape(3, -1)).reshape(SIDE, SIDE))


def _turned(image: Array, turn: int) -> Array:
    """One of the eight mirrors and quarter turns."""
    image = image.swapaxes(-1, -2) if turn & 4 else image
    return image[..., :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]


def _grid(count: int) -> Array:
    """Places along a side, which runs from -0.5 to 0.5."""
    return (np.arange(count, dtype=np.float32) + 0.5) / count - 0.5


def _weights(places: Array, spacing: Array | float) -> Array:
    """Gaussian weights of the pixels of a side for each of `places`, along a new last axis."""
    width = np.maximum(0.5 * np.asarray(spacing, np.float32), 0.5 / SIDE)
    distances = (places[..., None] - _PIXELS) / np.reshape(width, (*np.shape(width), 1, 1))
    weights = np.exp(-0.5 * np.minimum(np.square(distances), 40))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _sampled(image: Array, places: Array, spacing: Array | float) -> Array:
    """`places` holds those of the rows and those of the columns."""
    rows, columns = _weights(places, spacing)
    return np.asarray(rows @ image @ columns.T)


def _detail(image: Array, places: Array, spacing: Array | float) -> Array:
    return np.asarray(_sampled(image, places, spacing) - _sampled(image, places, 3 * spacing))


@cache
def _windows() -> tuple[Array, Array, Array]:
    """Along a side: each window's scale and shift, their weights, and those of the middle."""
    placings = np.array([(scale, shift) for scale in _SCALES for shift in _SHIFTS], np.float32)
    middle, spacing = _MIDDLE * _grid(_TEMPLATE_SIDE), _MIDDLE / _TEMPLATE_SIDE
    places = _moved(middle, placings)
    return placings, _weights(places, spacing * placings[:, 0]), _weights(middle, spacing)


def _search(one: Array, other: Array) -> tuple[float, int, Array]:
    """The best correlation, its turn of `one`, and its scale and shift along each side."""
    placings, windows, middle = _windows()
    template = middle @ (one - one.mean()) @ middle.T
    template -= template.mean()
    turns = np.stack([_turned(template, turn).ravel() for turn in range(8)], axis=1)
    columns = windows.reshape(-1, SIDE)
    views = (columns @ (other - other.mean()) @ columns.T).reshape(windows.shape[:2] * 2)
    views = views.swapaxes(1, 2).reshape(-1, template.size)
    spread = np.einsum("ij,ij->i", views, views) - views.sum(axis=1) ** 2 / template.size
    norms = np.sqrt(np.maximum(spread, 1e-3)) * max(np.linalg.norm(template), 1e-3)
    correlations = views @ turns / norms[:, None]
    # The middle of a round or regular thing fits about as well at any turn, and most have none.
    misfits = (1 - correlations) * np.array([0.5, *[1] * 7], np.float32)
    row, column, turn = np.unravel_index(misfits.argmin(), (len(placings), len(placings), 8))
    return float(correlations.max()), int(turn), placings[[row, column]]


def _moved(places: Array, placing: Array) -> Array:
    return np.asarray(placing[:, :1] * places + placing[:, 1:])


def _overlap(placing: Array, count: int) -> Array:
    """Places in the first picture that both show, clear of their edges."""
    edges = ((_MARGINS - placing[:, 1:]) / placing[:, :1]).clip(*_MARGINS)
    return np.asarray(edges.mean(axis=1, keepdims=True) + np.diff(edges) * _grid(count))


def _refined(one: Array, other: Array, placing: Array, count: int) -> Array | None:
    """Gauss-Newton steps, as Lucas and Kanade take them. None if they lead too far."""
    here = _overlap(placing, count)
    steps, wanted = here[:, 1] - here[:, 0], _sampled(one, here, 1 / count)
    down, across = np.gradient(wanted, *steps)
    slopes = [down * here[0, :, None], down, across * here[1], across, wanted, np.ones_like(wanted)]
    design = np.reshape(slopes, (len(slopes), -1)).astype(np.float64)
    solver = np.linalg.solve(design @ design.T + 1e-6 * np.eye(len(design)), design)
    for _ in range(_STEPS):
        found = _sampled(other, _moved(here, placing), placing[:, 0] / count)
        change = (solver @ (wanted - found).ravel())[:4].reshape(2, 2).astype(np.float32)
        placing = placing + placing[:, :1] * change
        scale, shift = placing.T
        shared = np.minimum(scale / 2 + shift, 0.5) + np.minimum(scale / 2 - shift, 0.5)
        if (shared < _LEAST_OVERLAP * np.maximum(scale, 1)).any():
            return None
        if np.abs(change).max() < _SETTLED:
            break
    return placing


def _detail_mismatch(one: Array, other: Array, placing: Array, count: int) -> float:
    """Every region that has any detail weighs the same, however strong that is."""
    here = _overlap(placing, count)
    ours = _detail(one, here, 1 / count)
    theirs = _detail(other, _moved(here, placing), placing[:, 0] / count)
    regions = np.stack([ours, theirs]).reshape(2, count // _REGION, _REGION, -1, _REGION)
    for axis in (2, 4):  # level and upright lines are frames, edges and grids: more layout
        regions -= regions.mean(axis=axis, keepdims=True)
    errors = np.square(regions[0] - regions[1]).mean(axis=(1, 3))
    energies = np.square(regions).sum(axis=0).mean(axis=(1, 3))
    weights = 1 / (energies + 2 * _NOISE**2)
    evidence = (weights * energies).mean()
    return float((weights * errors).mean() / evidence) if evidence > _LEAST_EVIDENCE else UNRELATED
