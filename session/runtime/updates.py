"""From an optimizer's settings to the replicas' update, and the counts that go with it."""

import itertools
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

from session.base.arrays import Array
from session.base.patterns import match_rules
from session.errors import ConfigError
from session.graph.ops.update import AdamRule, SgdRule, UpdateRule
from session.optim import SGD, Adam, AdamW, Group, Optimizer
from session.runtime.binding import Binding
from session.runtime.replicas import Replicas
from session.schedules import rate_at

logger = logging.getLogger(__name__)

_NO_GROUP = Group()


def rule_of(optimizer: Optimizer) -> UpdateRule:
    if isinstance(optimizer, SGD):
        return SgdRule(optimizer.momentum, optimizer.nesterov, optimizer.clip_value)
    if isinstance(optimizer, Adam | AdamW):
        betas, decoupled = (optimizer.beta1, optimizer.beta2), isinstance(optimizer, AdamW)
        return AdamRule(*betas, optimizer.epsilon, optimizer.clip_value, decoupled)
    raise ConfigError(f"{optimizer!r:.80} is not an optimizer. Give one such as optim.SGD(0.1).")


@dataclass
class Updater:
    """Outlives any one replica. `updates` counts each parameter's since its state was zero."""

    step: int = 0
    last_lr: float = 0.0
    kind: str | None = None
    updates: dict[str, int] = field(default_factory=dict)
    _matched: tuple[tuple[str, ...], dict[str, str]] = field(default_factory=lambda: ((), {}))

    def check(self, optimizer: Optimizer, binding: Binding) -> float:
        """The rate of the next update, if nothing in `optimizer` stands in its way."""
        rule_of(optimizer)
        # Matching is too slow for every step. Groups may name fixed parameters, to be freed later.
        if (rules := tuple(optimizer.groups)) != self._matched[0]:
            learnable = [
                name for name in binding.parameter_shapes if name not in binding.statistics
            ]
            self._matched = rules, match_rules("groups", rules, learnable)
        lr = rate_at(optimizer.lr, self.step)
        if not (isinstance(lr, Real) and 0 <= lr < math.inf):
            raise ConfigError(
                f"lr: the schedule gave {lr!r} for step {self.step}, but a rate is a finite number "
                "of 0 or more."
            )
        return float(lr)

    def apply(self, optimizer: Optimizer, lr: float, replicas: Replicas, samples: int) -> None:
        """One update from the gradient summed over `samples`, at the rate that `check` gave."""
        rule = rule_of(optimizer)
        if (kind := "/".join([optimizer.kind, *rule.slots])) != self.kind:
            replicas.write_state({})
            self.kind, self.updates = kind, {}
            if lr and not replicas.trainable:
                logger.warning("No parameter is trainable, so updates change no weight.")
        updates = {name: self.updates.get(name, 0) + 1 for name in replicas.trainable}
        traits = zip(map(self._matched[1].get, updates), updates.values(), strict=True)
        rates = [
            (len(list(alike)), *_rates(optimizer, lr, *trait))
            for trait, alike in itertools.groupby(traits)
        ]
        replicas.sum_gradients()
        for replica in replicas.local:
            replica.update(rule, rates, scale=1 / samples, clip_norm=optimizer.clip_norm)
        self.step, self.last_lr, self.updates = self.step + 1, lr, updates

    def restore(self, replicas: Replicas, slots: Mapping[str, dict[str, Array]]) -> None:
        """Gives `replicas` the state of the parameters that they train, and forgets the rest."""
        self.updates = {n: self.updates[n] for n in replicas.trainable if n in self.updates}
        replicas.write_state(slots)


def _rates(optimizer: Optimizer, lr: float, rule: str | None, count: int) -> tuple[float, float]:
    """The rate and the decay of parameters that match a rule of `groups`, or none."""
    group = _NO_GROUP if rule is None else optimizer.groups[rule]
    lr *= group.lr_scale
    decay = optimizer.weight_decay if group.weight_decay is None else group.weight_decay
    if isinstance(optimizer, SGD):
        return lr, decay
    correction = math.sqrt(1 - optimizer.beta2**count) / (1 - optimizer.beta1**count)
    return lr * correction, lr * decay if isinstance(optimizer, AdamW) else decay
