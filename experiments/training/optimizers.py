"""The optimizer and the schedule that a recipe describes."""

import math
import sys
from collections.abc import Collection, Mapping
from typing import Any

from experiments.settings.experiment import Experiment
from experiments.training.presets import method_of
from experiments.training.recipes import Recipe
from session import optim, schedules
from session.base.patterns import match_rules
from session.base.records import record
from session.graph.symbol import Graph
from zoo.structure.blocks import parameters_by_block

FEI_STEPS = (100, 200, 300)
_FEI_FACTOR = 0.75
_WARMUP_SHARE = 0.25


@record
class FallingRate:
    """MXNet drops an epoch's short last batch. Ours does not move `schedule`, so the two agree."""

    schedule: schedules.Factor
    updates_an_epoch: int
    whole_updates: int

    def __call__(self, step: int) -> float:
        epochs, within = divmod(step, self.updates_an_epoch)
        return self.schedule(epochs * self.whole_updates + min(within, self.whole_updates - 1))


def make_optimizer(
    experiment: Experiment, recipe: Recipe, graph: Graph, head: Collection[str], samples: int
) -> optim.Optimizer:
    """For a training set of that many samples. Only parameters with the role of weight decay."""
    scales = rate_scales(recipe.lr_scale, recipe.layer_decay, graph, head)
    groups = {
        name: optim.Group(scales.get(name, 1), weight_decay=None if use.role == "weight" else 0)
        for name, use in graph.parameters.items()
        if not use.is_statistic
    }
    shared: dict[str, Any] = {
        "lr": _schedule(experiment, recipe, samples),
        "weight_decay": recipe.weight_decay,
        "clip_norm": recipe.clip_norm or None,
        "groups": groups,
    }
    if recipe.optimizer == "sgd":
        nesterov = method_of(experiment).nesterov and recipe.momentum > 0
        return optim.SGD(**shared, momentum=recipe.momentum, nesterov=nesterov)
    kind = optim.Adam if recipe.optimizer == "adam" else optim.AdamW
    return kind(**shared, beta1=recipe.momentum)


def rate_scales(
    factors: Mapping[str, float], layer_decay: float, graph: Graph, head: Collection[str]
) -> dict[str, float]:
    """The factor of each parameter that `--layer-decay` or a rule of `--lr-scale` reaches."""
    rules = {rule: factor for rule, factor in factors.items() if rule != "head"}
    if "head" in factors:
        rules = dict.fromkeys(head, factors["head"]) | rules
    chosen = match_rules("--lr-scale", rules, graph.parameters)
    scales = {name: rules[rule] for name, rule in chosen.items()}
    if layer_decay != 1:
        for depth, block in enumerate(reversed(parameters_by_block(graph, "--layer-decay")), 1):
            scales |= {name: scales.get(name, 1) * layer_decay**depth for name in block}
    return scales


def _schedule(experiment: Experiment, recipe: Recipe, samples: int) -> schedules.Schedule:
    size = recipe.batch_size * experiment.accumulate
    updates_an_epoch = math.ceil(samples / size)
    if experiment.lr_factor and experiment.lr_factor != 1:
        epoch_size = (experiment.num_examples or samples) // size
        every = max(int(min(epoch_size * (experiment.lr_factor_epoch or 1), sys.maxsize)), 1)
        factor = schedules.Factor(recipe.lr, step=every, factor=experiment.lr_factor)
        return FallingRate(factor, updates_an_epoch, max(samples // size, 1))
    if recipe.schedule == "constant":
        return recipe.lr
    if recipe.schedule == "fei":
        return schedules.MultiFactor(recipe.lr, steps=FEI_STEPS, factor=_FEI_FACTOR)
    # The body gets a warm-up of its own when it is freed, as its optimizer state is new.
    head_updates = experiment.head_epochs * updates_an_epoch
    of_head = _rise_and_fall(recipe, head_updates)
    of_all = _rise_and_fall(recipe, recipe.epochs * updates_an_epoch - head_updates)
    return lambda step: of_head(step) if step < head_updates else of_all(step - head_updates)


def _rise_and_fall(recipe: Recipe, updates: int) -> schedules.Warmup:
    """It reaches 0 just after the last update, so that none is wasted."""
    top = max(round(_WARMUP_SHARE * updates), 1)
    total = max(updates, top) + 1
    if recipe.schedule == "linear":
        return schedules.Warmup(schedules.Poly(recipe.lr, total_steps=total, power=1), steps=top)
    return schedules.Warmup(schedules.Cosine(recipe.lr, total_steps=total), steps=top)
