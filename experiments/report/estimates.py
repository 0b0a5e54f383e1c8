"""A task's first score, with its 95% interval, beside the score of always guessing the same."""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from experiments.terminal.text import SHARES, result_text
from experiments.training.recording import Validation
from experiments.training.tasks import task_of
from session.base.arrays import Array
from session.base.records import record
from session.data import Dataset

NO_BETTER = "These pictures do not show that the model is better than always guessing the same."

_TAIL = 0.025
_Z = NormalDist().inv_cdf(1 - _TAIL)
_ROUNDING = 1e-9
_FEWEST_RESAMPLES, _MOST_RESAMPLES = 200, 2000
_TERMS_IN_ALL, _TERMS_AT_ONCE = 20_000_000, 1_000_000
_SHORT_NAMES = {"val_acc": "accuracy", "val_map": "mAP", "val_r2": "R2"}

Interval = tuple[float, float]


@record
class Estimate:
    """What the validation pictures say of the score on others like them.

    Attributes:
        name: The score's key among the results.
        interval: None where the pictures are too few, or too alike in their outcome, to give one.
        baseline: The best score of a model that gives every picture the same answer.
        guess: That answer, in words.
    """

    name: str
    score: float
    interval: Interval | None
    baseline: float
    guess: str

    @property
    def beats_baseline(self) -> bool:
        return (self.interval[0] if self.interval else self.score) > self.baseline

    def text(self, score: float) -> str:
        """A value of this score, in no more digits than an interval leaves any meaning to."""
        return f"{score:.1%}" if self.name.endswith(SHARES) else f"{score:.3f}"

    def interval_text(self) -> str:
        if self.interval is None:
            return "too few pictures or mistakes for an interval"
        return f"95% interval {' to '.join(map(self.text, self.interval))}"

    def baseline_text(self) -> str:
        return f"always guessing {self.guess}"

    def sentence(self) -> str:
        score = f"{_SHORT_NAMES[self.name]} {self.text(self.score)} ({self.interval_text()})"
        return f"{score}, against {self.text(self.baseline)} for {self.baseline_text()}"


def estimate_of(val: Dataset, validation: Validation) -> Estimate:
    name = task_of(val).scores[0]
    score, labels, guesses = validation.results[name], val.labels, validation.guesses
    if val.task == "classes":
        sizes = np.bincount(labels)
        interval = wilson(int(np.count_nonzero(labels == guesses)), len(val))
        return Estimate(name, score, interval, sizes.max() / len(val), val.classes[sizes.argmax()])
    if val.task == "tags":
        truth = labels > 0.5
        shares = truth.mean(axis=0)[truth.any(axis=0)]
        baseline = float(shares.mean()) if len(shares) else math.nan
        resampled = _bootstrap(_weighted_map(guesses, truth), truth.shape)
        spread = None if resampled is None else _around_share(score, resampled)
        return Estimate(name, score, spread, baseline, "the same tags")
    values = labels.astype(np.float64)
    error = result_text("mae", np.abs(values - values.mean()).mean())
    resampled = _bootstrap(_weighted_r2(guesses, values), (len(val), 1))
    spread = None if resampled is None else _percentiles(resampled)
    return Estimate(name, score, spread, 0.0, f"the mean, {values.mean():.4g} (MAE {error})")


def wilson(hits: int, count: int) -> Interval:
    """Wilson's interval of a share, which also holds for few pictures, and near 0 and 1."""
    centre, reach = hits + _Z**2 / 2, _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)
    return max((centre - reach) / (count + _Z**2), 0), min((centre + reach) / (count + _Z**2), 1)


def _percentiles(resampled: Array) -> Interval:
    low, high = np.quantile(resampled, [_TAIL, 1 - _TAIL])
    return float(low), float(high)


def _around_share(score: float, resampled: Array) -> Interval:
    """The normal interval of the log-odds, stretched on one side by the resamples' bias.

    Average precision comes out too high on few pictures, and higher still on their resamples. So
    the resamples' percentiles would often lie wholly above the truth.
    """
    slope = 1 / (score * (1 - score))
    reach, bias = _Z * slope * resampled.std(), slope * (resampled.mean() - score)
    steps = np.array([-reach - max(bias, 0), reach - min(bias, 0)])
    low, high = np.exp(-np.logaddexp(0, math.log(1 / score - 1) - steps))
    return float(low), float(high)


def _bootstrap(scores_of: Callable[[Array], Array], shape: tuple[int, ...]) -> Array | None:
    """The scores of seeded draws of as many pictures, with replacement, if those tell anything.

    `scores_of` is told how often each picture is in each resample, (resamples, pictures). It gives
    NaN for a resample that has no score.
    """
    count, rng = shape[0], np.random.default_rng(0)
    resamples = min(max(_TERMS_IN_ALL // math.prod(shape), _FEWEST_RESAMPLES), _MOST_RESAMPLES)
    at_once = min(max(_TERMS_AT_ONCE // count, 1), resamples)
    parts = []
    for _ in range(math.ceil(resamples / at_once)):
        draws = rng.integers(count, size=(at_once, count))
        weights = np.array([np.bincount(row, minlength=count) for row in draws], np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            parts.append(scores_of(weights))
    scores = np.concatenate(parts)
    known = scores[np.isfinite(scores)]
    is_telling = len(known) >= (1 - _TAIL) * len(scores) and np.ptp(known) > _ROUNDING
    return known if is_telling else None


def _weighted_r2(guesses: Array, truth: Array) -> Callable[[Array], Array]:
    errors, centred = np.square(guesses - truth), truth - truth.mean()

    def scores_of(weights: Array) -> Array:
        squares = weights @ centred**2
        variation = squares - (weights @ centred) ** 2 / len(truth)
        varies = variation > _ROUNDING * squares
        return np.where(varies, 1 - weights @ errors / variation, np.nan)

    return scores_of


def _weighted_map(probabilities: Array, truth: Array) -> Callable[[Array], Array]:
    """Each tag's pictures are ranked once, for all resamples."""
    rankings = []
    for scores, has_tag in zip(probabilities.T, truth.T, strict=True):
        if has_tag.any():
            order = np.argsort(-scores, kind="stable")
            tagged = order[has_tag[order]]
            # For each tagged picture, the last that scores as much: of all, and of the tagged.
            among_all, among_tagged = (
                np.searchsorted(-scores[ranked], -scores[tagged], side="right") - 1
                for ranked in (order, tagged)
            )
            rankings.append((order[: among_all[-1] + 1], tagged, among_all, among_tagged))

    def scores_of(weights: Array) -> Array:
        total, present = np.zeros((2, len(weights)))
        for order, tagged, among_all, among_tagged in rankings:
            own = weights[:, tagged]
            given = weights[:, order].cumsum(axis=1)[:, among_all]
            precisions = own.cumsum(axis=1)[:, among_tagged] / np.maximum(given, 1)
            total += (own * precisions).sum(axis=1) / np.maximum(own.sum(axis=1), 1)
            present += own.any(axis=1)
        return np.asarray(total / present)

    return scores_of
