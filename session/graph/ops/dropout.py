"""Dropout, whose mask is a function of the step's noise key and the layer."""

from session.base.records import record
from session.errors import GraphError
from session.graph.op import Given, Gradients, Op, Shape, Sized, Term
from session.graph.ops.arithmetic import Identity, Multiply
from session.graph.ops.checks import checked_axis

#: 64 random bits as four numbers of 16 bits, which float32 holds exactly.
NOISE_KEY = Given((4,), "noise key", "noise")


@record
class DropoutMask(Sized):
    """0 with probability `rate` and 1 / (1 - rate) otherwise, from the noise key and `salt`."""

    rate: float
    salt: int


@record
class Dropout(Op):
    """In training, x times a random mask that is shared along `axes`, or all through a sample.

    The compiler sets `salt` from the layer's name, so that layers draw different masks.
    """

    rate: float
    axes: tuple[int, ...] = ()
    salt: int = 0
    per_sample: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.rate, int | float) and 0 <= self.rate < 1):
            raise GraphError(f"dropout: rate must be at least 0 and below 1, not {self.rate!r}.")

    @property
    def kind(self) -> str:
        return "drop_path" if self.per_sample else "dropout"

    def shape(self, *inputs: Shape) -> Shape:
        self._mask_shape(inputs[0])
        return inputs[0]

    def _mask_shape(self, x: Shape) -> Shape:
        shared = {
            checked_axis(axis, x) for axis in (range(1, len(x)) if self.per_sample else self.axes)
        }
        return tuple(1 if axis in shared else size for axis, size in enumerate(x))

    def for_inference(self) -> Op:
        return Identity()

    def expand(self, *inputs: Term) -> Term:
        (x,) = inputs
        mask = DropoutMask(self._mask_shape(x.shape), self.rate, self.salt)
        return Multiply()(x, mask(NOISE_KEY()))

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (self.expand(dy),)
