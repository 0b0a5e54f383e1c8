"""Pictures named in a list: delimited text, a spreadsheet, JSON, Parquet or MXNet's `.lst`."""

import hashlib
import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from session.data import cells
from session.data.columns import Entries, Entry, read_entries
from session.data.dataset import VAL_WORDS, Dataset, Learnt, Parts, Reading, altered
from session.data.fetch import cached_folder
from session.data.finding import Finder
from session.data.folders import is_picture, list_folder
from session.data.labels import UnlabelledError, listed
from session.data.names import is_no_class, part_of
from session.data.stores import FileStore
from session.errors import DataError
from session.formats import parquet
from session.formats.json_tables import as_rows, read_json_rows, read_objects
from session.formats.sheets import read_sheet
from session.formats.tables import Row, read_rows

TEXT_SUFFIXES = (".lst", ".csv", ".tsv")
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*TEXT_SUFFIXES, ".txt", *SHEET_SUFFIXES, *JSON_SUFFIXES, ".parquet")
_SHARD = re.compile(r"(-\d+-of-\d+(-\w+)?|^\d+)\.parquet$")
_TOTALS = re.compile(r"(grand |sub)?totals?\b.*|(sum|summe|gesamt|count|mean|average)\W*", re.I)


def read_list(path: Path, reading: Reading) -> Parts:
    finder = Finder(path, [Path(folder) for folder in reading.images])
    entries = read_entries(path, _rows(path, reading), finder, reading)
    _refuse_totals(entries, finder)
    reading.has_list = True
    train, val = _divide(entries.rows, path, reading)
    first = _dataset(entries._replace(rows=train), finder, reading)
    counts = Counter(entry.file for entry in train + val)
    repeated = [name for name, count in counts.items() if count > 1]
    if repeated and len(first) == len(train):
        reading.notes.append(f"{path}: lists {listed(repeated, 3)} more than once.")
    try:
        return Parts(first, _dataset(entries._replace(rows=val), finder, reading) if val else None)
    except UnlabelledError:
        reading.notes.append(f"{path}: its {val[0].part} rows have no labels, and are not used.")
        return Parts(first)


def table_name(path: Path) -> str:
    """The name that the files of one table share, as train-00000-of-00002.parquet and the next."""
    return _SHARD.sub(".parquet", path.name)


def without_later_shards(files: list[Path]) -> list[Path]:
    return sorted({table_name(file): file for file in reversed(files)}.values())


def _rows(path: Path, reading: Reading) -> list[Row]:
    suffix = path.suffix.lower()
    if suffix in SHEET_SUFFIXES:
        return read_sheet(path, reading.notes)
    if suffix == ".parquet":
        shards = (f for f in list_folder(path.parent).files if table_name(f) == table_name(path))
        return as_rows(enumerate((row for shard in shards for row in _unpacked(shard)), 1))
    return read_json_rows(path) if suffix in JSON_SUFFIXES else read_rows(path)


def _unpacked(path: Path) -> list[dict[str, object]]:
    """A Parquet file's rows. Its pictures become files in the cache, so memory holds none."""
    status = path.stat()
    key = f"parquet {path.resolve()} {status.st_size} {status.st_mtime_ns}"
    folder = cached_folder(key, partial(parquet.unpack, path), f"Unpacking {path}")
    rows = [row for _, row in read_objects(folder / parquet.ROWS)]
    for row in rows:
        if (folder / str(row.get(parquet.PICTURE))).is_file():
            row[parquet.PICTURE] = str(folder / row[parquet.PICTURE])
    return rows


def _refuse_totals(entries: Entries, finder: Finder) -> None:
    for entry in entries.rows:
        if not _TOTALS.fullmatch(entry.file or "total") or is_picture(Path(entry.file)):
            continue
        if not finder.knows(entry.file):
            found = f"there is no picture {entry.file!r}" if entry.file else "names no picture"
            raise DataError(
                f"{entries.path}, line {entry.line}: {found}. It looks like a row of totals: "
                "remove it."
            )


