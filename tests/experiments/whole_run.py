"""Measures the share of the bare step's speed that a training command keeps. It is no test.

    python -m tests.experiments.whole_run 20 cifar10 -m resnet20 --epochs 1

After every 20 real steps, as many run on one batch that is already in memory, with no metrics and
no display. Such short turns cancel a shared machine's drift. The run's weights are of no use.
"""

import importlib
import statistics
import sys
import time
from unittest.mock import patch

import numpy as np
from rich.live import Live

from session.training.loop import _Loop

#: While bare steps run, the loader gets ahead. The first real steps after them are not timed.
SETTLING_STEPS = 4


class Turns:
    def __init__(self, steps):
        self.steps, self.real, self.bare = steps, [], []
        self.is_bare, self.last_end = False, 0.0

    def after_step(self, loop, batch):
        place = (loop.progress.batch - 1) % self.steps
        if place >= SETTLING_STEPS:
            self.real.append(time.perf_counter() - self.last_end)
        if place == self.steps - 1:
            self.time_bare_steps(loop, {name: np.array(array) for name, array in batch.items()})
        self.last_end = time.perf_counter()

    def time_bare_steps(self, loop, batch):
        self.is_bare = True
        for place in range(self.steps):
            start = time.perf_counter()
            loop.progress.model.fit_and_eval(loop.optimizer, batch)
            if place >= SETTLING_STEPS:
                self.bare.append(time.perf_counter() - start)
        self.is_bare = False


def main(steps, command, *flags):
    turns, train_on, refresh = Turns(int(steps)), _Loop._train_on, Live.refresh

    def timed(loop, batch, feed):
        goes_on = train_on(loop, batch, feed)
        turns.after_step(loop, batch)
        return goes_on

    with (
        patch.object(_Loop, "_train_on", timed),
        patch.object(Live, "refresh", lambda live: turns.is_bare or refresh(live)),
    ):
        if status := importlib.import_module(f"experiments.{command}").main(flags):
            raise SystemExit(status)
    share = statistics.mean(turns.bare) / statistics.mean(turns.real)
    print(f"{len(turns.real)} real steps kept {share:.0%} of the bare step's speed.")


if __name__ == "__main__":
    main(*sys.argv[1:])
