"""Where the user's shell matters: quoting a command for it, and the patterns that it leaves."""

import glob
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

IS_WINDOWS = os.name == "nt"
_PLAIN = re.compile(r"[\w\\/:.+=~-]+")
#: Between double quotes, PowerShell takes these for a variable, a subexpression or an escape.
_ACTIVE = re.compile(r"\$[\w{(?^$]|`")


def command_line(words: Iterable[str | Path]) -> str:
    """The words as they must be typed: in a POSIX shell, or on Windows in PowerShell and cmd."""
    return " ".join(map(_for_windows if IS_WINDOWS else shlex.quote, map(str, words)))


def _for_windows(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    if _ACTIVE.search(word):  # no spelling suits both, and PowerShell is the usual one
        return "'" + word.replace("'", "''") + "'"
    # Backslashes before a quote would escape it.
    return '"' + re.sub(r'(\\*)("|$)', r"\1\1\2\2", word) + '"'


def expanded(path: str | Path) -> list[str]:
    """The matches of a name with * or ?, which Windows' shells pass on as it is; or the name."""
    if os.path.lexists(name := str(path)):
        return [name]
    return sorted(glob.glob(name.replace("[", "[[]"))) or [name]  # noqa: PTH207
