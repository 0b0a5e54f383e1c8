"""One rank of a long job, whose last rank goes wrong in the second epoch."""

import os
import signal
import sys
import time
from pathlib import Path

from session.callbacks import Callback
from session.parallel import ranks
from tests.parallel import jobs

FAULTS = {
    "killed": lambda model: os.kill(os.getpid(), signal.SIGKILL),
    "raises": lambda model: 1 / 0,
    "exits": lambda model: sys.exit(0),
    "stalls": lambda model: time.sleep(60),
    "strays": lambda model: model.get_params(),
}


class Fault(Callback):
    def on_batch_end(self, progress):
        if (progress.epoch, progress.batch) == (2, 2) and ranks().rank == ranks().size - 1:
            (folder / "fault").touch()
            FAULTS[sys.argv[2]](progress.model)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    model = jobs.session(noisy=True)
    jobs.train(model, epochs=10_000, callbacks=[Fault()], checkpoint=folder / "checkpoint.params")
