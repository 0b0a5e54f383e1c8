"""What the `mnist` preset takes from MXNet's example: its defaults, and its flags' meanings."""

import math
import sys
from dataclasses import dataclass
from pathlib import Path

from experiments.settings.experiment import Experiment
from session import init, schedules
from session.data import mnist
from session.errors import ConfigError
from session.graph.symbol import Graph
from session.parallel import ranks

NETWORK = "mlp"
EPOCHS, BATCH_SIZE = 10, 128
RATE, MOMENTUM, WEIGHT_DECAY = 0.1, 0.9, 1e-5
ADAM_RATE = 1e-3  # Adam's own, as the example has only SGD
_XAVIER = init.Xavier(2.34, fan="in")


def follows_example(experiment: Experiment) -> bool:
    """Fine-tuning from `-p` has defaults of its own, and so has Fei's recipe."""
    return (
        experiment.preset == "mnist" and experiment.recipe == "auto" and not experiment.pretrained
    )


def with_defaults(experiment: Experiment) -> Experiment:
    """Fills in what must be known before the data and the weights are looked for."""
    changes: dict[str, object] = {}
    if experiment.preset == "mnist":
        if experiment.data is None:
            name = _edition(experiment) or "mnist"
            changes |= {"data": name, "dataset": name}
        if "context" not in experiment.model_fields_set:
            changes["context"] = "cpu"
    if done := experiment.load_epoch:
        total = EPOCHS if experiment.epochs is None else experiment.epochs
        if 0 < total < done:
            raise ConfigError(
                f"--load-epoch {done} is past the last epoch, as --num-epochs {total} is the "
                "total. Give a larger total."
            )
        changes["epochs"] = 0 if total == done else total
    return experiment.model_copy(update=changes)


def may_download(experiment: Experiment) -> bool:
    return experiment.dataset is not None and "://" not in str(experiment.data)


def provide_data(experiment: Experiment) -> None:
    mnist.provide(Path(str(experiment.data)), _edition(experiment))


def _edition(experiment: Experiment) -> str | None:
    return None if experiment.dataset == "auto" else experiment.dataset


def initializers(graph: Graph) -> dict[str, init.Initializer]:
    return {name: _XAVIER for name, use in graph.parameters.items() if use.role == "weight"}


def global_batch(experiment: Experiment, batch_size: int) -> int:
    """With a distributed kv-store, every rank has a batch of the size given."""
    is_per_rank = (experiment.kv_store or "").startswith("dist_")
    return batch_size * ranks().size if is_per_rank else batch_size


@dataclass(frozen=True)
class FallingRate:
    """MXNet drops an epoch's short last batch. Ours does not move `schedule`, so the two agree."""

    schedule: schedules.Factor
    updates_an_epoch: int
    whole_updates: int

    def __call__(self, step: int) -> float:
        epochs, within = divmod(step, self.updates_an_epoch)
        return self.schedule(epochs * self.whole_updates + min(within, self.whole_updates - 1))


def falling_rate(
    experiment: Experiment, lr: float, batch_size: int, samples: int
) -> FallingRate | None:
    """The schedule of `--lr-factor`, for a training set of that many samples."""
    if experiment.lr_factor is None or experiment.lr_factor == 1:
        return None
    size = batch_size * experiment.accumulate
    epoch_size = (experiment.num_examples or samples) // size
    step = max(int(min(epoch_size * (experiment.lr_factor_epoch or 1), sys.maxsize)), 1)
    schedule = schedules.Factor(lr, step=step, factor=experiment.lr_factor)
    return FallingRate(schedule, math.ceil(samples / size), max(samples // size, 1))
