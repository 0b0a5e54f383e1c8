"""Trained weights in the formats of other programs."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from experiments.inference.trained import Trained
from experiments.runs.folder import check_writable
from experiments.settings.resolving import input_text, preparing
from experiments.settings.uses import Export
from experiments.terminal.screen import Screen
from experiments.terminal.text import by
from session import layers
from session.data.preprocessing import mean_colour
from session.errors import ConfigError, SessionError
from session.formats.atomic import atomic_write
from session.formats.exported import write_mxnet_checkpoint
from session.formats.onnx import require_onnx, write_onnx
from session.formats.safetensors import write_safetensors
from session.formats.symbol_json import encode_symbol
from session.formats.text import read_text
from session.graph.ops.activation import Softmax
from session.graph.symbol import Graph, Symbol
from zoo.weights.configs import PROBLEM_TYPES, TIMM_CROP_MODES
from zoo.weights.export import timm_arguments, to_timm
from zoo.weights.sources import own_synset

_MXNET_INPUT = "data"


def export(settings: Export) -> None:
    screen, out, suffix = Screen(), settings.out, settings.out.suffix.lower()
    check_writable("--out", out)
    if suffix == ".onnx":
        require_onnx()
    with screen.relaying_logs():
        trained = Trained(settings, screen)
        if trained.network.unknown_head:
            screen.warn("The export has no head, and gives features. Fine-tune it to get classes.")
        write = {".onnx": _to_onnx, ".safetensors": _to_timm, ".params": _to_mxnet}[suffix]
        write(trained, out, screen)


def _to_onnx(trained: Trained, out: Path, screen: Screen) -> None:
    network, preprocessing = trained.network, trained.preprocessing
    _spare_source(trained, out)
    net = network.logits
    if network.ending == "sigmoid":  # as a loss, so that it gets no softmax on top
        net = layers.sigmoid_output(net, layers.variable(f"{net.name}_label"))
    write_onnx(
        out,
        Graph.of(net),
        network.arrays,
        input_shape=trained.input_shape,
        scale=preprocessing.scale,
        mean=preprocessing.mean,
        std=preprocessing.std,
        bgr=preprocessing.bgr,
        metadata={
            "classes": trained.classes,
            **preprocessing.model_dump(include={"fit", "crop_fraction", "interpolation"}),
            **preprocessing.model_dump(include={"levels"}, exclude_none=True),
            **({"pad_colour": mean_colour(preprocessing)} if preprocessing.fit == "pad" else {}),
            **({"thresholds": trained.thresholds} if trained.thresholds else {}),
            **({"target": network.classes[0]} if trained.task == "number" else {}),
        },
        probabilities=bool(trained.classes),
    )
    screen.say("Wrote", str(out))
    colours = "RGB" if preprocessing.channels == 3 else "pixels"
    pixels = f"{network.input_name}: Nx{by(trained.input_shape)}, {colours} 0 to 255"
    screen.say("Input", "; ".join([pixels, *preparing(preprocessing)]))


def _to_timm(trained: Trained, out: Path, screen: Screen) -> None:
    _spare_source(trained, out)
    net, sample = trained.network.logits, trained.input_shape
    architecture, state, ends = to_timm(net, trained.network.arrays, sample)
    card = _timm_card(trained, architecture, ends)
    if arguments := timm_arguments(net, sample):
        card["model_args"] = arguments
        architecture += f" ({', '.join(f'{key}={value}' for key, value in arguments.items())})"
    write_safetensors(out, state, {"format": "pt", "config": json.dumps(card)})
    screen.say("Wrote", f"{out}, for timm's {architecture} with {card['num_classes']} classes")
    screen.say("Input", input_text(trained.preprocessing))
    if out.name != "model.safetensors":
        return
    # With this name the folder is a model in the hub's layout, whose settings lie beside it.
    config = out.with_name("config.json")
    is_timm_card = isinstance(old := _json_in(config), dict) and "pretrained_cfg" in old
    if trained.preprocessing.bgr:
        if is_timm_card:  # it describes the weights that have just been replaced
            config.unlink()
        screen.warn(f"{config} is not written, as it has no way to ask for BGR.")
    elif config.exists() and not is_timm_card:
        screen.warn(f"{config} belongs to something else, so the model's is not written.")
    else:
        with atomic_write(config) as stream:
            stream.write(json.dumps(card, indent=2).encode())
        screen.say("Wrote", f"{config}, with the input and the class names")


def _timm_card(trained: Trained, architecture: str, ends: dict[str, str]) -> dict[str, Any]:
    preprocessing, classes = trained.preprocessing, trained.network.classes

    def by_channel(values: tuple[float, ...]) -> list[float]:
        scaled = [value / 255 if preprocessing.raw_pixels else value for value in values]
        return scaled * (preprocessing.channels // len(values))

    return {
        "architecture": architecture,
        "num_classes": len(classes),
        "label_names": classes,
        **({"problem_type": kind} if (kind := PROBLEM_TYPES.get(str(trained.task))) else {}),
        **({"tag_thresholds": trained.thresholds} if trained.thresholds else {}),
        "pretrained_cfg": {
            "input_size": trained.input_shape,
            "mean": by_channel(preprocessing.mean),
            "std": by_channel(preprocessing.std),
            "crop_pct": preprocessing.crop_fraction,
            "crop_mode": TIMM_CROP_MODES[preprocessing.fit],
            "interpolation": preprocessing.interpolation,
            **({"bgr": True} if preprocessing.bgr else {}),  # timm has no such key; we read it back
            **preprocessing.model_dump(include={"levels"}, exclude_none=True),  # nor this one
            "num_classes": len(classes),
            **ends,
        },
    }


def _json_in(path: Path) -> object:
    with suppress(SessionError, ValueError, RecursionError):
        return json.loads(read_text(path))
    return None


def _to_mxnet(trained: Trained, out: Path, screen: Screen) -> None:
    network = trained.network
    numbered = re.fullmatch(r"(.+)-(\d{4})", out.stem)
    name, epoch = (numbered[1], int(numbered[2])) if numbered else (out.stem, 0)
    target = out.with_name(f"{name}-{epoch:04d}.params")
    _spare_source(trained, target)
    net = network.logits
    if _MXNET_INPUT not in (original := Graph.of(net)):
        (net,) = original.renamed({network.input_name: _MXNET_INPUT}).outputs
    if trained.classes:  # unlike the losses, these have no label for Gluon to miss
        net = layers.sigmoid(net) if network.ending == "sigmoid" else Symbol(Softmax(), [net])
    graph = Graph.of(net)
    _spare_other_epochs(target, name, graph)
    trailer = {"info": trained.info.model_dump(mode="json")}
    symbol, params = write_mxnet_checkpoint(
        out.with_name(name), epoch, graph, network.arrays, trailer
    )
    screen.say("Wrote", f"{symbol} and {params}")
    if trained.classes:
        lines = "".join(" ".join(label.splitlines()) + "\n" for label in trained.classes)
        with atomic_write(own_synset(params)) as stream:
            stream.write(lines.encode(errors="backslashreplace"))
        screen.say("Wrote", f"{own_synset(params)}, with the class names in order")
    screen.say("Input", f"{graph.inputs[0]}: {input_text(trained.preprocessing)}")


def _spare_other_epochs(target: Path, name: str, graph: Graph) -> None:
    """All checkpoints of one prefix share its symbol file."""
    symbol = target.with_name(f"{name}-symbol.json")
    if not symbol.is_file() or _json_in(symbol) == encode_symbol(graph):
        return
    for other in sorted(symbol.parent.iterdir()):
        if other != target and re.fullmatch(rf"{re.escape(name)}-\d{{4,}}\.params", other.name):
            raise ConfigError(
                f"--out would replace {symbol}, which {other} needs. Give another name."
            )


def _spare_source(trained: Trained, out: Path) -> None:
    if out.resolve() == Path(trained.source).resolve():
        raise ConfigError(f"--out would replace {out}, the weights themselves. Give another name.")
