"""The defaults of training and of the input, for each kind of start."""

import math
from dataclasses import fields, replace
from statistics import median_low

from experiments.settings.experiment import Experiment, OptimizerName, ScheduleName
from experiments.settings.in_python import Augment, Augmentation
from experiments.settings.resolving import with_overrides
from experiments.training.growth import Growth, asks_to_tune, gentle_start
from experiments.training.presets import USUAL, method_of
from experiments.training.tasks import task_of
from session.base.records import record
from session.data import Dataset, Preprocessing
from session.data.survey import size_at
from session.graph.symbol import Graph
from zoo.assembly import Assembly
from zoo.backbones import trunks_of
from zoo.defaults import RESNET, Start
from zoo.family import IMAGENET
from zoo.structure.heads import find_head
from zoo.structure.identity import family_of

_THUMBNAIL_SIDE = 64
_SIDE_STEP = 32  # ImageNet networks halve an image five times
_MEASURED_IMAGES = 9
# ImageNet's are close to those of any natural images.
_GREY = (0.449,), (0.226,)


_WEIGHT_DECAY = {"sgd": 5e-4, "adam": 0.0, "adamw": 0.05}
_SMALLEST_BATCH = 32
# A small set gets smaller batches, so that an epoch has this many updates.
_LEAST_UPDATES = 120
_MOST_EPOCHS = 20


@record
class Recipe:
    """The fields of `Experiment` that have no fixed default, all decided."""

    freeze: tuple[str, ...]
    epochs: int
    batch_size: int
    optimizer: OptimizerName
    lr: float
    lr_scale: dict[str, float]
    layer_decay: float
    schedule: ScheduleName
    momentum: float
    weight_decay: float
    clip_norm: float
    label_smoothing: float
    augment: Augment


def choose_start(
    experiment: Experiment, network: Assembly, growth: Growth, *, has_weights: bool
) -> Start:
    """The defaults of the network's family for this kind of run."""
    if growth.on_features:
        return gentle_start(network)
    if has_weights and (head := find_head(network.logits)) and trunks_of(head.features):
        # The gradients of several backbones take much memory.
        return replace(gentle_start(network), optimizer="adamw", clip_norm=1.0, largest_batch=16)
    graph = Graph.of(network.logits)
    family = family_of(graph) if method_of(experiment) is USUAL else None
    defaults = family.defaults if family else RESNET
    if not has_weights:
        return defaults.scratch
    is_trained = network.head_kept and not growth.added
    start = defaults.same_classes if is_trained else defaults.new_classes
    if experiment.freeze:
        is_head_alone = "body" in experiment.freeze
    else:
        is_head_alone = not (is_trained or asks_to_tune(experiment))
    if defaults.probe and is_head_alone:
        if experiment.augment in (None, "none"):
            return defaults.probe
        # Augmented images pass through the body in every epoch.
        return replace(defaults.probe, epochs=start.epochs, least_updates=start.least_updates)
    if family and start.free_blocks is not None:
        return replace(start, freeze=str(max(len(family.blocks(graph)) - start.free_blocks, 0)))
    return start


def choose_recipe(experiment: Experiment, start: Start, train: Dataset) -> Recipe:
    """What the experiment says, then its method, and for the rest what suits those and the data."""
    method = method_of(experiment)
    is_sgd = experiment.optimizer in (None, "sgd")
    changes = {**method.settings, **(method.with_sgd if is_sgd else method.with_adam)}
    recipe = replace(_usual(experiment, start, train), **changes)
    recipe = replace(recipe, epochs=experiment.head_epochs + recipe.epochs)
    if method.rate_a_sample and is_sgd:
        samples = (experiment.batch_size or recipe.batch_size) * experiment.accumulate
        recipe = replace(recipe, lr=round(method.rate_a_sample * samples, 9))
    if experiment.lr_factor not in (None, 1):
        recipe = replace(recipe, schedule="constant")
    given = {field.name: getattr(experiment, field.name) for field in fields(Recipe)}
    return replace(recipe, **{name: value for name, value in given.items() if value is not None})


def _is_thumbnails(images: Dataset) -> bool:
    """Whether the images are all of one tiny size, as CIFAR's are."""
    return images.image_size is not None and max(images.image_size) <= _THUMBNAIL_SIDE


