"""What the automatic recipe shows while it works."""

import time
from contextlib import AbstractContextManager, nullcontext

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from experiments.automatic.budget import Budget
from experiments.probing.features import Pass
from experiments.terminal.screen import Screen
from experiments.terminal.text import duration, printable

_SECONDS_BETWEEN_PLAIN_LINES = 10


class Display:
    """A bar for the pass under way, over the time left and the best score so far.

    Attributes:
        best: That score, in a few words.
    """

    def __init__(self, screen: Screen, budget: Budget) -> None:
        self.best = ""
        self._screen = screen
        self._budget = budget
        self._doing = ""
        self._progress: Pass | None = None
        self._last_line_time = time.monotonic()

    def live(self) -> AbstractContextManager[object]:
        if not self._screen.console.is_interactive:
            return nullcontext()
        return Live(console=self._screen.console, get_renderable=self._draw, transient=True)

    def begin(self, doing: str) -> None:
        self._doing, self._progress = doing, None

    def show(self, progress: Pass) -> None:
        self._progress = progress
        is_due = time.monotonic() - self._last_line_time >= _SECONDS_BETWEEN_PLAIN_LINES
        if is_due and not self._screen.console.is_interactive:
            place = f"{self._doing} {progress.done:,}/{progress.total:,}"
            self._screen.say("", ", ".join([place, *self._figures()]))
            self._last_line_time = time.monotonic()

    def _figures(self) -> list[str]:
        figures, left = [], max(self._budget.left, 0)
        if (progress := self._progress) and progress.pace:
            needed = min((progress.total - progress.done) * progress.pace, left)
            figures += [f"{1 / progress.pace:,.0f} images/s", f"{duration(needed)} left"]
        if self._budget.minutes:
            figures.append(f"at most {duration(left)} in all")
        return [*figures, f"best so far {self.best}"] if self.best else figures

    def _draw(self) -> RenderableType:
        progress = self._progress
        bar = Table.grid(padding=(0, 1), expand=True)
        bar.add_column(style="bold cyan", no_wrap=True)
        bar.add_column(ratio=1)
        bar.add_column(no_wrap=True)
        bar.add_row(
            Text(printable(self._doing)),
            ProgressBar(progress.total, progress.done) if progress else ProgressBar(None),
            f"{progress.done:,}/{progress.total:,}" if progress else "",
        )
        figures = Text("   ".join(self._figures()), no_wrap=True, overflow="ellipsis")
        return Group(Text(), bar, figures)
