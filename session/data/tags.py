"""Telling several tags in one cell from a class whose name has several words."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from session.data.labels import is_number

#: These mostly part tags. The others are common inside the name of a class too.
PLAIN_SEPARATORS = ";|,"
_OTHER_SEPARATORS = "+/& "
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


class Evidence(IntEnum):
    NONE = 0
    #: Some label is another one and a piece more: dog, hot dog.
    WEAK = 1
    #: Pieces are put together in several ways.
    FAIR = 2
    #: They are put together freely.
    STRONG = 3


class Verdict(NamedTuple):
    separator: str
    is_sure: bool


def split(cell: str, separator: str) -> list[str]:
    """The tags of a cell. A list in brackets needs no separator."""
    items = bracketed(cell)
    if items is None:
        items = cell.split(separator) if separator else [cell]
    return [item.strip() for item in items if item.strip()]


def bracketed(cell: str) -> list[str] | None:
    """The items of a list as JSON, Python, NumPy or Label Studio write it. None for other text."""
    if cell[:1] + cell[-1:] not in ("[]", "{}") and not re.fullmatch(r"\(['\"].*\)", cell):
        return None
    with suppress(ValueError, RecursionError):
        value = json.loads(cell)
        value = value.get("choices", value or []) if isinstance(value, dict) else value
        flat = isinstance(value, list) and not any(isinstance(v, list | dict) for v in value)
        return list(map(str, value)) if flat else None
    inside = cell[1:-1].strip()
    if not _QUOTED.sub("", inside).strip(", "):
        return [single or double for single, double in _QUOTED.findall(inside)]
    if all(re.fullmatch(r"\d+\.?", item) for item in inside.split()):
        return [item.rstrip(".") for item in inside.split()]
    return next(csv.reader([inside.replace(";", ",")], skipinitialspace=True))


def judge(cells: Iterable[str], *, headed_as_tags: bool) -> Verdict | None:
    """The separator of the cells' tags, or None where each cell is the name of a class."""
    distinct = set(cells)
    weaker: list[Verdict] = []
    for separator in PLAIN_SEPARATORS + _OTHER_SEPARATORS:
        rows = [split(cell, separator) for cell in distinct]
        if all(len(row) < 2 for row in rows):
            continue
        evidence = weigh(rows)
        if separator in ";|":
            return Verdict(separator, headed_as_tags or bool(evidence) or _is_shuffled(rows))
        needed = (Evidence.FAIR if separator == "," else Evidence.STRONG) - headed_as_tags
        if evidence >= needed:
            return Verdict(separator, is_sure=True)
        if separator == "," and (evidence or headed_as_tags or _is_shuffled(rows)):
            weaker.append(Verdict(separator, headed_as_tags))
        elif evidence and evidence == needed - 1:
            weaker.append(Verdict(separator, is_sure=False))
    return weaker[0] if weaker else None


def likeliest_separator(cells: Sequence[str]) -> str:
    """For cells that are known to hold tags. Empty where each holds one at most."""
    if verdict := judge(cells, headed_as_tags=True):
        return verdict.separator
    return " " if all(cells) else ""


def weigh(rows: Sequence[Sequence[str]]) -> Evidence:
    """How much the different labels, each cut into pieces, look like sets of tags."""
    sets = {frozenset(piece.casefold() for piece in row) for row in rows if row}
    pieces = frozenset().union(*sets)
    alone = frozenset().union(*(each for each in sets if len(each) == 1))
    several = [each for each in sets if len(each) > 1]
    extended = [each for each in several if any(each - {piece} in sets for piece in each)]
    if all(map(is_number, pieces)) and (alone or len(set(map(len, rows))) > 1):
        return Evidence.STRONG
    has_more_sets = len(sets) > len(pieces)
    is_free = alone == pieces or len(sets) >= 2 * len(pieces)
    if has_more_sets and is_free and len(several) > 1 and 2 * len(extended) >= len(several):
        return Evidence.STRONG
    is_reordered = len(sets) < len({" ".join(row).casefold() for row in rows if row})
    of_known = [each for each in several if each <= alone]
    if is_reordered or (has_more_sets and extended) or 10 * len(of_known) > len(sets):
        return Evidence.FAIR
    return Evidence.WEAK if extended or any(each & alone for each in several) else Evidence.NONE


def _is_shuffled(rows: Sequence[Sequence[str]]) -> bool:
    """Whether a piece turns up in several places, as none does in a hierarchy: animal|cat."""
    places = defaultdict(set)
    for row in rows:
        for place, piece in enumerate(row):
            places[piece].add(place)
    return any(len(found) > 1 for found in places.values())
