"""The size and normalisation of the images that a run feeds its network."""

from statistics import median_low

from experiments.settings.experiment import Experiment
from experiments.settings.resolving import with_overrides
from experiments.training.presets import method_of
from session.data import Dataset, Preprocessing
from zoo.assembly import Assembly
from zoo.weights.inputs import IMAGENET

_THUMBNAIL_SIDE = 64
_SIDE_STEP = 32  # ImageNet networks halve an image five times
_MEASURED_IMAGES = 9
# ImageNet's are close to those of any natural images.
_GREY = (0.449,), (0.226,)


def is_thumbnails(images: Dataset) -> bool:
    """Whether the images are all of one tiny size, as CIFAR's are."""
    return images.image_size is not None and max(images.image_size) <= _THUMBNAIL_SIDE


def choose_preprocessing(
    experiment: Experiment, network: Assembly, train: Dataset, least_side: int
) -> Preprocessing:
    """What the flags say, and for the rest what the weights expect and the images call for."""
    base, pixels = network.preprocessing, method_of(experiment).pixels
    if base is None:
        channels, (height, width) = train.channels or 3, network.input_shape[-2:]
        mean, std = IMAGENET if channels == 3 else _GREY
        if pixels == "scaled":
            mean, std = (0.0,), (1.0,)
        base = Preprocessing((height, width), channels=channels, mean=mean, std=std)
    # Weights that keep their head have been trained for these classes, on input of their own kind.
    if pixels == "raw" and not (network.head_kept and network.preprocessing):
        base = Preprocessing(train.image_size or base.size, channels=base.channels, raw_pixels=True)
    elif not network.head_kept and (network.any_size or not experiment.pretrained):
        changes: dict[str, object] = {"size": _suited_size(train, base.size, least_side)}
        if is_thumbnails(train):  # these have no margin to lose, and no detail for bicubic to keep
            changes |= {"crop_fraction": 1.0, "interpolation": "bilinear"}
        base = base.model_copy(update=changes)
    return with_overrides(base, experiment)


def _suited_size(train: Dataset, native: tuple[int, int], least_side: int) -> tuple[int, int]:
    """The images' own size, within what suits the network. Enlarging adds little but time."""
    own = train.image_size
    if own is None or not is_thumbnails(train):
        step = max(len(train) // _MEASURED_IMAGES, 1)
        side = median_low(min(train[index][0].shape[1:]) for index in range(0, len(train), step))
        if side >= min(native):
            return native
        own = (max(side // _SIDE_STEP, 1) * _SIDE_STEP,) * 2
    if min(own) >= least_side or min(native) <= least_side:
        return own
    return round(own[0] * least_side / min(own)), round(own[1] * least_side / min(own))
