"""Ready-made training pipelines."""

from typing import Literal, get_args

from session.data.preprocessing import Preprocessing
from session.data.transforms import ColorJitter, Flip, PadCrop, ResizedCrop, Transform
from session.errors import ConfigError

Preset = Literal["none", "flip", "shift", "crop", "photo"]
PRESETS: tuple[Preset, ...] = get_args(Preset)


def training_transforms(
    preprocessing: Preprocessing, preset: Preset, source_size: tuple[int, int] | None = None
) -> tuple[Transform, ...]:
    """The preset's augmentation, with the preprocessing's size and normalisation.

    `flip` mirrors. `shift` moves by up to an eighth of the side, and suits digits and text. `crop`
    does both. `photo` is a resized crop, a flip and colour jitter. `source_size` is the size that
    the data set's images share, if any.
    """
    if preset not in PRESETS:
        raise ConfigError(f"augment: expected one of {', '.join(PRESETS)}; got {preset!r}.")
    size, (resize, *finish) = preprocessing.size, preprocessing.transforms()
    if preset == "photo":
        crop = ResizedCrop(size, interpolation=preprocessing.interpolation)
        return (crop, Flip(), ColorJitter(), *finish)
    # Shifting and flipping are done at the smaller of the two sizes, where they cost least.
    small_size = min(source_size or size, size, key=min)
    moves: list[Transform] = []
    if preset in ("shift", "crop"):
        moves.append(PadCrop(max(min(small_size) // 8, 1)))
    if preset in ("flip", "crop"):
        moves.append(Flip())
    if small_size == size:
        return (resize, *moves, *finish)
    return (*moves, resize, *finish)
