"""What to say when a command runs from a clone whose dependencies are not installed."""

import sys
from importlib.util import find_spec
from pathlib import Path

# By the names that they are imported under.
DEPENDENCIES = (
    "charset_normalizer",
    "filelock",
    "huggingface_hub",
    "numba",
    "numpy",
    "PIL",
    "platformdirs",
    "psutil",
    "pydantic",
    "python_calamine",
    "requests",
    "rich",
    "safetensors",
    "tomli_w",
    "urllib3",
)


def require_dependencies() -> None:
    """Ends the program with the install line if a dependency is missing."""
    if missing := [name for name in DEPENDENCIES if find_spec(name) is None]:
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        sys.stderr.write(
            f"error: this Python lacks the package {missing[0]}{others}. In the project's folder, "
            "with Python 3.11 or later, run\n\n    python -m pip install .\n\n"
        )
        if Path(".venv/bin/activate").exists():
            sys.stderr.write(
                "or use the one that make set up:\n\n    source .venv/bin/activate\n\n"
            )
        raise SystemExit(2)
