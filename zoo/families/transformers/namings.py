"""What timm, torchvision and Transformers call a transformer's parameters."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from session.base.arrays import Array
from session.base.records import record
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Graph
from zoo.families.transformers.networks import BLOCKS, EMBEDDING, NORM
from zoo.family import HEAD, Arrays, Library, Naming

_QKV = ("query", "key", "value")
_JOINED = re.compile(r"(.*\.)(?:qkv\.|in_proj_)(weight|bias)")
_TABLE = re.compile(r"(.*\.)?(pos_embed|pos_embedding|position_embeddings)")
#: Ends the key of the table's first row, which we keep apart because it is never resampled.
_FIRST_ROW = "[0]"


@record
class Dialect:
    """One library's names, and what it does that its files do not show.

    Attributes:
        outer: Its names for the patches' filters, the class token, the positions and the last norm.
        block: Its name for a block, with a place for the number.
        inner: Its names inside a block, where they are not ours.
    """

    title: str
    outer: tuple[str, str, str, str]
    block: str
    inner: Mapping[str, str]
    head: str
    resampling: PositionedTokens = PositionedTokens()
    library: Library = "torch"

    def in_block(self, number: int, part: str) -> str:
        return f"{self.block.format(number)}.{self.inner.get(part, part)}"

    def naming(self, base: str = "") -> Naming:
        """`base` stands before every name but the head's."""
        patches, class_token, positions, norm = self.outer
        first_row = positions + _FIRST_ROW
        outer = {
            f"{EMBEDDING}.patches": patches,
            f"{EMBEDDING}.class_token": class_token,
            f"{EMBEDDING}.class_position": first_row,
            f"{EMBEDDING}.positions": positions,
            NORM: norm,
        }

        def layers(graph: Graph) -> dict[str, str]:
            theirs = dict(outer) if self.library == "torch" else {}
            for node in graph.nodes:
                if found := re.fullmatch(rf"{BLOCKS}\.(\d+)\.(\w+)", node.name):
                    theirs[node.name] = self.in_block(int(found[1]), found[2])
            return {ours: base + name for ours, name in theirs.items()}

        return Naming(self.title, self.library, layers, self.head, unpack=unpack, pack=_pack_timm)


def unpack(arrays: Arrays) -> Arrays:
    """Splits queries, keys and values, and the table. The mask token serves only pre-training."""
    parts: dict[str, Array] = {}
    for key, array in arrays.items():
        if (joined := _JOINED.fullmatch(key)) and array.ndim:
            thirds = zip(_QKV, np.array_split(array, 3), strict=True)
            parts |= {f"{joined[1]}{name}.{joined[2]}": third for name, third in thirds}
        elif _TABLE.fullmatch(key) and array.ndim == 3:
            parts |= {key + _FIRST_ROW: array[:, :1], key: array[:, 1:]}
        elif not key.endswith("mask_token"):
            parts[key] = array
    return parts


def _pack_timm(arrays: Arrays) -> Arrays:
    packed = dict(arrays)
    for key in arrays:
        if key.endswith(_FIRST_ROW):
            table = key.removesuffix(_FIRST_ROW)
            packed[table] = np.concatenate([packed.pop(key), arrays[table]], axis=1)
        elif ".query." in key:
            thirds = [packed.pop(key.replace("query", name)) for name in _QKV]
            packed[key.replace("query", "qkv")] = np.concatenate(thirds)
    return packed


def _attention(pattern: str, projection: str) -> dict[str, str]:
    return {name: pattern.format(name) for name in _QKV} | {"projection": projection}


_MLP = {"fc1": "mlp.fc1", "fc2": "mlp.fc2"}

OWN = Dialect(
    "Fei",
    (f"{EMBEDDING}.patches", f"{EMBEDDING}.class_token", f"{EMBEDDING}.positions", NORM),
    BLOCKS + ".{}",
    {},
    HEAD,
    library="gluon",
)
TIMM = Dialect(
    "timm",
    ("patch_embed.proj", "cls_token", "pos_embed", "norm"),
    "blocks.{}",
    _attention("attn.{}", "attn.proj") | _MLP | {"scale1": "ls1.gamma", "scale2": "ls2.gamma"},
    "head",
    PositionedTokens(antialias=True),
)
TORCHVISION = Dialect(
    "torchvision",
    ("conv_proj", "class_token", "encoder.pos_embedding", "encoder.ln"),
    "encoder.layers.encoder_layer_{}",
    _attention("self_attention.{}", "self_attention.out_proj")
    | {"norm1": "ln_1", "norm2": "ln_2", "fc1": "mlp.0", "fc2": "mlp.3"},
    "heads.head",
    PositionedTokens(align_corners=True),
)
TRANSFORMERS = Dialect(
    "Transformers",
    (
        "embeddings.patch_embeddings.projection",
        "embeddings.cls_token",
        "embeddings.position_embeddings",
        "layernorm",
    ),
    "encoder.layer.{}",
    _attention("attention.attention.{}", "attention.output.dense") | _MLP,
    "classifier",
)


def _respelled(dialect: Dialect, **inner: str) -> Dialect:
    return replace(dialect, inner={**dialect.inner, **inner})


# Transformers' files keep its first names, while its modules, and so a `state_dict`, have these.
_PROJECTIONS = {name: f"attention.{name[0]}_proj" for name in _QKV}
_PROJECTIONS["projection"] = "attention.o_proj"
_DINOV2 = _respelled(TRANSFORMERS, scale1="layer_scale1.lambda1", scale2="layer_scale2.lambda1")
_VIT = _respelled(TRANSFORMERS, norm1="layernorm_before", norm2="layernorm_after")

DIALECTS = {
    "dinov2": (OWN, TIMM, _DINOV2, _respelled(_DINOV2, **_PROJECTIONS)),
    "vit": (
        OWN,
        TIMM,
        TORCHVISION,
        _respelled(TORCHVISION, fc1="mlp.linear_1", fc2="mlp.linear_2"),  # as in its downloads
        _respelled(_VIT, fc1="intermediate.dense", fc2="output.dense"),
        replace(_respelled(_VIT, **_PROJECTIONS), block="layers.{}"),
    ),
}
