"""Other processes that compile kernels into the cache, as Numba compiles on one thread only."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from session.backends.cpu.host import thread_count
from session.backends.host_memory import memory_limit

#: Each takes seconds to start and 300 MB, and a program has only a few kernels that take long.
_KERNELS_EACH, _MOST, _MEMORY_EACH = 3, 4, 2 << 30
_PROGRAM = (
    "import gc, sys; gc.set_threshold(50_000); "  # Numba makes many objects that last
    "from session.backends.cpu.native.compilation import compile_named; "
    "compile_named(sys.argv[1], sys.argv[2:])"
)


@contextmanager
def other_compilers(root: Path, names: Sequence[str]) -> Iterator[int]:
    """Gives their number. They only save time: the caller compiles whatever they leave undone."""
    room = memory_limit() // _MEMORY_EACH
    count = min(thread_count() - 1, len(names) // _KERNELS_EACH, _MOST, room)
    # A bundled application's executable is the application, and no Python.
    if not sys.executable or getattr(sys, "frozen", False):
        count = 0
    command = [sys.executable, "-c", _PROGRAM, str(root.absolute()), *names]
    package = Path(__file__).parents[4]
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [package, *sys.path]))}
    nowhere = subprocess.DEVNULL
    with ExitStack() as stack:
        with suppress(OSError):
            for _ in range(count):
                process = subprocess.Popen(
                    command, env=settings, cwd=root, stdin=nowhere, stdout=nowhere, stderr=nowhere
                )
                stack.enter_context(process)
                stack.callback(process.kill)
        yield count
