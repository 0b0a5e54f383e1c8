"""Starting real MPI jobs."""

import os
import pickle
import subprocess
import sys
import time

import pytest

from session.parallel.launcher import find_mpiexec
from tests.parallel import jobs


def mpiexec(count, *arguments, before=(), flags=(), **variables):
    pytest.importorskip("mpi4py")
    command = [*before, find_mpiexec(), *flags, "-n", count, sys.executable, *arguments]
    environment = {k: v for k, v in os.environ.items() if k != "FEI_NUM_THREADS"} | variables
    return subprocess.run(
        list(map(str, command)),
        cwd=jobs.ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )


def results_of(count, folder, **options):
    job = mpiexec(count, "-m", "tests.parallel.rank_results", folder, **options)
    assert job.returncode == 0, job.stdout + job.stderr
    paths = (folder / str(rank) / "results.pickle" for rank in range(count))
    return [pickle.loads(path.read_bytes()) for path in paths]


def assert_fault_ends_the_job(fault, message, folder, **options):
    job = mpiexec(2, "-m", "tests.parallel.rank_faults", folder, fault, **options)
    assert time.time() - (folder / "fault").stat().st_mtime < 10
    assert job.returncode != 0
    assert message in job.stdout + job.stderr
    (session := jobs.session(noisy=True)).load_checkpoint(folder / "checkpoint.params")
    assert session.step == 5
