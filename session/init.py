"""Initializers: each gives the initial values of a parameter.

A plain function `(name, shape, rng) -> array` serves too.
"""

import math
from collections.abc import Callable
from typing import Annotated, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, PositiveFloat, Tag

from session.base.values import Value, by_form
from session.errors import ConfigError

__all__ = ["Constant", "He", "Initializer", "Normal", "Ones", "Uniform", "Xavier", "Zeros"]

_Shape: TypeAlias = tuple[int, ...]
_Floats: TypeAlias = NDArray[np.floating]
_Fan: TypeAlias = Literal["in", "out", "avg"]
_Distribution: TypeAlias = Literal["uniform", "normal"]


class Zeros(Value):
    """Every element is 0."""

    kind: Literal["zeros"] = "zeros"

    def __call__(self, name: str, shape: _Shape, rng: np.random.Generator) -> _Floats:
        return np.zeros(shape)


class Ones(Value):
    """Every element is 1."""

    kind: Literal["ones"] = "ones"

    def __call__(self, name: str, shape: _Shape, rng: np.random.Generator) -> _Floats:
        return np.ones(shape)


class Constant(Value):
    """Every element is `value`."""

    kind: Literal["constant"] = "constant"
    value: float = Field(kw_only=False)

    def __call__(self, name: str, shape: _Shape, rng: np.random.Generator) -> _Floats:
        return np.full(shape, self.value)


class Uniform(Value):
    """Uniform from `-scale` to `scale`."""

    kind: Literal["uniform"] = "uniform"
    scale: PositiveFloat = Field(default=0.07, kw_only=False)

    def __call__(self, name: str, shape: _Shape, rng: np.random.Generator) -> _Floats:
        return (2 * rng.random(shape, dtype=np.float32) - 1) * self.scale


class Normal(Value):
    """Normal, with mean 0 and standard deviation `std`."""

    kind: Literal["normal"] = "normal"
    std: PositiveFloat = Field(default=0.01, kw_only=False)

    def __call__(self, name: str, shape: _Shape, rng: np.random.Generator) -> _Floats:
        return rng.standard_normal(shape, dtype=np.float32) * self.std


class Xavier(Value):
    """MXNet's Xavier: `sqrt(magnitude / fan)` is the uniform bound, or the normal deviation.

    The defaults give Glorot's uniform initializer. Both fans include the kernel's area.
    """

    kind: Literal["xavier"] = "xavier"
    magnitude: PositiveFloat = Field(default=3.0, kw_only=False)
    distribution: _Distribution = "uniform"
    fan: _Fan = "avg"

    def __call__(self, name: str, shape: _Shape, rng: np.random.Generator) -> _Floats:
        spread = math.sqrt(self.magnitude / _fan(name, shape, self.fan))
        draw = Uniform(spread) if self.distribution == "uniform" else Normal(spread)
        return draw(name, shape, rng)


class He(Value):
    """Mean 0 and variance `2 / fan`, which keeps the scale of a signal through ReLU layers."""

    kind: Literal["he"] = "he"
    fan: _Fan = Field(default="in", kw_only=False)
    distribution: _Distribution = "normal"

    def __call__(self, name: str, shape: _Shape, rng: np.random.Generator) -> _Floats:
        magnitude = 2 if self.distribution == "normal" else 6  # a uniform's variance is bound² / 3
        return Xavier(magnitude, distribution=self.distribution, fan=self.fan)(name, shape, rng)


def _fan(name: str, shape: _Shape, which: _Fan) -> float:
    if len(shape) < 2:
        raise ConfigError(
            f"{name}: Xavier and He need a weight of two or more axes, but its shape is {shape}. "
            "Narrow the rule to weights, as in '*.weight'."
        )
    area = math.prod(shape[2:])
    fan_out, fan_in = shape[0] * area, shape[1] * area
    return {"in": fan_in, "out": fan_out, "avg": (fan_in + fan_out) / 2}[which]


Initializer: TypeAlias = Annotated[
    Annotated[
        Zeros | Ones | Constant | Uniform | Normal | Xavier | He,
        Field(discriminator="kind"),
        Tag("value"),
    ]
    | Annotated[Callable[[str, _Shape, np.random.Generator], ArrayLike], Tag("function")],
    by_form("an initializer, such as init.Constant(0.5), or a function (name, shape, rng)"),
]
