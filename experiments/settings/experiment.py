"""A training run, as one value."""

import os
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from experiments.settings.flags import flag, flag_name
from experiments.settings.in_python import IN_PYTHON, Augment, Data
from experiments.settings.model import (
    Context,
    Dtype,
    FrozenDtype,
    Location,
    ModelSettings,
    OneOrMore,
    Patterns,
    Source,
)

PresetName = Literal["cifar10", "finetune", "mnist"]
OptimizerName = Literal["sgd", "adam", "adamw"]
ScheduleName = Literal["linear", "cosine", "constant", "fei"]
Score = Literal["val_acc", "val_f1", "val_ce", "val_map", "val_r2", "val_mae"]
KvStore = Literal["local", "device", "nccl", "dist_sync", "dist_device_sync"]

#: Among `--backbones`, this stands for those that the automatic recipe finds worth their time.
AUTO = "auto"
USUAL_MINUTES = 10.0


def _in_step(store: Any) -> Any:
    if isinstance(store, str) and "async" in store.lower():
        raise ValueError("updates that do not wait for every rank are not offered. Use dist_sync")
    return store


def _from_root(prefix: str) -> str:
    return os.path.join(os.getcwd(), prefix)  # noqa: PTH109, PTH118 (Path drops a last slash)


def _keyword(rule: str) -> str:
    """A name rule keeps its case, as the parameters' names do."""
    return rule.lower() if rule.lower() in ("fei", "stem", "body", "none", "head") else rule


def _auto_last(backbones: tuple[str, ...]) -> tuple[str, ...]:
    backbones = tuple(AUTO if source.lower() == AUTO else source for source in backbones)
    if AUTO in backbones[:-1]:
        raise ValueError(f"may have {AUTO} only at the end")
    return backbones


def _by_rule(value: Any) -> Any:
    if not isinstance(value, str | list | tuple):
        return value
    items = [value] if isinstance(value, str) else value
    if not all(isinstance(item, str) and "=" in item for item in items):
        raise ValueError("should be RULE=FACTOR, as in head=10")
    return dict(item.rsplit("=", 1) for item in items)


_Rule = Annotated[
    str,
    BeforeValidator(lambda rule: str(rule) if type(rule) is int else rule),
    AfterValidator(_keyword),
]
_Rules = Annotated[tuple[_Rule, ...], OneOrMore, Field(min_length=1)]
_Backbones = Annotated[
    tuple[Source, ...], OneOrMore, Field(min_length=1), AfterValidator(_auto_last)
]
_Factors = Annotated[dict[_Rule, NonNegativeFloat], BeforeValidator(_by_rule)]
_BelowOne = Annotated[float, Field(ge=0, lt=1)]
_Share = Annotated[float, Field(gt=0, lt=1)]
CoreCount = Annotated[int, Field(ge=1, le=1024)]  # of processes, or of threads
_Seed = Annotated[int, Field(ge=0, lt=2**63)]

# The flags of each section of the help.
_data_flag = partial(flag, section="data")
_automatic_flag = partial(
    flag, None, section="the automatic recipe (with neither -p nor -m)", command="finetune"
)
_recipe_flag = partial(flag, section="training (chosen to suit the case unless given)")
run_flag = partial(flag, section="the run")
mnist_flag = partial(flag, None, section="as in MXNet's example", command="mnist")


