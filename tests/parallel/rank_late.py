"""A rank of `finetune`. Rank 0 is late to see signals, and takes long over its report."""

import os
import runpy
import time

from experiments import runner
from session.parallel import launcher, mpi

write_report = runner.write_report


def write_slowly(*arguments):
    time.sleep(2.5)
    write_report(*arguments)


if __name__ == "__main__":
    mpi._GRACE_SECONDS = 1.0
    if os.environ["PMI_RANK"] == "0":
        launcher._POLL_SECONDS = 2.0
        runner.write_report = write_slowly
    runpy.run_module("experiments.finetune", run_name="__main__")
