"""Callbacks that change the course of a run, or pass its results on."""

import signal
from collections.abc import Sequence
from pathlib import Path

from session.callbacks import Callback, Progress


class HeadFirst(Callback):
    """Fixes `body` in the first `epochs` epochs, and only `fixed` after them."""

    def __init__(self, epochs: int, body: Sequence[str], fixed: Sequence[str]) -> None:
        self._epochs = epochs
        self._body = tuple(dict.fromkeys([*body, *fixed]))
        self._fixed = tuple(fixed)

    def on_epoch_begin(self, progress: Progress) -> None:
        is_early = progress.epoch <= self._epochs
        progress.model.reconfigure(fixed_params=self._body if is_early else self._fixed)


class Interruption(Callback):
    """Turns a signal into a stop between two updates, which writes a checkpoint."""

    def __init__(self) -> None:
        self._is_asked = False
        self.has_stopped = False

    def ask(self, number: int) -> None:
        if self._is_asked and number == signal.SIGINT:  # the user will not wait
            raise KeyboardInterrupt
        self._is_asked = True

    def on_batch_begin(self, progress: Progress) -> None:
        if self._is_asked:
            self.has_stopped = True
            progress.stop()


class TensorBoard(Callback):
    """Writes each epoch's results as scalars, until it is closed."""

    def __init__(self, folder: Path) -> None:
        from tensorboardX import SummaryWriter

        # Absolute, because tensorboardX takes what comes before a colon for a cloud's name.
        self._writer = SummaryWriter(str(folder.absolute()), flush_secs=5)

    def on_epoch_end(self, progress: Progress) -> None:
        for name, value in progress.results.items():
            if name != "epoch":
                self._writer.add_scalar(name.replace("_", "/"), value, progress.epoch)

    def close(self) -> None:
        self._writer.close()
