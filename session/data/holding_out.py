"""Which samples are held out, decided by their content so that each keeps its side.

Copies of a picture, and the samples of a group, form a unit. A unit draws a number from its mark or
its group's number, and is held out if that is below the fraction. No other unit has a say in this,
except where chance would leave the share far off, or a class out of a part.
"""

import numpy as np
from numpy.typing import NDArray

from session.base.records import record
from session.data.draws import Purpose, uniform
from session.data.marks import Marks
from session.errors import DataError

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Among fewer units than this, chance needs correcting so often that it is no steadier than exact
# shares, so each class gives its exact share.
_LEAST_FOR_CHANCE = 32
# How far the held-out part may be from the size asked for, as a share of that size.
_LEEWAY = 0.5
# So many copies that are so much of their class are parted, or the class could not be scored.
_MANY_COPIES, _MOST_OF_A_CLASS = 5, 0.9


@record
class _Units:
    """Numbered in the order of their draws. `of_class` lists the units that have each class."""

    draws: NDArray[np.float64]
    sizes: Numbers
    strata: Numbers
    of_class: list[Numbers]
    barred: Mask


def hold_out(
    marks: Marks,
    labels: NDArray[np.generic] | None,
    groups: Numbers | None,
    barred: Mask,
    fraction: float,
    seed: int,
) -> Mask:
    """A mask of the held-out samples. `labels` has class numbers, or a row of tags for each sample.

    `barred` samples are not held out, unless no others could be.
    """
    strata = labels.astype(np.int64) if labels is not None and labels.ndim == 1 else 0 * marks
    keys = _unit_keys(_parting_copies(marks, strata), groups)
    if len(np.unique(keys)) < 2:  # nothing but copies
        keys = _unit_keys(marks + np.arange(len(marks)), groups)
    draws = uniform((Purpose.SPLIT, seed), keys, 1)[:, 0]
    draws, first, unit_of = np.unique(draws, return_index=True, return_inverse=True)
    if len(draws) < 2:
        raise DataError("split: all samples are in one group, which cannot be split.")
    is_barred = np.bincount(unit_of, barred) > 0
    units = _Units(
        draws=draws,
        sizes=np.bincount(unit_of),
        strata=strata[first],
        of_class=[] if labels is None else _units_by_class(labels, unit_of),
        barred=is_barred & ~is_barred.all(),
    )
    wanted = fraction * len(marks)
    if len(draws) < _LEAST_FOR_CHANCE:
        held = _exact_shares(units, fraction, wanted)
    else:
        held = _by_chance(units, fraction, wanted)
    _show_every_class(units, held, (1 + _LEEWAY) * wanted)
    return held[unit_of]


def _parting_copies(marks: Marks, strata: Numbers) -> Marks:
    """`marks`, made to differ where a class is little else than copies of one picture."""
    _, kinds = np.unique(marks, return_inverse=True)
    _, pairs, counts = np.unique(
        kinds * (strata.max() + 1) + strata, return_inverse=True, return_counts=True
    )
    least = np.maximum(_MOST_OF_A_CLASS * np.bincount(strata)[strata], _MANY_COPIES)
    return np.where(counts[pairs] >= least, marks + np.arange(len(marks)), marks)


def _unit_keys(marks: Marks, groups: Numbers | None) -> Numbers:
    """For each sample, its mark or its group. A copy in two groups joins them under the lower."""
    if groups is None:
        return marks
    ties = [np.unique(each, return_inverse=True)[1] for each in (marks, groups)]
    keys, earlier = groups, None
    while earlier is None or (keys != earlier).any():
        earlier = keys
        for tie in ties:
            lowest = np.full(len(keys), keys.max())
            np.minimum.at(lowest, tie, keys)
            keys = lowest[tie]
    return keys


def _units_by_class(labels: NDArray[np.generic], unit_of: Numbers) -> list[Numbers]:
    if labels.ndim > 1:
        return [np.unique(unit_of[np.flatnonzero(column)]) for column in labels.T]
    order = np.argsort(labels)
    _, starts = np.unique(labels[order], return_index=True)
    return [np.unique(members) for members in np.split(unit_of[order], starts[1:])]


def _exact_shares(units: _Units, fraction: float, wanted: float) -> Mask:
    """Units go by how many samples over its share they take their class, and then by their draws.

    A class's first goes before those, and its last after them.
    """
    turns = np.zeros(len(units.draws))
    for stratum in np.unique(units.strata):
        members = np.flatnonzero(units.strata == stratum)
        members = members[np.argsort(units.barred[members], kind="stable")]
        totals = np.cumsum(units.sizes[members])
        turns[members] = np.maximum(totals - int(fraction * totals[-1]), 0)
        turns[members[0]] = -1
        turns[members[-1]] = np.inf
    order = np.argsort(turns, kind="stable")
    order = order[~units.barred[order]][: len(order) - 1]
    count = np.abs(np.cumsum(units.sizes[order]) - wanted).argmin() + 1
    return np.isin(np.arange(len(turns)), order[:count])


def _by_chance(units: _Units, fraction: float, wanted: float) -> Mask:
    free = np.flatnonzero(~units.barred)[: len(units.draws) - 1]
    totals = np.cumsum(units.sizes[free])
    least = np.count_nonzero(totals < (1 - _LEEWAY) * wanted) + 1
    most = np.count_nonzero(totals <= (1 + _LEEWAY) * wanted)
    count = min(np.count_nonzero(units.draws[free] < fraction), most)
    if count < least:
        # With barred units it is no mere chance, so the whole shortfall is made up.
        count = np.count_nonzero(totals < wanted) + 1 if units.barred.any() else least
    return np.isin(np.arange(len(units.draws)), free[:count])


def _show_every_class(units: _Units, held: Mask, most_held: float) -> None:
    """Moves a unit for each class that a part lacks. Training comes first, then larger classes."""
    for members in units.of_class:
        if len(members) and held[members].all() and held.sum() > 1:
            held[members[-1]] = False
    classes_of: dict[int, list[Numbers]] = {}
    lacking = [members for members in units.of_class if not held[members].any()]
    for members in units.of_class if lacking else ():
        for unit in members.tolist():
            classes_of.setdefault(unit, []).append(members)
    room = most_held - units.sizes[held].sum()
    for members in sorted(lacking, key=len, reverse=True):
        if held[members].any():
            continue
        for unit in members[~units.barred[members] & (units.sizes[members] <= room)].tolist():
            if all(np.count_nonzero(~held[others]) > 1 for others in classes_of[unit]):
                held[unit] = True
                room -= units.sizes[unit]
                break
