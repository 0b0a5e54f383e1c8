"""The label cells of a list, read as classes, as tags or as a number.

The training list decides which, and a validation list is then read in the same way.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from session.data import tags
from session.data.columns import LABEL_HEADINGS, Entries, Entry, plain
from session.data.dataset import Reading
from session.data.labels import (
    Labels,
    Task,
    UnlabelledError,
    encode_names,
    encode_tags,
    encode_values,
    is_number,
    listed,
    numbered,
    stray_value,
)
from session.data.names import words_of
from session.errors import DataError
from session.formats.tables import THOUSANDS, parse_number, parse_truth

# What spreadsheets, R, pandas and databases write for a missing value. "None" may be a class.
_MISSING = re.compile(r"|-|\?|#?n/?a|<na>|nan|null|\\n|#[a-z/0]+[!?]", re.IGNORECASE)
_DRESSED_NUMBER = re.compile(r"[$€£<>~(]?\s?[+-]?\d[\d.,'’ ]*\s?[^\d\s]{0,6}")  # noqa: RUF001
_GROUPED_NUMBER = re.compile(r"[+-]?(\d+|\d{1,3}([ ,.]\d{3})+)([.,]\d+)?")
_INNER_GAP = re.compile(r"(?<=[^\W\d_])[ _-](?=[^\W\d_])")
_CLASS_WORDS = {*LABEL_HEADINGS, "id", "idx", "index", "code", "classes", "type", "species"}
_MEASURE_WORDS = {
    *("age", "amount", "angle", "area", "count", "days", "depth", "diameter", "distance"),
    *("height", "length", "mass", "months", "percent", "price", "rating", "score", "size"),
    *("speed", "temperature", "value", "volume", "weight", "width", "year", "years", "yield"),
}
_FEW_VALUES = 10
_EITHER = "Give --task {} or --task classes."


class Encoded(NamedTuple):
    labels: Labels
    classes: tuple[str, ...]
    separator: str = ""


def encode(entries: Entries, reading: Reading) -> Encoded:
    task = reading.learnt.task if reading.learnt else reading.task
    if reading.as_released:
        task = "classes"
    cells = [cell for entry in entries.rows for cell in entry.labels]
    if all(_MISSING.fullmatch(cell) or cell == "-1" for cell in cells):
        first = entries.rows[0]
        raise UnlabelledError(
            f"{entries.path}, line {first.line}: {first.file} has no label, nor has any other."
        )
    if entries.has_indices and (indices := _indices(entries)):
        return indices
    if len(entries.headings) > 1:
        return _marks(entries, entries.headings, task)
    if vectors := _as_vectors(entries, reading):
        return _marks(vectors, numbered(len(vectors.rows[0].labels)), task)
    cells = [_tidied(cell) for cell in cells]
    if task is None:
        task = _infer(entries, cells, reading)
    elif task == "classes" and not reading.learnt:
        _note_other_reading(entries, cells, reading)
    if task == "tags":
        return _tags(entries, cells, reading)
    _refuse_missing(entries)
    if task == "number":
        return Encoded(_numbers(entries, cells, reading), ())
    names = _class_names(entries, cells, reading)
    _refuse_respellings([[name] for name in names], entries, reading)
    return Encoded(*encode_names(names))


def _tidied(cell: str) -> str:
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def _fault(entries: Entries, entry: Entry, finding: str) -> DataError:
    return DataError(f"{entries.path}, line {entry.line}: {finding}")


def _refuse_missing(entries: Entries, *, but_empty: bool = False) -> None:
    for entry in entries.rows:
        if any(_MISSING.fullmatch(cell) for cell in entry.labels if cell or not but_empty):
            found = " ".join(entry.labels)
            finding = f"{entry.file} has no label (found {found!r}). Fill it in, or remove the row."
            raise _fault(entries, entry, finding)


def _indices(entries: Entries) -> Encoded | None:
    """The labels of one of MXNet's lists, unless they are names."""
    rows = [[parse_number(label) for label in entry.labels] for entry in entries.rows]
    words = [entry for entry, row in zip(entries.rows, rows, strict=True) if None in row]
    if len(words) == len(rows) and len(rows[0]) == 1:
        return None
    _refuse_missing(entries)
    if words:
        raise _fault(entries, words[0], f"expected numbers as labels, found {words[0].labels}.")
    values = np.array(rows, np.float64)
    return Encoded(*encode_values(values[:, 0] if len(rows[0]) == 1 else values, str(entries.path)))


