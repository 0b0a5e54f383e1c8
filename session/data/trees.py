"""Recognises how a folder holds a data set: where its parts, its lists and its classes are."""

from collections import Counter
from pathlib import Path

from session.data import lists
from session.data.columns import LABEL_HEADINGS, plain
from session.data.dataset import TRAIN_WORDS, VAL_WORDS, Dataset, Parts, Reading, learn
from session.data.files import KINDS, read_file, read_packed_folder, read_pair, training_file
from session.data.folders import (
    FOLDER_LABELS,
    has_classes,
    is_picture,
    list_folder,
    note_ignored,
    picture_folders,
    read_class_folders,
    read_file_names,
    shares_classes,
)
from session.data.labels import UnlabelledError, listed
from session.data.names import is_batch, is_no_class, is_test, part_of, partner_of, words_of
from session.errors import DataError, SessionError

_MOST_WRAPPERS = 8
_LEAST_IN_A_CLASS = 5
_PLAIN_SUFFIXES = (*lists.TEXT_SUFFIXES, ".npz")
_LIST_WORDS = {"label", "labels", "annotations", "metadata", "truth", "train", "val", "project"}


def read_folder(folder: Path, reading: Reading, depth: int = 0) -> Parts:
    if parts := read_packed_folder(folder, reading):
        return parts
    folders, files = list_folder(folder)
    tables = [] if reading.label in FOLDER_LABELS and picture_folders(folder) else _lists(folder)
    is_in_parts = any(part_of(inner.name) == "train" and _lists(inner) for inner in folders)
    if _asks_for_list(reading) and not is_in_parts and (tables := tables or _lists_apart(folder)):
        return read_pair(training_file(tables, reading), reading)
    if parts := _read_part_folders(folders, reading):
        _check_against(tables, parts.train, reading)
        return parts
    with_pictures = picture_folders(folder)
    is_filed = _give_no_classes(with_pictures, has_list=bool(tables))
    is_plain = bool(tables) and tables[0].suffix.lower() in _PLAIN_SUFFIXES
    is_alone = len(with_pictures) == 1 and (is_plain or not has_classes(with_pictures[0]))
    if tables and (is_filed or is_alone):
        return read_pair(training_file(tables, reading), reading)
    wrapped = with_pictures or folders
    if len(wrapped) == 1 and depth < _MOST_WRAPPERS and _only_wraps(wrapped[0]):
        parts = read_folder(wrapped[0], reading, depth + 1)
        _check_against(tables, parts.train, reading)
        return parts
    if is_filed and not _names_give_labels(reading) and (tables := _lists_apart(folder)):
        return read_pair(training_file(tables, reading), reading)
    has_pictures = with_pictures or any(map(is_picture, files))
    if has_pictures and reading.label == "filename":
        return Parts(read_file_names(folder, reading))
    if is_filed and not (with_pictures and _names_give_labels(reading)):
        found = "pictures, but nothing that gives their classes" if has_pictures else "no data set"
        hint = " If names such as cat.1.jpg do, give --label filename." if has_pictures else ""
        raise UnlabelledError(f"{folder}: holds {found}. Expected {KINDS}.{hint}")
    parts = _read_lots(folder, with_pictures, reading)
    _check_against(tables, parts.train, reading)
    return parts


def _read_lots(folder: Path, inner: list[Path], reading: Reading) -> Parts:
    """Class folders. Of lots that hold them, as in fold_0, fold_1 and test, one may validate."""
    held = [each for word in VAL_WORDS for each in inner if part_of(each.name) == word]
    are_lots = all(is_batch(each.name) and has_classes(each) for each in inner)
    if not (are_lots and 0 < len(held) < len(inner)) or reading.label == "folder":
        return Parts(read_class_folders(folder, reading))
    note_ignored(held[1:], f"folder(s) beside {held[0].name}", reading)
    return Parts(read_class_folders(folder, reading, held), read_class_folders(held[0], reading))


def _names_give_labels(reading: Reading) -> bool:
    return reading.label in FOLDER_LABELS


def _asks_for_list(reading: Reading) -> bool:
    flags = reading.label or reading.images or reading.group or reading.task in ("tags", "number")
    return bool(flags) and not _names_give_labels(reading)


def _lists(folder: Path) -> list[Path]:
    """The folder's files of the likeliest kind to hold labels."""
    files = [f for f in lists.without_later_shards(list_folder(folder).files) if _may_label(f)]
    richer = (*lists.SHEET_SUFFIXES, ".jsonl", ".ndjson", ".parquet")
    named = [file for file in files if _LIST_WORDS.intersection(words_of(file.stem))]
    kinds = (files, _PLAIN_SUFFIXES), (files, richer), (named, (".json", ".txt"))
    found = ([file for file in among if file.suffix.lower() in kind] for among, kind in kinds)
    return next(filter(None, found), [])


def _may_label(file: Path) -> bool:
    """A competition's form for answers has labels, all false. Excel's ~$ files are locks."""
    return "submission" not in file.stem.lower() and not file.name.startswith("~$")


def _lists_apart(folder: Path) -> list[Path]:
    """The lists in a folder of their own, as in annotations/ beside images/."""
    with_pictures = picture_folders(folder)
    apart = (f for f in list_folder(folder).folders if f not in with_pictures)
    return [file for inner in apart if not part_of(inner.name) for file in _lists(inner)]


