"""The public calls that a `Session` and a `Chain` share."""

from collections.abc import Sequence
from typing import NoReturn

from session.base.arrays import Array, Batch
from session.base.checks import names_in, require_path
from session.errors import ConfigError
from session.parallel.sharding import own_part
from session.runtime.engine import Trainable
from session.runtime.lock import holding
from session.weights.checkpoints import encode_checkpoint, restore
from session.weights.stored import PathLike, read_shared, write_shared

locked = holding(lambda model: model._core.lock)


class Model:
    """A public face over a `Trainable`."""

    def __init__(self, core: Trainable) -> None:
        self._core = core

    @property
    def step(self) -> int:
        """The number of updates done."""
        return self._core.step

    @property
    def last_lr(self) -> float:
        """The rate of the last update, before any group's scale; 0 before the first.

        A chain's is that of its last stage that learns. `chain["STAGE"].last_lr` gives another's.
        """
        engines = list(self._core.engines.values())
        learning = [engine for engine in engines if engine.replicas.trainable]
        return (learning or engines)[-1].updater.last_lr

    @locked
    def forward_only(self, batch: Batch, outputs: Sequence[str] | None = None) -> list[Array]:
        """The network's outputs in inference mode, or those of the nodes named. Needs no label."""
        core = self._core
        names = core.outputs if outputs is None else names_in("outputs", outputs)
        unique = tuple(dict.fromkeys(names))
        return core.as_outputs(names, core.infer(core.check_to_infer(unique, batch), unique))

    @locked
    def forward_train(self, batch: Batch) -> list[Array]:
        """The outputs in training mode. It moves the running statistics."""
        core = self._core
        values = core.forward_and_count(own_part(batch, core.check_to_train, core.ranks), None)
        return core.as_outputs(core.outputs, core.whole(values))

    @locked
    def save_checkpoint(self, path: PathLike) -> None:
        """Writes the weights to one file, with the optimizer's state, the step and the seed."""
        require_path(path)
        write_shared(path, encode_checkpoint(self._core), self._core.ranks)

    @locked
    def load_checkpoint(self, path: PathLike) -> None:
        """Goes back to the state of `save_checkpoint`, so that training continues exactly."""
        restore(self._core, read_shared(path, self._core.ranks), str(path), None)

    def __getstate__(self) -> NoReturn:
        # Compiled steps hold the addresses of this model's buffers, which a copy would write to.
        raise ConfigError(
            f"A {type(self).__name__} cannot be copied or pickled. Keep its weights with "
            "get_params() or save_state, or all of it with save_checkpoint."
        )


def core_of(model: Model) -> Trainable:
    if not isinstance(model, Model):
        raise ConfigError(f"model must be a Session or a Chain, not a {type(model).__name__}.")
    return model._core
