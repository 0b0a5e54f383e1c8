"""The public calls that a `Session` and a `Chain` share."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Concatenate, NoReturn, ParamSpec, TypeVar

from session.base.arrays import Array, Batch
from session.base.checks import names_in, require_path
from session.errors import ConfigError
from session.formats.container import StoredFile
from session.parallel.sharding import own_part
from session.runtime.engine import Trainable
from session.weights.checkpoints import write_checkpoint
from session.weights.stored import PathLike, read_shared

_Model = TypeVar("_Model", bound="Model")
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def locked(
    method: Callable[Concatenate[_Model, _Arguments], _Result],
) -> Callable[Concatenate[_Model, _Arguments], _Result]:
    @functools.wraps(method)
    def call(self: _Model, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with self._core.lock:
            return method(self, *args, **kwargs)

    return call


class Model(ABC):
    """A public face over a `Trainable`."""

    def __init__(self, core: Trainable) -> None:
        self._core = core

    @property
    def step(self) -> int:
        """The number of updates done."""
        return self._core.step

    @property
    @abstractmethod
    def last_lr(self) -> float: ...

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
        write_checkpoint(path, self._checkpoint(), self._core.ranks)

    @locked
    def load_checkpoint(self, path: PathLike) -> None:
        """Goes back to the state of `save_checkpoint`, so that training continues exactly."""
        self._restore(read_shared(path, self._core.ranks), str(path), None)

    def __getstate__(self) -> NoReturn:
        # Compiled steps hold the addresses of this model's buffers, which a copy would write to.
        raise ConfigError(
            f"A {type(self).__name__} cannot be copied or pickled. Keep its weights with "
            "get_params() or save_state, or all of it with save_checkpoint."
        )

    @abstractmethod
    def _checkpoint(self) -> StoredFile: ...

    @abstractmethod
    def _restore(self, stored: StoredFile, source: str, rules: Sequence[str] | None) -> None: ...


def core_of(model: Model) -> Trainable:
    return model._core


@locked
def checkpoint_of(model: Model) -> StoredFile:
    return model._checkpoint()


@locked
def restore(model: Model, stored: StoredFile, source: str, rules: Sequence[str] | None) -> None:
    """Takes the state in `stored`, and any `rules` as the model's `fixed_params`."""
    model._restore(stored, source, rules)
