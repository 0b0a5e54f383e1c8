"""What the automatic recipe starts from: checked settings, the data and the first backbone."""

import numpy as np

from experiments.automatic.budget import Budget
from experiments.probing.opening import FIRST, open_backbone, open_first_backbone
from experiments.probing.reading import read_data
from experiments.runs.folder import RunFolder
from experiments.settings.experiment import AUTO, UNSTORED, USUAL_MINUTES, Experiment
from experiments.settings.flags import flag_name
from experiments.settings.resolving import backbone_named, contexts, split_patch_size
from experiments.terminal.screen import Screen
from experiments.training.parts import Provenance
from session import Config
from session.base.arrays import Array
from session.base.records import record
from session.data import Dataset
from session.data.dataset import fair_order
from session.errors import ConfigError, DataError
from session.parallel import ranks
from session.runtime.frozen_dtype import resolve_frozen_dtype
from zoo.backbones import Backbone

_ITS_SETTINGS = {
    *("preset", "minutes", "backbones", "train_limit", "val_limit", "frozen_dtype"),
    *("data", "task", "label", "images", "val", "group", "limit", "val_fraction", "split_by"),
    *("skip_bad", "exclude", "image_size", "fit", "levels", "class_weights", "batch_size"),
    *("seed", "context", "processes", *UNSTORED),
}


@record
class Start:
    """`train` and `val` are in an order in which the first pictures are always a fair sample.

    Attributes:
        sizes: Those of the two parts, before any pictures were given up.
        val_places: Where each of `val` stands in the user's own order.
        is_decided: The clock has had its say on the backbones named, in the run that this resumes.
    """

    experiment: Experiment
    train: Dataset
    val: Dataset
    sizes: tuple[int, int]
    val_places: Array
    backbone: Backbone
    provenance: Provenance
    notes: tuple[str, ...]
    is_decided: bool


def with_defaults(experiment: Experiment) -> Experiment:
    """Refuses the settings of gradient descent, for which this recipe has no use."""
    for name, field in Experiment.model_fields.items():
        if name not in _ITS_SETTINGS and getattr(experiment, name) != field.default:
            raise ConfigError(
                f"{flag_name(name)} is no setting of the automatic recipe. Leave it out. Or name "
                "the weights to start from, as in -p timm/resnet18.a1_in1k, or a network to train "
                "from scratch, as in -m resnet18."
            )
    wanted = experiment.backbones or (AUTO,)
    minutes = experiment.minutes or (USUAL_MINUTES if AUTO in wanted else None)
    return experiment.model_copy(update={"backbones": wanted, "minutes": minutes})


def prepare(experiment: Experiment, budget: Budget, screen: Screen) -> Start:
    """Whatever can be checked comes before the download."""
    backbones = tuple(
        source if source == AUTO else backbone_named(source)
        for source in experiment.backbones or ()
    )
    if len(set(backbones)) < len(backbones):
        raise ConfigError("--backbones names the same weights twice. Give each once.")
    config = Config(
        context=contexts(experiment.context), frozen_dtype=experiment.frozen_dtype or "auto"
    )
    frozen_dtype = ranks().broadcast(resolve_frozen_dtype(config), "choosing a number type")
    experiment, splits, provenance = read_data(experiment, screen)
    if experiment.class_weights != "none" and splits.train.task != "classes":
        raise ConfigError(f"--class-weights is for classes, not {splits.train.task}. Leave it out.")
    val_places = fair_order(splits.val)[: experiment.val_limit]
    train = splits.train.subset(fair_order(splits.train)[: experiment.train_limit])
    if not np.ptp(train.labels, axis=0).any():
        raise DataError("All training pictures have the same label, so there is nothing to learn.")

    first = FIRST if backbones[0] == AUTO else backbones[0]
    with budget.paused(), screen.busy(f"Fetching {first}"):
        backbone, notes = open_first_backbone(first, experiment, train)
    for source in backbones[1:]:
        if split_patch_size(source)[1] is not None:  # one that cannot be must not wait its turn
            with budget.paused(), screen.busy(f"Fetching {source}"):
                open_backbone(source, backbone.preprocessing)
    inputs = backbone.preprocessing.model_dump(include={"fit", "levels"})
    choices = {"backbones": backbones, "frozen_dtype": frozen_dtype, **inputs}
    choices["image_size"] = backbone.preprocessing.size
    best = RunFolder(experiment.out).best if experiment.resume and experiment.out else None
    return Start(
        experiment.model_copy(update=choices),
        train,
        splits.val.subset(val_places),
        (len(splits.train), len(splits.val)),
        val_places,
        backbone,
        provenance,
        notes=(*splits.notes, *notes),
        is_decided=ranks().on_first(lambda: bool(best and best.exists()), "looking for a file"),
    )
