"""Ridge regression on features, with what it says of each picture when that is left out.

With G = (K + penalty * I)^-1 for the kernel K, and a = G y, a fit without the pictures s errs on
them by G[s, s]^-1 a[s]. So one inverse gives the head, and an honest test of it.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from session.base.arrays import Array
from session.base.records import record

#: For each picture of a shard, all that are left out when it is, itself included.
Company = Sequence[NDArray[np.intp]]

_SHARD = 3000  # an inverse of this size takes about a second
_FIRST_PENALTY, _PENALTY_STEP, _MOST_STEPS = 0.3, 3.0, 6
_LEAST_TO_CHOOSE = 32  # on fewer pictures, chance would choose the penalty
_FLOOR = 0.05  # of the mean deviation, added to each: a feature that hardly varies is mostly noise
_INTERCEPT = 3.0  # a constant feature, so large that the penalty hardly shrinks it
_ALIKE = 0.7
_MOST_COMPANY = 16
_MOST_OF_A_CLASS = 0.75


@record
class Ridge:
    """outputs = ((features[:, columns] - mean) * scale) @ weight.T + bias.

    Attributes:
        alone: The outputs for each training picture, from a fit without it.
        apart: The same from a fit without its near-copies too.
    """

    columns: slice
    mean: Array
    scale: Array
    weight: Array
    bias: Array
    alone: Array
    apart: Array

    def outputs(self, features: Array) -> Array:
        standard = (features[:, self.columns] - self.mean) * self.scale
        return np.asarray(standard @ self.weight.T + self.bias)


def shards(count: int) -> list[slice]:
    """A large set is fitted in parts, whose heads are averaged. Each must be a fair sample."""
    edges = np.linspace(0, count, -(-count // _SHARD) + 1).astype(int).tolist()
    return [slice(start, stop) for start, stop in pairwise(edges)]


def floored(deviation: Array) -> Array:
    return np.asarray(deviation + _FLOOR * deviation.mean() + np.float32(1e-6))


def standardiser(features: Array, widths: Sequence[int]) -> tuple[Array, Array]:
    """The mean and scale with which all parts of a row weigh alike, and its norm is near 1."""
    sample = features[:_SHARD].astype(np.float32, copy=False)
    mean, deviation = sample.mean(axis=0), sample.std(axis=0)
    scales = []
    for part in np.split(deviation, np.cumsum(widths)[:-1]):
        divisor = floored(part)
        norm = np.sqrt(len(widths) * max(np.square(part / divisor).sum(), 1))
        scales.append(1 / (divisor * norm))
    return mean, np.concatenate(scales, dtype=np.float32)


def directions(features: Array, mean: Array, scale: Array) -> Array:
    """Standardised rows of length 1, whose products are the cosines between pictures."""
    rows = (features[:, : len(mean)] - mean) * scale
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12))


def near_copies(
    features: Array, widths: Sequence[int], classes: Array | None, groups: Array | None
) -> list[Company]:
    """For each shard: the pictures of the same group, or without groups the very similar ones.

    A class that is small keeps some of its pictures, or no fit could know it. Nor can the only
    group be left out, so that counts as none.
    """
    if groups is not None and np.ptp(groups):
        return [_groups_of(groups[shard]) for shard in shards(len(features))]
    mean, scale = standardiser(features[:, : sum(widths)], widths)
    companies: list[Company] = []
    for shard in shards(len(features)):
        rows = directions(features[shard], mean, scale)
        most = np.full(len(rows), _MOST_COMPANY)
        is_near = (likeness := rows @ rows.T) > _ALIKE
        if classes is not None:
            sizes = np.bincount(classes[shard])[classes[shard]]
            most = np.clip(sizes * _MOST_OF_A_CLASS, 1, most).astype(int)
        np.fill_diagonal(is_near, True)
        np.fill_diagonal(likeness, np.inf)
        near = (np.flatnonzero(row) for row in is_near)
        companies.append(
            [
                others[np.argsort(-likeness[index, others], kind="stable")[: most[index]]]
                for index, others in enumerate(near)
            ]
        )
    return companies


def _groups_of(groups: Array) -> Company:
    """The pictures of a group share one array, or large groups would fill the memory."""
    members = {group: np.flatnonzero(groups == group) for group in set(groups.tolist())}
    return [members[group] for group in groups.tolist()]


def fit_ridge(
    features: Array,
    columns: slice,
    widths: Sequence[int],
    targets: Array,
    companies: Sequence[Company] | None = None,
) -> Ridge:
    """The first shard chooses the penalty, by its errors on pictures that are left out."""
    mean, scale = standardiser(features[:, columns], widths)
    centre = targets.mean(axis=0)
    parts = shards(len(features))
    weight = np.zeros((targets.shape[1], len(mean)), np.float32)
    bias, errors = centre.astype(np.float64), np.empty((2, *targets.shape), np.float32)
    penalty = _FIRST_PENALTY if len(features) < _LEAST_TO_CHOOSE else None
    for number, shard in enumerate(parts):
        rows = (features[shard, columns] - mean) * scale
        kernel = (rows @ rows.T).astype(np.float64) + _INTERCEPT**2
        problem = _Problem(kernel, targets[shard] - centre, companies[number] if companies else ())
        fit = problem.solved(penalty) if penalty else problem.best()
        penalty, errors[:, shard] = fit.penalty, fit.errors
        weight += fit.dual.T.astype(np.float32) @ rows / len(parts)
        bias += _INTERCEPT**2 * fit.dual.sum(axis=0) / len(parts)
    alone, apart = targets - errors
    return Ridge(columns, mean, scale, weight, bias.astype(np.float32), alone, apart)


@record
class _Fit:
    penalty: float
    dual: Array
    errors: Array

    @property
    def loss(self) -> float:
        """New pictures may or may not have near-copies in training, so both errors count."""
        return float(np.square(self.errors).mean())


@record
class _Problem:
    kernel: Array
    targets: Array
    company: Company

    def solved(self, penalty: float) -> _Fit:
        inverse = np.linalg.inv(self.kernel + penalty * np.eye(len(self.kernel)))
        dual = inverse @ self.targets
        errors = np.stack([dual / inverse.diagonal()[:, None]] * 2)
        known: dict[bytes, Array] = {}  # all pictures of a group have the same company
        for index, others in enumerate(self.company):
            if len(others) > 1:
                members = np.sort(others)
                if (key := members.tobytes()) not in known:
                    known[key] = np.linalg.solve(inverse[members[:, None], members], dual[members])
                errors[1, index] = known[key][members.searchsorted(index)]
        return _Fit(penalty, dual, errors)

    def best(self) -> _Fit:
        """Walks downhill from a usual penalty."""
        best = first = self.solved(_FIRST_PENALTY)
        for step in (_PENALTY_STEP, 1 / _PENALTY_STEP):
            for _ in range(_MOST_STEPS):
                if (fit := self.solved(best.penalty * step)).loss >= best.loss:
                    break
                best = fit
            if best is not first:
                break
        return best
