"""Going on from a trained model with data that has other classes or tags than it knows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from pathlib import Path

import numpy as np

from experiments.settings.experiment import Experiment
from experiments.terminal.text import counted
from session.base.arrays import Array
from session.base.patterns import some_of
from session.base.records import record
from session.data import Dataset
from session.errors import ConfigError, DataError
from session.graph.symbol import Symbol
from session.training.resuming import callback_state
from zoo.assembly import Assembly
from zoo.backbones import trunks_of
from zoo.defaults import Start
from zoo.structure.heads import find_head
from zoo.weights.opening import Pretrained

_LEAST_STAND_INS, _MOST_STAND_INS = 8, 500


@record
class Growth:
    """How a run's classes, or tags, stand to those of its weights.

    Attributes:
        classes: Those of the run, if it keeps some of the head's by their names.
        added: Those that the weights lack.
        absent: Those that the run keeps, though it has no training pictures of them.
        on_features: It trains the last layer alone, on features that are worked out once.
        rehearsed: What its checkpoint holds of the absent ones.
    """

    classes: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    on_features: bool = False
    rehearsed: Array | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()

    def stand_ins(self, train: Dataset) -> Array:
        """The labels of the made-up samples that speak for the absent classes."""
        numbers = [self.classes.index(name) for name in self.absent]
        if train.task != "classes" or not numbers:
            return np.zeros(0, np.int64)
        usual = len(train) // len(np.unique(train.labels))
        return np.repeat(numbers, min(max(usual, _LEAST_STAND_INS), _MOST_STAND_INS))


def known_classes(experiment: Experiment, weights: Pretrained | None) -> tuple[str, ...]:
    """Those that a run may keep by name. A published network's are not the user's own."""
    if not (weights and experiment.pretrained and experiment.epochs != 0) or weights.one_logit:
        return ()
    is_ours = weights.info is not None and weights.info.input_shape is not None
    is_usable = is_ours and len(set(weights.classes)) == len(weights.classes)
    return weights.classes if is_usable and (experiment.resume or not experiment.new_head) else ()


def plan_growth(
    experiment: Experiment, weights: Pretrained | None, train: Dataset, checkpoint: Path | None
) -> Growth:
    if not (weights and experiment.pretrained) or experiment.epochs == 0:
        return Growth()
    if checkpoint:
        return _as_it_began(experiment, weights, train, checkpoint)
    head = find_head(weights.known_graph().outputs[0])
    trunks = trunks_of(head.features) if head else ()
    _refuse_blocks(experiment, trunks)
    is_head_alone = _leaves_the_body(experiment)
    own, names = known_classes(experiment, weights), train.classes
    added = tuple(name for name in names if name not in own)
    absent = _absent(own, train)
    if not (head and (added or absent) and _is_related(weights, own, train)):
        if train.task == "classes" and len(names) == 1:
            raise DataError(
                f"{experiment.data}: has the one class {names[0]!r}, and training needs two or "
                f"more. To add it to the classes of {weights.source}, give pictures of those too."
            )
        return Growth(on_features=is_head_alone and bool(trunks))

    # Where most classes are new, the body has much to learn, and with all present nothing to lose.
    is_worthwhile = bool(trunks or absent) or len(added) <= len(own)
    if is_head_alone and is_worthwhile and head.is_linear and head.features.inputs:
        growth = Growth(own + added if absent else names, added, absent, on_features=True)
    else:
        growth = Growth(names, added)
    return replace(growth, notes=tuple(_notes(growth, weights, train)))


def asks_to_tune(experiment: Experiment) -> bool:
    """Whether it has flags that mean nothing unless the body is trained."""
    return bool(experiment.head_epochs) or experiment.layer_decay not in (None, 1)


def gentle_start(network: Assembly) -> Start:
    """Small steps, which mend a head's mistakes and leave the rest of it.

    SGD's rate must go as 1 / |features|^2. That is known for standardised ones, and for others a
    trained head's weights tell it, as they make logits of a like size from any features.
    """
    head = find_head(network.logits)
    assert head is not None
    weight = network.arrays[head.parameters[0]]
    if trunks_of(head.features):
        sgd_rate, adam_rate = 2 / weight.shape[1], 3e-5
    else:
        square = max(float(np.square(weight).mean()), 1e-6)
        sgd_rate, adam_rate = 2e-3 * square * weight[0].size, 0.01 * square**0.5
    return Start("sgd", sgd_rate, adam_rate, side=min(network.input_shape[-2:]), freeze="body")


def _as_it_began(
    experiment: Experiment, weights: Pretrained, train: Dataset, checkpoint: Path
) -> Growth:
    if not (_leaves_the_body(experiment) and (state := callback_state(checkpoint, "Rehearsal"))):
        return Growth()
    own = weights.classes
    if state["absent"] is None or not set(train.classes) <= set(own):
        return Growth(on_features=True)
    return Growth(own, (), _absent(own, train), on_features=True, rehearsed=state["absent"])


def _leaves_the_body(experiment: Experiment) -> bool:
    """Whether no flag asks for more than a head that is trained on the plain pictures."""
    is_fixed = "body" in experiment.freeze if experiment.freeze else not asks_to_tune(experiment)
    return is_fixed and experiment.augment in (None, "none") and experiment.recipe != "fei"


def _refuse_blocks(experiment: Experiment, trunks: Sequence[Symbol]) -> None:
    by_depth = [rule for rule in experiment.freeze or () if re.fullmatch(r"-?\d+|fei|stem", rule)]
    if len(trunks) > 1 and (by_depth or experiment.layer_decay not in (None, 1)):
        flag = f"--freeze {by_depth[0]}" if by_depth else "--layer-decay"
        raise ConfigError(
            f"{flag} goes by a network's blocks, and this model has {len(trunks)} backbones side "
            "by side. Give --freeze body, none or name rules, or fine-tune one backbone with -p."
        )


def _absent(own: Sequence[str], train: Dataset) -> tuple[str, ...]:
    """A tag is not absent if the data lists it, as its pictures are then known to lack it."""
    present = set(train.classes)
    if train.task == "classes":
        present = {train.classes[label] for label in np.unique(train.labels)}
    return tuple(name for name in own if name not in present)


def _is_related(weights: Pretrained, own: Sequence[str], train: Dataset) -> bool:
    """Whether the data is for the weights' own job, and does not just share a word with it."""
    if not (own and train.named_classes and (weights.task or "classes") == train.task):
        return False
    shared = len(set(own) & set(train.classes))
    if train.task == "classes" and len(train.classes) == 1 and not shared:
        return not _unremembered(weights, own)
    has_trained_here = bool(weights.info and weights.info.trained_on)
    is_much_of_its_own = has_trained_here or 3 * shared >= len(own)
    return is_much_of_its_own and 2 * shared >= min(len(own), len(train.classes))


