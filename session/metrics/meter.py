"""The running totals behind metrics."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from session.backends.base import Counting, FiniteCheck
from session.base.arrays import Array, Batch
from session.errors import ConfigError, DataError
from session.graph.ops.loss import SoftmaxOutput
from session.metrics.definitions import (
    COUNTED,
    Metric,
    Pooled,
    Single,
    from_counts,
    key_of,
    parts_of,
    result_of,
    tally,
)
from session.metrics.predictions import Objective, Prediction, pick_output

Results: TypeAlias = dict[str, Any]
Sums: TypeAlias = dict[str, tuple[Array, float]]

# Sorting all samples after every batch would make an epoch's time grow as its square.
_GROWTH_BETWEEN_SCORES = 1.25


class Meter:
    """Adds up a metric over batches, as float64 sums and counts, so every sample counts once.

    Results are named `PREFIX_NAME`, or `NAME` without a prefix. They are NaN while nothing has
    been counted.
    """

    def __init__(self, metric: Metric, prefix: str | None = None) -> None:
        self._totals = Totals(metric, prefix)

    def update(self, batch: Batch, outputs: Sequence[Any]) -> None:
        """Counts one batch. If any metric refuses it, none counts it."""
        if not isinstance(batch, Mapping):
            raise DataError(f"update takes a batch, a dict by name, not a {type(batch).__name__}.")
        self._totals.add(self._totals.tally(batch, outputs))

    def results(self) -> Results:
        """Each metric's value over all that was counted since the last `reset`."""
        return self._totals.results()

    def reset(self) -> None:
        """Forgets what was counted."""
        self._totals.reset()


def totals_of(meter: Meter | None) -> "Totals | None":
    if not isinstance(meter, Meter | None):
        raise ConfigError(f"meter must be a metrics.Meter, not {meter!r:.80}. Wrap it in one.")
    return None if meter is None else meter._totals


