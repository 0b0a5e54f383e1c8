"""Training steps for which the host does not wait, on a device that judges its own outputs."""

from collections import deque
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from session.backends.base import FiniteCheck
from session.base.arrays import Batch
from session.errors import DivergenceError
from session.metrics.meter import Meter
from session.parallel.sharding import own_part
from session.runtime.updates import Updater

if TYPE_CHECKING:
    from session.models.session import Session

#: Far more than the host can be ahead of its news from the device.
_STEPS_KEPT = 64


@dataclass(frozen=True)
class _Started:
    """A batch whose outputs have the check ids from `first` on, and the counts from before it."""

    first: int
    outputs: tuple[str, ...]
    updater: Updater


class LateDivergenceError(DivergenceError):
    """The host had started `later` more batches when it heard of the one that diverged."""

    later = 0


class RunAhead:
    """The device stops changing anything at the first batch whose outputs are not finite. When the
    host hears of it, the session's counts go back to that batch too.
    """

    def __init__(self) -> None:
        self._started: deque[_Started] = deque(maxlen=_STEPS_KEPT)

    def learn(
        self, session: "Session", batch: Batch, meter: Meter | None, adds: bool
    ) -> int | None:
        """Starts both passes and gives the number of samples, unless the host needs the outputs.

        Replicas need them, to agree on whether to go on.
        """
        binding, finite_check = session._binding, session._replica.finite_check
        if finite_check is None or session._replicas.count > 1 or binding.config.input_grads:
            return None
        groups = meter._by_classifier(binding.outputs, binding.objectives) if meter else {}
        if groups is None:
            return None
        self._listen(session, finite_check, wait=False)
        part, names = own_part(batch, session._check_to_train, session._ranks), binding.outputs
        memory = session._passes.start_forward(part.inputs, names, session.step)
        terms = dict(zip(names, memory.program.outputs, strict=True))
        last = self._started[-1] if self._started else None
        first = last.first + len(last.outputs) if last else 1
        self._started.append(_Started(first, tuple(terms), replace(session._updater)))
        for check_id, term in enumerate(terms.values(), first):
            finite_check.require_finite(memory, term, check_id)
        for name, keys in groups.items():
            assert meter is not None
            objective, term = binding.objectives[name], terms[name]
            counting = meter._counting(finite_check, objective, term.shape[1], keys)
            counting.add(memory, term, part.inputs[objective.label])
        session._passes.accept(part.total)
        session._backward(accumulate=adds)
        return part.total

    def settle(self, session: "Session") -> None:
        """Waits for the steps that were started, and raises if one of them diverged."""
        if self._started and (finite_check := session._replica.finite_check):
            self._listen(session, finite_check, wait=True)
            self._started.clear()

    def _listen(self, session: "Session", finite_check: FiniteCheck, *, wait: bool) -> None:
        if (check_id := finite_check.take_failure(wait=wait)) is None:
            return
        broken = next(each for each in reversed(self._started) if each.first <= check_id)
        later = sum(each.first > check_id for each in self._started)
        self._started.clear()
        updater, before = session._updater, broken.updater
        updater.step, updater.last_lr = before.step, before.last_lr
        updater.updates = before.updates if updater.kind == before.kind else {}
        session._passes.end_step()
        error = LateDivergenceError(
            f"{broken.outputs[check_id - broken.first]} holds NaN or infinity after {before.step} "
            "updates, so that batch and any after it changed nothing. Start again from good "
            "weights with a lower learning rate or clip_norm, and check the scale of the inputs."
        )
        error.later = later
        raise error
