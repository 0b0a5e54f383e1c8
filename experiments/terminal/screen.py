"""Labelled lines and tables: in colour on a terminal, and plain anywhere else."""

import io
import logging
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TextIO, cast

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from experiments.terminal.text import printable
from session.weights.matching import LoadReport

_LABEL_WIDTH = 10
_LIBRARY_LOGGERS = ("session", "zoo")
_UNLIMITED = 100_000


class Screen:
    """Shows every string as it is: never as markup, and never with its control characters."""

    def __init__(
        self, *, stderr: bool = False, is_silent: bool = False, is_dispensable: bool = False
    ) -> None:
        file = cast(TextIO, _DispensableOutput(sys.stdout)) if is_dispensable else None
        self.console = Console(file=file, stderr=stderr, markup=False, emoji=False, highlight=False)
        if is_silent:
            self.console = Console(file=io.StringIO(), force_terminal=False, quiet=True)
        if not self.console.is_terminal:
            self.console.width = _UNLIMITED  # a log or a pipe gets whole lines

    def say(self, label: str, text: str, *, style: str = "bold cyan") -> None:
        """A line under a label, which wraps beside that label."""
        heading = Text(label.ljust(_LABEL_WIDTH), style)
        room = max(self.console.width - _LABEL_WIDTH, _LABEL_WIDTH)
        for line in Text(printable(text)).wrap(self.console, room):
            line.rstrip()
            self.console.print(Text.assemble(heading, line))
            heading = Text(" " * _LABEL_WIDTH)

    def note(self, *texts: str) -> None:
        for text in texts:
            self.say("Note", text, style="dim")

    def warn(self, *texts: str) -> None:
        for text in texts:
            self.say("Warning", text, style="bold yellow")

    def table(
        self,
        headings: Sequence[str],
        rows: Iterable[Sequence[str]],
        *,
        right: Collection[int] = (),
        whole: Collection[int] = (),
        is_headed: bool = True,
    ) -> None:
        """`right` lists the columns of numbers. Those and `whole` stay whole; others wrap."""
        cells = [[printable(cell) for cell in row] for row in [headings, *rows]]
        if not self.console.is_terminal:
            self._plain_table(cells, right, is_headed)
            return
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        table.show_header = is_headed
        for column, heading in enumerate(cells[0]):
            if column in right:
                table.add_column(Text(heading), justify="right", no_wrap=True)
            else:
                table.add_column(Text(heading), overflow="fold", no_wrap=column in whole)
        for row in cells[1:]:
            table.add_row(*map(Text, row))
        self.console.print(table)

    def _plain_table(self, cells: list[list[str]], right: Collection[int], is_headed: bool) -> None:
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        for row in cells if is_headed else cells[1:]:
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
            padded = (
                gap + cell if column in right else cell + gap
                for column, (cell, gap) in enumerate(zip(row, gaps, strict=True))
            )
            self.console.file.write("  ".join(padded).rstrip() + "\n")

    def busy(self, doing: str) -> Status:
        """On a terminal, a spinner that goes when the work is done."""
        return self.console.status(Text(printable(doing)))

    @contextmanager
    def relaying_logs(self) -> Iterator[None]:
        """Shows what the library logs, such as that it is downloading or compiling."""
        relay = _Relay(self)
        with ExitStack() as afterwards:
            for logger in map(logging.getLogger, _LIBRARY_LOGGERS):
                afterwards.callback(logger.setLevel, logger.level)
                afterwards.callback(logger.removeHandler, relay)
                logger.addHandler(relay)
                logger.setLevel(logging.INFO)
            yield


def discard(stream: TextIO) -> None:
    """Sends the stream nowhere from now on, so that Python's last flush of it does not fail."""
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


class _DispensableOutput:
    """A stream whose failure is reported once, and does not end the work that it shows."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()  # so that a failure comes now, and not in the caller's flush
        except OSError as error:
            with suppress(OSError):
                discard(self._stream)
                sys.stderr.write(f"Nothing more is shown ({error.strerror}).\n")
        return len(text)


class _Relay(logging.Handler):
    def __init__(self, screen: Screen) -> None:
        super().__init__(logging.INFO)
        self._screen = screen

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self._screen.warn(record.getMessage())
        # The load report has lines of its own.
        elif not any(isinstance(argument, LoadReport) for argument in record.args or ()):
            self._screen.note(record.getMessage())
