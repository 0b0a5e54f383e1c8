"""Runs side by side."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from experiments.runs.folder import RunFolder
from experiments.settings.config_file import read_experiment, stored_settings
from experiments.settings.uses import Comparison
from experiments.terminal.screen import Screen
from experiments.terminal.text import duration, result_text, setting_text
from session.callbacks import improves
from session.errors import ConfigError

_SCORES = ("val_acc", "val_f1", "val_ce")


def compare(comparison: Comparison) -> None:
    """Prints each run's best scores, then the settings that are not the same in all."""
    runs = {
        folder: stored_settings(read_experiment(folder.settings))
        for folder in map(RunFolder, dict.fromkeys(_folders(comparison.runs)))
    }
    if not runs:
        raise ConfigError(
            f"{comparison.runs[0]}: holds no run. A run is a folder with an experiment.toml."
        )
    screen = Screen()
    screen.table(
        ["#", "run", "epochs", "best", "val acc", "val F1", "val ce", "time"],
        ([str(number), *_outcome(*run)] for number, run in enumerate(runs.items(), 1)),
        right={0, *range(2, 8)},
    )
    if len(runs) > 1:
        screen.console.print()
        _show_differences(screen, list(runs.values()))


def _outcome(folder: RunFolder, settings: dict[str, Any]) -> list[str]:
    rows, score = folder.read_metrics(), settings["best_by"]
    best: dict[str, float] = {}  # the row of `best.params`, by the run's own score
    for row in rows:
        if score in row and improves(row[score], best.get(score), score):
            best = row
    return [
        str(folder.path),
        f"{rows[-1]['epoch'] if rows else 0}/{setting_text(settings.get('epochs'))}",
        *(result_text(name, best.get(name)) for name in ("epoch", *_SCORES)),
        duration(sum(row["seconds"] for row in rows if row.get("seconds", 0) > 0)),
    ]


def _folders(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.exists():
            # Windows' shells leave `runs/*` for the program to expand.
            if not (matches := sorted(path.parent.glob(path.name))):
                raise ConfigError(f"{path}: does not exist.")
            yield from _folders([match for match in matches if match.exists()])
        elif RunFolder(path).settings.is_file():
            yield path
        elif inside := sorted(path.glob(f"*/{RunFolder(path).settings.name}")):
            yield from (settings.parent for settings in inside)
        else:
            Screen(stderr=True).note(f"{path} is left out, as it holds no run.")


def _show_differences(screen: Screen, runs: Sequence[dict[str, Any]]) -> None:
    names = dict.fromkeys(name for run in runs for name in run)
    values = {name: [run.get(name) for run in runs] for name in names}
    differing = {name: row for name, row in values.items() if row.count(row[0]) < len(row)}
    if not differing:
        screen.console.print("The settings are the same in all.")
        return
    numbers = [f"#{number}" for number in range(1, len(runs) + 1)]
    texts = {name: list(map(setting_text, row)) for name, row in differing.items()}
    # The longer of the two lists runs down the page, where there is room.
    if len(runs) > len(texts):
        screen.table(["run", *texts], zip(numbers, *texts.values(), strict=True))
    else:
        screen.table(
            ["setting", *numbers], ([name, *row] for name, row in texts.items()), whole={0}
        )
