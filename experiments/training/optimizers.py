"""The optimizer and the schedule that a recipe describes."""

import math
from collections.abc import Callable, Collection, Mapping

from experiments.training.recipes import Recipe
from session import optim, schedules
from session.base.patterns import match_rules
from session.graph.symbol import Graph

FEI_STEPS = (100, 200, 300)
_FEI_FACTOR = 0.75
_WARMUP_SHARE = 0.25


def make_optimizer(
    recipe: Recipe,
    graph: Graph,
    head: Collection[str],
    updates_an_epoch: int,
    head_epochs: int,
    *,
    falling: schedules.Schedule | None = None,
    nesterov: bool = True,
) -> optim.Optimizer:
    """`falling` takes the place of the recipe's schedule."""
    head_updates = head_epochs * updates_an_epoch
    schedule = _schedule(recipe, head_updates, recipe.epochs * updates_an_epoch - head_updates)
    scales = rate_scales(recipe.lr_scale, graph, head)
    groups = {
        name: optim.Group(scales.get(name, 1), weight_decay=None if use.role == "weight" else 0)
        for name, use in graph.parameters.items()
        if not use.is_statistic
    }
    shared = {
        "lr": falling or schedule,
        "weight_decay": recipe.weight_decay,
        "clip_norm": recipe.clip_norm or None,
        "groups": groups,
    }
    if recipe.optimizer == "sgd":
        momentum = {"momentum": recipe.momentum, "nesterov": nesterov and recipe.momentum > 0}
        return optim.SGD.model_validate(shared | momentum)
    kind = optim.Adam if recipe.optimizer == "adam" else optim.AdamW
    return kind.model_validate(shared | {"beta1": recipe.momentum})


def rate_scales(
    factors: Mapping[str, float], graph: Graph, head: Collection[str]
) -> dict[str, float]:
    """The factor of each parameter that a rule of `--lr-scale` picks."""
    rules = {rule: factor for rule, factor in factors.items() if rule != "head"}
    if "head" in factors:
        rules = dict.fromkeys(head, factors["head"]) | rules
    chosen = match_rules("--lr-scale", rules, graph.parameters)
    return {name: rules[rule] for name, rule in chosen.items()}


def _schedule(recipe: Recipe, head_updates: int, later_updates: int) -> schedules.Schedule:
    if recipe.schedule == "constant":
        return recipe.lr
    if recipe.schedule == "fei":
        return schedules.MultiFactor(recipe.lr, steps=FEI_STEPS, factor=_FEI_FACTOR)
    fall: Callable[[float], float] = _straight if recipe.schedule == "linear" else _half_cosine

    def rate(step: int) -> float:
        # The body gets a warm-up of its own when it is freed, as its optimizer state is new.
        if step < head_updates:
            return recipe.lr * _height(step, head_updates, fall)
        return recipe.lr * _height(step - head_updates, later_updates, fall)

    return rate


def _height(step: int, updates: int, fall: Callable[[float], float]) -> float:
    """Rises to 1, and falls to reach 0 just after the last update, so that none is wasted."""
    top = max(round(_WARMUP_SHARE * updates), 1)
    if step < top:
        return (step + 1) / top
    return fall(min((step + 1 - top) / max(updates + 1 - top, 1), 1))


def _straight(progress: float) -> float:
    return 1 - progress


def _half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
