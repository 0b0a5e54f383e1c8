"""MobileNet V2, MobileNet V3 and EfficientNet."""

from zoo.families.mobilenets.networks import MOBILENETS
from zoo.family import Family

FAMILIES = [
    Family(name, {member: net.network() for member, net in members.items()}, lambda clues: ())
    for name, members in MOBILENETS.items()
]
