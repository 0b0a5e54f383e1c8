"""A deadline for a call that holds the interpreter's lock, and so stops every other thread.

The watch is kept by a second process, which runs this file without importing the package.
"""

import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from os import getpid


@contextmanager
def deadline(seconds: float, message: str) -> Iterator[None]:
    """If the block lasts longer, `message` goes to standard error and this process is killed."""
    command = [sys.executable, "-P", __file__, str(getpid()), str(seconds), message]
    with subprocess.Popen(command, stdin=subprocess.PIPE):
        yield


def _watch(pid: int, seconds: float, message: str) -> None:
    """Standard input closes when the block ends, or its process does."""
    reader = threading.Thread(target=sys.stdin.read)
    reader.start()
    reader.join(min(seconds, threading.TIMEOUT_MAX))
    if reader.is_alive():
        sys.stderr.write(f"{message}\n")
        sys.stderr.flush()
        # The import gives mpiexec time to pass the message on.
        import psutil

        psutil.Process(pid).kill()


if __name__ == "__main__":
    _watch(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3])
