"""Labels that a model, which has not seen their pictures, finds hard to believe.

A label is taken to come from the model's probabilities, or with some small chance to be any other.
That chance, and how sharp the probabilities should be, are fitted to the labels themselves. So a
set that is merely hard raises few doubts, and a carelessly labelled one many.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from session.base.arrays import Array
from session.data import Dataset

_LEAST_CHANCE = 0.07  # of being wrong. A glance at a right label costs less than a wrong one kept
_SHARPNESSES = 2.0 ** np.arange(-1.5, 2.1, 0.25)
_ERROR_RATES = np.geomspace(0.005, 0.4, 20)
_LEAST_WEIGHT = 0.01
_ROUNDS = 5
_FEWEST_OF_A_CLASS = 4
_DEVIATIONS, _CLIPPINGS = 3.5, 10
_TINY = 1e-30

#: For a sharpness, the probability of each label that was given.
_Belief = Callable[[float], Array]


class Doubt(NamedTuple):
    sample: int
    score: float
    detail: str


def doubts(part: Dataset, predicted: Array, train: Dataset) -> list[Doubt]:
    """`predicted` is (N, K), from a model that learnt from `train`."""
    if part.task == "number":
        return list(_of_numbers(part.labels, predicted[:, 0]))
    if part.task == "tags":
        return list(_of_tags(part, predicted, train.labels.sum(axis=0) >= _FEWEST_OF_A_CLASS))
    counts = np.bincount(train.labels, minlength=len(train.classes))
    return list(_of_classes(part, predicted, counts >= _FEWEST_OF_A_CLASS))


def _of_classes(part: Dataset, predicted: Array, is_known: Array) -> Iterator[Doubt]:
    rows = np.flatnonzero(is_known[part.labels])
    labels, guesses = part.labels[rows], predicted[rows].argmax(axis=1)
    relative = predicted[rows] / predicted[rows].max(axis=1, keepdims=True)
    own = relative[np.arange(len(rows)), labels]

    def belief(sharpness: float) -> Array:
        return np.asarray(own**sharpness / (relative**sharpness).sum(axis=1))

    chances = _chances_of_error(belief, others=len(part.classes) - 1)
    chances = _with_habits(chances, labels, guesses, len(part.classes))
    for place in np.flatnonzero((chances > _LEAST_CHANCE) & (own < 1)):
        given, likelier = part.classes[labels[place]], part.classes[guesses[place]]
        yield Doubt(int(rows[place]), float(chances[place]), f"labelled {given}, likely {likelier}")


def _with_habits(chances: Array, labels: Array, guesses: Array, count: int) -> Array:
    """People confuse the same two classes again and again, so such mistakes make another likelier.

    A pair's rate has an exponential prior about the common one, and the others' chances inform it.
    """
    pairs = np.unique(guesses * count + labels, return_inverse=True)[1]
    expected = np.bincount(guesses)[guesses] * chances.sum() / max(len(chances) * (count - 1), 1)
    raised = chances
    for _ in range(_ROUNDS):
        others = np.bincount(pairs, raised)[pairs] - raised
        habit = np.maximum((others + 1) / (expected + 1), 1)
        raised = habit * chances / (1 + (habit - 1) * chances)
    return np.asarray(raised)


def _of_tags(part: Dataset, predicted: Array, is_known: Array) -> Iterator[Doubt]:
    tags, has = np.array(part.classes, object)[is_known], part.labels[:, is_known] > 0.5
    own = np.where(has, predicted[:, is_known], 1 - predicted[:, is_known]).clip(_TINY)
    against = ((1 - own) / own).astype(np.float64)
    chances = _chances_of_error(
        lambda sharpness: 1 / (1 + against**sharpness), others=1, labels_a_picture=len(tags)
    )
    is_wrong = (chances > _LEAST_CHANCE) & (against > 1)
    for index in np.flatnonzero(is_wrong.any(axis=1)):
        changes = {"with": is_wrong[index] & ~has[index], "without": is_wrong[index] & has[index]}
        words = (f"{word} {', '.join(tags[mask])}" for word, mask in changes.items() if mask.any())
        yield Doubt(int(index), float(chances[index].max()), f"likely {' and '.join(words)}")


def _chances_of_error(belief: _Belief, others: int, labels_a_picture: int = 1) -> Array:
    """The chance that each label is wrong, averaged over the likely sharpnesses and rates."""

    def accounts(right: Array, rate: float) -> tuple[Array, Array]:
        rate /= max(labels_a_picture, 1)
        return (1 - rate) * right, rate * (1 - right) / others

    fits = []
    for sharpness in _SHARPNESSES.tolist():
        right = belief(sharpness)
        for rate in _ERROR_RATES.tolist():
            # The priors decide where there are few labels, or the model knows nothing.
            prior = -0.5 * np.log2(sharpness) ** 2 + 10 * np.log1p(-rate)
            fits.append((np.log(np.add(*accounts(right, rate))).sum() + prior, sharpness, rate))
    best, chances, total = max(fits)[0], np.zeros(()), 0.0
    for fit, sharpness, rate in fits:
        if (weight := np.exp(fit - best)) > _LEAST_WEIGHT:
            sound, mistaken = accounts(belief(sharpness), rate)
            chances, total = chances + weight * mistaken / (sound + mistaken), total + weight
    return np.asarray(chances / total)


def _of_numbers(labels: Array, predicted: Array) -> Iterator[Doubt]:
    """Errors far beyond the usual one, which is measured without them."""
    errors = np.abs(labels - predicted)
    # However good the model, a label that is nearly right is not worth a look.
    least = 0.5 * float(labels.std()) + _TINY
    limit = _DEVIATIONS * float(np.quantile(errors, 0.75))
    for _ in range(_CLIPPINGS):
        usual = np.sqrt(np.square(errors[errors <= limit]).mean())
        limit = max(_DEVIATIONS * float(usual), least)
    for index in np.flatnonzero(errors > limit):
        detail = f"labelled {labels[index]:.6g}, likely about {predicted[index]:.3g}"
        yield Doubt(int(index), 1 - limit / (2 * float(errors[index])), detail)
