"""The progress of training: a live bar above which the table of epochs grows."""

import time
from collections import deque
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from experiments.terminal.screen import Screen
from experiments.terminal.text import duration, result_heading, result_text
from experiments.training.recording import Recorder
from session.callbacks import Callback, Progress
from session.parallel import ranks

# Where a column is not 9 wide. With the mark of the best epoch they fit in 80.
_WIDTHS = {"epoch": 5, "train_ce": 10, "lr": 10, "seconds": 8}
_WIDTHS |= dict.fromkeys(("train_acc", "train_map", "train_mae", "train_r2", "val_mae"), 11)
_SECONDS_BETWEEN_PLAIN_LINES = 10
_BATCHES_TIMED = 20
_FORWARD_SHARE = 1 / 3  # of a training step, for guessing how long validation will take


class ProgressDisplay(Callback):
    """Comes after `recorder` among the callbacks."""

    def __init__(self, screen: Screen, recorder: Recorder, train_count: int, val_count: int):
        self._screen = screen
        self._recorder = recorder
        self._train_count = train_count
        self._val_count = val_count
        self._progress: Progress | None = None
        self._has_heading = False
        self._recent: deque[tuple[float, int]] = deque(maxlen=_BATCHES_TIMED)
        self._speed: float | None = None
        self._validation_seconds: float | None = None
        self._last_line_time = time.monotonic()

    def live(self) -> AbstractContextManager[object]:
        if not self._screen.console.is_interactive:
            return nullcontext()
        return Live(console=self._screen.console, get_renderable=self._draw, transient=True)

    def on_epoch_begin(self, progress: Progress) -> None:
        self._progress = progress
        self._recent.clear()

    def on_batch_end(self, progress: Progress) -> None:
        # Timing starts when an epoch's first batch ends, which leaves compiling out.
        now = time.monotonic()
        self._recent.append((now, progress.samples))
        then, samples_then = self._recent[0]
        if now > then:
            self._speed = (progress.samples - samples_then) / (now - then)
        is_due = now - self._last_line_time >= _SECONDS_BETWEEN_PLAIN_LINES
        if is_due and not self._screen.console.is_interactive:
            place = f"batch {progress.batch}/{progress.batches}"
            figures = ", ".join([place, *self._figures(progress)])
            self._screen.say(f"Epoch {progress.epoch}", figures)
            self._last_line_time = now

    def on_validation_end(self, progress: Progress) -> None:
        if self._recent:
            self._validation_seconds = time.monotonic() - self._recent[-1][0]

    def on_epoch_end(self, progress: Progress) -> None:
        best = self._recorder.best
        self.show_row(progress.results, is_best=bool(best and best.epoch == progress.epoch))

    def show_row(self, row: Mapping[str, Any], *, is_best: bool = False) -> None:
        console = self._screen.console
        widths = {name: _WIDTHS.get(name, 9) for name in (*self._recorder.task.results, "seconds")}
        if not self._has_heading:
            console.print()
            headings = (result_heading(name).rjust(width) for name, width in widths.items())
            console.print("".join(headings), style="bold")
            self._has_heading = True
        line = Text()
        for name, width in widths.items():
            style = "green" if is_best and name == self._recorder.score else None
            line.append(f" {result_text(name, row.get(name)):>{width - 1}}", style)
        console.print(line.append("  best" if is_best else "", "green"))
        self._last_line_time = time.monotonic()

    def _figures(self, progress: Progress) -> list[str]:
        task = self._recorder.task
        values = {name: progress.results[f"train_{name}"] for name in (task.error, task.main)}
        values["lr"] = progress.model.last_lr
        figures = [f"{result_heading(name)} {result_text(name, x)}" for name, x in values.items()]
        if speed := self._speed:
            validation = self._validation_seconds or _FORWARD_SHARE * self._val_count / speed
            epochs = progress.epochs - progress.epoch + 1
            left = (epochs * self._train_count - progress.samples) / speed + epochs * validation
            figures += [f"{speed:,.0f} images/s", f"{duration(left)} left"]
        return figures

    def _draw(self) -> RenderableType:
        progress, validated = self._progress, self._recorder.validated
        validated = min(validated * ranks().size, self._val_count)  # of which this rank sees a part
        if progress and progress.samples < self._train_count:
            doing = f"Epoch {progress.epoch}/{progress.epochs}"
            done, total = progress.samples, self._train_count
        else:
            doing, done, total = "Validating", validated, self._val_count
        bar = Table.grid(padding=(0, 1), expand=True)
        bar.add_column(style="bold cyan", no_wrap=True)
        bar.add_column(ratio=1)
        bar.add_column(no_wrap=True)
        bar.add_row(doing, ProgressBar(total, done), f"{done:,}/{total:,}")
        figures = self._figures(progress) if progress and progress.samples else []
        return Group(Text(), bar, Text("   ".join(figures), no_wrap=True, overflow="ellipsis"))
