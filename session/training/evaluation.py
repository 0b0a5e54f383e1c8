"""Scoring a model on a data set."""

from collections.abc import Iterable, Mapping

from session.base.arrays import Batch
from session.data import Dataset, Loader
from session.data.loader import begin_epoch
from session.errors import DataError
from session.metrics import Metric
from session.metrics.meter import Results, Totals
from session.models.model import Model, core_of
from session.parallel.sharding import load_epoch
from session.training.resident import in_bytes, is_on_gpu


def evaluate(
    model: Model, loader: Iterable[Batch], metric: Metric, *, prefix: str | None = None
) -> Results:
    """The metric over all batches of `loader`, in inference mode. The model does not change."""
    core = core_of(model)
    require_batches("evaluate: loader", loader)
    totals = Totals(metric, prefix)
    if type(loader) is Loader and is_on_gpu(core):
        loader = load_epoch(in_bytes(loader), begin_epoch(loader), 0, core.ranks)
    elif isinstance(loader, Loader) and core.ranks.size > 1:
        loader = load_epoch(loader, begin_epoch(loader), 0, core.ranks)
    core.score(loader, totals)
    return totals.results()


def require_batches(what: str, data: object) -> None:
    if isinstance(data, Dataset | Mapping | str) or not isinstance(data, Iterable):
        raise DataError(
            f"{what} must be a data.Loader or a list of batches, not a {type(data).__name__}."
        )
