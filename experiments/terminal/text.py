"""Values and commands as short text that is safe to show."""

import sys
import unicodedata
from pathlib import Path
from typing import Any

# Controls, direction overrides, lone surrogates and line separators.
_UNSAFE = ("Cc", "Cf", "Cs", "Zl", "Zp")
_JOINERS = "\u200c\u200d"  # these are part of Persian and Indic spelling
#: The results that are shown as percentages.
SHARES = ("acc", "f1", "map")
_HEADINGS = {"f1": "F1", "map": "mAP", "r2": "R2", "mae": "MAE", "lr": "rate", "seconds": "time"}


def printable(text: str) -> str:
    """`text` with an escape, such as \\x1b, for each character that could steer a terminal."""
    if text.isprintable():
        return text
    return "".join(
        ascii(letter)[1:-1]
        if unicodedata.category(letter) in _UNSAFE and letter not in _JOINERS
        else letter
        for letter in text
    )


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "tch")) else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def scaled(amount: float, unit: str) -> str:
    """Three digits and a decimal prefix, as in 1.82 GFLOP."""
    prefixes = ["", "k", "M", "G", "T", "P"]
    while amount >= 999.5 and len(prefixes) > 1:
        amount /= 1000
        del prefixes[0]
    return f"{amount:.3g} {prefixes[0]}{unit}"


def by(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def result_text(name: str, value: float | None) -> str:
    """One of an epoch's results, in the form that its name calls for."""
    if value is None:
        return "-"
    if value != value:
        return "NaN"
    if name.endswith(SHARES):
        return f"{value:.2%}"
    if name == "seconds":
        return duration(value)
    if name == "lr":
        return f"{value:.2e}"
    if name.endswith("mae"):  # in the user's units, which may be of any size
        return f"{value:.4g}"
    return str(value) if name == "epoch" else f"{value:.4f}"


def result_heading(name: str) -> str:
    """What stands above a column of that result."""
    return " ".join(_HEADINGS.get(word, word) for word in name.split("_"))


def setting_text(value: Any) -> str:
    """A setting much as it would be typed after its flag."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return " ".join(f"{rule}={setting_text(factor)}" for rule, factor in value.items()) or "-"
    if isinstance(value, list | tuple):
        return " ".join(map(setting_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


# The zoo advises a library's caller, who has no flags.
_WITH_FLAGS = {
    "weights, open it as such": "weights, give it with -p",
    ". Give the model ": ". Give -m ",
    ". Give no model,": ". Give no -m,",
    "or give that as the model": "or give that as -m",
    "the input's mean, deviation and scale": "--mean, --std and --raw-pixels",
    "or train a new head": "or train with --new-head",
}


def with_flags(message: str) -> str:
    """One of the zoo's errors or notes, with the flags that do what it advises."""
    for advice, flagged in _WITH_FLAGS.items():
        message = message.replace(advice, flagged)
    return message


def as_typed(text: str) -> str:
    """`text`, with `python -m experiments.NAME` as `fei NAME` where that started this program."""
    is_console = bool(sys.argv) and Path(sys.argv[0]).stem == "fei"
    return text.replace("python -m experiments.", "fei ") if is_console else text
