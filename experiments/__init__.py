"""The command lines, and the typed `Experiment` behind those that train."""

import sys
from typing import TYPE_CHECKING, Any

from experiments.cli.installation import require_dependencies

if TYPE_CHECKING:
    from experiments.runner import run
    from experiments.runs.result import Result
    from experiments.settings.experiment import Experiment

__all__ = ["Experiment", "Result", "run"]

# Python gives argv[0] this value only while it looks for the module of `python -m`.
if sys.argv[:1] == ["-m"]:
    require_dependencies()


def __getattr__(name: str) -> Any:
    """Imports on first use, which keeps NumPy and the library out of `--help`."""
    if name in __all__:
        from experiments import runner

        return getattr(runner, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
