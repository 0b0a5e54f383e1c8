"""Optimizers. They are settings only: the `Session` keeps their state, by parameter name.

In the equations `g` is the gradient of the mean loss and `w` the parameter.
"""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from session.base.values import Value
from session.schedules import Schedule

__all__ = ["SGD", "Adam", "AdamW", "Group", "Optimizer"]

_Fraction: TypeAlias = Annotated[float, Field(ge=0, lt=1)]


class Group(Value):
    """How the parameters that a name rule picks differ from the rest.

    `lr_scale` multiplies their rate, and `weight_decay` replaces the optimizer's.
    """

    lr_scale: NonNegativeFloat = Field(default=1.0, kw_only=False)
    weight_decay: NonNegativeFloat | None = None


class _Optimizer(Value):
    """The settings that all optimizers share.

    `clip_norm` scales all gradients together so that their joint L2 norm is at most that;
    `clip_value` then limits each element. A parameter belongs to one of `groups` at most: the one
    with its exact name, or else the first whose glob matches.
    """

    lr: Schedule = Field(kw_only=False)
    weight_decay: NonNegativeFloat = 0.0
    clip_value: PositiveFloat | None = None
    clip_norm: PositiveFloat | None = None
    groups: dict[str, Group] = Field(default_factory=dict)


class SGD(_Optimizer):
    """MXNet's SGD: `u = lr * (g + weight_decay * w)`, `m = momentum * m - u`, `w += m`.

    With `nesterov`, the last step is `w += momentum * m - u`.
    """

    kind: Literal["sgd"] = "sgd"
    momentum: _Fraction = 0.0
    nesterov: bool = False

    @model_validator(mode="after")
    def _check_nesterov(self) -> Self:
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs a momentum above 0")
        return self


class _Adaptive(_Optimizer):
    lr: Schedule = Field(default=0.001, kw_only=False)
    beta1: _Fraction = 0.9
    beta2: _Fraction = 0.999
    epsilon: PositiveFloat = 1e-8


class Adam(_Adaptive):
    """MXNet's Adam. `m` and `v` are running means of `g + weight_decay * w` and of its square.

    Update `t` is `w -= lr * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + epsilon)`, where
    `t` counts from 1 for each parameter.
    """

    kind: Literal["adam"] = "adam"


class AdamW(_Adaptive):
    """Adam on `g` alone, with the decay kept apart: `w -= lr * weight_decay * w`."""

    kind: Literal["adamw"] = "adamw"
    weight_decay: NonNegativeFloat = 0.01


Optimizer: TypeAlias = Annotated[SGD | Adam | AdamW, Field(discriminator="kind")]
