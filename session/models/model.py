"""What `fit`, `evaluate` and the callbacks need of a `Session` or a `Chain`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from session.base.arrays import Array, Batch, first_not_finite
from session.base.checks import names_in, require_path
from session.errors import ConfigError, DivergenceError
from session.formats.container import StoredFile, write_file
from session.metrics.meter import Meter
from session.metrics.outputs import Outputs
from session.optim import Optimizer
from session.parallel.base import Ranks
from session.parallel.sharding import Part, own_part
from session.runtime.lock import Turn, in_turn
from session.runtime.replicas import join
from session.weights.stored import PathLike, read_shared

if TYPE_CHECKING:
    from session.models.session import Session

Values = dict[str, Array]


class Model(ABC):
    """Takes each rank's part of a batch through the network, and keeps the ranks of one mind."""

    _ranks: Ranks
    _turn: Turn

    @property
    @abstractmethod
    def step(self) -> int:
        """The number of updates done."""

    @property
    @abstractmethod
    def last_lr(self) -> float:
        """The rate of the last update."""

    @in_turn
    def forward_only(self, batch: Batch, outputs: Sequence[str] | None = None) -> list[Array]:
        """The network's outputs in inference mode, or those of the nodes named. Needs no label."""
        names = self._output_names if outputs is None else names_in("outputs", outputs)
        unique = tuple(dict.fromkeys(names))
        return self._outputs(names, self._infer(self._check_to_infer(unique, batch), unique))

    @in_turn
    def forward_train(self, batch: Batch) -> list[Array]:
        """The outputs in training mode. It moves the running statistics."""
        _, values = self._train_forward(batch, None)
        return self._outputs(self._output_names, self._whole(values))

    @in_turn
    def save_checkpoint(self, path: PathLike) -> None:
        """Writes the weights to one file, with the optimizer's state, the step and the seed."""
        require_path(path)
        self._write_checkpoint(path, self._checkpoint())

    @in_turn
    def load_checkpoint(self, path: PathLike) -> None:
        """Goes back to the state of `save_checkpoint`, so that training continues exactly."""
        self._restore(read_shared(path, self._ranks), str(path), None)

    def __getstate__(self) -> NoReturn:
        # Compiled steps hold the addresses of this model's buffers, which a copy would write to.
        raise ConfigError(
            f"A {type(self).__name__} cannot be copied or pickled. Keep its weights with "
            "get_params() or save_state, or all of it with save_checkpoint."
        )

    @property
    @abstractmethod
    def _sessions(self) -> Mapping[str, "Session"]:
        """By what comes before their names in the model's: "STAGE/", or nothing."""

    @property
    @abstractmethod
    def _input_names(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def _output_names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def _outputs(self, names: Sequence[str], values: Values) -> Outputs: ...

    @abstractmethod
    def _check_to_infer(self, nodes: tuple[str, ...], batch: Batch) -> Values:
        """The arrays of `batch` from which inference computes `nodes`."""

    @abstractmethod
    def _check_to_train(self, batch: Batch) -> Values: ...

    @abstractmethod
    def _infer(self, inputs: Values, nodes: tuple[str, ...]) -> Values: ...

    @abstractmethod
    def _forward(self, inputs: Values, nodes: tuple[str, ...]) -> Values:
        """Training's forward pass. It changes nothing until each session accepts it."""

    @abstractmethod
    def _backward(self, *, accumulate: bool) -> None:
        """From the losses alone."""

    @abstractmethod
    def _require_loss(self) -> None: ...

    @abstractmethod
    def _check_optimizer(self, optimizer: Optimizer | None) -> None: ...

    @abstractmethod
    def _update(self, optimizer: Optimizer | None) -> None: ...

    @abstractmethod
    def _checkpoint(self) -> StoredFile: ...

    @abstractmethod
    def _restore(self, stored: StoredFile, source: str, fixed_rules: Sequence[str] | None) -> None:
        """`fixed_rules`, if given, are what `_fixed_rules` is to become."""

    @property
    def _is_waiting(self) -> bool:
        """Whether a gradient has yet to be applied."""
        return any(session._passes.is_waiting for session in self._sessions.values())

    @property
    def _fixed_names(self) -> list[str]:
        sessions = self._sessions.items()
        return sorted(prefix + name for prefix, its in sessions for name in its._binding.fixed)

    @property
    def _fixed_rules(self) -> list[str]:
        sessions = self._sessions.items()
        return [prefix + rule for prefix, its in sessions for rule in its.config.fixed_params]

    def _learn(self, batch: Batch, meter: Meter | None, *, accumulate: bool) -> int:
        """Both passes. Gives the number of samples in `batch`."""
        if not isinstance(meter, Meter | None):
            raise ConfigError(f"meter must be a metrics.Meter, not {meter!r:.80}. Wrap it in one.")
        self._require_loss()
        if (started := self._learn_ahead(batch, meter, accumulate)) is not None:
            return started
        part, _ = self._train_forward(batch, meter)
        self._backward(accumulate=accumulate)
        return part.total

    def _learn_ahead(self, batch: Batch, meter: Meter | None, accumulate: bool) -> int | None:
        """`_learn` without waiting for the device, or None where the host needs the outputs."""
        return None

    @in_turn
    def _score(self, batch: Batch, meter: Meter) -> bool:
        """Counts `batch` in inference mode, and tells whether its outputs were finite."""
        part, values = self._infer_part(batch, self._nodes_for(meter))
        self._count(meter, part, values)
        return self._first_broken(values) is None

    @in_turn
    def _infer_part(self, batch: Batch, nodes: tuple[str, ...]) -> tuple[Part, Values]:
        part = own_part(batch, partial(self._check_to_infer, nodes), self._ranks)
        return part, self._infer(part.inputs, nodes)

    @in_turn
    def _rehearse(self, batch: Batch, nodes: tuple[str, ...]) -> tuple[Part, Values]:
        """The values that the next training pass would have here, with the same dropout."""
        part = own_part(batch, self._check_to_train, self._ranks)
        return part, self._forward(part.inputs, nodes)

    def _train_forward(self, batch: Batch, meter: Meter | None) -> tuple[Part, Values]:
        part, values = self._rehearse(batch, self._nodes_for(meter))
        if broken := self._first_broken(values):
            raise DivergenceError(
                f"{broken} holds NaN or infinity after {self.step} updates, so this batch changed "
                "nothing. Start again from good weights with a lower learning rate or clip_norm, "
                "and check the scale of the inputs."
            )
        if meter:
            self._count(meter, part, values)
        for session in self._sessions.values():
            session._passes.accept(part.total)
        return part, values

    def _nodes_for(self, meter: Meter | None) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._output_names, *(meter._nodes() if meter else ())]))

    def _count(self, meter: Meter, part: Part, values: Values) -> None:
        own = meter._tally(part.batch, self._outputs(self._output_names, values)) if values else {}
        for tallies in self._ranks.gather(own, "adding up metrics"):
            meter._add(tallies)

    def _first_broken(self, values: Values) -> str | None:
        """The first of `values` that is not finite on some rank."""
        broken = first_not_finite(values)
        own = None if broken is None else (list(values).index(broken), broken)
        found = filter(None, self._ranks.gather(own, "checking outputs"))
        return min(found, default=(0, None))[1]

    def _whole(self, values: Values) -> Values:
        """From this rank's rows, those of the whole batch."""
        return join(self._ranks.gather(values, "collecting outputs"))

    @in_turn
    def _check_finite(self) -> None:
        """Looks at all that training changes."""
        for prefix, session in self._sessions.items():
            session._ahead.settle(session)
            replicas = session._replicas
            changing = replicas.read([*replicas.trainable, *session._binding.adapting])
            self._refuse_broken({prefix + name: array for name, array in changing.items()})

    def _refuse_broken(self, params: Values) -> None:
        if broken := first_not_finite(params):
            raise DivergenceError(
                f"{broken} holds NaN or infinity after {self.step} updates, so nothing is saved. "
                "Start again from good weights with a lower learning rate or clip_norm."
            )

    def _write_checkpoint(self, path: PathLike, stored: StoredFile) -> None:
        write = partial(write_file, path, stored.arrays, stored.metadata)
        self._ranks.on_first(write, "saving a checkpoint")
