"""The clock of `--minutes`, and how much of a pass over the pictures it allows."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from experiments.probing.features import Pass

# For starting Python, and for the report.
_SPARE_SHARE, _SPARE_SECONDS = 0.03, 4.0
_FIT_SECONDS_A_PICTURE = 0.002
AUDIT_SECONDS_A_PICTURE = 0.002
_MOST_FOR_VALIDATION = 0.25
#: How many times longer float32 takes. Validation uses it, as the saved model will.
SLOWDOWNS = {"float32": 1.0, "int16": 1.5, "bfloat16": 2.0, "int8": 3.0}


class Budget:
    """Downloads and compilation do not count. Without `minutes`, everything fits."""

    def __init__(self, minutes: float | None) -> None:
        self.minutes = minutes
        self._began = self._counted_from = time.monotonic()

    @property
    def elapsed(self) -> float:
        """All the seconds since the start, counted or not."""
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        """The seconds that passes and fits may still take."""
        if self.minutes is None:
            return math.inf
        return 60 * self.minutes - self.spare - (time.monotonic() - self._counted_from)

    @property
    def spare(self) -> float:
        """The seconds that are kept back from `left`."""
        return 60 * (self.minutes or 0) * _SPARE_SHARE + _SPARE_SECONDS

    def discount(self, seconds: float) -> None:
        self._counted_from += seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.discount(time.monotonic() - began)

    def pictures_that_fit(self, progress: Pass, validation_seconds: float) -> float:
        """How many of a pass's pictures can be done and fitted, before a validation."""
        assert progress.pace is not None
        room = self.left - validation_seconds - _FIT_SECONDS_A_PICTURE * progress.done
        return progress.done + room / (progress.pace + _FIT_SECONDS_A_PICTURE)

    def validation_share(self, seconds: float) -> float:
        """What a first validation gets of the `seconds` that it would like, if time is short."""
        return min(seconds, _MOST_FOR_VALIDATION * 60 * (self.minutes or math.inf))


def minutes_for(pictures: int, pace: float, validation_seconds: float) -> int:
    """The `--minutes` in which a whole pass and its validation fit."""
    seconds = pictures * (pace + _FIT_SECONDS_A_PICTURE + AUDIT_SECONDS_A_PICTURE)
    seconds += validation_seconds
    return math.ceil(1.1 * (seconds + _SPARE_SECONDS) / 60)
