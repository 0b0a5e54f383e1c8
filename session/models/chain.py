"""A model whose stages feed each other."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from session.base.arrays import Batch
from session.base.checks import require_mapping, require_path, whole_number
from session.errors import ConfigError, did_you_mean
from session.metrics.meter import Meter, totals_of
from session.models.linked import LinkedEngines
from session.models.model import Model, locked
from session.models.session import Session, engine_of
from session.models.stage import Link, Stage, link
from session.runtime.engine import Values
from session.weights.matching import LoadReport, check_values, match_arrays
from session.weights.stored import PathLike, read_weights


class Chain(Model):
    """Runs its stages in order, and passes gradients back through them.

    Its outputs are the last stage's, and the losses of all stages add up. A node is called
    `STAGE/NAME`, or `NAME` alone for the last stage that has one. `chain["STAGE"]` is a stage's
    `Session`. A call that is refused changes no stage.
    """

    def __init__(self, stages: Iterable[Stage]) -> None:
        listed = list(stages) if isinstance(stages, Iterable) else []
        if not listed or not all(isinstance(stage, Stage) for stage in listed):
            raise ConfigError(f"A Chain takes a list of one Stage or more, not {stages!r:.80}.")
        if len({stage.name.casefold() for stage in listed}) < len(listed):
            names = [stage.name for stage in listed]
            raise ConfigError(f"Each stage needs a name of its own, but they are {names}.")
        self._links: list[Link] = []
        for stage in listed:
            self._links.append(link(stage, self._links))
        self._by_name = {its.stage.name: its.session for its in self._links}
        self._linked = LinkedEngines(self._links)
        super().__init__(self._linked)

    def __getitem__(self, name: str) -> Session:
        if name not in self._by_name:
            hint = did_you_mean(str(name), self._by_name)
            raise ConfigError(f"The chain has no stage {name!r}.{hint}")
        return self._by_name[name]

    @property
    def stages(self) -> tuple[Stage, ...]:
        """As they were given."""
        return tuple(its.stage for its in self._links)

    def fit_and_eval(self, batch: Batch, meter: Meter | None = None) -> None:
        """One update of every stage. `meter` sees the outputs from before it."""
        self._linked.train_step(batch, None, totals_of(meter))

    @locked
    def backward(self, accumulate: bool = False) -> Values:
        """Works out every stage's gradients for the last `forward_train`.

        It gives those of the batch's inputs that a stage names in `input_grads`.
        """
        self._linked.require_loss()
        for its in self._links:
            its.engine.passes.require_forward()
        totals = self._linked.whole(self._linked.backward({}, accumulate))
        samples = self._links[0].engine.passes.batch_samples
        return {name: total / samples for name, total in totals.items()}

    def update(self) -> None:
        """Applies the gradients of `backward`, each stage with its own optimizer."""
        self._linked.update(None)

    @locked
    def get_params(self) -> dict[str, Values]:
        """Every parameter, by stage and name."""
        return {name: session.get_params() for name, session in self._by_name.items()}

    @locked
    def set_params(self, mapping: Mapping[str, Mapping[str, Any]]) -> None:
        """Replaces the parameters that `mapping` names, by stage and name."""
        require_mapping("set_params", mapping)
        checked = {
            name: check_values(engine_of(self[name]).binding, values, f"set_params, stage {name!r}")
            for name, values in mapping.items()
        }
        for name, values in checked.items():
            engine_of(self[name]).write(values, "set_params")

    @locked
    def get_grads(self) -> dict[str, Values]:
        """The gradients of the mean loss, by stage and name."""
        return {name: session.get_grads() for name, session in self._by_name.items()}

    @locked
    def save_state(self, prefix: PathLike, epoch: int) -> None:
        """Writes each stage's weights and graph, as `PREFIX-STAGE-0001.params` for epoch 1."""
        self._linked.check_finite()
        for name, session in self._by_name.items():
            session.save_state(_stage_file(prefix, name, epoch))

    @locked
    def load_state(self, prefix: PathLike, epoch: int) -> dict[str, LoadReport]:
        """Loads the files of `save_state`, or MXNet's under those names, and reports by stage."""
        matched = {}
        for name, session in self._by_name.items():
            path = _stage_file(prefix, name, epoch)
            arrays = read_weights(path, self._linked.ranks).arrays
            matched[name] = match_arrays(engine_of(session).binding, arrays, source=str(path))
        for name, (values, report) in matched.items():
            engine_of(self[name]).write(values, report.source)
        return {name: report for name, (_, report) in matched.items()}


def _stage_file(prefix: PathLike, stage: str, epoch: int) -> Path:
    require_path(prefix)
    return Path(f"{os.fspath(prefix)}-{stage}-{whole_number('epoch', epoch):04d}.params")
