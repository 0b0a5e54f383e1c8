"""What each command that trains starts from, and the published examples that a run can follow."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import field
from typing import Any, Literal

from experiments.settings.experiment import Experiment
from session import init
from session.base.records import record
from session.graph.op import Op
from session.graph.ops.arithmetic import Add
from session.graph.ops.linear import Conv
from session.graph.ops.norm import BatchNorm
from session.graph.symbol import Graph, Symbol

_HEAD = init.Normal(0.01)  # small, so that the first guesses are near even


@record
class Method:
    """How a way of training departs from the defaults that are chosen to suit the case.

    Attributes:
        settings: Other defaults for the fields of `Recipe`.
        with_sgd: More of them, for SGD.
        with_adam: The same for Adam and AdamW.
        rate_a_sample: SGD's rate, where it applies to a batch's summed loss. Ours is of the mean.
        weights: The initializer of the weights, by their layer's operator. Others get He's rule.
        pixels: They are normalised as the weights expect or as ImageNet's, scaled to go from 0 to
            1, or left raw and at the images' own size.
    """

    settings: Mapping[str, Any] = field(default_factory=dict)
    with_sgd: Mapping[str, Any] = field(default_factory=dict)
    with_adam: Mapping[str, Any] = field(default_factory=dict)
    rate_a_sample: float | None = None
    weights: Mapping[type[Op], init.Initializer] | None = None
    pixels: Literal["normalised", "scaled", "raw"] = "normalised"
    nesterov: bool = True
    shuffle: bool = True

    def initializers(
        self, graph: Graph, head: Collection[str], deviation: float | None
    ) -> dict[str, init.Initializer]:
        """For the parameters that no weights fill. `deviation` is the family's, if it has one."""
        if self.weights is None and deviation:
            weights = (name for name, use in graph.parameters.items() if use.role == "weight")
            return dict.fromkeys(weights, init.Normal(deviation)) | _small(graph, head)
        if self.weights is None:
            return usual_initializers(graph, head)
        return {
            name: initializer
            for name, use in graph.parameters.items()
            for kind, initializer in self.weights.items()
            if use.role == "weight" and isinstance(use.layer.op, kind)
        }


USUAL = Method()
_PLAIN = {
    "optimizer": "sgd",
    "batch_size": 128,
    "clip_norm": 0.0,
    "label_smoothing": 0.0,
    "augment": "none",
}
FEI = Method(
    _PLAIN | {"epochs": 20, "schedule": "fei", "weight_decay": 0.0},
    with_sgd={"momentum": 0.0},
    rate_a_sample=1e-4,
    weights={Conv: init.Normal(0.1)},
    pixels="raw",
    shuffle=False,
)
MXNET = Method(
    _PLAIN | {"epochs": 10, "schedule": "constant", "weight_decay": 1e-5, "momentum": 0.9},
    with_sgd={"lr": 0.1},
    with_adam={"lr": 1e-3},  # Adam's own, as the example has only SGD
    weights={Op: init.Xavier(2.34, fan="in")},
    pixels="scaled",
    nesterov=False,
)


@record
class Preset:
    """What a command takes where no flag says otherwise. `networks` go by `--recipe`."""

    data: Literal["cifar10", "mnist"] | None = None
    networks: Mapping[str, str] = field(default_factory=dict)
    context: str = "auto"
    from_scratch: Method = USUAL


PRESETS = {
    "finetune": Preset(),
    "cifar10": Preset("cifar10", {"auto": "resnet20", "fei": "resnet"}),
    "mnist": Preset("mnist", {"auto": "mlp", "fei": "mlp"}, "cpu", MXNET),
}


def method_of(experiment: Experiment) -> Method:
    if experiment.recipe == "fei":
        return FEI
    return USUAL if experiment.pretrained else PRESETS[experiment.preset].from_scratch


def usual_initializers(graph: Graph, head: Collection[str]) -> dict[str, init.Initializer]:
    """He's rule, with a small head and quiet residual branches.

    Each of n branches starts with 1/n of the usual variance, so that all together add as much as
    one would. At full strength, a network as deep as resnext164 learns nothing for many updates.
    """
    rules: dict[str, init.Initializer] = {}
    ends = list(_branch_ends(graph))
    for node in ends:
        if isinstance(node.op, BatchNorm) and not node.op.fix_gamma:
            rules[node.inputs[1].name] = init.Constant(1 / math.sqrt(len(ends)))
        elif isinstance(node.op, Conv):
            rules[node.inputs[1].name] = init.Xavier(2 / len(ends), distribution="normal", fan="in")
    rules |= _small(graph, head)
    return {name: rule for name, rule in rules.items() if name in graph.parameters}


def _small(graph: Graph, head: Collection[str]) -> dict[str, init.Initializer]:
    return {name: _HEAD for name in head if graph.parameters[name].role == "weight"}


def _branch_ends(graph: Graph) -> Iterator[Symbol]:
    """The last node of each residual branch: the deeper of the two that a sum joins."""
    depths: dict[str, int] = {}
    for node in graph.nodes:
        depths[node.name] = 1 + max((depths[source.name] for source in node.inputs), default=0)
        if isinstance(node.op, Add):
            yield max(node.inputs, key=lambda source: depths[source.name])