class Experiment(ModelSettings):
    """Everything about a run. Each field is the flag, and the TOML key, of the same name.

    A field left at None is chosen to suit the weights and the data. `preset` names the command
    whose defaults apply. `data` and `val` may also be data sets. `augment` may also be transforms
    and functions, which get each training picture before the model's own preprocessing does.
    """

    preset: PresetName = "finetune"
    pretrained: Source | None = flag(
        None,
        "weights to start from: a .params, .pth or .safetensors file, a folder, a hub name, or "
        "zoo:resnext164",
        "WEIGHTS",
        short="-p",
    )
    new_head: bool = flag(False, "replace the head of -p even if it fits the data's classes")
    freeze: _Rules | None = flag(
        None,
        "fei: the first convolution and stage, and every gamma and beta. stem: all up to the end "
        "of the first stage. body: all but the head. N: the stem and the first N blocks. none. Or "
        "name rules (default with -p: what suits the network; fei for a ResNet)",
        "WHAT",
        nargs="+",
    )

    data: Data | None = _data_flag(
        None, "a folder, file or URL, or sample: 1,500 built-in CIFAR-10 images", "D"
    )
    task: Literal["classes", "tags", "number"] | None = _data_flag(
        None, "classes, tags (several a picture) or number (default: as the labels suggest)", "KIND"
    )
    label: Annotated[str, Field(min_length=1)] | None = _data_flag(
        None,
        "a list's column of labels, by heading or number; a,b,c for columns of 0 and 1. Without a "
        "list: filename or subfolder",
        "COLUMN",
    )
    images: Annotated[tuple[Source, ...], Patterns, OneOrMore] | None = _data_flag(
        None, "the folders that hold a list's pictures", "DIR", nargs="+"
    )
    val: Data | None = _data_flag(None, "the data to validate on, in any form of --data", "D")
    group: Annotated[str, Field(min_length=1)] | None = _data_flag(
        None, "a list's column, such as patient, whose equal values are not split", "COLUMN"
    )
    limit: PositiveInt | None = _data_flag(
        None, "at most N samples of each split, from all classes", "N"
    )
    val_fraction: _Share | None = _data_flag(
        None, "the share to validate on, where the data has no such part (default: 0.2)", "F"
    )
    split_by: Literal["content", "position"] | None = _data_flag(
        None,
        "content (the default): a picture keeps its side of that split when others come and go. "
        "position: each class gives its exact share",
        "RULE",
    )
    skip_bad: bool = _data_flag(False, "list unreadable pictures and go on without them")
    exclude: Source | None = _data_flag(
        None, "an audit.csv: the pictures that it still lists are left out", "FILE"
    )

    minutes: PositiveFloat | None = _automatic_flag(
        f"the most that it takes, downloads and compilation aside (default: {USUAL_MINUTES:g})", "M"
    )
    backbones: _Backbones | None = _automatic_flag(
        "the weights whose features the head reads, in any form of -p; a transformer's name may "
        "end in :patchN, for patches of N pixels. auto, alone or at the end: those that are worth "
        "their time (default: auto)",
        "WEIGHTS",
        nargs="+",
    )
    train_limit: PositiveInt | None = _automatic_flag(
        "at most N training pictures (default: as many as the time allows)", "N"
    )
    val_limit: PositiveInt | None = _automatic_flag("the same for validation", "N")

    recipe: Literal["auto", "fei"] = _recipe_flag(
        "auto", "fei: the exact settings of Fei's CIFAR-10 example", "NAME"
    )
    epochs: NonNegativeInt | None = _recipe_flag(None, "in all; 0 only evaluates", "N")
    head_epochs: NonNegativeInt = _recipe_flag(
        0, "train the head alone in the first N of them", "N"
    )
    batch_size: PositiveInt | None = _recipe_flag(None, "samples in a batch", "N")
    accumulate: PositiveInt = _recipe_flag(1, "batches in an update", "N")
    optimizer: OptimizerName | None = _recipe_flag(None, "sgd, adam or adamw", "NAME")
    lr: PositiveFloat | None = _recipe_flag(None, "the peak learning rate", "RATE")
    lr_scale: _Factors | None = _recipe_flag(
        None, "rates by group: factors for name rules, or for head", "RULE=F", nargs="+"
    )
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None = _recipe_flag(
        None, "the rate falls by this factor with each block, from the head down; 1 for none", "F"
    )
    schedule: ScheduleName | None = _recipe_flag(
        None, "linear or cosine, each after a warm-up; constant; or fei", "NAME"
    )
    momentum: _BelowOne | None = _recipe_flag(None, "of sgd; beta1 of the others", "M")
    weight_decay: NonNegativeFloat | None = _recipe_flag(
        None, "of weights; norms and biases have none", "W"
    )
    clip_norm: NonNegativeFloat | None = _recipe_flag(
        None, "the most that the gradient's norm may be; 0 for no limit", "C"
    )
    label_smoothing: _BelowOne | None = _recipe_flag(
        None, "the share of each label that goes to the other classes", "S"
    )
    class_weights: Literal["none", "balanced"] = _recipe_flag(
        "none", "balanced: every class weighs the same in the loss", "HOW"
    )
    augment: Augment | None = _recipe_flag(
        None,
        "none, flip, shift, crop (shift and flip) or photo (resized crop, flip, colour jitter)",
        "NAME",
    )
    best_by: Score | None = _recipe_flag(
        None,
        "for classes val_acc, val_f1 or val_ce; for tags val_map, val_f1 or val_ce; for a number "
        "val_r2 or val_mae (default: the first)",
        "SCORE",
    )
    patience: PositiveInt | None = _recipe_flag(
        None, "stop after N epochs in a row without a new best", "N"
    )

    seed: _Seed = run_flag(0, "decides initial values, order and augmentation", "N")
    context: Context = run_flag("auto", "the device, or a list: gpu:0,gpu:1", "DEVICE")
    dtype: Dtype = run_flag("float32", "or bfloat16; on a GPU also float16 or auto", "TYPE")
    frozen_dtype: FrozenDtype | None = run_flag(
        None,
        "what a CPU multiplies in fixed layers: float32, or auto for its fastest type (default: "
        "auto in the automatic recipe, and float32 elsewhere)",
        "TYPE",
    )
    processes: CoreCount = run_flag(1, "MPI ranks to start, which share each batch", "N")
    out: Location | None = run_flag(None, "the run folder (default: a new one under runs/)", "DIR")
    save: Location | None = run_flag(
        None, "a copy of the last epoch's weights, which may not be the best", "FILE"
    )
    tensorboard: bool = run_flag(False, "write TensorBoard events in the run folder")
    checkpoint_seconds: NonNegativeFloat = run_flag(
        300, "the time between checkpoints inside an epoch", "S"
    )
    resume: bool = run_flag(False, "go on with the run in --out; --epochs may grow")
    dry_run: bool = run_flag(False, "print the plan, and neither train nor write")

    dataset: Literal["auto", "mnist", "fashion-mnist"] | None = _data_flag(
        None,
        "mnist or fashion-mnist, to download into an empty folder (default: by its name)",
        "NAME",
        command="mnist",
    )
    lr_factor: Annotated[float, Field(gt=0, le=1)] | None = mnist_flag(
        "multiplies the rate after every --lr-factor-epoch epochs (default: 1)", "F"
    )
    lr_factor_epoch: PositiveFloat | None = mnist_flag("may be a fraction (default: 1)", "E")
    num_examples: PositiveInt | None = mnist_flag(
        "the samples that --lr-factor-epoch takes for an epoch (default: the training set's)", "N"
    )
    model_prefix: Annotated[Source, AfterValidator(_from_root)] | None = mnist_flag(
        "write P-0-symbol.json, and P-0-0001.params and so on after each epoch", "P"
    )
    load_epoch: NonNegativeInt | None = mnist_flag("go on from that epoch of --model-prefix", "N")
    kv_store: Annotated[KvStore, BeforeValidator(_in_step)] | None = mnist_flag(
        "local (the default) or device; with dist_sync or dist_device_sync, --batch-size is that "
        "of each rank",
        "KIND",
    )

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        if self.epochs and self.head_epochs > self.epochs:
            raise ValueError(
                f"--head-epochs {self.head_epochs} is more than --epochs {self.epochs}, the total"
            )
        if self.resume and self.out is None:
            raise ValueError("--resume needs --out, the folder of the run to go on with")
        if self.load_epoch is not None and self.model_prefix is None:
            raise ValueError("--load-epoch needs --model-prefix, which names the checkpoints")
        if self.load_epoch is not None and self.pretrained:
            raise ValueError("--load-epoch and -p both name weights to start from. Give one")
        if self.new_head and (not self.pretrained or self.epochs == 0):
            raise ValueError("--new-head needs weights from -p, and epochs in which to train it")
        if self.lr_factor not in (None, 1) and self.schedule not in (None, "constant"):
            raise ValueError(f"--lr-factor replaces --schedule {self.schedule}. Give one")
        for name in () if is_automatic(self) else _AUTOMATIC:
            if getattr(self, name) is not None:
                raise ValueError(
                    f"{flag_name(name)} is for the automatic recipe, which is finetune with "
                    "neither -p nor -m. Leave it out"
                )
        return self


_AUTOMATIC = ("minutes", "backbones", "train_limit", "val_limit")


def is_automatic(experiment: Experiment) -> bool:
    has_network = experiment.model or experiment.pretrained or experiment.load_epoch is not None
    return experiment.preset == "finetune" and not has_network


def given_in_python(experiment: Experiment) -> dict[str, Any]:
    """The fields whose values a file cannot hold, or that only have the mark of such a one."""
    names = ("data", "val", "augment")
    stored = experiment.model_dump(include=set(names))
    return {name: getattr(experiment, name) for name in names if stored[name] == IN_PYTHON}


# These say what to do with an experiment this once, and change none of its results.
UNSTORED = frozenset({"out", "save", "resume", "checkpoint_seconds", "dry_run", "dataset"})
