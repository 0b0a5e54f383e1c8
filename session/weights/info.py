"""What travels with saved weights, so that the file alone is enough to use them."""

from pydantic import Field, PositiveInt

from session.base.values import Value
from session.data import Preprocessing


class ModelInfo(Value):
    """Describes a trained model.

    Attributes:
        name: The network's name in the zoo.
        input_shape: The shape of one sample, without the batch axis.
        preprocessing: How a picture becomes a sample.
        classes: The name of each class, in the order of the outputs.
    """

    name: str | None = Field(default=None, kw_only=False)
    input_shape: tuple[PositiveInt, ...] | None = None
    preprocessing: Preprocessing | None = None
    classes: tuple[str, ...] = ()
