"""What was measured, the figures that follow from it, and their tables."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from experiments.benchmark.programs import OURS
from experiments.benchmark.workloads import Workload

Outputs = NDArray[np.float64]


@dataclass(frozen=True)
class Turn:
    """One process. `first_step_seconds` counts from its launch, so it includes the imports."""

    step_seconds: list[float]
    first_step_seconds: float
    peak_bytes: int | None


@dataclass
class Measurement:
    """A program's turns at one workload, in one variant.

    Attributes:
        outputs: Those of its first two steps.
        output_error: How far its first outputs are from ours, relative to their L2 norm.
        update_error: The same for the change in the outputs that the first update makes.
    """

    variant: str
    version: str = ""
    turns: list[Turn] = field(default_factory=list)
    outputs: Outputs = field(default_factory=lambda: np.empty(0))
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
    """One workload. `measured`, with the fastest variants, and `failed` go by programs' titles."""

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


@dataclass(frozen=True)
class Table:
    """The first `text_columns` hold words, and the others numbers."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    @property
    def number_columns(self) -> range:
        return range(self.text_columns, len(self.headings))

    def markdown(self) -> str:
        rule = ["---"] * self.text_columns + ["---:"] * len(self.number_columns)
        lines = [f"| {' | '.join(row)} |" for row in (self.headings, rule, *self.rows)]
        return "\n".join([f"**{self.title}**", "", *lines])


def figure(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def comparison_tables(outcomes: Sequence[Outcome], ceiling: float | None) -> Iterator[Table]:
    for name, group in grouped(outcomes).items():
        others = (title for each in group for title in (*each.measured, *sorted(each.failed)))
        titles = list(dict.fromkeys([OURS.title, *others]))
        speeds, memory, starts = [], [], []
        for outcome in group:
            speed, peak, start = zip(*(_cells(outcome, title) for title in titles), strict=True)
            speeds.append([str(outcome.workload), *speed])
            memory.append([str(outcome.workload), _megabytes(outcome.planned_bytes), *peak])
            starts.append([str(outcome.workload), *start])
        headings = ["Workload", *titles]
        yield Table(f"{name}: images a second", headings, speeds)
        yield _leads(f"{name}: our speed as a multiple of each peer's", group, titles[1:], ceiling)
        yield Table(f"{name}: peak memory in MB", ["Workload", "plan()", *titles], memory)
        yield Table(f"{name}: seconds from launch to the first result", headings, starts)


def _leads(
    caption: str, group: Sequence[Outcome], peers: Sequence[str], ceiling: float | None
) -> Table:
    rows = []
    for outcome in group:
        share = outcome.share_of(ceiling, OURS.title)
        leads = (_times(outcome.lead_over(title)) for title in peers)
        rows.append([str(outcome.workload), *leads, "-" if share is None else f"{share:.0%}"])
    if peers and len(group) > 1:
        means = [
            _times(mean) + (f" ({count} of {len(group)})" if 0 < count < len(group) else "")
            for mean, count in (mean_lead(group, title) for title in peers)
        ]
        rows.append(["Geometric mean", *means, ""])
    return Table(caption, ["Workload", *peers, "Share of ceiling"], rows)


def _cells(outcome: Outcome, title: str) -> tuple[str, str, str]:
    """A program's speed, its peak memory and its seconds to the first result."""
    if (measurement := outcome.measured.get(title)) is None:
        return "failed", "failed", "failed"
    speed = f"{figure(outcome.images_per_second(title))} ±{measurement.spread:.0%}"
    return speed, _megabytes(measurement.peak_bytes), f"{measurement.first_step_seconds:.1f}"


def _megabytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e6:,.0f}"


def _times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"
