"""What was measured, and the figures that follow from it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from experiments.benchmark.programs import OURS
from experiments.benchmark.workloads import Workload


@dataclass(frozen=True)
class Turn:
    """One process. `first_step_seconds` counts from its launch, so it includes the imports."""

    step_seconds: list[float]
    first_step_seconds: float
    peak_bytes: int | None


@dataclass
class Measurement:
    """A program's turns at one workload, in its fastest variant.

    Attributes:
        output_error: How far its first outputs are from ours, relative to their L2 norm.
        update_error: The same for the change in the outputs that the first update makes.
    """

    variant: str
    version: str
    turns: list[Turn]
    output_error: float | None = None
    update_error: float | None = None

    @property
    def step_seconds(self) -> float:
        """Each turn counts once, for a quiet one fits more steps into its time."""
        return statistics.median(statistics.median(turn.step_seconds) for turn in self.turns)

    @property
    def spread(self) -> float:
        """Half the interquartile range of all the steps' times, as a share of their median."""
        steps = [seconds for turn in self.turns for seconds in turn.step_seconds]
        low, median, high = statistics.quantiles(steps, method="inclusive")
        return (high - low) / 2 / median

    @property
    def first_step_seconds(self) -> float:
        return statistics.median(turn.first_step_seconds for turn in self.turns)

    @property
    def peak_bytes(self) -> int | None:
        return max((turn.peak_bytes for turn in self.turns if turn.peak_bytes), default=None)


@dataclass
class Outcome:
    """One workload. `measured` and `failed` go by the programs' titles."""

    workload: Workload
    flops: int | None = None
    planned_bytes: int | None = None
    measured: dict[str, Measurement] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def images_per_second(self, title: str) -> float:
        return self.workload.batch / self.measured[title].step_seconds

    def lead_over(self, title: str) -> float | None:
        """Our speed as a multiple of a peer's."""
        if not {OURS.title, title} <= self.measured.keys():
            return None
        return self.measured[title].step_seconds / self.measured[OURS.title].step_seconds

    def share_of(self, ceiling: float | None, title: str) -> float | None:
        """It counts the arithmetic as written, so Winograd's algorithm can take it above 1."""
        if not (ceiling and self.flops and title in self.measured):
            return None
        return self.flops / self.measured[title].step_seconds / ceiling


def mean_lead(outcomes: Sequence[Outcome], title: str) -> tuple[float | None, int]:
    """The geometric mean of our lead over a peer, and the number of workloads in it."""
    leads = [lead for outcome in outcomes if (lead := outcome.lead_over(title))]
    return (statistics.geometric_mean(leads) if leads else None), len(leads)


def grouped(outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    """The workloads that share a mean: all of training, and inference by batch size."""
    groups: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        workload = outcome.workload
        name = "Training" if workload.training else f"Inference at batch {workload.batch}"
        groups.setdefault(name, []).append(outcome)
    return groups
