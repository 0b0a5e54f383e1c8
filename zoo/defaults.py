"""How a family of networks is best trained, where the user does not say."""

from dataclasses import replace
from typing import Literal

from session.base.records import record


@record
class Start:
    """The defaults that go with what a run starts from.

    Attributes:
        sgd_rate: At a batch of 128, and in proportion at others.
        adam_rate: At a batch of 64, and as the square root at others.
        least_side: Smaller images are enlarged to this, for a network made for larger ones.
        side: With a new head, all images get this size, unless the network's own is less.
        freeze: A preset. With `body` images are not augmented, so that it sees each just once.
        free_blocks: In place of `freeze`: all blocks are fixed but this many at the end.
        head_factor: The head's rate, as a multiple of the rate.
        least_updates: A small set gets more epochs, so that the run makes this many updates.
        deviation: That of the weights' initial values, where He's rule does not suit.
    """

    optimizer: Literal["sgd", "adam", "adamw"]
    sgd_rate: float
    adam_rate: float
    label_smoothing: float = 0.0
    clip_norm: float = 0.0
    largest_batch: int = 64
    epochs: int = 3
    least_side: int = 0
    side: int | None = None
    freeze: str = "none"
    free_blocks: int | None = None
    layer_decay: float = 1.0
    head_factor: float = 1.0
    least_updates: int = 120
    deviation: float | None = None


@record
class Defaults:
    """A `Start` for no weights, for weights that get a new head, and for those that keep theirs.

    With `probe`, a new head is trained alone unless the user asks for more.
    """

    scratch: Start
    new_classes: Start
    same_classes: Start
    probe: Start | None = None


#: These also serve the networks of no known family.
RESNET = Defaults(
    Start("sgd", 0.4, 3e-3, clip_norm=2.0, largest_batch=128, epochs=10, least_side=64),
    Start("adamw", 0.08, 3e-3, label_smoothing=0.1, least_side=96, freeze="fei"),
    Start("adamw", 0.02, 5e-4, freeze="fei"),
)

# A depthwise filter has few weights, so the norm after it must be free to adapt.
MOBILENET = Defaults(
    replace(RESNET.scratch, optimizer="adamw", sgd_rate=0.1, largest_batch=64),
    replace(RESNET.new_classes, sgd_rate=0.02, adam_rate=1e-3, freeze="stem"),
    replace(RESNET.same_classes, sgd_rate=0.005, adam_rate=2e-4, freeze="stem"),
)

# With no batch norm to undo a large step, these take small clipped ones, and a new head larger.
_GENTLE = Start("adamw", 0.005, 2e-4, clip_norm=1.0, largest_batch=32, freeze="stem")
_UNTRAINED = replace(
    RESNET.scratch, optimizer="adamw", sgd_rate=0.05, clip_norm=1.0, largest_batch=64
)

CONVNEXT = Defaults(
    replace(_UNTRAINED, adam_rate=1e-3, deviation=0.02),
    replace(_GENTLE, label_smoothing=0.1, least_side=96, layer_decay=0.9, head_factor=10),
    replace(_GENTLE, sgd_rate=0.002, adam_rate=5e-5, layer_decay=0.9),
)

_LAST_BLOCKS = replace(_GENTLE, sgd_rate=0.003, adam_rate=1e-4, free_blocks=4, layer_decay=0.75)

# A patch is 14 or 16 pixels wide, so a small image gives a transformer too few tokens.
TRANSFORMER = Defaults(
    replace(_UNTRAINED, adam_rate=3e-4, side=224, deviation=0.02),
    replace(_LAST_BLOCKS, label_smoothing=0.1, side=224, head_factor=10),
    replace(_LAST_BLOCKS, sgd_rate=0.001, adam_rate=3e-5),
    probe=Start("adamw", 0.02, 1e-2, epochs=10, side=224, freeze="body", least_updates=500),
)
