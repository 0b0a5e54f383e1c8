"""What all commands share: flags go in, and an exit status comes out."""

import io
import sys
from collections.abc import Callable

from experiments.terminal.text import as_typed, printable, with_flags

USER_MISTAKE = 2
INTERRUPTED = 130


def exit_status(work: Callable[[], object]) -> int:
    """Does the work. What a user can cause ends in a message; only our own bugs in a traceback."""
    # Slow to import, so only once the flags are read.
    from experiments.terminal.screen import discard
    from session.errors import SessionError

    tolerate_any_name()
    try:
        work()
        sys.stdout.flush()
    except SessionError as error:
        return _fail(with_flags(str(error)))
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        discard(sys.stdout)
        return 1
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        return _fail("Out of memory. Lower --batch-size or --image-size.")
    except KeyboardInterrupt:
        return _report("Interrupted.", INTERRUPTED)
    return 0


def tolerate_any_name() -> None:
    """Lets standard output show, escaped, the letters that its encoding lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _fail(message: str) -> int:
    lines = "\n".join(map(printable, as_typed(message).split("\n")))
    return _report(f"error: {lines}", USER_MISTAKE)


def _report(message: str, status: int) -> int:
    from session.parallel.job import report_failure

    report_failure(message, status)
    return status