def _as_vectors(entries: Entries, reading: Reading) -> Entries | None:
    """Cells such as [0, 1, 0], as a column for each place."""
    rows = []
    for entry in entries.rows:
        items = tags.split(entry.labels[0], " ")
        if len(items) < 2 or not set(items) <= {"0", "1", "0.0", "1.0"} or reading.as_released:
            return None
        rows.append(entry._replace(labels=items))
    return entries._replace(rows=rows) if len({len(row.labels) for row in rows}) == 1 else None


def _marks(entries: Entries, names: Sequence[str], task: Task | None) -> Encoded:
    """A column of yes and no for each class or tag."""
    if task == "number":
        raise DataError(f"{entries.path}: a number is in one column. Name it with --label.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{entries.path}: has two columns {repeated[0]!r}. Rename or remove one.")
    truths = {cell: parse_truth(cell) for cell in {c for row in entries.rows for c in row.labels}}
    if "" in truths and False not in truths.values():  # only what applies is ticked
        truths[""] = False
    if "-1" in truths and "0" in truths:  # it then stands for "unsure"
        truths["-1"] = None
    for entry in entries.rows:
        for name, cell in zip(names, entry.labels, strict=True):
            if truths[cell] is None:
                raise _fault(entries, entry, f"expected 0 or 1 under {name!r}, found {cell!r}.")
    table = np.array([[truths[cell] for cell in row.labels] for row in entries.rows], np.float32)
    names, counts = list(map(_tidied, names)), table.sum(axis=1)
    if task == "tags" or (task is None and counts.max() > 1):
        places, classes = encode_names(names)
        return Encoded(table[:, np.argsort(places)], classes)
    if (counts != 1).any():
        row = int((counts != 1).argmax())
        raise _fault(
            entries,
            entries.rows[row],
            f"{entries.rows[row].file} is marked as {counts[row]:.0f} of {listed(names)}, and a "
            "picture has one class. Mend the row, or give --task tags.",
        )
    return Encoded(*encode_names([names[column] for column in table.argmax(axis=1)]))


def _infer(entries: Entries, cells: list[str], reading: Reading) -> Task:
    given = [cell for cell in cells if not _MISSING.fullmatch(cell)]
    values = [value for value in map(parse_number, given) if value is not None]
    if len(values) == len(given):
        return _infer_from_numbers(entries, given, values, reading)
    lists = [items for items in map(tags.bracketed, set(given)) if items is not None]
    if any(len(items) != 1 for items in lists):
        return "tags"
    headed = plain(entries.headings[0] if entries.headings else "") in ("tags", "tag", "keywords")
    verdict = None if lists else tags.judge(given, headed_as_tags=headed)
    if verdict and not _has_marks_of_numbers(given):
        if verdict.is_sure:
            return "tags"
        row = next(i for i, cell in enumerate(cells) if tags.split(cell, verdict.separator)[1:])
        finding = f"{cells[row]!r} may be several tags, or the name of one class. "
        raise _fault(entries, entries.rows[row], finding + _EITHER.format("tags"))
    kinds = len(set(given))
    if _are_dressed_numbers(entries, given, len(values)):
        words = (not _MISSING.fullmatch(cell) and parse_number(cell) is None for cell in cells)
        row = next(row for row, is_word in enumerate(words) if is_word)
        raise _fault(
            entries,
            entries.rows[row],
            f"expected numbers as labels, found {cells[row]!r}. Write plain numbers, without units "
            "or marks between thousands; or give --task classes.",
        )
    if kinds > max(2 * _FEW_VALUES, 0.8 * len(given)) and any(" " in cell for cell in given):
        raise DataError(
            f"{entries.path}: its {len(given):,} labels, such as {given[0]!r}, have {kinds:,} "
            "different values, which is unlike classes. Name another column with --label. Or: "
            + _EITHER.format("tags")
        )
    return "tags" if _lists_pictures_again(entries, cells) else "classes"


def _lists_pictures_again(entries: Entries, cells: list[str]) -> bool:
    """Tags may have a row each; but so have the boxes of a detector, and slips."""
    first: dict[str, tuple[Entry, str]] = {}
    again = {}
    for entry, cell in zip(entries.rows, cells, strict=True):
        if first.setdefault(entry.file, (entry, cell))[1] != cell:
            again[entry.file] = entry
    if len(again) < max(2, len(first) / 10):
        return False
    if plain(entries.headings[0] if entries.headings else "") in ("tags", "tag"):
        return True
    entry = next(iter(again.values()))
    raise _fault(
        entries,
        entry,
        f"{entry.file} has another label in line {first[entry.file][0].line}, as {len(again):,} "
        "pictures do. To join each picture's rows, give --task tags; to keep them, --task classes.",
    )


