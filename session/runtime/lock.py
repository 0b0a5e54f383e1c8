"""Threads use a model one at a time, since all its calls share the same buffers."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

from session.errors import ConfigError

_Method = TypeVar("_Method", bound=Callable[..., Any])


def holding(guard: Callable[[Any], AbstractContextManager[object]]) -> Callable[[_Method], _Method]:
    """A decorator for methods that run inside the `guard` of their object."""

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
            with guard(self):
                return method(self, *args, **kwargs)

        return cast(_Method, call)

    return decorate


class Lock:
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


def _after_fork() -> None:
    for lock in _all:
        lock.after_fork()


_all: weakref.WeakSet[Lock] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
