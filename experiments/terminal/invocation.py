"""How the user starts commands, so that help and advice can spell them the same way."""

import sys
from pathlib import Path


def as_typed(text: str) -> str:
    """`text`, with `python -m experiments.NAME` as `fei NAME` where that started this program."""
    is_console = bool(sys.argv) and Path(sys.argv[0]).stem == "fei"
    return text.replace("python -m experiments.", "fei ") if is_console else text
