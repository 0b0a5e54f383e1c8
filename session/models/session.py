"""A network and its `Config`, put together and ready to run."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, cast

import numpy as np

from session.backends.gather import Pixels
from session.base.arrays import Array, Batch, as_array
from session.config import Config
from session.data import Preprocessing
from session.errors import DataError
from session.graph.symbol import Graph, Symbol
from session.metrics.meter import Meter, totals_of
from session.models.model import Model, locked
from session.optim import Optimizer
from session.parallel import ranks
from session.parallel.base import Ranks
from session.runtime.binding import Binding
from session.runtime.engine import Engine
from session.runtime.passes import OutputGrads
from session.runtime.plan import Plan, make_plan
from session.weights.checkpoints import weights_in
from session.weights.matching import LoadReport, check_values, match_arrays
from session.weights.stored import (
    ModelInfo,
    PathLike,
    config_of,
    graph_of,
    read_weights,
    save_weights,
    weights_file,
)

logger = logging.getLogger(__name__)


class Session(Model):
    """Holds a network's parameters, and trains and runs it.

    The loss is the mean over the batch, and several losses add up. Arrays go in and come out as
    NumPy copies. A call that is refused changes nothing. Under `mpiexec` a session spans
    all ranks: each makes the same calls with the same batches, and gets the same results.
    """

    def __init__(self, net: Symbol | Sequence[Symbol], config: Config) -> None:
        self._engine = Engine(Binding(Graph.of(net), config), self._ranks())
        super().__init__(self._engine)

    def _ranks(self) -> Ranks:
        return ranks()

    @property
    def config(self) -> Config:
        """The settings in force. `reconfigure` changes them."""
        return self._engine.binding.config

    @property
    def info(self) -> ModelInfo | None:
        """What is saved with the weights. Loading a file that fills the whole network sets it."""
        return cast(ModelInfo | None, self._engine.info)

    @info.setter
    def info(self, info: ModelInfo | None) -> None:
        self._engine.info = info

    def forward_only(self, batch: Batch, outputs: Sequence[str] | None = None) -> list[Array]:
        """The network's outputs in inference mode, or those of the nodes named. Needs no label.

        Images of uint8 are refused where `info` says that the model takes normalised ones.
        """
        if self.info and self.info.preprocessing and isinstance(batch, Mapping):
            for name in self._engine.binding.graph.inputs:
                if name in batch:
                    _refuse_raw_pixels(name, batch[name], self.info.preprocessing)
        return super().forward_only(batch, outputs)

    def fit_and_eval(self, optimizer: Optimizer, batch: Batch, meter: Meter | None = None) -> None:
        """One update. `meter` sees the outputs from before it."""
        self._engine.train_step(batch, optimizer, totals_of(meter))

    @locked
    def backward(
        self, output_grads: OutputGrads | None = None, accumulate: bool = False
    ) -> dict[str, Array]:
        """Works out the gradients of the last `forward_train`, and gives those of `input_grads`.

        `output_grads` has, by position or by name, the gradient of the batch's mean loss for each
        output that is not itself a loss. With `accumulate`, the next update uses the mean over
        all samples since the last one.
        """
        engine = self._engine
        input_grads = engine.whole(engine.backward(engine.summed(output_grads), accumulate))
        return {name: total / engine.passes.batch_samples for name, total in input_grads.items()}

    def update(self, optimizer: Optimizer) -> None:
        """Applies the gradients of `backward`."""
        self._engine.update(optimizer)

    @locked
    def get_params(self) -> dict[str, Array]:
        """Every parameter, running statistics included, in MXNet's layouts."""
        return self._engine.read()

    @locked
    def set_params(self, mapping: Mapping[str, Any]) -> None:
        """Replaces the parameters that `mapping` names, fixed ones too."""
        self._engine.write(check_values(self._engine.binding, mapping, "set_params"), "set_params")

    @locked
    def get_grads(self) -> dict[str, Array]:
        """The gradient of the mean loss for each trainable parameter, before clipping and decay."""
        return self._engine.mean_gradients()

    @locked
    def load_state(self, path: PathLike, skip: Iterable[str] = ()) -> LoadReport:
        """Loads every parameter outside the name rules in `skip`, or else none."""
        weights = read_weights(path, self._engine.ranks)
        report = load_arrays(self, weights.arrays, skip=skip, source=str(path))
        if weights.info is not None and not report.fresh:
            self.info = weights.info
        return report

    @locked
    def save_state(self, path: PathLike, info: ModelInfo | None = None) -> None:
        """Writes the weights, the graph and `info`, which is `self.info` unless given."""
        weights = weights_in(self._engine, info)
        if self._engine.ranks.rank == 0:
            save_weights(path, weights)

    @classmethod
    def load(cls, path: PathLike, **config: Any) -> Self:
        """A session from a file of `save_state`, or from MXNet's with its symbol JSON beside it.

        Of a run folder it takes the best epoch's weights, as the commands do.
        Keywords are fields of `Config`. MXNet's files need `data`, as they hold no input shape.
        """
        path = ranks().on_first(lambda: weights_file(path), "looking for a file")
        weights = read_weights(path, ranks())
        graph = graph_of(weights, path)
        session = cls(graph.outputs, config_of(weights, graph, path, config))
        load_arrays(session, weights.arrays, source=str(path))
        session.info = weights.info
        return session

    @locked
    def reconfigure(self, /, **changes: Any) -> Self:
        """Changes fields of the `Config` in place, and gives this session.

        Weights and step stay, and so does the optimizer's state for what stays trainable.
        """
        self._engine.rebind(self._engine.binding.changed(changes))
        return self

    @locked
    def plan(self, optimizer: Optimizer | None = None) -> Plan:
        """Describes a step without running or compiling it. `optimizer` adds its state's memory."""
        return make_plan(self._engine, optimizer)


class LoneSession(Session):
    """One that spans no other ranks, for work that one of them does alone."""

    def _ranks(self) -> Ranks:
        return Ranks()


def _refuse_raw_pixels(name: str, value: object, expected: Preprocessing) -> None:
    if expected.raw_pixels and not any(expected.mean) and set(expected.std) == {1}:
        return
    if isinstance(value, Pixels):  # which the device normalises
        return
    images = as_array(value, f"input {name!r}")
    if images.dtype == np.uint8 and images.shape[1:] == (expected.channels, *expected.size):
        pixels = "pixels" if expected.raw_pixels else "pixels / 255"
        raise DataError(
            f"input {name!r} is raw uint8 pixels, and this model takes ({pixels} - mean) / std, "
            f"with mean {expected.mean} and std {expected.std}. Take the batch from a Loader with "
            "transforms=session.info.preprocessing.transforms(), or use zoo.Predictor."
        )


def engine_of(session: Session) -> Engine:
    return session._engine


@locked
def load_arrays(
    session: Session, arrays: Mapping[str, Array], *, skip: Iterable[str] = (), source: str
) -> LoadReport:
    """Puts `arrays`, which came from `source`, into the session."""
    values, report = match_arrays(session._engine.binding, arrays, skip=skip, source=source)
    session._engine.write(values, source)
    logger.info("%s", report)
    return report