def _divide(entries: list[Entry], path: Path, reading: Reading) -> tuple[list[Entry], list[Entry]]:
    """The training and validation entries, by the list's own column of parts."""
    parts = {entry.part for entry in entries}
    if len(parts) == 1:
        return entries, []
    for entry in entries:
        if entry.part not in ("train", *VAL_WORDS):
            raise DataError(
                f"{path}, line {entry.line}: expected train, val or test, found {entry.part!r}."
            )
    train = [entry for entry in entries if entry.part == "train"]
    if not train:
        raise DataError(f"{path}: marks its rows as {listed(sorted(parts))}, and none as train.")
    word = next((word for word in VAL_WORDS if word in parts), None)
    val = [entry for entry in entries if entry.part == word]
    if unused := len(entries) - len(train) - len(val):
        reading.notes.append(f"{path}: left out {unused:,} row(s) not marked train or {word}.")
    return train, val


def _dataset(entries: Entries, finder: Finder, reading: Reading) -> Dataset:
    # A list without labels is set aside before its pictures, which may be absent, are looked for.
    labels, classes, separator = cells.encode(entries, reading)
    files = _locate(entries, finder, reading)
    columns = f"the column{'s' * (len(entries.headings) > 1)} {listed(entries.headings, 4)} of "
    parted = f", parted by {separator!r}" if separator else ""
    dataset = Dataset(
        FileStore(files),
        labels,
        classes,
        target=next((name for name in entries.headings if not name.startswith("number ")), None),
        groups=_groups(entries, reading),
        origin=f"{columns if entries.headings else ''}{_short_name(entries.path)}{parted}",
    )
    if not reading.learnt:
        task = reading.task or dataset.task
        headings = [] if entries.has_indices else entries.headings
        reading.learnt = Learnt(task, classes, headings, entries.others, separator)
    return _joined(dataset, files) if dataset.task == "tags" else dataset


def _short_name(path: Path) -> str:
    return f"{path.parent.name}/{path.name}" if is_no_class(path.parent.name) else path.name


def _joined(dataset: Dataset, files: list[Path]) -> Dataset:
    """One sample for each picture, with the tags of all its rows."""
    first: dict[Path, int] = {}
    owners = [first.setdefault(file, row) for row, file in enumerate(files)]
    table = np.zeros_like(dataset.labels)
    np.maximum.at(table, owners, dataset.labels)
    return altered(dataset, labels=table).subset(list(first.values()))


def _groups(entries: Entries, reading: Reading) -> NDArray[np.int64] | None:
    """Each group's number follows from its name, so it is the same in any list."""
    names = [" ".join(entry.group.casefold().split()) for entry in entries.rows]
    if not reading.group or (reading.learnt and not any(names)):
        return None
    if not all(names):
        entry = entries.rows[names.index("")]
        raise DataError(
            f"{entries.path}, line {entry.line}: {entry.file} has nothing under {reading.group!r}, "
            "which --group names. Fill it in, or remove the row."
        )
    digests = (hashlib.blake2b(name.encode(), digest_size=7).digest() for name in names)
    return np.array([int.from_bytes(digest) for digest in digests], np.int64)


def _locate(entries: Entries, finder: Finder, reading: Reading) -> list[Path]:
    path, rows = entries.path, entries.rows
    part = part_of(rows[0].part) or part_of(path.stem) or ("val" if reading.learnt else None)
    found = finder.find([entry.file for entry in rows], part)
    missing = [entry for entry, file in zip(rows, found, strict=True) if file is None]
    if missing and not (reading.skip_bad and any(found)):
        more = f", nor those of {len(missing) - 1:,} more row(s)" if missing[1:] else ""
        remedy = "Mend the row or remove it, or give" if any(found) else "Give"
        raise DataError(
            f"{path}, line {missing[0].line}: there is no picture {missing[0].file!r} in "
            f"{finder.places()}{more}. {remedy} the pictures' folders with --images."
        )
    return [file or path.parent / entry.file for entry, file in zip(rows, found, strict=True)]
