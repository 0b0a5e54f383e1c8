"""Gives the class, the tags or the number of each picture, or its embedding.

python -m experiments.predict tuned.params pictures/
python -m experiments.predict tuned.params pictures/ --out predictions.csv
python -m experiments.predict tuned.params pictures/ --embeddings --out features.npz
"""

from experiments.cli.command import command
from experiments.settings.uses import Prediction

main = command("predict", __doc__, Prediction, "experiments.inference.predicting:predict")

if __name__ == "__main__":
    raise SystemExit(main())