class Totals:
    """What the host and the devices have counted, by the names of the results."""

    def __init__(self, metric: Metric, prefix: str | None = None) -> None:
        start = f"{prefix}_" if prefix else ""
        self._metrics = {start + key_of(part): part for part in parts_of(metric)}
        self._on_host: Sums = {}
        self._pools: dict[str, _Pool] = {}
        # What devices have counted besides, by the device and the names of the results.
        self._on_devices: dict[tuple[FiniteCheck, tuple[str, ...]], Counting] = {}

    def reset(self) -> None:
        self._on_host, self._pools, self._on_devices = {}, {}, {}

    def results(self, *, wait: bool = True) -> Results:
        """Without `wait`, the latest batches may be missing."""
        results = dict.fromkeys(self._metrics, float("nan"))
        for key, (amount, count) in self._all_totals(wait).items():
            results[key] = _result(self._metrics[key], amount, count)
        for key, pool in self._pools.items():
            if wait or pool.count >= _GROWTH_BETWEEN_SCORES * pool.scored:
                pool.result, pool.scored = _result(self._metrics[key], *pool.whole()), pool.count
            results[key] = pool.result
        return results

    def _all_totals(self, wait: bool) -> Sums:
        totals = self._on_host
        for (_, keys), counting in self._on_devices.items():
            counts = counting.read(wait=wait)
            amounts = {key: np.asarray(from_counts(self._metrics[key], counts)) for key in keys}
            totals = _sum(totals, {key: (amounts[key], counts.samples) for key in keys})
        return totals

    def by_classifier(
        self, outputs: Sequence[str], objectives: Mapping[str, Objective]
    ) -> dict[str, tuple[str, ...]] | None:
        """The names of the results for each softmax output, if a device can count them all."""
        groups: dict[str, tuple[str, ...]] = {}
        numbered: dict[int | str, str] = dict(enumerate(outputs))
        for key, metric in self._metrics.items():
            name = numbered.get(metric.output, str(metric.output))
            objective = objectives.get(name) if name in outputs else None
            if not (objective and isinstance(objective.loss, SoftmaxOutput)):
                return None
            if not isinstance(metric, COUNTED) or metric.label not in (None, objective.label):
                return None
            groups[name] = (*groups.get(name, ()), key)
        return groups

    def counting(
        self, finite_check: FiniteCheck, objective: Objective, classes: int, keys: tuple[str, ...]
    ) -> Counting:
        if (finite_check, keys) not in self._on_devices:
            assert isinstance(objective.loss, SoftmaxOutput)
            confusion = any(self._metrics[key].kind == "confusion" for key in keys)
            counting = finite_check.start_counting(objective.loss, classes, confusion=confusion)
            self._on_devices[finite_check, keys] = counting
        return self._on_devices[finite_check, keys]

    def tally(self, batch: Batch, outputs: Sequence[Any]) -> Sums:
        tallies = {}
        for key, metric in self._metrics.items():
            output, loss, label = pick_output(outputs, metric.output, key)
            prediction = Prediction(key, output, loss, batch, metric.label or label)
            amount, count = tally(metric, prediction)
            tallies[key] = np.asarray(amount, np.float64), count
        return tallies

    def add(self, tallies: Sums) -> None:
        pooled = [key for key in tallies if isinstance(self._metrics[key], Pooled)]
        for key in self._pools.keys() & pooled:
            _require_alike(key, tallies[key][0].shape[1:], self._pools[key].parts[0].shape[1:])
        self._on_host = _sum(self._on_host, {k: x for k, x in tallies.items() if k not in pooled})
        for key in pooled:
            self._pools.setdefault(key, _Pool()).add(tallies[key][0])

    def nodes(self) -> list[str]:
        """The nodes that the metrics ask for by name."""
        return [part.output for part in self._metrics.values() if isinstance(part.output, str)]

    def reads(self, inputs: Collection[str]) -> list[str]:
        """Those nodes, and any of the network's `inputs` that serves a metric as its label."""
        labels = (part.label for part in self._metrics.values())
        return [*self.nodes(), *(name for name in labels if name and name in inputs)]

    def state(self) -> dict[str, Any]:
        totals = self._all_totals(True) | {key: pool.whole() for key, pool in self._pools.items()}
        return {key: [amount, count] for key, (amount, count) in totals.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        if state and state.keys() != self._metrics.keys():
            raise ConfigError(
                f"The run stopped in mid-epoch while counting {list(state)}, so it cannot go on "
                f"with {list(self._metrics)}. Resume it with the same metric."
            )
        self.reset()
        self.add({key: (np.asarray(x, np.float64), count) for key, (x, count) in state.items()})


class _Pool:
    """The samples that a `Pooled` metric has seen, and its result for the first `scored`."""

    def __init__(self) -> None:
        self.parts: list[Array] = []
        self.count = self.scored = 0
        self.result = float("nan")

    def add(self, part: Array) -> None:
        self.parts.append(part)
        self.count += len(part)

    def whole(self) -> tuple[Array, float]:
        self.parts = [np.concatenate(self.parts)]
        return self.parts[0], self.count


def _result(metric: Single, amount: Array, count: float) -> Any:
    is_known = count and not np.isnan(amount).any()
    return result_of(metric, amount, count) if is_known else float("nan")


def _sum(earlier: Sums, tallies: Sums) -> Sums:
    totals = dict(earlier)
    for key, (amount, count) in tallies.items():
        earlier_amount, earlier_count = totals.get(key, (0.0, 0.0))
        if np.ndim(earlier_amount) and amount.ndim:
            _require_alike(key, amount.shape, np.shape(earlier_amount))
        totals[key] = (earlier_amount + amount, earlier_count + count)
    return totals


def _require_alike(key: str, shape: tuple[int, ...], earlier: tuple[int, ...]) -> None:
    if shape != earlier:
        raise DataError(
            f"{key}: this batch's sums have shape {shape} and earlier ones {earlier}. Use another "
            "Meter for another number of classes."
        )
