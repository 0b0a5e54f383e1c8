"""ConvNeXt. It stays in maps throughout, so its linear layers are 1x1 convolutions."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from pydantic import BaseModel, PositiveFloat

from session.base.records import record
from session.graph.ops.arithmetic import Add
from session.graph.ops.norm import LayerNorm
from session.graph.symbol import Graph, Symbol
from session.layers import conv2d, flatten, gelu, global_avg_pool, layer_norm, parameter, scope
from zoo.blocks import Filters, is_depthwise, numbered
from zoo.defaults import CONVNEXT
from zoo.families.publishers import checked, depthwise_count, imagenet_input, stems_in
from zoo.family import OWN_NAMES, Arrays, Clues, Family, Naming, Network, Reading

EPS = 1e-6


@record
class ConvNeXt:
    """A network up to its pooled and normalised features. The width doubles with each stage."""

    width: int
    depths: tuple[int, ...]
    last_eps: float = EPS

    def network(self, channels: int = 3) -> Network:
        return Network(self.features, (channels, 224, 224), sum(self.depths))

    def features(self, x: Symbol, eps: float | None = None) -> Symbol:
        eps, last_eps = (EPS, self.last_eps) if eps is None else (eps, eps)
        name = numbered("features")
        with scope(next(name)):
            x = conv2d(x, self.width, 4, stride=4, name="conv")
            x = layer_norm(x, axis=1, eps=eps, name="norm")
        for stage, depth in enumerate(self.depths):
            width = self.width << stage
            with scope(next(name)):
                if stage:
                    x = layer_norm(x, axis=1, eps=eps, name="downsample.norm")
                    x = conv2d(x, width, 2, stride=2, name="downsample.conv")
                for block in range(depth):
                    with scope(str(block)):
                        x = _block(x, width, eps)
        return flatten(layer_norm(global_avg_pool(x), axis=1, eps=last_eps, name=next(name)))


def _block(x: Symbol, width: int, eps: float) -> Symbol:
    y = Filters(width, 7, groups=width, bias=True)(x, "depthwise")
    y = layer_norm(y, axis=1, eps=eps, name="norm")
    y = conv2d(gelu(conv2d(y, 4 * width, 1, name="expand")), width, 1, name="project")
    return y * parameter("scale", (width, 1, 1), role="norm", initial=1e-6) + x


CONVNEXTS = {
    "convnext_atto": ConvNeXt(40, (2, 2, 6, 2)),
    "convnext_tiny": ConvNeXt(96, (3, 3, 9, 3)),
    "convnext_small": ConvNeXt(96, (3, 3, 27, 3)),
}

#: What torchvision scales a picture to before it crops 224 pixels. The others take 256.
_TORCHVISION_RESIZED = {"convnext_tiny": 236, "convnext_small": 230}

_BLOCK_LAYERS = ("depthwise", "norm", "expand", "project", "scale")
_LINEAR = re.compile(r"\.(mlp\.fc[12]|block\.[35]|pwconv[12])\.weight$")
_SCALE = re.compile(r"\.\d+\.(gamma|layer_scale_parameter)$")


def _layers(
    ends: tuple[str, str, str],
    downsample: Callable[[int], str],
    block: Callable[[int, int], str],
    in_block: tuple[str, ...],
    prefix: str = "",
) -> Callable[[Graph], Mapping[str, str]]:
    """From a library's names for the stem's two layers and the last norm, and for the rest."""
    deepest = CONVNEXTS["convnext_small"].depths
    names = dict(zip(("features.0.conv", "features.0.norm", "features.5"), ends, strict=True))
    for stage, depth in enumerate(deepest):
        ours = f"features.{stage + 1}"
        for position, kind in enumerate(("norm", "conv")):
            names[f"{ours}.downsample.{kind}"] = f"{downsample(stage)}.{position}"
        for number in range(depth):
            for mine, theirs in zip(_BLOCK_LAYERS, in_block, strict=True):
                names[f"{ours}.{number}.{mine}"] = f"{block(stage, number)}.{theirs}"
    return lambda graph: {ours: prefix + theirs for ours, theirs in names.items()}


def _for_maps(arrays: Arrays) -> Arrays:
    """Gives the matrices and the layer scales the two axes of a pixel."""
    return {
        key: array[..., None, None]
        if (_LINEAR.search(key) and array.ndim == 2) or _SCALE.search(key)
        else array
        for key, array in arrays.items()
    }


def _for_timm(arrays: Arrays) -> Arrays:
    """Of its ConvNeXts, timm builds those narrower than `convnext_tiny` from convolutions too."""
    has_matrices = len(arrays["stem.0.weight"]) >= CONVNEXTS["convnext_tiny"].width
    return {
        key: array[..., 0, 0]
        if (_LINEAR.search(key) and has_matrices) or _SCALE.search(key)
        else array
        for key, array in arrays.items()
    }


def _transformers(prefix: str) -> Naming:
    layers = _layers(
        ("embeddings.patch_embeddings", "embeddings.layernorm", "layernorm"),
        "encoder.stages.{}.downsampling_layer".format,
        "encoder.stages.{}.layers.{}".format,
        ("dwconv", "layernorm", "pwconv1", "pwconv2", "layer_scale_parameter"),
        prefix,
    )
    return Naming("Transformers", "torch", layers, "classifier", unpack=_for_maps)


_TIMM_LAYERS = _layers(
    ("stem.0", "stem.1", "head.norm"),
    "stages.{}.downsample".format,
    "stages.{}.blocks.{}".format,
    ("conv_dw", "norm", "mlp.fc1", "mlp.fc2", "gamma"),
)
_TORCHVISION_LAYERS = _layers(
    ("features.0.0", "features.0.1", "classifier.0"),
    lambda stage: f"features.{2 * stage}",
    lambda stage, number: f"features.{2 * stage + 1}.{number}",
    ("block.0", "block.2", "block.3", "block.5", "layer_scale"),
)
_TIMM = Naming("timm", "torch", _TIMM_LAYERS, "head.fc", unpack=_for_maps, pack=_for_timm)
_TORCHVISION = Naming("torchvision", "torch", _TORCHVISION_LAYERS, "classifier.2", unpack=_for_maps)
_TRANSFORMERS = _transformers("convnext."), _transformers("")


class _TransformersConfig(BaseModel):
    layer_norm_eps: PositiveFloat = 1e-12  # Only the last norm takes it.


def _readings(clues: Clues) -> Iterator[Reading]:
    namings = (OWN_NAMES, _TIMM, _TORCHVISION, *_TRANSFORMERS)
    architecture = clues.config.get("architecture")
    for naming, prefix, channels in stems_in(clues.arrays, namings):
        block_count = depthwise_count(clues.arrays, prefix, channels)
        for name, net in CONVNEXTS.items():
            follows_config = naming is _TIMM and architecture == name
            if naming in _TRANSFORMERS:
                follows_config = bool(clues.config) and not architecture
                last_eps = checked(_TransformersConfig, clues).layer_norm_eps
                net = replace(net, last_eps=last_eps)
            resized = _TORCHVISION_RESIZED.get(name, 256) if naming is _TORCHVISION else 256
            usual = imagenet_input(
                224, resized, "bilinear" if naming is _TORCHVISION else "bicubic"
            )
            network = net.network(channels)
            yield Reading(
                network,
                naming,
                prefix,
                follows_config=follows_config,
                is_fallback=network.block_count != block_count,
                preprocessing=usual if channels == 3 else None,
            )


def _block_sums(graph: Graph) -> list[Symbol]:
    """The first sum after each depthwise convolution that a layer norm follows."""
    sums, is_open = [], False
    for node in graph.nodes:
        if isinstance(node.op, LayerNorm) and is_depthwise(node.inputs[0]):
            is_open = True
        elif is_open and isinstance(node.op, Add):
            sums.append(node)
            is_open = False
    return sums


_MEMBERS = {name: net.network() for name, net in CONVNEXTS.items()}

FAMILY = Family(
    "convnext",
    _MEMBERS,
    _readings,
    default="convnext_tiny",
    blocks=_block_sums,
    block_keys=r"(stages|features)\.\d|pre_logits|norm_pre",
    timm=_MEMBERS,
    timm_naming=_TIMM,
    model_types=["convnext"],
    config_values={
        "global_pool": ["avg"],
        "act_layer": ["gelu"],
        "output_stride": [32],
        "hidden_act": ["gelu"],
        "patch_size": [4],
        "hidden_sizes": [[net.width << stage for stage in range(4)] for net in CONVNEXTS.values()],
        "depths": [list(net.depths) for net in CONVNEXTS.values()],
    },
    free_arguments=["ls_init_value", "head_init_scale", "conv_mlp"],
    defaults=CONVNEXT,
)