def _has_marks_of_numbers(given: list[str]) -> bool:
    """Whether the commas and spaces are those of 1,050.5 or 1 050."""
    return all(map(_GROUPED_NUMBER.fullmatch, given))


def _are_dressed_numbers(entries: Entries, given: list[str], plain_numbers: int) -> bool:
    """Whether the labels are measurements, some of them with units or remarks."""
    if _has_marks_of_numbers(given):
        return True
    is_numeric = 2 * plain_numbers > len(given) or all(map(_DRESSED_NUMBER.fullmatch, given))
    words = set(words_of(entries.headings[0])) if entries.headings else set()
    kinds = len(set(given))
    if not is_numeric or kinds <= _FEW_VALUES or words & {"id", "class"}:
        return False
    return bool(words & _MEASURE_WORDS) or len(given) < 4 * kinds


def _infer_from_numbers(
    entries: Entries, given: list[str], values: list[float], reading: Reading
) -> Task:
    heading = entries.headings[0] if entries.headings else ""
    if any(value % 1 for value in values):
        pairs = [cell.split(",") for cell in set(given) if "," in cell]
        decimals = {pair[1] for pair in pairs}
        alone = {cell for cell in given if is_number(cell)}
        is_plain = all(one != other and not re.match("0.", other) for one, other in pairs)
        if is_plain and decimals - {"0", "5"} and 2 * len(decimals & alone) > len(decimals):
            raise DataError(
                f"{entries.path}: a label such as {','.join(min(pairs))!r} may be two tags, or a "
                "number with a decimal comma. Give --task tags or --task number."
            )
        return "number"
    distinct, words = set(values), set(words_of(heading))
    is_named_class = not heading or heading.startswith("number ") or bool(words & _CLASS_WORDS)
    most_span = (2 if is_named_class else 1.1) * len(distinct)  # some classes may be absent
    is_counted = min(distinct) in (-1, 0, 1) and max(distinct) - min(distinct) < most_span
    is_padded = any(re.match(r"0\d", cell) for cell in given)
    is_few = len(distinct) <= (_FEW_VALUES if is_counted or len(values) > 15 else 5)
    if not (is_few or is_padded):
        is_sparse = len(values) < 4 * len(distinct)
        if not is_named_class and (words & _MEASURE_WORDS or (is_sparse and not is_counted)):
            return "number"
        if not is_counted and (not is_named_class or (is_sparse and "id" not in words)):
            raise DataError(
                f"{entries.path}: its labels are {len(distinct):,} different whole numbers from "
                f"{min(distinct):.0f} to {max(distinct):.0f}, which may be measurements or the "
                "codes of classes. " + _EITHER.format("number")
            )
    if len(distinct) > 2 and (not is_named_class or not (is_few or words - {"target", "y"})):
        reading.notes.append(
            f"{entries.path}: its whole numbers are taken as classes. To predict them as a "
            "quantity, give --task number."
        )
    cells = [entry.labels[0] for entry in entries.rows]
    return "tags" if _lists_pictures_again(entries, cells) else "classes"


def _note_other_reading(entries: Entries, cells: list[str], reading: Reading) -> None:
    """Labels that are clearly no classes are read as classes on request, but not in silence."""
    try:
        task = _infer(entries, cells, Reading())
    except DataError:
        return
    if task != "classes":
        why = "as when this run began" if reading.as_released else "as the task says"
        reading.notes.append(
            f"{entries.path}: each different label is a class, {why}, though they look like "
            f"{'tags' if task == 'tags' else 'a number'}. To learn that, start a run with --task "
            f"{task}."
        )


def _tags(entries: Entries, cells: list[str], reading: Reading) -> Encoded:
    _refuse_missing(entries, but_empty=True)
    separator = reading.learnt.separator if reading.learnt else _separator(entries, cells)
    rows = [[_whole(_tidied(tag)) for tag in tags.split(cell, separator)] for cell in cells]
    known = {tag for row in rows for tag in row}
    for other in tags.PLAIN_SEPARATORS.replace(separator, "") if separator else "":
        mixed = {tag for tag in known if other in tag and known & set(tags.split(tag, other))}
        for entry, row in zip(entries.rows, rows, strict=True) if mixed else ():
            if mixed.intersection(row):
                finding = f"parts its tags with {other!r}, and other lines with {separator!r}."
                raise _fault(entries, entry, f"{finding} Use one separator.")
    _refuse_respellings(rows, entries, reading)
    if empty := [entry.line for entry, row in zip(entries.rows, rows, strict=True) if not row]:
        reading.notes.append(
            f"{entries.path}: line(s) {listed(empty, 3)} have no tag, which is taken to mean that "
            "none applies."
        )
    if not known:
        raise UnlabelledError(f"{entries.path}: gives no picture a tag.")
    return Encoded(*encode_tags(rows), separator)


