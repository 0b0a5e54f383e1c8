"""Learning-rate schedules: functions of the number of updates already done, 0 for the first.

A number or a plain function `(step) -> rate` serves too. `Factor`, `MultiFactor`, `Poly`, `Cosine`
and `Warmup` give the rates of MXNet's schedulers.
"""

import math
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, Tag, model_validator

from session.base.values import Value, by_form

__all__ = ["Cosine", "Factor", "MultiFactor", "OneCycle", "Poly", "Schedule", "Warmup"]


class Factor(Value):
    """Starts at `base` and is multiplied by `factor` after every `step` updates, down to `stop`."""

    kind: Literal["factor"] = "factor"
    base: PositiveFloat = Field(kw_only=False)
    step: PositiveInt
    factor: float = Field(gt=0, le=1)
    stop: NonNegativeFloat = 1e-8

    def __call__(self, step: int) -> float:
        return max(self.stop, self.base * self.factor ** (step // self.step))


class MultiFactor(Value):
    """Starts at `base` and is multiplied by `factor` once each of `steps` updates are done."""

    kind: Literal["multi_factor"] = "multi_factor"
    base: PositiveFloat = Field(kw_only=False)
    steps: tuple[PositiveInt, ...]
    factor: PositiveFloat

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if any(later <= earlier for earlier, later in pairwise(self.steps)):
            raise ValueError(f"steps must increase, but they are {list(self.steps)}")
        return self

    def __call__(self, step: int) -> float:
        return self.base * self.factor ** bisect_right(self.steps, step)


class _Decay(Value):
    """Falls from `base` to `final`, which update number `total_steps` and all later ones use."""

    base: PositiveFloat = Field(kw_only=False)
    total_steps: PositiveInt
    final: NonNegativeFloat = 0.0

    @abstractmethod
    def _height(self, progress: float) -> float:
        """The curve, from 1 at progress 0 to 0 at progress 1."""

    def _after(self, warmup_steps: int, step: int) -> float:
        progress = min((step + 1 - warmup_steps) / (self.total_steps - warmup_steps), 1.0)
        return self.final + (self.base - self.final) * self._height(progress)

    def __call__(self, step: int) -> float:
        return self._after(0, step)


class Poly(_Decay):
    """Falls from `base` to `final` as `(1 - progress) ** power`, over `total_steps` updates."""

    kind: Literal["poly"] = "poly"
    power: PositiveFloat = 2.0

    def _height(self, progress: float) -> float:
        return math.pow(1 - progress, self.power)


class Cosine(_Decay):
    """Falls from `base` to `final` along half a cosine, over `total_steps` updates."""

    kind: Literal["cosine"] = "cosine"

    def _height(self, progress: float) -> float:
        return _half_cosine(progress)


class OneCycle(Value):
    """Climbs to `peak` in the first `rise` of `total_steps` updates, then falls to nearly nothing.

    Both parts are half cosines. The first update uses `peak * begin_ratio`, and the last one
    `peak * final_ratio`.
    """

    kind: Literal["one_cycle"] = "one_cycle"
    peak: PositiveFloat = Field(kw_only=False)
    total_steps: PositiveInt
    rise: float = Field(default=0.3, gt=0, lt=1)
    begin_ratio: float = Field(default=0.04, ge=0, le=1)
    final_ratio: float = Field(default=4e-6, ge=0, le=1)

    def __call__(self, step: int) -> float:
        top = max(self.rise * self.total_steps - 1, 0)
        if step < top:
            low, distance = self.begin_ratio, 1 - step / top
        else:
            low, distance = self.final_ratio, (step - top) / max(self.total_steps - 1 - top, 1)
        return self.peak * (low + (1 - low) * _half_cosine(min(distance, 1.0)))


class Warmup(Value):
    """Climbs in a straight line from `begin` to the rate of `schedule`, over `steps` updates.

    The warm-up is part of the run and delays nothing: `schedule` still counts from the first
    update, and `Poly` and `Cosine` fit their whole fall into the updates that remain.
    """

    kind: Literal["warmup"] = "warmup"
    schedule: "Schedule" = Field(kw_only=False)
    steps: PositiveInt
    begin: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _check_room(self) -> Self:
        if isinstance(self.schedule, _Decay) and self.steps >= self.schedule.total_steps:
            raise ValueError(
                f"a warm-up of {self.steps} steps leaves nothing of the schedule's total_steps, "
                f"{self.schedule.total_steps}, which includes it"
            )
        return self

    def __call__(self, step: int) -> float:
        if step + 1 < self.steps:
            return self.begin + (self(self.steps - 1) - self.begin) * (step + 1) / self.steps
        if isinstance(self.schedule, _Decay):
            return self.schedule._after(self.steps, step)
        return rate_at(self.schedule, step)


Schedule: TypeAlias = Annotated[
    Annotated[
        Factor | MultiFactor | Poly | Cosine | OneCycle | Warmup,
        Field(discriminator="kind"),
        Tag("value"),
    ]
    | Annotated[NonNegativeFloat, Tag("number")]
    | Annotated[Callable[[int], float], Tag("function")],
    by_form("a number, a schedule or a function (step)"),
]
Warmup.model_rebuild()


def rate_at(schedule: Schedule, step: int) -> float:
    """The rate of the update that follows `step` finished ones."""
    return schedule(step) if callable(schedule) else schedule


def _half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
