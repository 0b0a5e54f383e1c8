"""Classes or embeddings for pictures."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rich.progress import track

from experiments.inference.trained import Trained, open_trained
from experiments.runs.folder import check_writable
from experiments.settings.pictures import with_levels
from experiments.settings.resolving import check_context, contexts
from experiments.settings.uses import Prediction
from experiments.terminal.screen import Screen
from experiments.terminal.text import counted
from session import Config, Session
from session.data import Dataset, Loader
from session.data.splits import load_pictures
from session.errors import ConfigError, WeightsError
from session.formats.atomic import atomic_write
from session.models.session import load_arrays

_Rows = Iterator[tuple[str, NDArray[np.float32]]]
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"-\d+(\.\d+)?(e[+-]\d+)?")


def predict(settings: Prediction) -> None:
    """Only the table goes to standard output, so that it can be piped."""
    screen = Screen(stderr=True)
    if settings.out:
        check_writable("--out", settings.out)
    check_context(settings.context)
    with screen.relaying_logs():
        pictures, notes = load_pictures(settings.pictures, skip_bad=settings.skip_bad)
        screen.note(*notes)
        trained = open_trained(settings, screen)
        if not (settings.embeddings or trained.classes):
            raise _no_classes(trained)
        known = trained.network.levels
        preprocessing, notes = with_levels(trained.preprocessing, known, settings, pictures)
        screen.note(*notes)
        trained = replace(trained, preprocessing=preprocessing)
        rows = _outputs(trained, pictures, settings, screen)
        if settings.embeddings and settings.out:
            _write_embeddings(settings.out, rows)
        else:
            _give_classes(settings, trained, rows)
    if settings.out:
        screen.say("Wrote", f"{settings.out}, for {counted(len(pictures), 'picture')}")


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


def _outputs(trained: Trained, pictures: Dataset, settings: Prediction, screen: Screen) -> _Rows:
    """Each picture's name, with its logits or its embedding."""
    network = trained.network
    shape = (min(settings.batch_size, len(pictures)), *trained.input_shape)
    config = Config(data={network.input_name: shape}, context=contexts(settings.context))
    session = Session(network.logits, config)
    load_arrays(session, network.arrays, source=trained.source)
    batches = Loader(
        pictures,
        settings.batch_size,
        transforms=trained.preprocessing.transforms(),
        names=[network.input_name],
        cache_bytes=0,
    )
    names = map(pictures.name_of, range(len(pictures)))
    wanted = [network.embedding] if settings.embeddings else None
    tracked = track(batches, "Predicting", console=screen.console, transient=True)
    for batch in tracked if screen.console.is_interactive else batches:
        (outputs,) = session.forward_only(batch, wanted)
        for output, name in zip(outputs, names, strict=False):
            if not np.isfinite(output).all():
                raise WeightsError(
                    f"{name}: {trained.source} gives NaN or infinity for it. Check --mean, --std "
                    "and --raw-pixels, or use earlier weights."
                )
            yield name, output.reshape(len(output), -1).mean(axis=1)  # a map becomes a vector


def _give_classes(settings: Prediction, trained: Trained, rows: _Rows) -> None:
    classes = trained.classes
    top = min(settings.top, len(classes))
    style = ".6f" if settings.out else ".1%"

    def cells(name: str, logits: NDArray[np.float32]) -> list[str]:
        probabilities = _probabilities(logits.astype(np.float64), trained.network.ending)
        ranked = np.argsort(-logits, kind="stable")[:top]
        return [name, *(x for i in ranked for x in (classes[i], format(probabilities[i], style)))]

    ranks = ["", *(f"_{rank}" for rank in range(2, top + 1))]
    headings = ["file", *(name + rank for rank in ranks for name in ("class", "probability"))]
    lines = (cells(name, logits) for name, logits in rows)
    if settings.out:
        _write_csv(settings.out, headings, lines)
    else:
        Screen().table(headings, lines, right=range(2, len(headings), 2))


def _probabilities(logits: NDArray[np.float64], ending: str) -> NDArray[np.float64]:
    """A sigmoid weighs each logit against 0, and a softmax against all of them."""
    total = np.logaddexp(0, logits) if ending == "sigmoid" else np.logaddexp.reduce(logits)
    return np.exp(logits - total)


def _write_embeddings(path: Path, rows: _Rows) -> None:
    names, embeddings = zip(*rows, strict=True)
    if path.suffix.lower() == ".npz":
        with atomic_write(path) as stream:
            np.savez(stream, files=np.array(names), embeddings=np.stack(embeddings))
        return
    headings = ["file", *(f"e{index}" for index in range(len(embeddings[0])))]
    lines = ([name, *map(str, row)] for name, row in zip(names, embeddings, strict=True))
    _write_csv(path, headings, lines)


def _write_csv(path: Path, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """UTF-8. A cell that a spreadsheet would run as a formula gets an apostrophe in front."""
    with atomic_write(path) as stream:
        writer = csv.writer(codecs.getwriter("utf-8")(stream, "backslashreplace"))
        writer.writerow(headings)
        writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
