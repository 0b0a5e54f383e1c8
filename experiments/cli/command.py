"""What all commands share: flags go in, and an exit status comes out."""

import gc
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from pkgutil import resolve_name

from experiments.settings.flags import Settings, read_flags
from experiments.terminal.text import as_typed, printable, with_flags

USER_MISTAKE = 2
INTERRUPTED = 130
_OBJECTS_A_COLLECTION = 250_000

Main = Callable[..., int]


def command(name: str, description: str | None, kind: type[Settings], work: str) -> Main:
    """`work` is MODULE:FUNCTION, so that `--help` need not wait for its import."""

    def main(argv: Sequence[str] | None = None) -> int:
        given = read_flags(kind, name, description, argv)
        return _exit_status(lambda: resolve_name(work)(kind.from_flags(name, given)))

    return main


def _exit_status(work: Callable[[], object]) -> int:
    """Does the work. What a user can cause ends in a message; only our own bugs in a traceback."""
    # Imports and graphs make many lasting objects, which frequent collections would go through.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    # Slow to import, so only once the flags are read.
    from experiments.terminal.screen import discard
    from session.errors import SessionError
    from session.parallel import report_failure

    tolerate_any_name()
    # Pillow's remarks on damaged tags name no file. Where the pixels suffer, our own error does.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
    try:
        outcome = work()
        sys.stdout.flush()
        return outcome if isinstance(outcome, int) else 0  # the work may give a status of its own
    except SessionError as error:
        message = with_flags(str(error))
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        discard(sys.stdout)
        return 1
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except MemoryError:
        message = "Out of memory. Lower --batch-size or --image-size."
    except KeyboardInterrupt:
        try:
            report_failure("Interrupted.", INTERRUPTED)
        except OSError:  # the terminal has been closed
            discard(sys.stderr)
        return INTERRUPTED
    lines = "\n".join(map(printable, as_typed(message).split("\n")))
    report_failure(f"error: {lines}", USER_MISTAKE)
    return USER_MISTAKE


def tolerate_any_name() -> None:
    """Lets standard output show, escaped, the letters that its encoding lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
