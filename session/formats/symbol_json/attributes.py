"""An operator's attributes, which are all strings, read as values."""

import math
import re
from collections.abc import Mapping
from typing import TypeVar

from session.formats.symbol_json.document import DocumentError, is_annotation
from session.graph.op import Pair

Choice = TypeVar("Choice")

MAX_SIZES = 32

_INTEGER = re.compile(r"([+-]?[0-9]{1,10})L?")  # Python 2 wrote its long integers as 3L
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_OURS = "__fei_"
# These choose how MXNet runs an operator, and never what it computes.
_HINTS = frozenset({"workspace", "cudnn_tune", "cudnn_off", "is_int"})


class Attributes:
    """Reads attributes one by one. One with no default is required, and `None` means left out.

    A malformed value raises at once. One that MXNet takes and we do not is noted and replaced, so
    that a single message can list all that a graph needs.
    """

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = {key: value.strip() for key, value in values.items()}
        self._read = set(_HINTS)
        self._refused: list[str] = []

    def unsupported(self) -> list[str]:
        """`key=value` for each attribute that was refused, or that nothing has read."""
        unread = [
            key
            for key in self._values
            if key not in self._read and (key.startswith(_OURS) or not is_annotation(key))
        ]
        return [f"{key:.60}={self._values[key]:.60}" for key in self._refused + unread]

    def refuse(self, key: str) -> None:
        self._refused.append(key)

    def ignore(self, *keys: str) -> None:
        self._read.update(keys)

    def has(self, key: str) -> bool:
        self._read.add(key)
        return self._values.get(key, "None") != "None"

    def flag(self, key: str, default: bool) -> bool:
        if (value := _FLAGS.get(self._text(key, default).lower())) is None:
            raise self._malformed(key, "True or False")
        return value

    def require_off(self, *keys: str) -> None:
        self._refused += [key for key in keys if self.flag(key, False)]

    def integer(self, key: str, default: int | None = None) -> int:
        return self._integer(key, self._text(key, default))

    def number(self, key: str, default: float | None = None, *, finite: bool = True) -> float:
        return self._number(key, self._text(key, default), finite)

    def integers(self, key: str, default: tuple[int, ...] | None = None) -> tuple[int, ...]:
        if len(entries := self._entries(key, default)) > MAX_SIZES:
            raise self._malformed(key, f"at most {MAX_SIZES} numbers")
        return tuple(self._integer(key, entry) for entry in entries)

    def numbers(self, key: str) -> tuple[float, ...]:
        return tuple(self._number(key, entry, True) for entry in self._entries(key))

    def pair(self, key: str, default: Pair | None = None) -> Pair:
        """(height, width). Other lengths belong to operators on one or three axes."""
        sizes = self.integers(key, default) or default or ()
        if len(sizes) != 2:
            self.refuse(key)
            return (1, 1)
        return (sizes[0], sizes[1])

    def choice(self, key: str, options: Mapping[str, Choice], default: str | None = None) -> Choice:
        if (word := self._text(key, default)) not in options:
            self.refuse(key)
            return next(iter(options.values()))
        return options[word]

    def require(self, **words: str) -> None:
        """Refuses any value of a key but its word, which is also the default."""
        self._refused += [key for key, word in words.items() if self._text(key, word) != word]

    def _text(self, key: str, default: object) -> str:
        """Python spells a default as MXNet would, so it is read like a value that was given."""
        if not self.has(key) and default is None:
            raise DocumentError(f"the attribute {key} is missing.")
        return self._values[key] if self.has(key) else str(default)

    def _entries(self, key: str, default: object = None) -> list[str]:
        text = self._text(key, default)
        if text[:1] + text[-1:] in ("()", "[]"):
            text = text[1:-1].strip()
        return [entry.strip() for entry in text.removesuffix(",").split(",")] if text else []

    def _integer(self, key: str, text: str) -> int:
        match = _INTEGER.fullmatch(text)
        if match is None or abs(value := int(match[1])) >= 1 << 31:
            raise self._malformed(key, "whole numbers below 2**31")
        return value

    def _number(self, key: str, text: str, finite: bool) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if math.isnan(value) or (finite and math.isinf(value)):
            raise self._malformed(key, "finite numbers")
        return value

    def _malformed(self, key: str, expected: str) -> DocumentError:
        return DocumentError(f"{key} takes {expected}, not {self._values[key]!r:.80}.")
