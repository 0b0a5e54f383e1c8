"""Threads use a model one at a time, since all its calls share the same buffers."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from session.errors import ConfigError

if TYPE_CHECKING:
    from session.models.model import Model

_Model = TypeVar("_Model", bound="Model")
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Turn:
    """A re-entrant lock. Where a fork has lost its holder, it refuses instead of waiting."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._is_abandoned = False
        _all.add(self)

    def __enter__(self) -> None:
        if self._is_abandoned:
            raise ConfigError(
                "This process was forked while another thread was using the session, which may be "
                "half changed. Make or load a session here, or fork when no thread is using it."
            )
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def after_fork(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._is_abandoned = True


def in_turn(
    method: Callable[Concatenate[_Model, _Arguments], _Result],
) -> Callable[Concatenate[_Model, _Arguments], _Result]:
    @functools.wraps(method)
    def call(self: _Model, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with self._turn:
            return method(self, *args, **kwargs)

    return call


def _after_fork() -> None:
    for turn in _all:
        turn.after_fork()


_all: weakref.WeakSet[Turn] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
