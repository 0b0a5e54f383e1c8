"""An experiment on several processes: starting them, and what they must share."""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from experiments.settings.experiment import Experiment
from experiments.terminal.screen import Screen
from session.errors import ConfigError, DeviceError
from session.parallel import ranks
from session.parallel.launcher import launch

JOB = "job.pickle"


def run_on_new_ranks(experiment: Experiment, count: int, screen: Screen) -> Any:
    """What `run` gives or raises in `count` new processes."""
    # The ranks import what this process would, whatever the working folder holds.
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"}
    if screen.console.is_terminal:  # rank 0 draws on it through mpiexec's pipe
        variables |= {"FORCE_COLOR": "1", "COLUMNS": str(screen.console.width)}
    with TemporaryDirectory(prefix="fei-ranks-") as folder:  # which only this user can write to
        Path(folder, JOB).write_bytes(_pickled(experiment))
        arguments = ["-P", "-m", "experiments.cli.rank", folder, *sys.argv[:1]]
        status = launch(count, arguments, variables)
        paths = (outcome_file(Path(folder), rank) for rank in range(count))
        outcomes = [pickle.loads(path.read_bytes()) for path in paths if path.exists()]
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    if status or not outcomes:
        raise DeviceError(
            f"One of the {count} processes ended early, and the job with it (status "
            f"{status}). If the run has a checkpoint, go on from it with --resume --out FOLDER."
        )
    return outcomes[0]


def _pickled(experiment: Experiment) -> bytes:
    steps = () if isinstance(experiment.augment, str | None) else experiment.augment
    for step in steps:
        name = getattr(step, "__qualname__", type(step).__qualname__)
        if step.__module__ == "__main__" or "<" in name:
            raise ConfigError(
                f"augment: other processes cannot import {name}. Define it at the top of a module "
                "of its own, or run with one process."
            )
    return pickle.dumps(experiment)


def outcome_file(folder: Path, rank: int) -> Path:
    return folder / f"outcome-{rank}.pickle"


def counting_ranks(experiment: Experiment) -> Experiment:
    """Under mpiexec, the experiment with as many processes as there are."""
    if (size := ranks().size) == 1:
        return experiment
    if experiment.processes not in (1, size):
        raise ConfigError(
            f"--processes is {experiment.processes}, but mpiexec started {size}. Leave it out."
        )
    return experiment.model_copy(update={"processes": size})


@contextmanager
def on_every_rank(path: Path | None) -> Iterator[Path | None]:
    """Rank 0's file, if it has it. The others get a copy, as they may be on other machines."""
    if not ranks().on_first(lambda: path is not None and path.exists(), "looking for a file"):
        yield None
    elif ranks().size == 1:
        yield path
    else:
        assert path is not None
        content = ranks().on_first(path.read_bytes, "copying a file")
        with TemporaryDirectory(prefix="fei-rank-") as folder:
            if ranks().rank > 0:
                (path := Path(folder, path.name)).write_bytes(content)
            del content
            yield path
