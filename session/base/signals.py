"""Catching the signals that ask a program to stop."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def catching_stops(handle: Callable[[int], object]) -> Iterator[None]:
    """Passes the signals that ask for a stop to `handle`. Only the main thread gets signals."""
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda received, _: handle(received))
        for number in (_stop_signals() if is_main else ())
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _stop_signals() -> list[int]:
    """Ctrl-C, SIGTERM, and Windows' Ctrl-Break or the hang-up of a closed terminal."""
    if sys.platform == "win32":
        return [signal.SIGINT, signal.SIGTERM, signal.SIGBREAK]
    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if is_under_nohup else [signal.SIGHUP])]
