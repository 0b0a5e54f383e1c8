"""Sets runs side by side, with the settings in which they differ.

python -m experiments.compare runs/*
"""

from experiments.cli.command import command
from experiments.settings.uses import Comparison

main = command("compare", __doc__, Comparison, "experiments.report.comparing:compare")

if __name__ == "__main__":
    raise SystemExit(main())
