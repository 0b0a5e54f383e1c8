"""From ridges to a head: their weights, and a calibration, both learnt from left-out pictures."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from experiments.probing.ridge import Company, Ridge, fit_ridge, near_copies
from experiments.training.thresholds import choose_thresholds, count_by_probability
from session.base.arrays import Array
from session.base.records import record
from session.data import Dataset
from session.data.labels import Task
from zoo.backbones import Backbone

_EVIDENCE = 6000  # pictures, which settle a few numbers as well as any more would
_NEWTON_STEPS, _HALVINGS = 30, 20
_LEAST_SLOPE = 1.0  # evidence that is thin or worse than chance must not turn the answers round
_RARITY_POWERS: tuple[float, ...] = (0.0, 0.25, 0.5)
_FEW = 5
_OUTPUT_BYTES = 96  # for each picture and class: the ridges' outputs, and copies at work


@record
class Head:
    """logits = slope * (the sum of the ridges' outputs, each times its share) + offset.

    Attributes:
        ridges: Those of each backbone.
        slope: One for each output, as `offset` has.
        bounds: For a number that keeps between two, a sigmoid leads from the first to the second.
    """

    task: Task
    ridges: tuple[tuple[Ridge, ...], ...]
    shares: Array
    slope: Array
    offset: Array
    bounds: tuple[float, float] | None = None

    @property
    def members(self) -> list[Ridge]:
        return [ridge for ridges in self.ridges for ridge in ridges]

    def predict(self, outputs: Sequence[Array]) -> Array:
        """Probabilities or numbers, (N, K), from the outputs of each of `members`."""
        logits = self.slope * _mixed(outputs, self.shares) + self.offset
        if self.task == "classes":
            return np.asarray(np.exp(_log_softmax(logits)))
        if self.task == "number" and self.bounds is None:
            return np.asarray(logits)
        low, high = self.bounds or (0, 1)
        return low + (high - low) * sigmoid(logits)

    def held_out(self, *, apart: bool = True) -> Array:
        """What it predicts of each training picture, had it not seen that or its near-copies."""
        return self.predict([ridge.apart if apart else ridge.alone for ridge in self.members])

    def beats(self, other: "Head", train: Dataset, margin: float = 1.0) -> bool:
        """Whether its loss on left-out pictures is lower by more than `margin` standard errors."""
        gains = other._losses(train) - self._losses(train)
        return bool(gains.mean() > margin * gains.std() / np.sqrt(len(gains)))

    def _losses(self, train: Dataset) -> Array:
        """Squared errors, since one wrong label could decide a sum of cross-entropies."""
        truth = targets_of(train)
        errors = (np.square(self.held_out(apart=apart) - truth) for apart in (False, True))
        return np.asarray(np.sum([error.sum(axis=1) for error in errors], axis=0))


def targets_of(train: Dataset) -> Array:
    """(N, K): a 1 for each picture's class or tags, or its number."""
    if train.task == "classes":
        return np.asarray(train.labels[:, None] == np.arange(len(train.classes)), np.float32)
    return train.labels.reshape(len(train), -1)


def thresholds_of(head: Head, train: Dataset) -> tuple[float, ...]:
    if head.task != "tags":
        return ()
    return choose_thresholds(count_by_probability(head.held_out(), targets_of(train))[0])


def companies_of(features: Array, widths: Sequence[int], train: Dataset) -> list[Company]:
    classes = train.labels if train.task == "classes" else None
    return near_copies(features, widths, classes, train.groups)


def bytes_a_picture(backbone: Backbone, pictures: Dataset, value_bytes: int) -> int:
    """The memory that fitting or judging takes, where a feature has `value_bytes`."""
    return value_bytes * backbone.width + _OUTPUT_BYTES * len(pictures.classes)


def fit_ridges(
    backbone: Backbone, features: Array, train: Dataset, companies: Sequence[Company] | None = None
) -> tuple[Ridge, ...]:
    """One for all averages, one for the last block's, one for the peaks and one for the centres.

    Everyday objects show best in the last block, textures earlier, and small faults in the peaks.
    The centres tell the subject from what lies around it.
    """
    cut, last = sum(backbone.averages), backbone.averages[-backbone.deepest :]
    middle = cut + sum(backbone.peaks)
    kinds = [
        (slice(0, cut), backbone.averages),
        (slice(cut - sum(last), cut), last),
        (slice(cut, middle), backbone.peaks),
        (slice(middle, backbone.width), backbone.centres),
    ]
    targets = targets_of(train)
    return tuple(
        fit_ridge(features, columns, widths, targets, companies)
        for columns, widths in kinds
        if widths
    )


def fit_head(
    ridges: Sequence[tuple[Ridge, ...]], train: Dataset, *, balanced: bool = False
) -> Head:
    """With `balanced`, the probabilities are for pictures in which all classes are as common."""
    assert train.task is not None
    members = [ridge for each in ridges for ridge in each]
    targets, rows = targets_of(train), np.arange(min(len(train), _EVIDENCE))
    if train.task == "classes":  # a lone picture is bound to be missed, which says nothing
        has_others = targets.sum(axis=0)[train.labels[rows]] > 1
        rows = rows[has_others] if has_others.any() else rows
    centre, truth = targets.mean(axis=0, dtype=np.float64), targets[rows].astype(np.float64)
    both = [np.concatenate([ridge.alone[rows], ridge.apart[rows]]) - centre for ridge in members]
    shares = _shares(both, np.concatenate([truth, truth]) - centre)
    outputs = _mixed([ridge.apart[rows] for ridge in members], shares)
    head = Head(train.task, tuple(ridges), shares, np.ones_like(centre), np.zeros_like(centre))

    if train.task == "classes":
        counts = targets.sum(axis=0, dtype=np.float64)
        counts[counts == 0] = counts.max()  # a class without pictures must not be helped as rare
        offset = -np.log(counts) if balanced else head.offset
        return replace(head, slope=_class_slopes(outputs, truth, counts), offset=offset)
    if train.task == "tags":
        # As Platt has it, so that a tag that is never missed gets no infinite slope.
        present = truth.sum(axis=0)
        soft = np.where(truth > 0.5, (present + 1) / (present + 2), 1 / (len(truth) - present + 2))
        slope, offset = _logistic(outputs, soft)
        return replace(head, slope=slope, offset=offset)
    low, span = float(targets.min()), float(np.ptp(targets))
    slope, offset = _logistic((outputs - low) / span, (truth - low) / span)
    offset = offset - slope * low / span
    bounded = replace(head, slope=slope / span, offset=offset, bounds=(low, low + span))
    return bounded if bounded.beats(head, train) else head


def _mixed(outputs: Sequence[Array], shares: Array) -> Array:
    return np.asarray(sum(share * each for share, each in zip(shares, outputs, strict=True)))


def _shares(outputs: Sequence[Array], truth: Array) -> Array:
    """Least squares, without the ridges that it would subtract. The shares add up to 1."""
    columns = np.stack([each.ravel() for each in outputs], axis=1)
    gram, fits = columns.T @ columns, columns.T @ truth.ravel()
    shares, is_in = np.zeros(len(outputs)), np.ones(len(outputs), np.bool_)
    while is_in.any():
        shares[:] = 0
        shares[is_in] = np.linalg.lstsq(gram[np.ix_(is_in, is_in)], fits[is_in])[0]
        if shares[is_in].min() > 0:
            return np.asarray(shares / shares.sum())
        is_in[np.where(is_in, shares, np.inf).argmin()] = False
    return np.asarray(np.eye(len(outputs))[0])


def _class_slopes(outputs: Array, truth: Array, counts: Array) -> Array:
    """A ridge shrinks the outputs of a rare class most, so they may be scaled up again."""
    soft = (truth * len(truth) + 1 / len(counts)) / (len(truth) + 1)

    def tempered(power: float) -> tuple[float, Array]:
        rarity = (counts.mean() / counts) ** power
        scaled = outputs * rarity

        def loss(slope: Array) -> Array:
            return np.atleast_1d(-(soft * _log_softmax(slope[0] * scaled)).sum())

        def step(slope: Array) -> Array:
            chances = np.exp(_log_softmax(slope[0] * scaled))
            spread = scaled - (chances * scaled).sum(axis=1, keepdims=True)
            curvature = (chances * spread**2).sum() + 1e-9
            return np.full((1, 1), ((chances - soft) * scaled).sum() / curvature)

        slope = _newton(loss, step, np.full((1, 1), _LEAST_SLOPE))
        return float(loss(slope)[0]), slope[0] * rarity

    powers = _RARITY_POWERS if np.ptp(counts) else _RARITY_POWERS[:1]
    if counts.min() < _FEW:  # such a class has too few pictures to speak up for itself
        powers = _RARITY_POWERS[1:] if counts.min() > 1 else _RARITY_POWERS[2:]
    return min(map(tempered, powers), key=lambda found: found[0])[1]


def _logistic(outputs: Array, truth: Array) -> tuple[Array, Array]:
    """For each column, the slope and offset whose sigmoid has the least cross-entropy."""
    centre = outputs.mean(axis=0)
    x = outputs - centre

    def loss(line: Array) -> Array:
        logits = line[0] * x + line[1]
        return np.asarray((np.logaddexp(0, logits) - truth * logits).sum(axis=0))

    def step(line: Array) -> Array:
        chances = sigmoid(line[0] * x + line[1])
        error, curve = chances - truth, chances * (1 - chances)
        gradient = np.stack([(error * x).sum(axis=0), error.sum(axis=0)], axis=1)
        xx, x1, ones = ((curve * x**power).sum(axis=0) for power in (2, 1, 0))
        hessian = np.array([[xx, x1], [x1, ones]]).transpose(2, 0, 1) + 1e-9 * np.eye(2)
        return np.asarray(np.linalg.solve(hessian, gradient[..., None])[..., 0].T)

    mean = truth.mean(axis=0).clip(1e-6, 1 - 1e-6)
    start = np.stack([np.full_like(mean, _LEAST_SLOPE), np.log(mean / (1 - mean))])
    slope, offset = _newton(loss, step, start)
    return slope, offset - slope * centre


def _newton(loss: Callable[[Array], Array], step: Callable[[Array], Array], start: Array) -> Array:
    """Solves a problem for each column, whose first row is a slope. No step raises a loss."""
    point, least = start, loss(start)
    for _ in range(_NEWTON_STEPS):
        change = step(point)
        for _ in range(_HALVINGS):
            trial = point - change
            trial[0] = np.maximum(trial[0], _LEAST_SLOPE)
            if not (is_worse := (found := loss(trial)) > least + 1e-9).any():
                break
            change = np.where(is_worse, change / 2, change)
        if (found > least - 1e-6).all():
            break
        point, least = np.where(is_worse, point, trial), np.minimum(found, least)
    return point


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
