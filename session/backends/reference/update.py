"""Optimizer steps. The equations are in `session.graph.ops.update`."""

from collections.abc import Sequence

from session.backends.base import Segment
from session.backends.reference.registry import ArrayModule
from session.compiler.layout import Array
from session.graph.ops.update import AdamRule, SgdRule, UpdateRule


def _clipped(xp: ArrayModule, rule: UpdateRule, gradient: Array) -> Array:
    return gradient if rule.clip is None else xp.clip(gradient, -rule.clip, rule.clip)


def sgd(
    xp: ArrayModule, rule: SgdRule, at: Segment, weight: Array, mean: Array, state: Sequence[Array]
) -> None:
    descent = at.lr * (_clipped(xp, rule, mean) + at.decay * weight)
    if not state:
        weight -= descent
        return
    (velocity,) = state
    velocity[...] = rule.momentum * velocity - descent
    weight += rule.momentum * velocity - descent if rule.nesterov else velocity


def adam(
    xp: ArrayModule, rule: AdamRule, at: Segment, weight: Array, mean: Array, state: Sequence[Array]
) -> None:
    first, second = state
    gradient = _clipped(xp, rule, mean if rule.decoupled else mean + at.decay * weight)
    first[...] = rule.beta1 * first + (1 - rule.beta1) * gradient
    second[...] = rule.beta2 * second + (1 - rule.beta2) * gradient * gradient
    if rule.decoupled:
        weight -= at.decay * weight
    weight -= at.lr * first / (xp.sqrt(second) + rule.epsilon)
