"""From the flags that name a model to its weights, input and device, for every command."""

import re
from pathlib import Path

from experiments.settings.model import Dtype, ModelSettings
from experiments.terminal.text import by, counted, setting_text, with_flags
from session import Config, Session, layers
from session.config import FrozenDtype
from session.data import Preprocessing
from session.data.levels import levels_text
from session.data.preprocessing import mean_colour
from session.errors import ConfigError
from session.graph.symbol import Graph
from zoo.assembly import Assembly
from zoo.weights.inputs import misfit
from zoo.weights.sources import check_source, is_shipped


def with_overrides(base: Preprocessing, settings: ModelSettings) -> Preprocessing:
    """`base`, changed where the flags say so."""
    raw_pixels = settings.raw_pixels
    if raw_pixels is None:
        raw_pixels = base.raw_pixels and not (settings.mean or settings.std)
    # A mean of pixels / 255 is no use on raw pixels, nor the other way round.
    mean, std = (base.mean, base.std) if raw_pixels == base.raw_pixels else ((0.0,), (1.0,))
    for name, values, own in (("--mean", settings.mean, mean), ("--std", settings.std, std)):
        if values and len(values) not in (1, base.channels):
            raise ConfigError(
                f"{name} has {len(values)} values, and the model's input has {base.channels} "
                "channel(s). Give one value."
            )
        if values and values != own and not raw_pixels and max(values) > 1:
            raise ConfigError(
                f"{name} is of pixels / 255, so {max(values):g} is too large. Divide it by 255, or "
                "add --raw-pixels."
            )
    fit = settings.fit or base.fit
    changes = {
        "fit": fit,
        "crop_fraction": base.crop_fraction if fit == "crop" else 1.0,
        "levels": settings.levels or base.levels,
        "size": settings.image_size or base.size,
        "mean": settings.mean or mean,
        "std": settings.std or std,
        "raw_pixels": raw_pixels,
        "bgr": base.bgr if settings.bgr is None else settings.bgr,
    }
    return Preprocessing.model_validate(base.model_dump() | changes)


def notes_that_hold(network: Assembly, settings: ModelSettings) -> tuple[str, ...]:
    """What was found out about the weights, less the guesses that flags have made needless."""
    needless = [network.size_note] if settings.image_size else []
    if settings.mean or settings.std or settings.raw_pixels is not None:
        needless.append(network.pixel_note)
    return tuple(with_flags(note) for note in network.notes if note not in needless)


def input_shape(preprocessing: Preprocessing) -> tuple[int, int, int]:
    return (preprocessing.channels, *preprocessing.size)


def input_text(preprocessing: Preprocessing) -> str:
    """What a model is fed, as a formula."""
    colours = {1: "grey", 3: "BGR" if preprocessing.bgr else "RGB"}
    formula = "pixels" if preprocessing.raw_pixels else "pixels/255"
    if any(preprocessing.mean):
        formula += f", mean {setting_text(preprocessing.mean)}"
    if set(preprocessing.std) != {1}:
        formula += f", std {setting_text(preprocessing.std)}"
    channels = colours.get(preprocessing.channels, counted(preprocessing.channels, "channel"))
    return "; ".join([f"{by(preprocessing.size)} {channels} {formula}", *preparing(preprocessing)])


def preparing(preprocessing: Preprocessing) -> list[str]:
    """What is done to a picture, where that is more than the usual centre crop."""
    steps = []
    if preprocessing.fit == "stretch":
        steps.append("stretched")
    elif preprocessing.fit == "pad":
        steps.append(f"padded with the colour {setting_text(mean_colour(preprocessing))}")
    if preprocessing.levels:
        steps.append(f"over 8 bits, {levels_text(preprocessing.levels)}")
    return steps


def check_size(network: Assembly, preprocessing: Preprocessing) -> None:
    """Refuses an input that the network, or the shapes of its weights, cannot take."""
    kept = {
        name: array
        for name, array in network.arrays.items()
        if network.head_kept or name not in network.head
    }
    if reason := misfit(Graph.of(network.logits), kept, input_shape(preprocessing)):
        raise ConfigError(
            f"{network.title} cannot take images of {by(preprocessing.size)}. {reason} Give "
            f"--image-size {by(network.input_shape[-2:])}."
        )


def contexts(setting: str) -> str | tuple[str, ...]:
    return tuple(setting.split(",")) if "," in setting else setting


def check_context(
    setting: str, dtype: Dtype = "float32", frozen_dtype: FrozenDtype = "float32"
) -> None:
    """Tries the device with a network of one weight, which compiles nothing."""
    net = layers.dense(layers.variable("x"), 1)
    context = contexts(setting)
    Session(net, Config({"x": (1, 1)}, context=context, dtype=dtype, frozen_dtype=frozen_dtype))


def weights_named(source: str) -> str:
    """The very file that `-p` stands for, or the name that holds on any machine."""
    found = check_source(source)
    return str(found) if isinstance(found, Path) and not is_shipped(source) else source


def located(source: str) -> str:
    """A path in the form that holds from any working folder; a name or an address as it is.

    A link is not followed, because the files that go with it lie beside the link.
    """
    return str(Path(source).absolute()) if "://" not in source and Path(source).exists() else source


def split_patch_size(source: str) -> tuple[str, int | None]:
    """One of `--backbones` as its weights, and the N of a closing `:patchN`."""
    found = re.fullmatch(r"(.+):patch([0-9]{1,9})", source, re.IGNORECASE)
    return (found[1], int(found[2])) if found else (source, None)


def backbone_named(source: str) -> str:
    """One of `--backbones`, in the form that holds from any working folder."""
    weights, patch_size = split_patch_size(source)
    return located(weights_named(weights)) + ("" if patch_size is None else f":patch{patch_size}")
