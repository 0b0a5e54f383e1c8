"""A run that a bad picture ended: which pictures are at fault, and how to go on."""

import json
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from experiments.runs.folder import RunFolder
from experiments.runs.roster import Roster
from experiments.terminal.screen import Screen
from session.data import Dataset
from session.data.splits import fault_of
from session.errors import DataError, FormatError, SessionError
from session.formats.atomic import atomic_write
from session.formats.text import read_text


class _BadPicture(BaseModel):
    file: str
    problem: str
    mark: int


def read_bad_pictures(path: Path) -> dict[int, str]:
    """Their names, by their marks in the roster."""
    try:
        listed = json.loads(read_text(path)) if path.exists() else []
        return {
            bad.mark: bad.file for bad in TypeAdapter(list[_BadPicture]).validate_python(listed)
        }
    except (ValidationError, ValueError, RecursionError):
        raise FormatError(f"{path}: is not a run's list of bad pictures. Remove it.") from None


def is_of_a_sample(error: SessionError, parts: tuple[Dataset, Dataset]) -> bool:
    """An error about a file starts with its name."""
    message = str(error)
    return any(message.startswith(f"{p.name_of(i)}: ") for p in parts for i in range(len(p)))


def with_remedies(
    error: SessionError,
    parts: tuple[Dataset, Dataset],
    roster: Roster,
    folder: RunFolder,
    command: str,
    screen: Screen,
) -> SessionError:
    """Lists every bad picture in the run folder, so that a resume lets just those change."""
    if not folder.checkpoint.exists():
        again = command if folder.has_results() else "the same command"
        return DataError(f"{error} Then run {again}; --skip-bad leaves such pictures out.")
    with screen.busy("A picture cannot be read. Trying the others"):
        found = [
            {"file": part.name_of(index), "problem": str(fault), "mark": mark}
            for part, entries in zip(parts, (roster.training, roster.validation), strict=True)
            for index, mark in enumerate(entries[:, 0].tolist())
            if (fault := fault_of(part, index))
        ]
    lines = [str(error)]
    if found:
        with atomic_write(folder.bad_pictures) as stream:
            stream.write(json.dumps(found, indent=2).encode())
    if len(found) > 1:
        lines.append(f"{len(found):,} pictures cannot be read; {folder.bad_pictures} lists them.")
    lines.append(f"The work so far is kept. To go on without such pictures: {command} --skip-bad")
    lines.append("Or mend or remove them, and give that command without --skip-bad.")
    return DataError("\n".join(lines))
