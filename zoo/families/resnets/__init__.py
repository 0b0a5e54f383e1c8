"""ResNets and ResNeXts."""

from functools import partial

from zoo.families.resnets.namings import TIMM
from zoo.families.resnets.networks import RESNETS, TIMM_RESNETS
from zoo.families.resnets.recognition import readings, unit_sums
from zoo.family import Family

FAMILIES = [
    Family(
        name,
        {member: net.network() for member, net in RESNETS.items() if net.family == name},
        partial(readings, name),
        default=default,
        blocks=partial(unit_sums, name),
        block_keys=r"(layer|stage|stages\.|features\.)\d",
        timm={architecture: net.network() for architecture, net in TIMM_RESNETS.items()},
        timm_naming=TIMM,
        model_types=["resnet"],
        config_values={
            "global_pool": ["avg"],
            "act_layer": ["relu"],
            "output_stride": [32],
            "hidden_act": ["relu"],
            "downsample_in_first_stage": [False],
            "downsample_in_bottleneck": [False, True],
        },
        free_arguments=["zero_init_last", "layers", "channels", "cardinality", "base_width"],
    )
    for name, default in (("resnet", "resnet50_v2"), ("resnext", "resnext164"))
]
