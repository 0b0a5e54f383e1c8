"""Makes a model from your own pictures, for classes, tags or a number.

    python -m experiments.finetune --data photos/
    python -m experiments.finetune --data photos/ -p timm/resnet18.a1_in1k

The first is the automatic recipe: it finds out what suits the pictures, within --minutes.
The second fine-tunes the weights that you name.

The data may be a folder for each class, with or without train/ and val/ above them,
a CSV or .lst list, a .rec file, arrays, or an archive or URL of any of these.
"""

from experiments.cli.command import command
from experiments.cli.training import TrainingFlags

main = command("finetune", __doc__, TrainingFlags, "experiments.runner:run")

if __name__ == "__main__":
    raise SystemExit(main())