def _separator(entries: Entries, cells: list[str]) -> str:
    if any(map(tags.bracketed, cells)):
        return ""
    if len({entry.file for entry in entries.rows}) > 0.9 * len(cells):
        return tags.likeliest_separator(cells)
    verdict = tags.judge(cells, headed_as_tags=False)  # pictures have a row for each tag
    return verdict.separator if verdict and verdict.is_sure else ""


def _whole(name: str) -> str:
    """A label 007 stays as it is, like a folder of that name; 7.0 is a spreadsheet's 7."""
    value = None if is_number(name) else parse_number(name)
    return f"{value:.0f}" if value is not None and value.is_integer() else name


def _numbers(entries: Entries, cells: list[str], reading: Reading) -> Labels:
    values = []
    for entry, cell in zip(entries.rows, cells, strict=True):
        value = parse_number(cell)
        if value is None or abs(value) > float(np.finfo(np.float32).max):
            raise _fault(entries, entry, f"expected numbers as labels, found {cell!r}.")
        values.append(value)
    marked = [cell for cell in cells if "," in cell or "." in cell]
    grouped = [cell for cell in marked if THOUSANDS.fullmatch(cell.lstrip("+-"))]
    has_hundreds = any(is_number(cell) and len(cell) == 3 for cell in cells)
    for mark, other in (",.", ".,"):
        own = [cell for cell in marked if mark in cell]
        is_doubtful = has_hundreds or mark == "," or any(other in cell for cell in marked)
        if own and set(own) <= set(grouped) and is_doubtful:
            raise _fault(
                entries,
                entries.rows[cells.index(own[0])],
                f"in {own[0]!r}, the mark may part thousands or begin decimals. Write thousands "
                "without a mark, or decimals with a fourth digit.",
            )
    labels = np.array(values, np.float32)
    if (row := stray_value(np.abs(labels))) is not None:
        reading.notes.append(
            f"{entries.path}, line {entries.rows[row].line}: {cells[row]} is far from all other "
            "labels. If it stands for a missing value, remove the row."
        )
    return labels


def _class_names(entries: Entries, cells: list[str], reading: Reading) -> list[str]:
    lists = [None if reading.as_released else tags.bracketed(cell) for cell in cells]
    if all(items and len(items) == 1 for items in lists):
        cells = [_tidied(items[0]) for items in lists if items]
    values = [value for value in map(parse_number, cells) if value is not None]
    if len(values) == len(cells):
        return [_whole(cell) for cell in cells]
    if len(cells) - len(values) == 1 and len(cells) > 4 and reading.task != "classes":
        entry = next(e for e in entries.rows if parse_number(e.labels[0]) is None)
        raise _fault(entries, entry, f"expected numbers as labels, found {entry.labels}.")
    return cells


def _refuse_respellings(rows: list[list[str]], entries: Entries, reading: Reading) -> None:
    """Names that differ only in case, gaps or a full stop are likely a slip. Glyphs are not."""
    keeps_gaps = reading.task is not None or reading.as_released
    truths = {name: parse_truth(name) for name in {name for row in rows for name in row}}
    is_yes_or_no = None not in truths.values() and all(
        name in "01" or name[1:].isalpha() for name in truths
    )
    first: dict[str, tuple[str, int]] = {}
    seen = set()
    for names, entry in zip(rows, entries.rows, strict=True):
        for name in (name for name in names if name not in seen):
            seen.add(name)
            key = unicodedata.normalize("NFKC", name).casefold().rstrip(".") if name[1:] else name
            key = str(int(key)) if is_number(key) else key
            if not keeps_gaps:
                key = str(truths[name]) if is_yes_or_no else _INNER_GAP.sub("", key)
            spelling, line = first.setdefault(key, (name, entry.line))
            if spelling != name:
                raise _fault(
                    entries,
                    entry,
                    f"has the class {name!r}, and line {line} has {spelling!r}. Spell them alike, "
                    "or give them clearly different names.",
                )
