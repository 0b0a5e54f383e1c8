"""Classes, tags, numbers or embeddings for pictures."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.progress import track

from experiments.inference.trained import Trained
from experiments.inference.writing import show_table, write_npz
from experiments.runs.folder import check_writable
from experiments.runs.spreadsheet import tag_headings, write_csv
from experiments.settings.pictures import with_levels
from experiments.settings.resolving import check_context, contexts
from experiments.settings.uses import Prediction
from experiments.terminal.screen import Screen
from experiments.terminal.text import counted
from session.base.records import record
from session.data import Dataset
from session.data.splits import load_pictures
from session.errors import ConfigError, DataError
from zoo.predicting import doubted_rows, rows_for

#: Each picture's name, its outputs, and with --doubt the cell for that.
_Rows = Iterator[tuple[str, NDArray[Any], list[str]]]


@record
class _Columns:
    """Those after the file's name. `numeric` counts that one as 0."""

    headings: list[str]
    cells: Callable[[NDArray[Any]], Iterable[str]]
    numeric: Collection[int] = ()


def predict(settings: Prediction) -> None:
    """Only the table goes to standard output, so that it can be piped."""
    screen = Screen(stderr=True)
    if settings.out:
        check_writable("--out", settings.out)
    check_context(settings.context, frozen_dtype=settings.frozen_dtype)
    done = 0
    with screen.relaying_logs():
        pictures, notes = load_pictures(settings.pictures, skip_bad=settings.skip_bad)
        screen.note(*notes)
        context = contexts(settings.context)
        trained = Trained(
            settings,
            screen,
            batch_size=settings.batch_size,
            context=context,
            frozen_dtype=settings.frozen_dtype,
        )
        if not (settings.embeddings or trained.task):
            raise _no_classes(trained)
        if settings.top > 1 and trained.task in ("tags", "number"):
            raise ConfigError(f"--top is for classes, and the weights' task is {trained.task!r}.")
        trained.preprocessing, notes = with_levels(
            trained.preprocessing, trained.network.levels, settings, pictures
        )
        screen.note(*notes)

        def named_rows() -> _Rows:
            nonlocal done
            rows = _answers(settings, trained, pictures)
            tracked = track(
                rows, "Predicting", len(pictures), console=screen.console, transient=True
            )
            for row, doubt in tracked if screen.console.is_interactive else rows:
                yield pictures.name_of(done), row, doubt
                done += 1

        try:
            _give(settings, trained, named_rows())
        except DataError as error:
            raise DataError(f"{error} To go on without such pictures, use --skip-bad.") from error
        finally:
            if settings.out and done:
                part = f"the first {done:,} of " if done < len(pictures) else ""
                screen.say(
                    "Wrote", f"{settings.out}, for {part}{counted(len(pictures), 'picture')}"
                )


def _answers(
    settings: Prediction, trained: Trained, pictures: Dataset
) -> Iterator[tuple[NDArray[Any], list[str]]]:
    if settings.doubt:
        return ((row, [doubt]) for row, doubt in doubted_rows(trained, pictures))
    return ((row, []) for row in rows_for(trained, pictures, embeds=settings.embeddings))


def _no_classes(trained: Trained) -> ConfigError:
    network, source = trained.network, trained.source
    if network.unknown_head:
        return ConfigError(
            f"{source}: {network.unknown_head} Give its symbol JSON as -m, fine-tune it with -p, "
            "or add --embeddings."
        )
    if not network.head:
        return ConfigError(
            f"{source}: the network has no head, and so gives no classes. Fine-tune it with -p, "
            "or add --embeddings."
        )
    return ConfigError(f"{source}: the network gives no classes. Add --embeddings.")


def _give(settings: Prediction, trained: Trained, rows: _Rows) -> None:
    first = next(rows)  # an earlier file stays if there is nothing to put in its place
    rows = chain([first], rows)
    if settings.out and settings.out.suffix.lower() == ".npz":
        write_npz(settings.out, ((name, row) for name, row, _ in rows))
        return
    if settings.embeddings:
        columns = _Columns([f"e{i}" for i in range(len(first[1]))], lambda row: map(str, row))
    else:
        columns = _COLUMNS[str(trained.task)](trained, settings)
    headings = ["file", *columns.headings, *["doubt"] * settings.doubt]
    lines = ([name, *columns.cells(row), *doubt] for name, row, doubt in rows)
    if settings.out:
        write_csv(settings.out, headings, lines)
    else:
        show_table(headings, lines, columns.numeric)


def _of_classes(trained: Trained, settings: Prediction) -> _Columns:
    top, style = settings.top, ".6f" if settings.out else ".1%"

    def cells(probabilities: NDArray[Any]) -> Iterator[str]:
        for index in np.argsort(-probabilities, kind="stable")[:top]:
            yield from (trained.classes[index], format(probabilities[index], style))

    ranks = ["", *(f"_{rank}" for rank in range(2, min(top, len(trained.classes)) + 1))]
    headings = [name + rank for rank in ranks for name in ("class", "probability")]
    return _Columns(headings, cells, range(2, len(headings) + 1, 2))


def _of_tags(trained: Trained, settings: Prediction) -> _Columns:
    """A terminal has no room for a column a tag, so there the tags given have their chances."""
    tags, thresholds = np.array(trained.classes, object), np.array(trained.thresholds)

    def cells(probabilities: NDArray[Any]) -> list[str]:
        given = ";".join(tags[probabilities > thresholds])
        return [given, *(f"{probability:.6f}" for probability in probabilities)]

    def brief(probabilities: NDArray[Any]) -> list[str]:
        given = np.flatnonzero(probabilities > thresholds)
        return [", ".join(f"{tags[index]} {probabilities[index]:.1%}" for index in given)]

    if not settings.out:
        return _Columns(["tags"], brief)
    others = ("file", "tags", *["doubt"] * settings.doubt)
    return _Columns(["tags", *tag_headings(tags, others)], cells)


def _of_number(trained: Trained, settings: Prediction) -> _Columns:
    return _Columns(["value"], lambda value: [str(value)], [1])


_COLUMNS = {"classes": _of_classes, "tags": _of_tags, "number": _of_number}
