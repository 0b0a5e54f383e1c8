"""Starting the ranks of a job on this machine."""

import io
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from session.base.machine import usable_cores
from session.base.signals import catching_stops
from session.errors import ConfigError, DeviceError

INSTALL_MPI = 'In a checkout of fei-session, run: pip install ".[mpi]"'
_SIGNALS = "FEI_LAUNCHER_SIGNALS"
_POLL_SECONDS = 0.1
_followed: list[io.FileIO] = []
_taking_signals = threading.Lock()


def launch(processes: int, arguments: Sequence[str], variables: Mapping[str, str] = {}) -> int:
    """Runs Python with `arguments` as that many ranks, and gives the job's exit status.

    Ctrl-C and its like are passed on to the ranks. If this process dies, they end too.
    """
    command = [find_mpiexec(), "-n", str(processes), sys.executable, *arguments]
    blas_threads = str(max(usable_cores() // processes, 1))
    environment = {"OPENBLAS_NUM_THREADS": blas_threads, **os.environ, **variables}
    # Windows cannot send a signal to a process. So they go by a file, one byte each.
    with (
        TemporaryDirectory(prefix="fei-signals-", ignore_cleanup_errors=True) as folder,
        (path := Path(folder, str(os.getpid()))).open("wb", buffering=0) as signals,
        # Apart from the terminal, mpiexec does not get each Ctrl-C as well, and end the job.
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env=environment | {_SIGNALS: str(path)},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        ) as job,
        catching_stops(lambda number: signals.write(bytes([number]))),
    ):
        (relay := threading.Thread(target=_relay, args=[job.stdout], daemon=True)).start()
        while relay.is_alive():
            relay.join(_POLL_SECONDS)  # on Windows no signal ends a wait
        return job.wait()


def _relay(output: io.BufferedReader) -> None:
    """mpiexec would end the job, before its checkpoint, if it wrote to a closed terminal itself."""
    while chunk := output.read1():
        with suppress(OSError), open(1, "wb", closefd=False) as shown:
            shown.write(chunk)


def require_mpi() -> None:
    if find_spec("mpi4py") is None:
        raise DeviceError(f"Several processes need MPI, which is not installed. {INSTALL_MPI}")


def find_mpiexec() -> str:
    """The one installed beside this Python, or else the machine's own."""
    require_mpi()
    # The second is where Intel's wheel for Windows puts it.
    beside = [sysconfig.get_path("scripts"), str(Path(sys.prefix, "Library", "bin"))]
    found = shutil.which("mpiexec", path=os.pathsep.join([*beside, *os.get_exec_path()]))
    if found is None:
        raise DeviceError(f"Several processes need mpiexec, which is not installed. {INSTALL_MPI}")
    return found


def follow_launcher() -> None:
    """Has a rank that `launch` started take its signals, and end when its process dies."""
    if path := os.environ.pop(_SIGNALS, None):
        threading.Thread(target=_follow, args=[Path(path)], name="fei-launch", daemon=True).start()


def _follow(path: Path) -> None:
    with suppress(psutil.NoSuchProcess, FileNotFoundError), path.open("rb", buffering=0) as signals:
        launcher = psutil.Process(int(path.name))
        _followed.append(signals)
        while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
            _take_signals()
            time.sleep(_POLL_SECONDS)
    os._exit(1)


def _take_signals() -> None:
    with _taking_signals:
        for signals in _followed:
            for number in signals.read():
                signal.raise_signal(number)


@contextmanager
def catching_shared_stops(handle: Callable[[int], object]) -> Iterator[None]:
    """`catching_stops`, for work that all ranks leave once one of them has been asked to."""
    with catching_stops(handle):
        try:
            yield
        finally:
            _take_signals()  # a rank that saw the same signal only later would die of it


def rank_timeout(usual: float) -> float:
    """The seconds that a rank waits for the others."""
    setting = os.environ.get("FEI_RANK_TIMEOUT", str(usual))
    with suppress(ValueError):
        if float(setting) > 0:
            return float(setting)
    raise ConfigError(f"FEI_RANK_TIMEOUT is {setting!r}; use a number of seconds above 0.")
