"""Trains a network on MNIST or Fashion-MNIST, with the flags and settings of MXNet's example.

    python -m experiments.mnist --network lenet
    python -m experiments.mnist --dataset fashion-mnist --model-prefix models/mlp

The defaults are mlp, 10 epochs at a batch of 128, and SGD at 0.1 with momentum 0.9, on the CPU.
Without --data-dir it looks in mnist/, and downloads the set if it is not there.
"""

from functools import partial

from experiments.cli.training import train_from_flags

main = partial(train_from_flags, "mnist", __doc__)

if __name__ == "__main__":
    raise SystemExit(main())
