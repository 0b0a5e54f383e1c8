"""The settings that timm and Transformers keep beside their weights.

Networks with the same names and shapes can compute different things. Only these files tell.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, PositiveInt, ValidationError

from session.data.preprocessing import Preprocessing
from session.errors import FormatError, WeightsError
from session.formats.text import read_text
from zoo.families.resnets.networks import RESNETS, TORCH, ResNet, bottleneck
from zoo.weights.hub import CONFIG, PREPROCESSOR

#: The architectures of timm that we compute exactly.
TIMM_RESNETS = {
    **{name: resnet for name, resnet in RESNETS.items() if resnet.style == TORCH},
    "resnet26": bottleneck(TORCH, (2, 2, 2, 2)),
    "resnet200": bottleneck(TORCH, (3, 24, 36, 3)),
    "wide_resnet50_2": bottleneck(TORCH, (3, 4, 6, 3), group_width=128),
    "wide_resnet101_2": bottleneck(TORCH, (3, 4, 23, 3), group_width=128),
    "resnext101_32x8d": bottleneck(TORCH, (3, 4, 23, 3), groups=32, group_width=8),
    "resnext101_32x16d": bottleneck(TORCH, (3, 4, 23, 3), groups=32, group_width=16),
    "resnext101_32x32d": bottleneck(TORCH, (3, 4, 23, 3), groups=32, group_width=32),
}
# Arguments of timm's that act only in training, or that the shapes show.
_HARMLESS_ARGUMENTS = {
    *("drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last"),
    *("num_classes", "in_chans", "layers", "channels", "cardinality", "base_width"),
}
_USUAL_ARGUMENTS = {"global_pool": "avg", "act_layer": "relu", "output_stride": 32}
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}

_Record = TypeVar("_Record", bound=BaseModel)


class _TimmInput(BaseModel):
    input_size: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    crop_pct: float = 0.875
    interpolation: str = "bicubic"
    bgr: bool = False  # Ours alone.
    label_names: list[str] | dict[int, str] | None = None


class _Config(_TimmInput):
    """Both libraries' config.json. Early ones of timm have the input's settings at the top."""

    architecture: str | None = None
    global_pool: str = "avg"
    model_args: dict[str, Any] | None = None
    pretrained_cfg: _TimmInput | None = None

    model_type: str | None = None
    hidden_act: str = "relu"
    downsample_in_first_stage: bool = False
    downsample_in_bottleneck: bool = False
    id2label: dict[int, str] | None = None


class _Preprocessor(BaseModel):
    """The defaults are those of the processor that Transformers pairs with its ResNet."""

    size: PositiveInt | dict[str, PositiveInt | None] = 384
    crop_pct: float | None = 0.875
    resample: int = 3
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[float, ...] | float = 0.5
    image_std: tuple[float, ...] | float = 0.5


@dataclass(frozen=True)
class ModelCard:
    """What the settings say. `resnet` is the network they describe, if they name one."""

    classes: tuple[str, ...] = ()
    preprocessing: Preprocessing | None = None
    resnet: ResNet | None = None
    stride_first: bool = False

    def describes(self, resnet: ResNet) -> bool:
        """False for settings that another model left in the folder."""
        return self.resnet in (None, resnet)

    def applied_to(self, resnet: ResNet) -> ResNet:
        return replace(resnet, style=replace(resnet.style, stride_first=self.stride_first))


def read_card(weights: Path, channels: int, source: str) -> ModelCard | None:
    """The settings inside or beside `weights`. A network that we cannot compute is refused."""
    folder = weights.parent
    config = _embedded_config(weights) or _read(_Config, folder / CONFIG)
    if config is None or not (config.architecture or config.model_type):
        return None
    if differences := _differences(config):
        raise WeightsError(
            f"{source}: its {CONFIG} has {', '.join(differences)}, which the zoo cannot "
            "reproduce. Use a plain ResNet or ResNeXt, such as timm/resnet50.a1_in1k."
        )
    settings = config.pretrained_cfg or config
    try:
        if config.architecture:
            preprocessing = _timm_preprocessing(settings, channels)
        else:
            preprocessing = _preprocessing(_read(_Preprocessor, folder / PREPROCESSOR), channels)
    except ValidationError as error:
        raise _unusable(f"{source}: its input's settings", error) from error
    return ModelCard(
        _class_names(config.label_names or settings.label_names or config.id2label or []),
        preprocessing,
        None if config.model_args else TIMM_RESNETS.get(_architecture(config)),
        config.downsample_in_bottleneck,
    )


def _embedded_config(weights: Path) -> _Config | None:
    """Our export carries its config.json in the header. Other programs put anything there."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(weights, "numpy") as file:
            config = _Config.model_validate_json((file.metadata() or {}).get("config", "{}"))
    except (SafetensorError, ValidationError):
        return None
    return config if config.architecture and config.pretrained_cfg else None


def _architecture(config: _Config) -> str:
    return (config.architecture or "").partition(".")[0]


def _differences(config: _Config) -> list[str]:
    odd: dict[str, object] = {}
    if config.architecture:
        if _architecture(config) not in TIMM_RESNETS:
            odd["architecture"] = config.architecture
        # A model that was saved without its head may have lost its pool too.
        arguments = {"global_pool": config.global_pool or "avg", **(config.model_args or {})}
        for key, value in arguments.items():
            if key not in _HARMLESS_ARGUMENTS and value != _USUAL_ARGUMENTS.get(key):
                odd[key] = value
    else:
        usual = {"model_type": "resnet", "hidden_act": "relu", "downsample_in_first_stage": False}
        odd = {key: value for key, value in config if key in usual and value != usual[key]}
    return [f"{key} {value!r}" for key, value in odd.items()]


def _class_names(labels: list[str] | dict[int, str]) -> tuple[str, ...]:
    names = tuple(labels if isinstance(labels, list) else (labels[i] for i in sorted(labels)))
    return () if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names


def _timm_preprocessing(settings: _TimmInput, channels: int) -> Preprocessing | None:
    if not (settings.input_size and settings.mean and settings.std):
        return None
    if {len(settings.mean), len(settings.std)} - {1, channels}:
        return None  # timm leaves ImageNet's colours in the settings of a grey model.
    return Preprocessing.model_validate(
        {
            "size": settings.input_size[1:],
            "channels": channels,
            "mean": settings.mean,
            "std": settings.std,
            "crop_fraction": min(settings.crop_pct, 1.0),
            "interpolation": settings.interpolation,
            "bgr": settings.bgr,
        }
    )


def _preprocessing(settings: _Preprocessor | None, channels: int) -> Preprocessing | None:
    if settings is None:
        return None
    sizes = settings.size if isinstance(settings.size, dict) else {"shortest_edge": settings.size}
    side = sizes.get("shortest_edge")
    # (x * factor - mean) / std, rewritten for x / 255.
    unit = 255 * (settings.rescale_factor if settings.do_rescale else 1)
    mean, std = (settings.image_mean, settings.image_std) if settings.do_normalize else (0.0, 1.0)
    return Preprocessing.model_validate(
        {
            "size": (side, side) if side else (sizes.get("height"), sizes.get("width")),
            "channels": channels,
            "mean": _divided(mean, unit),
            "std": _divided(std, unit),
            # That processor crops only below 384 pixels.
            "crop_fraction": (settings.crop_pct or 0.875) if side and side < 384 else 1.0,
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
