"""MobileNet V2, MobileNet V3 and EfficientNet."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from zoo.defaults import MOBILENET
from zoo.families.mobilenets import processors
from zoo.families.mobilenets.namings import TIMM
from zoo.families.mobilenets.networks import MOBILENETS, timm_variants
from zoo.families.mobilenets.recognition import readings, unit_ends
from zoo.family import Family


def _family(name: str, config_values: Mapping[str, Sequence[object]]) -> Family:
    members = MOBILENETS[name]
    return Family(
        name,
        {member: net.member() for member, net in members.items()},
        partial(readings, name),
        blocks=partial(unit_ends, name),
        block_keys=r"(blocks|features|layer)\.\d",
        timm={
            architecture: variant.network()
            for member, net in members.items()
            for architecture, variant in timm_variants(member, net).items()
        },
        timm_naming=TIMM[name],
        config_values={"global_pool": ["avg"], "output_stride": [32], **config_values},
        free_arguments=["bn_momentum"],
        defaults=MOBILENET,
    )


_V2_VALUES: Mapping[str, Sequence[object]] = {
    "hidden_act": ["relu6"],
    "depth_multiplier": [1.0],
    "expand_ratio": [6],
    "first_layer_is_expansion": [True],
}
_EFFICIENTNET_VALUES: Mapping[str, Sequence[object]] = {
    "hidden_act": ["swish", "silu"],
    "pooling_type": ["mean"],
    "width_coefficient": [1.0, 1.1, 1.2],
    "depth_coefficient": [1.0, 1.1, 1.2, 1.4],
    "strides": [[1, 2, 2, 2, 1, 2, 1]],
}

FAMILIES = [
    replace(
        _family("mobilenet_v2", _V2_VALUES),
        model_types=["mobilenet_v2"],
        processor=processors.mobilenet_v2,
    ),
    replace(_family("mobilenet_v3", {}), default="mobilenet_v3_large", pooled_layers=1),
    replace(
        _family("efficientnet", _EFFICIENTNET_VALUES),
        default="efficientnet_b0",
        model_types=["efficientnet"],
        processor=processors.efficientnet,
    ),
]
