"""A head's rows for new classes, new tags or a new task, in closed form."""

import numpy as np

from experiments.growing.samples import Samples
from experiments.probing.heads import companies_of, fit_head, targets_of, thresholds_of
from experiments.probing.ridge import Ridge, fit_ridge
from session.base.arrays import Array
from session.base.records import record
from session.data import Dataset
from session.data.dataset import altered, fair_order
from session.data.draws import Purpose, permutation

_MOST_ROWS = 6000
_PENALTY = 0.3  # of the mean squared length of the centred features


def affine(rows: Array, features: Array) -> Array:
    """The logits of a head whose rows each have the bias at their end."""
    return np.asarray(features @ rows[:, :-1].T + rows[:, -1])


@record
class Fitted:
    rows: Array
    thresholds: tuple[float, ...] = ()


def fitted_anew(table: Array, train: Dataset) -> Fitted:
    """Calibrated, as the automatic recipe's is. A number's head gives standard scores."""
    chosen = fair_order(train)[:_MOST_ROWS]
    part, features, widths = train.subset(chosen), table[chosen], table.shape[1:]
    companies, targets = companies_of(features, widths, part), targets_of(part)
    if train.task == "number":
        targets = (targets - train.labels.mean()) / train.labels.std()
    ridge = fit_ridge(features, slice(0, widths[0]), widths, targets, companies)
    if train.task == "number":
        return Fitted(_rows_of(ridge))
    head = fit_head([(ridge,)], part)
    rows = head.slope[:, None] * _rows_of(ridge)
    rows[:, -1] += head.offset
    return Fitted(rows, thresholds_of(head, part))


def fitted_tags(table: Array, train: Dataset, is_added: Array) -> Fitted:
    names = tuple(name for name, added in zip(train.classes, is_added, strict=True) if added)
    return fitted_anew(table, altered(train, labels=train.labels[:, is_added], classes=names))


def with_classes_added(rows: Array, samples: Samples, is_added: Array) -> Array:
    """The least change by which a new class wins on its pictures, and loses on all others.

    It wins by as much as the old ones do. Their rows give way on its pictures too, unless it makes
    fewer mistakes to leave them as they are, as where their own margins are thin.
    """
    chosen = _balanced(samples.labels)
    features, labels = samples.rows_towards(chosen, is_added), samples.labels[chosen]
    logits = affine(rows, features)
    is_old, is_own = ~is_added[labels], labels[:, None] == np.arange(len(rows))
    is_rival = ~is_own & ~is_added
    rivals = (logits * is_rival).sum(axis=1) / np.maximum(is_rival.sum(axis=1), 1)
    lead = max(float((logits[is_own] - rivals)[is_old].mean()), 1.0)
    giving_way = np.where(is_old[:, None] & ~is_added, logits, rivals[:, None] + lead * is_own)
    highest = logits[:, ~is_added].max(axis=1, keepdims=True)
    unmoved = np.where(is_added, highest + np.where(is_own, lead, -lead), logits)
    changes = _plain_ridge(features, np.hstack([giving_way - logits, unmoved - logits]))
    choices: list[Array] = [rows + change for change in np.split(changes, 2)]
    hits = [np.count_nonzero(affine(new, features).argmax(axis=1) == labels) for new in choices]
    return choices[int(np.argmax(hits))]


def guessed_means(rows: Array, known: Array, known_class: int, classes: Array) -> Array:
    """For each class, the features nearest to `known` that swap its logit with `known_class`'s."""
    logits, inverse = affine(rows, known), np.linalg.pinv(rows[:, :-1], 1e-4).T
    leads = logits[known_class] - logits[classes]
    return np.asarray(known + leads[:, None] * (inverse[classes] - inverse[known_class]))


def _plain_ridge(features: Array, targets: Array) -> Array:
    """The penalty is fixed: a left-out stand-in would be told by the row that it was made of."""
    mean, centre = features.mean(axis=0), targets.mean(axis=0)
    centred = features - mean
    kernel = centred @ centred.T
    kernel[np.diag_indices_from(kernel)] += _PENALTY * kernel.diagonal().mean() + 1e-9
    weight = np.linalg.solve(kernel, (targets - centre).astype(np.float32)).T @ centred
    return np.column_stack([weight, centre - weight @ mean])


def _balanced(labels: Array) -> Array:
    """In random order. Of too many samples, the commonest classes give up theirs."""
    shuffled = permutation((Purpose.LIMIT,), len(labels))
    sizes, ranks = np.bincount(labels), np.empty(len(labels), np.int64)
    by_class = np.argsort(labels[shuffled], kind="stable")
    ranks[by_class] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return shuffled[np.sort(np.argsort(ranks, kind="stable")[:_MOST_ROWS])]


def _rows_of(ridge: Ridge) -> Array:
    weight = ridge.weight * ridge.scale
    return np.column_stack([weight, ridge.bias - weight @ ridge.mean])
