"""Scoring a model on a data set."""

from collections.abc import Iterable

from session.arrays import Batch
from session.errors import DataError
from session.meter import Meter, Results
from session.metrics import Metric
from session.session import Session


def evaluate(
    model: Session, loader: Iterable[Batch], metric: Metric, *, prefix: str | None = None
) -> Results:
    """The metric over all batches of `loader`, in inference mode. The model does not change."""
    meter = Meter(metric, prefix)
    score(model, loader, meter)
    return meter.results()


def score(model: Session, batches: Iterable[Batch], meter: Meter) -> bool:
    """Counts every batch in `meter`, and tells whether all outputs were finite."""
    finite = [model._score(batch, meter) for batch in batches]
    if not finite:
        raise DataError("There is nothing to evaluate: the data gave no batches.")
    return all(finite)
