"""Fine-tunes a pretrained network on your own pictures.

    python -m experiments.finetune --data photos/ -p timm/resnet18.a1_in1k

The data may be a folder for each class, with or without train/ and val/ above them,
a CSV or .lst list, a .rec file, arrays, or an archive or URL of any of these.
"""

from experiments.cli.command import command
from experiments.cli.training import TrainingFlags

main = command("finetune", __doc__, TrainingFlags, "experiments.runner:run")

if __name__ == "__main__":
    raise SystemExit(main())
