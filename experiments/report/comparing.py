"""Runs side by side."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from experiments.runs.folder import RunFolder
from experiments.settings.config_file import read_experiment, stored_settings
from experiments.settings.uses import Comparison
from experiments.terminal.screen import Screen
from experiments.terminal.text import duration, result_heading, result_text, setting_text
from experiments.training.tasks import TASKS, Task
from session.callbacks import improves
from session.errors import ConfigError

_Rows = list[dict[str, float]]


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
    outcomes = {folder: folder.read_metrics() for folder in runs}
    found = [_task_of(rows, runs[folder]) for folder, rows in outcomes.items()]
    scores = list(dict.fromkeys(score for task in found for score in task.scores))
    screen = Screen()
    screen.table(
        ["#", "run", "epochs", "best", *map(result_heading, scores), "time"],
        (
            [str(number), str(folder.path), *_outcome(rows, runs[folder], scores)]
            for number, (folder, rows) in enumerate(outcomes.items(), 1)
        ),
        right={0, *range(2, len(scores) + 5)},
    )
    if len(runs) > 1:
        screen.console.print()
        _show_differences(screen, list(runs.values()))


def _task_of(rows: _Rows, settings: dict[str, Any]) -> Task:
    """The task whose first score the run has, or else would be judged by."""
    if "task" in settings:
        return TASKS[settings["task"]]
    known = rows[0] if rows else [settings.get("best_by")]
    return next((task for task in TASKS.values() if task.scores[0] in known), TASKS["classes"])


def _outcome(rows: _Rows, settings: dict[str, Any], scores: Sequence[str]) -> list[str]:
    score = settings.get("best_by") or _task_of(rows, settings).scores[0]
    if "backbones" in settings:  # the automatic recipe keeps its last model, whatever its score
        last = rows[-1] if rows else {}
        seconds = duration(sum(row["seconds"] for row in rows))
        return ["-", "-", *(result_text(name, last.get(name)) for name in scores), seconds]
    best: dict[str, float] = {}  # the row of `best.params`, by the run's own score
    for row in rows:
        if score in row and improves(row[score], best.get(score), score):
            best = row
    return [
        f"{rows[-1]['epoch'] if rows else 0}/{setting_text(settings.get('epochs'))}",
        *(result_text(name, best.get(name)) for name in ("epoch", *scores)),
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
