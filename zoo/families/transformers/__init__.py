"""DINOv2 and ViT."""

from functools import partial

from zoo.defaults import TRANSFORMER
from zoo.families.transformers.namings import TIMM
from zoo.families.transformers.networks import MEMBERS, TIMM_TRANSFORMERS, USUAL_SIDE, block_sums
from zoo.families.transformers.recognition import readings
from zoo.family import Family, Settings

_BILINEAR = 2


def _processor(stored: Settings) -> Settings:
    """ViT's processor resizes to the whole input. DINOv2's resizes, and then crops the centre."""
    size = stored.get("size", USUAL_SIDE)
    if stored.get("crop_size") and stored.get("do_center_crop", True):
        return {**stored, "size": size}
    if not isinstance(size, dict):
        size = {"height": size, "width": size}
    return {"resample": _BILINEAR, **stored, "size": size, "crop_pct": 1.0}


FAMILIES = [
    Family(
        name,
        {member: net.network() for member, net in MEMBERS.items() if net.family == name},
        partial(readings, name),
        default=default,
        blocks=partial(block_sums, name),
        stem_blocks=3,
        block_keys=r"^(blocks|embeddings|encoder|features|layers|patch_embed)\.",
        timm={
            architecture: net.network(any_pooling=False)
            for architecture, net in TIMM_TRANSFORMERS.items()
            if net.family == name
        },
        timm_naming=TIMM.naming(),
        model_types=[name],
        config_values={
            "global_pool": ["token"],
            "act_layer": ["gelu"],
            "hidden_act": ["gelu"],
            "use_swiglu_ffn": [False],
            "reg_tokens": [0],
        },
        free_arguments=[
            *("img_size", "dynamic_img_size", "patch_size", "embed_dim", "depth", "num_heads"),
            *("mlp_ratio", "qkv_bias", "init_values", "weight_init", "fix_init"),
            *("pos_drop_rate", "patch_drop_rate", "proj_drop_rate", "attn_drop_rate"),
        ],
        processor=_processor,
        defaults=TRANSFORMER,
    )
    for name, default in (("dinov2", "dinov2_small"), ("vit", "vit_base"))
]
