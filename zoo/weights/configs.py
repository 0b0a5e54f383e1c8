"""The settings that timm and Transformers keep beside their weights.

Networks with the same names and shapes can compute different things. Only these files tell.
"""

import re
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from session.base.patterns import some_of
from session.data.preprocessing import Preprocessing
from session.errors import FormatError, WeightsError
from session.formats.text import read_text
from session.weights.stored import ModelInfo
from zoo import catalog
from zoo.family import Family, Settings
from zoo.weights.hub import CONFIG, PREPROCESSOR

# Arguments of timm's that act only in training, or that the shapes show.
_FREE_ARGUMENTS = ("drop_rate", "drop_path_rate", "drop_block_rate", "num_classes", "in_chans")
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}

#: Transformers' words for the tasks other than classes.
PROBLEM_TYPES = {"tags": "multi_label_classification", "number": "regression"}

_Record = TypeVar("_Record", bound=BaseModel)

TIMM_CROP_MODES = {"crop": "center", "stretch": "squash", "pad": "border"}


class _TimmInput(BaseModel):
    input_size: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    crop_pct: float = 0.875
    interpolation: str = "bicubic"
    crop_mode: str | None = None
    bgr: bool = False  # Ours alone, as are the levels.
    levels: tuple[float, float] | None = None
    label_names: list[str] | dict[int, str] | None = None


class HubConfig(_TimmInput, extra="allow"):
    """Both libraries' config.json. Early ones of timm have the input's settings at the top."""

    architecture: str | None = None
    global_pool: str = ""  # A model that was saved without its head may have lost its pool too.
    model_args: dict[str, Any] | None = None
    pretrained_cfg: _TimmInput | None = None

    model_type: str | None = None
    id2label: dict[int, str] | None = None
    problem_type: str | None = None
    tag_thresholds: tuple[Annotated[float, Field(ge=0, le=1)], ...] = ()  # Ours alone.

    @property
    def info(self) -> ModelInfo | None:
        """The task, if it is tags or one number."""
        if self.problem_type == PROBLEM_TYPES["tags"]:
            thresholds = (
                self.tag_thresholds if len(self.tag_thresholds) == len(self.classes) else ()
            )
            return ModelInfo(task="tags", classes=self.classes, thresholds=thresholds)
        is_number = self.problem_type == PROBLEM_TYPES["number"] and len(self.id2label or ()) < 2
        return ModelInfo(task="number") if is_number else None

    @property
    def classes(self) -> tuple[str, ...]:
        labels = (
            self.label_names or (self.pretrained_cfg or self).label_names or self.id2label or []
        )
        names = tuple(labels if isinstance(labels, list) else (labels[i] for i in sorted(labels)))
        return () if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names

    def settings_for(self, family: Family) -> Settings:
        """All settings, with timm's architecture less its tag; none if they are not `family`'s."""
        architecture = (self.architecture or "").partition(".")[0]
        names = family.timm if architecture else family.model_types
        is_its = (architecture or self.model_type) in names
        return dict(self) | {"architecture": architecture} if is_its else {}


class _Preprocessor(BaseModel, extra="allow"):
    """The defaults are those of Transformers' ConvNextImageProcessor, which several models use."""

    size: PositiveInt | dict[str, PositiveInt | None] = 384
    crop_pct: float | None = 0.875
    crop_size: PositiveInt | dict[str, PositiveInt | None] | None = None
    do_center_crop: bool = True
    resample: int = 3
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[float, ...] | float = 0.5
    image_std: tuple[float, ...] | float = 0.5


def read_config(weights: Path, source: str) -> HubConfig:
    """The settings inside or beside `weights`. A network that we cannot compute is refused."""
    config = _embedded_config(weights) or _read(HubConfig, weights.parent / CONFIG) or HubConfig()
    if odd := [f"{key} {value!r}" for key, value in _unsupported(config).items()]:
        raise WeightsError(
            f"{source}: its {CONFIG} has {', '.join(odd)}, which the zoo cannot reproduce. "
            f"Use a plain network, such as timm's {some_of(catalog.timm_names())}."
        )
    return config


