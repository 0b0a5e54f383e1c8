"""Which backbones there are to try, and what they are fed."""

from experiments.settings.model import ModelSettings
from experiments.settings.pictures import with_levels
from experiments.settings.resolving import split_patch_size, with_overrides
from experiments.training.tasks import task_of
from session.data import Dataset, Preprocessing
from session.errors import WeightsError
from zoo.backbones import Backbone, backbone_of
from zoo.weights.opening import open_weights

#: In the order in which they are tried, each with a low guess of its time beside the first's.
CANDIDATES = {
    "facebook/dinov2-small": 1.0,
    "timm/resnet18.a1_in1k": 0.2,
    "google/vit-base-patch16-224": 2.0,
    "facebook/dinov2-small:patch10": 2.0,
}
FIRST = next(iter(CANDIDATES))
_LARGEST_SIDE = 224


def open_first_backbone(
    source: str, settings: ModelSettings, train: Dataset
) -> tuple[Backbone, tuple[str, ...]]:
    """It sets the input of the whole model, which keeps all of each picture. With notes."""
    name, patch_size = split_patch_size(source)
    try:
        weights = open_weights(name)
    except WeightsError as error:
        if source != FIRST:
            raise
        raise WeightsError(
            f"{error} A folder of its files can also be named, with --backbones FOLDER."
        ) from error
    weights.known_graph()
    own = weights.preprocessing or Preprocessing((_LARGEST_SIDE, _LARGEST_SIDE))
    size = own.size if min(own.size) <= _LARGEST_SIDE else (_LARGEST_SIDE, _LARGEST_SIDE)
    whole = {"size": size, "fit": task_of(train).fit or "stretch", "levels": None}
    preprocessing = with_overrides(own.model_copy(update=whole), settings)
    preprocessing, notes = with_levels(preprocessing, None, settings, train)
    return backbone_of(weights, preprocessing, patch_size), notes


def open_backbone(source: str, preprocessing: Preprocessing) -> Backbone:
    name, patch_size = split_patch_size(source)
    return backbone_of(open_weights(name), preprocessing, patch_size)
