"""Starting the ranks of a job on this machine."""

import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from session.base.signals import catching_stops
from session.errors import DeviceError

INSTALL_MPI = 'In a checkout of fei-session, run: pip install ".[mpi]"'
_LAUNCHED = "FEI_LAUNCHED"


def launch(processes: int, arguments: Sequence[str], variables: Mapping[str, str] = {}) -> int:
    """Runs Python with `arguments` as that many ranks, and gives the job's exit status.

    Ctrl-C and SIGTERM are passed on to the ranks. If this process dies, they end too.
    """
    command = [find_mpiexec(), "-n", str(processes), sys.executable, *arguments]
    blas_threads = str(max((os.cpu_count() or 1) // processes, 1))
    environment = {"OPENBLAS_NUM_THREADS": blas_threads, **os.environ, **variables, _LAUNCHED: "1"}
    # In a session of its own, mpiexec gets each Ctrl-C from us alone, not from the terminal too.
    with (
        subprocess.Popen(
            command, stdin=subprocess.PIPE, env=environment, start_new_session=True
        ) as job,
        catching_stops(job.send_signal),
    ):
        return job.wait()


def require_mpi() -> None:
    if find_spec("mpi4py") is None:
        raise DeviceError(f"Several processes need MPI, which is not installed. {INSTALL_MPI}")


def find_mpiexec() -> str:
    """The one installed beside this Python, or else the machine's own."""
    require_mpi()
    found = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if found is None:
        raise DeviceError(f"Several processes need mpiexec, which is not installed. {INSTALL_MPI}")
    return found


def end_with_launcher() -> None:
    """For rank 0, whose standard input is a pipe that closes when `launch`'s process dies."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    if os.environ.pop(_LAUNCHED, None):
        threading.Thread(target=watch, name="session-launcher-watch", daemon=True).start()
