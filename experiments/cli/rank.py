"""One of the processes that `--processes` starts.

Its arguments are the job's folder, and the name of the program that the user typed.
"""

import pickle
import sys
from pathlib import Path

from experiments.cli.command import tolerate_any_name
from experiments.runner import run
from experiments.training.processes import JOB, outcome_file
from session.errors import SessionError
from session.formats.atomic import atomic_write
from session.parallel import ranks


def main(folder: Path) -> None:
    """Leaves the result, or an error that a user can cause, for the process that started it."""
    job = ranks()
    tolerate_any_name()
    outcome: object
    try:
        outcome = run(pickle.loads((folder / JOB).read_bytes()))
    except (SessionError, OSError, MemoryError, KeyboardInterrupt) as error:
        outcome = error
    with atomic_write(outcome_file(folder, job.rank)) as stream:
        stream.write(pickle.dumps(outcome))
    if isinstance(outcome, BaseException):
        job.fail("", 1)


if __name__ == "__main__":
    folder, sys.argv = Path(sys.argv[1]), sys.argv[2:]
    main(folder)
