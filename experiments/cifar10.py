"""Trains or fine-tunes a network on CIFAR-10.

    python -m experiments.cifar10 -m resnet18 -p timm/resnet18.a1_in1k --data sample
    python -m experiments.cifar10 -m resnext -p weights.params

Without --data it looks under data/, and downloads the set if it is not there.
"""

from experiments.cli.command import command
from experiments.cli.training import TrainingFlags

main = command("cifar10", __doc__, TrainingFlags, "experiments.runner:run")

if __name__ == "__main__":
    raise SystemExit(main())
