"""Telling a MobileNet or an EfficientNet from its graph, or from the names of its arrays."""

from collections.abc import Iterator
from dataclasses import replace

from pydantic import BaseModel, PositiveFloat

from session.data.preprocessing import Preprocessing
from session.graph.ops.activation import Activation, Relu
from session.graph.ops.arithmetic import Add
from session.graph.ops.linear import Conv
from session.graph.ops.norm import BatchNorm
from session.graph.symbol import Graph, Symbol, data_inputs
from zoo.blocks import is_depthwise
from zoo.families.mobilenets.namings import TIMM, TORCHVISION, TRANSFORMERS
from zoo.families.mobilenets.networks import MOBILENETS, TENSORFLOW_EPS, MobileNet, timm_variants
from zoo.families.publishers import checked, depthwise_count, imagenet_input, stems_in
from zoo.family import OWN_NAMES, Clues, Naming, Reading

_STEM_ACTIVATIONS = {"mobilenet_v2": "relu6", "mobilenet_v3": "hard_swish", "efficientnet": "silu"}
_TORCHVISION_INPUTS = {
    "efficientnet_b0": imagenet_input(224, 256),
    "efficientnet_b1": imagenet_input(240, 256),
    "efficientnet_b2": imagenet_input(288, 288),
    "efficientnet_b3": imagenet_input(300, 320),
}


class _MobileNetConfig(BaseModel):
    layer_norm_eps: PositiveFloat = TENSORFLOW_EPS  # It is that of the batch norms.
    tf_padding: bool = True


class _EfficientNetConfig(BaseModel):
    batch_norm_eps: PositiveFloat = TENSORFLOW_EPS
    depthwise_padding: tuple[int, ...] = ()


def unit_ends(family: str, graph: Graph) -> list[Symbol]:
    """Each unit's last norm, or its sum, if the graph starts with the activation of `family`."""
    activations = [node for node in graph.nodes if isinstance(node.op, Activation | Relu)]
    if not activations or activations[0].op != Activation(_STEM_ACTIVATIONS[family]):
        return []
    activated = {node.inputs[0] for node in activations}
    ends: list[Symbol] = []
    is_open = False
    for node in graph.nodes:
        if isinstance(node.op, BatchNorm) and isinstance(node.inputs[0].op, Conv):
            if is_open and node not in activated:  # The narrow end of a unit is linear.
                ends.append(node)
            is_open = is_depthwise(node.inputs[0])
        elif isinstance(node.op, Add) and ends and ends[-1] in data_inputs(node):
            ends[-1] = node
    return ends


def readings(family: str, clues: Clues) -> Iterator[Reading]:
    namings = (OWN_NAMES, TIMM[family], TORCHVISION[family], *TRANSFORMERS[family])
    for naming, prefix, channels in stems_in(clues.arrays, namings):
        block_count = depthwise_count(clues.arrays, prefix, channels)
        for name, plain in MOBILENETS[family].items():
            stated = _as_stated(family, name, naming, clues)
            net, notes = (stated, ()) if stated else _as_usual(family, plain, naming)
            usual = _usual_input(family, name, naming) if channels == 3 else None
            network = net.network(channels)
            reading = Reading(
                network,
                naming,
                prefix,
                notes,
                follows_config=stated is not None,
                is_fallback=network.block_count != block_count,
                preprocessing=usual,
            )
            yield reading
            if net.hidden_width and naming is TORCHVISION[family]:
                # Its hidden layer is part of the `classifier`, which people replace as a whole.
                bare = replace(net, hidden_width=0).network(channels)
                yield replace(reading, network=bare, is_fallback=True)


def _as_stated(family: str, name: str, naming: Naming, clues: Clues) -> MobileNet | None:
    """The member `name` as its config.json has it, if that is by the arrays' own library."""
    net, config = MOBILENETS[family][name], clues.config
    if architecture := config.get("architecture"):
        return timm_variants(name, net).get(architecture) if naming is TIMM[family] else None
    if not config or naming not in TRANSFORMERS[family]:
        return None
    if family == "mobilenet_v2":
        mobile = checked(_MobileNetConfig, clues)
        padded = net.as_in_tensorflow() if mobile.tf_padding else net
        return replace(padded, eps=mobile.layer_norm_eps)
    stated = checked(_EfficientNetConfig, clues)
    return replace(
        net, eps=stated.batch_norm_eps, padding="late", evenly_padded=stated.depthwise_padding
    )


def _as_usual(family: str, net: MobileNet, naming: Naming) -> tuple[MobileNet, tuple[str, ...]]:
    """The network as its library most often builds it, and a note where it has a choice."""
    if naming is TORCHVISION[family]:
        return replace(net, eps=TENSORFLOW_EPS) if family == "mobilenet_v3" else net, ()
    if naming in TRANSFORMERS[family]:
        net, how = net.as_in_tensorflow(), "as TensorFlow does"
    else:
        how = "evenly, unlike timm's tf_ variants," if family != "mobilenet_v2" else "evenly"
    note = f"No config.json describes it, so it is assumed to pad {how} and have eps {net.eps:g}."
    return net, (note,)


def _usual_input(family: str, name: str, naming: Naming) -> Preprocessing:
    side = MOBILENETS[family][name].side
    if naming is TORCHVISION[family]:
        return _TORCHVISION_INPUTS.get(name, imagenet_input(224, 256, "bilinear"))
    if naming in TRANSFORMERS["mobilenet_v2"]:
        return Preprocessing((side, side), mean=(0.5,), std=(0.5,), crop_fraction=0.875)
    return imagenet_input(side, side + 32)
