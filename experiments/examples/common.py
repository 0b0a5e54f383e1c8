"""The flags, the data and the printing that the examples share."""

import argparse
from pathlib import Path

from session import data
from session.callbacks import Callback, Progress
from session.data.mnist import provide
from session.data.splits import load_splits


def flags(
    description: str | None, *, epochs: int, source: str = "mnist"
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", default=source, help="default: %(default)s")
    parser.add_argument("--epochs", type=int, default=epochs, help="default: %(default)s")
    return parser


def digits(source: str) -> tuple[data.Dataset, data.Dataset]:
    """MNIST's training and test sets. A folder that lacks them gets them downloaded."""
    if "://" not in source:
        provide(Path(source))
    splits = load_splits(source)
    return splits.train, splits.val


def digit_loaders(source: str, batch_size: int) -> tuple[data.Loader, data.Loader]:
    """Batches of `data`, from 0 to 1, and `softmax_label`, as MXNet's iterators name them."""
    train, val = digits(source)
    scale, names = [data.Normalize(mean=(0,))], ("data", "softmax_label")
    return (
        data.Loader(train, batch_size, shuffle=True, transforms=scale, names=names),
        data.Loader(val, batch_size, transforms=scale, names=names),
    )


class PrintEpochs(Callback):
    def on_epoch_end(self, progress: Progress) -> None:
        print("  ".join(f"{name} {x:.4g}" for name, x in progress.results.items()))  # noqa: T201
