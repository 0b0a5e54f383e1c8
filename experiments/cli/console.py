"""The `fei` command. Unlike `python -m`, it is not misled by a folder called `experiments`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

COMMANDS = {
    "finetune": "make a model from your own pictures",
    "cifar10": "train or fine-tune a network on CIFAR-10",
    "mnist": "the same on MNIST, with the flags of MXNet's example",
    "audit": "find wrong labels, duplicates, leaks, outliers and blank pictures",
    "predict": "classify pictures, or give their embeddings",
    "export": "write ONNX, safetensors or an MXNet checkpoint",
    "compare": "set runs side by side",
    "cache": "show the size of what is kept between runs, or clear it",
    "benchmark": "time training and inference beside other programs",
    "gpu": "check a GPU, and time it beside PyTorch",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="fei",
        description="Trains, fine-tunes and uses image models.",
        epilog="fei COMMAND --help lists a command's flags.",
    )
    parser.add_argument("--version", action="version", version=version("fei-session"))
    choices = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        choices.add_parser(name, help=purpose)
    name = parser.parse_args(words[:1] or ["--help"]).command
    module = "benchmark.__main__" if name == "benchmark" else name
    status: int = import_module(f"experiments.{module}").main(words[1:])
    return status
