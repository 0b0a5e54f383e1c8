"""One list of classes for a run, from those of its data and of its weights."""

from dataclasses import replace

from session.data.dataset import is_records
from session.data.labels import is_number, numbered
from session.data.splits import Splits
from zoo.assembly import Assembly, assemble
from zoo.weights.opening import Pretrained


def match_classes(
    model: str | None,
    weights: Pretrained | None,
    splits: Splits,
    *,
    only_evaluates: bool,
    new_head: bool,
) -> tuple[Splits, Assembly]:
    """The data, and the network with a head for it."""
    first_class = splits.val.classes[splits.val.labels[0]]
    if only_evaluates and weights and weights.class_count:
        splits = _in_the_weights_order(splits, weights.classes, weights.class_count)
    train = splits.train
    network = assemble(
        model, weights, classes=train.classes, named_classes=train.named_classes, new_head=new_head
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


def _in_the_weights_order(splits: Splits, names: tuple[str, ...], count: int) -> Splits:
    """To evaluate, the data may have just some of the weights' classes, but no others."""
    classes, own = names or numbered(count), splits.val.classes
    if not names and splits.val.named_classes and not set(own) <= set(classes):
        return splits
    val, notes = splits.val.with_classes(classes), splits.notes
    if len(classes) != len(own):
        notes += (f"The data has {len(own):,} of the weights' {len(classes):,} classes.",)
    return Splits(val, val, notes)
