"""Telling a transformer from the names and shapes of its arrays, and from its settings."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from session.base.patterns import guess_prefix
from session.data.preprocessing import Preprocessing
from session.errors import WeightsError
from zoo.families.transformers.namings import (
    DIALECTS,
    OWN,
    TIMM,
    TORCHVISION,
    TRANSFORMERS,
    Dialect,
    unpack,
)
from zoo.families.transformers.networks import (
    HEAD_WIDTH,
    MEMBERS,
    TIMM_TRANSFORMERS,
    USUAL_SIDE,
    Transformer,
)
from zoo.family import IMAGENET, Arrays, Clues, Reading, Settings

#: The keys that give away a transformer which computes something else.
_VARIANTS = {
    r"reg_token|register_tokens": "registers",
    r"dist_token|distillation_token": "a distillation token",
    r"mlp\.(w12|weights_in|gate_proj|fc1_g)\.": "a SwiGLU",
    r"fc_norm\.": "average pooling",
    r"attn_pool\.": "attention pooling",
    r"norm_pre\.|patch_embed\.norm\.": "a norm before its first block",
    r"[qk]_norm\.": "norms on its queries and keys",
    r"pre_logits\.": "a tanh layer before its head",
}
#: Wider transformers were published with wider heads.
_WIDEST_WITH_USUAL_HEADS = 1024
_TRANSFORMERS_VIT_EPS = 1e-12
_TRANSFORMERS_HEADS = 12


def readings(family: str, clues: Clues) -> Iterator[Reading]:
    arrays = unpack(clues.arrays)
    for dialect in DIALECTS[family]:
        marks = f"{dialect.outer[0]}.weight", f"{dialect.in_block(0, 'query')}.weight"
        prefix = guess_prefix(arrays, marks)
        if not all(prefix + mark in arrays for mark in marks):
            continue
        body = {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}
        _refuse_variants(body, dialect, clues.source)
        if (net := _infer_layout(body, dialect, clues)) and net.family == family:
            yield _reading(net, dialect, prefix, clues)


def _refusal(source: str, what: str) -> WeightsError:
    return WeightsError(
        f"{source}: is a vision transformer with {what}, which the zoo cannot reproduce. Use a "
        "plain ViT or DINOv2, such as facebook/dinov2-small."
    )


def _refuse_variants(body: Arrays, dialect: Dialect, source: str) -> None:
    for pattern, what in _VARIANTS.items():
        if key := next((key for key in body if re.search(pattern, key)), None):
            raise _refusal(source, f"{what} ({key})")
    for key, what in zip(dialect.outer[1:3], ("class token", "table of positions"), strict=True):
        if key not in body:
            raise _refusal(source, f"no {what} ({key})")


def _infer_layout(body: Arrays, dialect: Dialect, clues: Clues) -> Transformer | None:
    filters, table = body[f"{dialect.outer[0]}.weight"], body[dialect.outer[2]]
    fc1, fc2 = (body.get(f"{dialect.in_block(0, part)}.weight") for part in ("fc1", "fc2"))
    if fc1 is None or fc2 is None or (filters.ndim, table.ndim, fc1.ndim, fc2.ndim) != (4, 3, 2, 2):
        return None
    if not (filters.size and fc1.size):
        return None
    if len(fc1) == 2 * fc2.shape[1]:  # timm keeps the gate in the first layer.
        raise _refusal(clues.source, f"a SwiGLU ({dialect.in_block(0, 'fc1')})")
    grid = math.isqrt(table.shape[1])
    if not grid or grid**2 != table.shape[1] or _is_oblong(clues.config):
        what = f"{table.shape[1] + 1} positions that are not a class token's and a square grid's"
        raise _refusal(clues.source, what)
    starts = (f"{dialect.block.format(number)}." for number in count())
    return Transformer(
        patch=filters.shape[-1],
        width=len(filters),
        depth=next(
            n for n, start in enumerate(starts) if not any(k.startswith(start) for k in body)
        ),
        heads=len(filters) // HEAD_WIDTH,
        hidden=len(fc1),
        grid=grid,
        layer_scale=dialect.in_block(0, "scale1") in body,
        qkv_bias=f"{dialect.in_block(0, 'query')}.bias" in body,
        resampling=dialect.resampling,
    )


def _is_oblong(config: Settings) -> bool:
    """An oblong grid may have a square number of patches, so only its settings tell."""
    size = (config.get("model_args") or {}).get("img_size", config.get("image_size"))
    return isinstance(size, list) and size[:1] != size[-1:]


def _reading(net: Transformer, dialect: Dialect, prefix: str, clues: Clues) -> Reading:
    """Settles what the shapes do not show: the heads, the eps, and what the classifier reads."""
    channels = clues.arrays[f"{prefix}{dialect.outer[0]}.weight"].shape[1]
    base = ""
    if dialect.title == TRANSFORMERS.title:
        if re.search(rf"(^|\.){net.family}\.$", prefix):  # A classifier, with its head beside it.
            base = f"{net.family}."
            prefix = prefix.removesuffix(base)
        if net.family == "vit":
            net = replace(net, eps=_TRANSFORMERS_VIT_EPS)
    elif dialect is TIMM and f"{prefix}mask_token" in clues.arrays:
        net = replace(net, resampling=TRANSFORMERS.resampling)  # Meta's own files do not antialias.
    elif dialect.title == TORCHVISION.title and f"{prefix}heads.head.weight" not in clues.arrays:
        dialect = replace(dialect, head="heads")  # People replace the whole `Sequential`.
    if net.family == "dinov2" and (base or dialect is OWN):
        head = (a for key, a in clues.arrays.items() if key.startswith(f"{prefix}{dialect.head}."))
        net = replace(net, with_mean=any(a.shape[1:] == (2 * net.width,) for a in head))

    notes: tuple[str, ...] = ()
    if configured := _configured(net, dialect, clues):
        net = configured
    elif net.width % HEAD_WIDTH or net.width > _WIDEST_WITH_USUAL_HEADS:
        raise WeightsError(
            f"{clues.source}: its shapes do not show how many heads of attention a width of "
            f"{net.width} has. Put its config.json beside it."
        )
    else:
        pooling = "" if net.with_mean else ", and to be read at its class token"
        notes = (
            f"No config.json describes it, so it is assumed to have {net.heads} heads of "
            f"attention, GELU and eps {net.eps:g}{pooling}.",
        )
    return Reading(
        net.network(channels),
        dialect.naming(base),
        prefix,
        notes,
        follows_config=not notes,
        preprocessing=_usual_preprocessing(net, dialect) if channels == 3 else None,
    )


def _configured(net: Transformer, dialect: Dialect, clues: Clues) -> Transformer | None:
    """`net` with the settings of its config.json, unless that is another network's."""
    config = clues.config
    if dialect is TIMM and (named := TIMM_TRANSFORMERS.get(config.get("architecture", ""))):
        arguments = config.get("model_args") or {}
        width, heads = (
            arguments.get("embed_dim", named.width),
            arguments.get("num_heads", named.heads),
        )
        eps = net.eps
    elif dialect.title == TRANSFORMERS.title and config.get("model_type"):
        width = config.get("hidden_size", net.width)
        heads = config.get("num_attention_heads", _TRANSFORMERS_HEADS)
        eps = config.get("layer_norm_eps", net.eps)
    else:
        return None
    if width != net.width:
        return None
    if not (isinstance(heads, int) and heads > 0 and net.width % heads == 0):
        raise WeightsError(
            f"{clues.source}: its config.json has {heads!r} heads of attention, which do not "
            f"divide its width of {net.width}."
        )
    if not (isinstance(eps, float) and eps > 0):
        raise WeightsError(f"{clues.source}: its config.json has the unusable eps {eps!r}.")
    return replace(net, heads=heads, eps=eps)


def _usual_preprocessing(net: Transformer, dialect: Dialect) -> Preprocessing:
    side = net.grid * net.patch
    imagenet = Preprocessing((side, side), mean=IMAGENET[0], std=IMAGENET[1], crop_fraction=0.875)
    if net.family == "dinov2":
        # Its table is for 518 pixels, but it was trained and scored mostly at 224.
        side = USUAL_SIDE if net.grid == MEMBERS["dinov2_small"].grid else side
        return imagenet.model_copy(update={"size": (side, side), "interpolation": "bicubic"})
    if dialect.title == TRANSFORMERS.title:
        return Preprocessing((side, side), mean=(0.5,), std=(0.5,))
    if dialect is TIMM:
        return Preprocessing(
            (side, side), mean=(0.5,), std=(0.5,), crop_fraction=0.9, interpolation="bicubic"
        )
    return imagenet
