"""Scoring a model on a data set."""

from collections.abc import Iterable, Mapping

from session.base.arrays import Batch
from session.data import Dataset, Loader
from session.data.loader import begin_epoch
from session.errors import ConfigError, DataError
from session.metrics import Metric
from session.metrics.meter import Results, Totals
from session.models.model import Model, core_of
from session.parallel.sharding import load_epoch
from session.runtime.engine import Trainable


def evaluate(
    model: Model, loader: Iterable[Batch], metric: Metric, *, prefix: str | None = None
) -> Results:
    """The metric over all batches of `loader`, in inference mode. The model does not change."""
    if not isinstance(model, Model):
        raise ConfigError(f"evaluate takes a Session or a Chain, not a {type(model).__name__}.")
    if isinstance(loader, Dataset | Mapping | str) or not isinstance(loader, Iterable):
        raise DataError(
            f"evaluate takes a data.Loader or a list of batches, not a {type(loader).__name__}."
        )
    core, totals = core_of(model), Totals(metric, prefix)
    if isinstance(loader, Loader) and core.ranks.size > 1:
        loader = load_epoch(loader, begin_epoch(loader), 0, core.ranks)
    score(core, loader, totals)
    return totals.results()


def score(core: Trainable, batches: Iterable[Batch], totals: Totals) -> bool:
    """Counts every batch in `totals`, and tells whether all outputs were finite."""
    finite = [core.score(batch, totals) for batch in batches]
    if not finite:
        raise DataError("There is nothing to evaluate: the data gave no batches.")
    return all(finite)
