"""One list of classes for a run, from those of its data and of its weights."""

from dataclasses import replace

import numpy as np

from experiments.terminal.text import counted
from session.data.dataset import is_records
from session.data.labels import is_number, listed, numbered
from session.data.splits import Splits
from session.errors import WeightsError
from zoo.assembly import Assembly, assemble
from zoo.weights.opening import Pretrained, both_classes


def match_classes(
    model: str | None,
    weights: Pretrained | None,
    splits: Splits,
    *,
    only_evaluates: bool,
    new_head: bool,
    grown: tuple[str, ...] = (),
) -> tuple[Splits, Assembly]:
    """The data, and the network with a head for it; or for the `grown` classes or tags."""
    if grown and splits.train.task:
        task = splits.train.task
        network = assemble(model, weights, classes=grown, named_classes=True, grows=True, task=task)
        return splits, network
    if splits.train.task != "classes":
        return _match_outputs(model, weights, splits, only_evaluates, new_head)
    first_class = splits.val.classes[splits.val.labels[0]]
    if weights and weights.one_logit:
        weights = _with_the_other_class(weights, splits.train.classes)
    if only_evaluates and weights and weights.class_count and weights.task in (None, "classes"):
        splits = _in_the_weights_order(splits, weights.classes, weights.class_count)
    train = splits.train
    network = assemble(
        model, weights, classes=train.classes, named_classes=train.named_classes, new_head=new_head
    )
    if only_evaluates and weights and network.unknown_head:
        raise WeightsError(
            f"{weights.source}: {network.unknown_head} To score it, give its symbol JSON as -m."
        )
    # Records cannot name their classes, so they borrow names. Folders called 0 to 9 may be digits,
    # and training on those must not give a model that calls a zero an airplane.
    borrows = is_records(train) and not all(map(is_number, network.classes))
    if not (only_evaluates or train.named_classes or borrows):
        network = replace(network, classes=train.classes)
    if (name := network.classes[splits.val.labels[0]]) != first_class:
        note = f"The data's numbers take the weights' names: class {first_class} is {name!r}."
        splits = replace(splits, notes=(*splits.notes, note))
    return splits, network


def _match_outputs(
    model: str | None,
    weights: Pretrained | None,
    splits: Splits,
    only_evaluates: bool,
    new_head: bool,
) -> tuple[Splits, Assembly]:
    """The same for tags or a number. To evaluate, the weights say what the outputs are called."""
    train = splits.train
    assert train.task is not None
    names = train.classes or (str(train.target),)
    if only_evaluates and weights and weights.task in (None, train.task) and weights.classes:
        names = weights.classes if train.classes or weights.task else names
        if train.classes:
            val = splits.val.with_classes(names)
            splits = replace(splits, train=val, val=val)
    named = names != numbered(len(names)) and bool(train.classes or (weights and weights.classes))
    network = assemble(
        model, weights, classes=names, named_classes=named, new_head=new_head, task=train.task
    )
    if train.classes and len(absent := np.flatnonzero(~splits.val.labels.any(axis=0))):
        note = (
            f"val_map and val_f1 leave out {counted(len(absent), 'tag')} that no validation "
            f"sample has: {listed([names[index] for index in absent])}."
        )
        splits = replace(splits, notes=(*splits.notes, note))
    return splits, replace(network, classes=names)


def _with_the_other_class(weights: Pretrained, classes: tuple[str, ...]) -> Pretrained:
    """Weights may name only the class that their one logit is for. Data of two names the other."""
    named = weights.classes[1:]
    others = tuple(name for name in classes if name not in named)
    is_open = len(classes) == 2 and len(others) == 1 and weights.classes == both_classes(named)
    return replace(weights, classes=others + named) if is_open else weights


def _in_the_weights_order(splits: Splits, names: tuple[str, ...], count: int) -> Splits:
    """To evaluate, the data may have just some of the weights' classes, but no others."""
    classes, own = names or numbered(count), splits.val.classes
    if not names and splits.val.named_classes and not set(own) <= set(classes):
        return splits
    val, notes = splits.val.with_classes(classes), splits.notes
    if len(classes) != len(own):
        notes += (f"The data has {len(own):,} of the weights' {len(classes):,} classes.",)
    return Splits(val, val, notes)
