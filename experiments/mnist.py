"""Trains a network on MNIST or Fashion-MNIST, with the flags and settings of MXNet's example.

    python -m experiments.mnist --network lenet
    python -m experiments.mnist --dataset fashion-mnist --model-prefix models/mlp

The defaults are mlp, 10 epochs at a batch of 128, and SGD at 0.1 with momentum 0.9, on the CPU.
Without --data-dir it looks in mnist/, and downloads the set if it is not there.
"""

from experiments.cli.command import command
from experiments.cli.training import TrainingFlags

main = command("mnist", __doc__, TrainingFlags, "experiments.runner:run")

if __name__ == "__main__":
    raise SystemExit(main())