def choose_preprocessing(
    experiment: Experiment, network: Assembly, train: Dataset, start: Start
) -> Preprocessing:
    """What the flags say, and for the rest what the weights expect and the images call for."""
    base, pixels = network.preprocessing, method_of(experiment).pixels
    if base is None:
        channels, (height, width) = train.channels or 3, network.input_shape[-2:]
        mean, std = IMAGENET if channels == 3 else _GREY
        if pixels == "scaled":
            mean, std = (0.0,), (1.0,)
        base = Preprocessing((height, width), channels=channels, mean=mean, std=std)
    if (fit := task_of(train).fit) and not network.head_kept:
        base = base.model_copy(update={"fit": fit})
    # Weights that keep their head have been trained for these classes, on input of their own kind.
    if pixels == "raw" and not (network.head_kept and network.preprocessing):
        base = Preprocessing(train.image_size or base.size, channels=base.channels, raw_pixels=True)
    elif not network.head_kept and (network.any_size or not experiment.pretrained):
        is_whole = (experiment.fit or base.fit) != "crop"
        changes: dict[str, object] = {"size": _suited_size(train, base.size, start, is_whole)}
        if _is_thumbnails(train):  # these have no margin to lose, and no detail for bicubic to keep
            changes |= {"crop_fraction": 1.0, "interpolation": "bilinear"}
        base = base.model_copy(update=changes)
    if not network.head_kept:  # a new task's pictures have their own scale
        base = base.model_copy(update={"levels": None})
    return with_overrides(base, experiment)


def _suited_size(
    train: Dataset, native: tuple[int, int], start: Start, is_whole: bool
) -> tuple[int, int]:
    """The images' own size, within what suits the network. Enlarging adds little but time."""
    if start.side:
        return native if min(native) <= start.side else (start.side, start.side)
    own, least_side = train.image_size, start.least_side
    if own is None or not _is_thumbnails(train):
        step = max(len(train) // _MEASURED_IMAGES, 1)
        sizes = (size_at(train, index) for index in range(0, len(train), step))
        side = median_low(map(max if is_whole else min, sizes))
        if side >= min(native):
            return native
        own = (max(side // _SIDE_STEP, 1) * _SIDE_STEP,) * 2
    if min(own) >= least_side or min(native) <= least_side:
        return own
    return round(own[0] * least_side / min(own)), round(own[1] * least_side / min(own))


def _usual(experiment: Experiment, start: Start, train: Dataset) -> Recipe:
    optimizer = experiment.optimizer or start.optimizer
    batch_size = experiment.batch_size or _batch_size(len(train), start.largest_batch)
    samples_an_update = batch_size * experiment.accumulate
    needed = math.ceil(start.least_updates / math.ceil(len(train) / samples_an_update))
    is_brief = experiment.pretrained is not None and experiment.epochs == 1
    return Recipe(
        freeze=(start.freeze if experiment.pretrained else "none",),
        epochs=max(start.epochs, min(needed, _MOST_EPOCHS)),
        batch_size=batch_size,
        optimizer=optimizer,
        lr=_rate(start, optimizer, samples_an_update),
        lr_scale={} if start.head_factor == 1 else {"head": float(start.head_factor)},
        layer_decay=start.layer_decay,
        schedule="linear",
        momentum=0.9,
        weight_decay=_WEIGHT_DECAY[optimizer],
        clip_norm=start.clip_norm,
        label_smoothing=start.label_smoothing,
        augment="none" if start.freeze == "body" else _augmentation(train, is_brief),
    )


def _rate(start: Start, optimizer: OptimizerName, samples_an_update: int) -> float:
    if optimizer == "sgd":
        rate = start.sgd_rate * samples_an_update / 128
    else:
        rate = start.adam_rate * math.sqrt(samples_an_update / 64)
    return float(f"{rate:.2g}")


def _batch_size(samples: int, largest: int) -> int:
    size = largest
    while size > _SMALLEST_BATCH and samples < size * _LEAST_UPDATES:
        size //= 2
    return size


def _augmentation(train: Dataset, is_brief: bool) -> Augmentation:
    if of_task := task_of(train).augment:
        return of_task
    if not _is_thumbnails(train):
        return "photo"
    # Small grey images are mostly digits and letters, which a mirror changes into others.
    images = (train[index][0] for index in range(0, len(train), max(len(train) // 8, 1)))
    if all((image == image[0]).all() for image in images):
        return "shift"
    # An image that is seen once cannot be learnt by heart, so shifting it only loses its edge.
    return "flip" if is_brief else "crop"