def _give_no_classes(folders: list[Path], *, has_list: bool) -> bool:
    """Whether the folders only file the pictures, as train_images and test_images do."""
    names = [folder.name for folder in folders]
    if all(map(is_no_class, names)):
        has_inner = bool(folders) and all(map(has_classes, folders))
        return not (shares_classes(folders) or (has_inner and not (has_list and folders[1:])))
    trains = (name for name in names if part_of(name) == "train")
    is_pair = any(partner_of(name, names, exactly=False) for name in trains)
    return is_pair and (len(names) == 2 or (has_list and sum(map(bool, map(part_of, names))) > 2))


def _read_part_folders(folders: list[Path], reading: Reading) -> Parts | None:
    """train/ and val/, each with classes or a list. A `train` with neither may be a class."""
    named = [inner for inner in folders if part_of(inner.name)]
    by_name = reading.label == "filename"
    labelled = {f.name: f for f in named if by_name or picture_folders(f) or _lists(f)}
    trains = [inner for name, inner in labelled.items() if part_of(name) == "train"]
    for train in trains:
        partner = partner_of(train.name, labelled, exactly=reading.as_released)
        is_only = len(trains) == 1 and is_no_class(train.name) and not reading.as_released
        if not (partner or is_only or train.name.lower() in TRAIN_WORDS):
            continue
        if not (by_name or has_classes(_unwrapped(train)) or _lists(_unwrapped(train))):
            return None
        val = labelled[partner] if partner and not reading.val else None
        unused = [inner for inner in picture_folders(train.parent) if inner not in (train, val)]
        note_ignored(unused, f"folder(s) beside {train.name}", reading)
        first = learn(_read_part(_unwrapped(train), reading), reading)
        try:
            return Parts(first, _read_validation(val, first, reading) if val else None)
        except UnlabelledError:
            reading.notes.append(f"{val} has no labels, and is not used.")
            return Parts(first)
    return None


def _read_validation(folder: Path, train: Dataset, reading: Reading) -> Dataset:
    val = _read_part(_unwrapped(folder), reading)
    is_unsorted = is_test(folder.name) or (val.classes and is_no_class(val.classes[0]))
    if is_unsorted and len(val.classes) == 1 and val.classes[0] not in train.classes:
        raise UnlabelledError(f"{folder}: has no labels.")  # as with test/unknown/
    return val


def _read_part(folder: Path, reading: Reading) -> Dataset:
    if reading.label == "filename":
        return read_file_names(folder, reading)
    tables = [] if _names_give_labels(reading) else _lists(folder)
    has_list = reading.learnt and reading.learnt.headings
    if tables and (has_list or _asks_for_list(reading) or not has_classes(folder)):
        return read_file(training_file(tables, reading), reading).train
    if not picture_folders(folder):
        raise UnlabelledError(f"{folder}: holds pictures, but nothing that gives their classes.")
    dataset = read_class_folders(folder, reading)
    _check_against(tables, dataset, reading)
    return dataset


def _unwrapped(part: Path) -> Path:
    """Unpacking train.zip into train/ leaves the classes in train/train/."""
    match picture_folders(part):
        case [inner] if inner.name == part.name or is_no_class(inner.name):
            is_whole = picture_folders(inner) or _lists(inner)
            return inner if is_whole and not _lists(part) else part
    return part


def _only_wraps(folder: Path) -> bool:
    """Whether a lone folder, such as an archive's top one, holds a data set and is not a class."""
    has_pictures = any(map(is_picture, list_folder(folder).files))
    return bool(_lists(folder) or picture_folders(folder)) or not has_pictures


def _check_against(tables: list[Path], by_folder: Dataset, reading: Reading) -> None:
    """Folders are taken for classes unless a list beside them sorts the pictures differently."""
    if not tables or reading.has_list:
        return
    table = next((table for table in tables if part_of(table.stem) == "train"), tables[0])
    trial = Reading(skip_bad=True)
    try:
        labels = _other_labels(read_file(table, trial).train, by_folder)
    except SessionError:
        # Folders of a few pictures each are more likely patients than classes.
        is_thin = 1 < len(by_folder.classes) > len(by_folder) / _LEAST_IN_A_CLASS
        is_for_training = part_of(table.stem) == "train" and table.suffix in lists.TEXT_SUFFIXES
        labels = "its columns say" if is_thin and is_for_training else None
    headings = list(map(plain, trial.learnt.headings if trial.learnt else []))
    is_meant = _LIST_WORDS.intersection(words_of(table.stem)) - {"metadata"} or headings[1:]
    if labels and not reading.as_released and (is_meant or {*headings} & {*LABEL_HEADINGS, "tags"}):
        raise DataError(
            f"{table}: labels the pictures as {labels}, and their folders as "
            f"{listed(by_folder.classes, 3)}. Give the list's path to use it, or --label folder."
        )
    other = f", which has {labels}" if labels else ""
    reading.notes.append(f"The classes are the folders. To use {table}{other}, give its path.")


def _other_labels(by_list: Dataset, by_folder: Dataset) -> str | None:
    if by_list.task != "classes":
        return listed(by_list.classes, 3) or "numbers"
    folders = {by_folder.name_of(i): label for i, label in enumerate(by_folder.labels)}
    names = map(by_list.name_of, range(len(by_list)))
    pairs = Counter(
        (folders[n], k) for n, k in zip(names, by_list.labels, strict=True) if n in folders
    )
    # Lists that agree pair each folder with one label, but for a few corrections.
    agreeing = {label: count for (_, label), count in reversed(pairs.most_common())}
    by_size = {folder: count for (folder, _), count in reversed(pairs.most_common())}
    is_same = min(sum(agreeing.values()), sum(by_size.values())) >= 0.75 * pairs.total()
    return None if is_same else listed(by_list.classes, 3)
