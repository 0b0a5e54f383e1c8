"""The command line of the presets that train."""

from collections.abc import Sequence
from pathlib import Path

from experiments.cli.command import exit_status
from experiments.settings.experiment import Experiment, ExperimentFlags, PresetName
from experiments.settings.flags import read_flags, validated


def train_from_flags(
    preset: PresetName,
    description: str | None,
    argv: Sequence[str] | None,
    kind: type[ExperimentFlags] = ExperimentFlags,
) -> int:
    """Runs the experiment that the flags describe, and gives the exit status."""
    given = read_flags(kind, preset, description, argv) | {"preset": preset}
    # Slow to import, so after --help.
    from experiments.runner import run
    from experiments.settings.config_file import read_experiment

    if (config := given.pop("config", None)) is not None:
        return exit_status(lambda: run(read_experiment(Path(config), kind.settings_of(given))))
    return exit_status(lambda: run(validated(Experiment, kind.settings_of(given))))
