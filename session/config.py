"""Everything that a `Session` needs to know besides the network."""

from collections import Counter
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from session.base.checks import parse_context
from session.base.values import Value
from session.init import He, Initializer


def _check_context(context: str) -> str:
    parse_context(context)
    return context


_Context: TypeAlias = Annotated[str, AfterValidator(_check_context)]
FrozenDtype: TypeAlias = Literal["float32", "auto", "bfloat16", "int16", "int8"]
_InputShape: TypeAlias = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class Config(Value):
    """How to run a network.

    Attributes:
        data: The shape of each input, batch axis first. A batch may have any number of samples.
            A `Stage` leaves out the inputs that an earlier stage feeds.
        labels: The inputs that only training needs. Their shapes are inferred.
        initializers: Initial values, by name rule. A glob never reaches running statistics.
        default_initializer: For what no rule names. One from `init` fills the weights, and leaves
            biases and betas at 0 and gammas at 1. A plain function is asked for those too.
        fixed_params: Name rules for what training must not change. A batch norm whose running
            statistics are fixed normalises with them in training too.
        context: The device, or a list of devices that share each batch. "auto" takes a GPU where
            one works, and otherwise the CPU.
        backend: "reference" runs the plain NumPy or CuPy kernels, unfused.
        dtype: "float64" needs the reference backend, and "float16" a GPU. That and "bfloat16" are
            the type of the factors in products, and on a GPU of feature maps: parameters, and all
            arrays that go in or out, stay float32. "auto" is bfloat16 on a GPU that has it, float16
            on an older one, and float32 on a CPU.
        frozen_dtype: The numbers that a CPU multiplies in layers that are fixed or only predict.
            "auto" is the fastest type that the processor has, and "float32" on any other device.
            "float32" leaves those layers to `dtype`. Parameters, sums and all arrays stay float32.
        tf32: Whether a GPU may round the factors of float32 products to 11 bits, which is faster.
        cuda_graph: Whether a GPU replays each pass as a captured CUDA graph.
        input_grads: The inputs whose gradients `Session.backward` returns.
        seed: Decides the initial values and the dropout masks.
    """

    data: dict[str, _InputShape] = Field(default_factory=dict, kw_only=False)
    labels: tuple[str, ...] = ()
    initializers: dict[str, Initializer] = Field(default_factory=dict)
    default_initializer: Initializer = He()
    fixed_params: tuple[str, ...] = ()
    context: _Context | Annotated[tuple[_Context, ...], Field(min_length=1)] = "auto"
    backend: Literal["auto", "reference"] = "auto"
    dtype: Literal["float32", "float64", "bfloat16", "float16", "auto"] = "float32"
    frozen_dtype: FrozenDtype = "float32"
    tf32: bool = True
    cuda_graph: bool = False
    input_grads: tuple[str, ...] = ()
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        if repeated := [name for name, n in Counter([*self.data, *self.labels]).items() if n > 1]:
            raise ValueError(f"{repeated[0]!r} is named twice in data and labels")
        if len({shape[0] for shape in self.data.values()}) > 1:
            raise ValueError(f"every shape in data must start with one batch size: {self.data}")
        if unknown := [name for name in self.input_grads if name not in self.data]:
            raise ValueError(f"input_grads: {unknown[0]!r} is not in data, {list(self.data)}")
        if self.dtype == "float64" and self.backend != "reference":
            raise ValueError("dtype='float64' needs backend='reference'")
        if self.dtype not in ("float32", "float64") and self.backend != "auto":
            raise ValueError(f"dtype={self.dtype!r} needs backend='auto'")
        return self
