"""Standard output that can no longer be written: its reader has gone, or its disk is full."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO


def discard(stream: TextIO) -> None:
    """Sends the stream nowhere from now on, so that Python's last flush of it does not fail."""
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


class DispensableOutput:
    """A stream whose failure is reported once, and does not end the work that it shows."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._outlasting_failure():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._outlasting_failure():
            self._stream.flush()

    @contextmanager
    def _outlasting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with suppress(OSError):
                discard(self._stream)
                sys.stderr.write(f"Nothing more is shown ({error.strerror}).\n")
