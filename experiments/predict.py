"""Classifies pictures with trained weights, or gives their embeddings.

python -m experiments.predict tuned.params pictures/
python -m experiments.predict tuned.params pictures/ --out predictions.csv
python -m experiments.predict tuned.params pictures/ --embeddings --out features.npz
"""

from collections.abc import Sequence

from experiments.cli.command import exit_status
from experiments.settings.flags import read_flags, validated
from experiments.settings.uses import Prediction


def main(argv: Sequence[str] | None = None) -> int:
    given = read_flags(Prediction, "predict", __doc__, argv)
    from experiments.inference.predicting import predict  # slow to import, so after --help

    return exit_status(lambda: predict(validated(Prediction, given)))


if __name__ == "__main__":
    raise SystemExit(main())
