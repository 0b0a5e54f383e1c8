"""Results as tables of text, for the terminal and for Markdown."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from experiments.benchmark.programs import OURS
from experiments.benchmark.results import Outcome, grouped, mean_lead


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
        titles = dict.fromkeys(t for each in group for t in (*each.measured, *sorted(each.failed)))
        peers = [title for title in titles if title != OURS.title]
        yield _by_program(f"{name}: images a second", group, peers, _speed)
        yield _leads(f"{name}: our speed as a multiple of each peer's", group, peers, ceiling)
        yield _by_program(f"{name}: peak memory in MB", group, peers, _memory, planned=True)
        yield _by_program(f"{name}: seconds from launch to the first result", group, peers, _start)


def _by_program(
    caption: str,
    group: Sequence[Outcome],
    peers: Sequence[str],
    cell: Callable[[Outcome, str], str],
    *,
    planned: bool = False,
) -> Table:
    titles = [OURS.title, *peers]
    rows = [
        [
            str(outcome.workload),
            *([_megabytes(outcome.planned_bytes)] if planned else []),
            *(cell(outcome, title) if title in outcome.measured else "failed" for title in titles),
        ]
        for outcome in group
    ]
    return Table(caption, ["Workload", *(["plan()"] if planned else []), *titles], rows)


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


def _speed(outcome: Outcome, title: str) -> str:
    return f"{figure(outcome.images_per_second(title))} ±{outcome.measured[title].spread:.0%}"


def _memory(outcome: Outcome, title: str) -> str:
    return _megabytes(outcome.measured[title].peak_bytes)


def _start(outcome: Outcome, title: str) -> str:
    return f"{outcome.measured[title].first_step_seconds:.1f}"


def _megabytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e6:,.0f}"


def _times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"
