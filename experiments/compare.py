"""Sets runs side by side, with the settings in which they differ.

python -m experiments.compare runs/*
"""

from collections.abc import Sequence

from experiments.cli.command import exit_status
from experiments.settings.flags import read_flags, validated
from experiments.settings.uses import Comparison


def main(argv: Sequence[str] | None = None) -> int:
    given = read_flags(Comparison, "compare", __doc__, argv)
    from experiments.report.comparing import compare  # slow to import, so after --help

    return exit_status(lambda: compare(validated(Comparison, given)))


if __name__ == "__main__":
    raise SystemExit(main())