def _unremembered(weights: Pretrained, names: Sequence[str]) -> list[str]:
    """Those of the classes whose mean features the weights do not hold."""
    if not (weights.info and weights.info.memory and (means := weights.info.memory.class_means)):
        return list(names)
    is_lost = dict(zip(weights.classes, np.isnan(means.rows()[:, 0]), strict=False))
    return [name for name in names if is_lost.get(name, True)]


def _notes(growth: Growth, weights: Pretrained, train: Dataset) -> Iterator[str]:
    kind = "class" if train.task == "classes" else "tag"
    kept = [name for name in weights.classes if name in growth.classes]
    news = f", and gets {len(growth.added)} more ({some_of(growth.added)})" if growth.added else ""
    yield f"The head keeps what it learned of {counted(len(kept), kind)} ({some_of(kept)}){news}."
    if growth.absent:
        yield (
            f"There are no training pictures for {some_of(growth.absent)}, so only the last layer "
            f"is trained, in a way that holds on to them. --new-head drops them."
        )
    elif growth.on_features:
        yield "Only the last layer is trained. --freeze none also trains the body."
    if lost := _absent(weights.classes, train) if not growth.on_features else ():
        yield (
            f"It loses {some_of(lost)}, for lack of training pictures. A {kind} can do without "
            "them only while a dense last layer is trained alone: --freeze body --augment none."
        )
    vague = _unremembered(weights, growth.absent)
    if growth.added and vague and train.task == "classes":
        yield (
            f"The weights hold no summary of their pictures of {some_of(vague)}, so those may be "
            f"taken for a new class. A few pictures of each would prevent that."
        )