def read_preprocessing(
    config: HubConfig, family: Family, folder: Path, channels: int
) -> Preprocessing | None:
    """What timm's `config` says of the input, or else Transformers' file beside it."""
    try:
        if config.architecture:
            return _timm_preprocessing(config.pretrained_cfg or config, channels)
        if stored := _read(_Preprocessor, folder / PREPROCESSOR):
            settings = family.processor(stored.model_dump(exclude_unset=True))
            return _preprocessing(_Preprocessor.model_validate(settings), channels)
    except ValidationError as error:
        raise _unusable(f"{folder}: its input's settings", error) from error
    return None


def _embedded_config(weights: Path) -> HubConfig | None:
    """Our export carries its config.json in the header. Other programs put anything there."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(weights, "numpy") as file:
            config = HubConfig.model_validate_json((file.metadata() or {}).get("config", "{}"))
    except (SafetensorError, ValidationError):
        return None
    return config if config.architecture and config.pretrained_cfg else None


def _unsupported(config: HubConfig) -> Settings:
    family = next(filter(config.settings_for, catalog.FAMILIES), None)
    if family is None:
        key = "architecture" if config.architecture else "model_type"
        return {key: name} if (name := dict(config)[key]) else {}
    if config.architecture:
        given = {"global_pool": config.global_pool or None, **(config.model_args or {})}
        free = {*_FREE_ARGUMENTS, *family.free_arguments}
        given = {key: value for key, value in given.items() if key not in free}
    else:
        extra = config.model_extra or {}
        given = {key: value for key, value in extra.items() if key in family.config_values}
    allowed = family.config_values
    return {
        key: value for key, value in given.items() if value not in (None, *allowed.get(key, ()))
    }


def _timm_preprocessing(settings: _TimmInput, channels: int) -> Preprocessing | None:
    if not (settings.input_size and settings.mean and settings.std):
        return None
    if {len(settings.mean), len(settings.std)} - {1, channels}:
        return None  # timm leaves ImageNet's colours in the settings of a grey model.
    fits: dict[str | None, str] = {mode: fit for fit, mode in TIMM_CROP_MODES.items()}
    return Preprocessing.model_validate(
        {
            "size": settings.input_size[1:],
            "channels": channels,
            "mean": settings.mean,
            "std": settings.std,
            "crop_fraction": min(settings.crop_pct, 1.0),
            "interpolation": settings.interpolation,
            "bgr": settings.bgr,
            "fit": fits.get(settings.crop_mode, "crop") if settings.crop_pct >= 1 else "crop",
            "levels": settings.levels,
        }
    )


def _preprocessing(settings: _Preprocessor, channels: int) -> Preprocessing:
    sizes = settings.size if isinstance(settings.size, dict) else {"shortest_edge": settings.size}
    side = sizes.get("shortest_edge")
    size = (side, side) if side else (sizes.get("height"), sizes.get("width"))
    # ConvNextImageProcessor crops only below 384 pixels.
    crop_fraction = (settings.crop_pct or 0.875) if side and side < 384 else 1.0
    if (crop := settings.crop_size) and settings.do_center_crop:
        kept = (crop.get("height"), crop.get("width")) if isinstance(crop, dict) else (crop, crop)
        size, crop_fraction = kept, min((kept[0] or 1) / (size[0] or 1), 1.0)
    # (x * factor - mean) / std, rewritten for x / 255.
    unit = 255 * (settings.rescale_factor if settings.do_rescale else 1)
    mean, std = (settings.image_mean, settings.image_std) if settings.do_normalize else (0.0, 1.0)
    return Preprocessing.model_validate(
        {
            "size": size,
            "channels": channels,
            "mean": _divided(mean, unit),
            "std": _divided(std, unit),
            "crop_fraction": crop_fraction,
            "interpolation": _PILLOW_FILTERS.get(settings.resample, "bilinear"),
        }
    )


def _divided(values: tuple[float, ...] | float, unit: float) -> list[float]:
    listed = values if isinstance(values, tuple) else (values,)
    return [round(value / unit, 12) for value in listed] if unit else []


def _read(model: type[_Record], path: Path) -> _Record | None:
    try:
        return model.model_validate_json(read_text(path)) if path.is_file() else None
    except ValidationError as error:
        raise _unusable(str(path), error) from error


def _unusable(what: str, error: ValidationError) -> FormatError:
    problem = error.errors()[0]
    place = "".join(f"{part}: " for part in problem["loc"][:2])
    return FormatError(f"{what}: {place}{problem['msg']}. Correct the file, or move it away.")
