"""What is timed: a network of the zoo at a batch size and an image size."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import zoo
from session import Config, Session, init, layers
from session.errors import ConfigError, GraphError, did_you_mean
from session.formats.symbol_json import encode_symbol
from session.graph.symbol import Graph, Symbol
from zoo.catalog import member_named, native_shape

CLASSES = 10
INFERENCE_BATCHES = (1, 32)

#: (network, batch, size). The last set shows whether the kernels are tuned to the first alone.
SETS = {
    "main": (
        ("lenet", 128, 28),
        ("resnet20", 128, 32),
        ("resnext164", 128, 32),
        ("resnet50_v2", 128, 32),
        ("resnet18", 32, 224),
        ("resnet50", 16, 224),
    ),
    "modern": (
        ("dinov2_small", 8, 224),
        ("convnext_tiny", 8, 224),
        ("mobilenet_v3_large", 32, 224),
        ("efficientnet_b0", 32, 224),
    ),
    "cliffs": (
        ("resnext29_32x4d", 32, 32),
        ("resnext29_8x64d", 8, 32),
        ("resnext50_32x4d", 8, 224),
        ("convnet", 128, 28),
        ("resnet18", 32, 100),
        ("resnet20", 7, 32),
        ("resnet50", 7, 100),
    ),
}


@dataclass(frozen=True)
class Workload:
    network: str
    batch: int
    size: int
    training: bool

    def __str__(self) -> str:
        return f"{self.network}:{self.batch}:{self.size}"

    @property
    def mode(self) -> str:
        return "training" if self.training else "inference"

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return (self.batch, native_shape(self.network)[0], self.size, self.size)

    @property
    def has_symbol(self) -> bool:
        """Whether MXNet can say the network. If not, PyTorch runs timm's."""
        try:
            encode_symbol(Graph.of(self.net()))
        except GraphError:
            return False
        return True

    def net(self) -> Symbol:
        """It gives probabilities in training, and logits in inference."""
        logits = zoo.build(self.network, layers.variable("x"), num_classes=CLASSES)
        return layers.softmax_output(logits, layers.variable("y")) if self.training else logits

    def session(self, **settings: object) -> Session:
        """Every one starts from the same weights, whatever its device and its process."""
        labels = ["y"] if self.training else []
        net = self.net()
        # With betas of 0, an untrained deep network magnifies float32's rounding a thousandfold,
        # and no two programs agree on its outputs.
        uses = Graph.of(net).parameters
        betas = [name for name, each in uses.items() if each.slot == "beta"]
        initializers = dict.fromkeys(betas, init.Constant(1))
        # Layer scales start near 0, which would hide their blocks from the comparison of outputs.
        scales = [name for name, each in uses.items() if each.role == "norm" and not each.slot]
        initializers |= dict.fromkeys(scales, init.Constant(0.1))
        fields = {"data": {"x": self.shape}, "labels": labels, "initializers": initializers}
        return Session(net, Config.model_validate(fields | settings))


def select_workloads(words: Sequence[str], mode: str) -> list[Workload]:
    """What the command line names, once each, with training first."""
    named = [workload for word in words or ["main"] for workload in _named(word)]
    chosen = [each for each in dict.fromkeys(named) if mode in (each.mode, "both")]
    for workload in chosen:
        try:
            Graph.of(workload.net()).infer_shapes({"x": workload.shape})
        except GraphError as error:
            raise ConfigError(f"{workload} cannot run. {error}") from None
    return sorted(chosen, key=lambda each: 0 if each.training else each.batch)


def _named(word: str) -> Iterator[Workload]:
    if parts := re.fullmatch(r"([^:]+):([1-9][0-9]{0,5}):([1-9][0-9]{0,3})", word):
        for training in (True, False):
            yield Workload(member_named(parts[1]), int(parts[2]), int(parts[3]), training)
        return
    known = {row[0]: (row,) for rows in reversed(SETS.values()) for row in rows} | SETS
    if word.lower() not in known:
        raise ConfigError(
            f"{word!r} is not a workload. Give {', '.join(SETS)}, one of their networks, or "
            f"NAME:BATCH:SIZE, as in resnet34:8:224.{did_you_mean(word.lower(), known)}"
        )
    for network, batch, size in known[word.lower()]:
        yield Workload(network, batch, size, training=True)
        yield from (Workload(network, each, size, training=False) for each in INFERENCE_BATCHES)
