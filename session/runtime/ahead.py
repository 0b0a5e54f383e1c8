"""Training steps for which the host does not wait, on a device that judges its own outputs."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace

from session.backends.base import FiniteCheck, Memory
from session.base.records import record
from session.errors import DivergenceError
from session.graph.op import Term
from session.runtime.passes import Passes
from session.runtime.updates import Updater

#: Far more than the host can be ahead of its news from the device.
_STEPS_KEPT = 64


@record
class _Started:
    """A batch whose outputs have the check ids from `first` on, and the counts from before it."""

    first: int
    outputs: tuple[str, ...]
    updater: Updater


class LateDivergenceError(DivergenceError):
    """The host had started `later` more batches when it heard of the one that diverged."""

    later = 0


def divergence(output: str, step: int, what: str) -> str:
    return (
        f"{output} holds NaN or infinity after {step} updates, so {what} changed nothing. Start "
        "again from good weights with a lower learning rate or clip_norm, and check the scale of "
        "the inputs."
    )


class RunAhead:
    """The device stops changing anything at the first batch whose outputs are not finite. When the
    host hears of it, the engine's counts go back to that batch too.
    """

    def __init__(self, check: FiniteCheck) -> None:
        self.check = check
        self._started: deque[_Started] = deque(maxlen=_STEPS_KEPT)

    def watch(self, memory: Memory, outputs: Mapping[str, Term], updater: Updater) -> None:
        """Has the device check the outputs of the forward pass that was just started."""
        last = self._started[-1] if self._started else None
        first = last.first + len(last.outputs) if last else 1
        self._started.append(_Started(first, tuple(outputs), replace(updater)))
        for check_id, term in enumerate(outputs.values(), first):
            self.check.require_finite(memory, term, check_id)

    def listen(self, updater: Updater, passes: Passes, *, wait: bool) -> None:
        """Raises if a step has diverged. Without `wait`, the last few may not have been heard."""
        check_id = self.check.take_failure(wait=wait) if self._started else None
        if check_id is None:
            if wait:
                self._started.clear()
            return
        broken = next(each for each in reversed(self._started) if each.first <= check_id)
        output, before = broken.outputs[check_id - broken.first], broken.updater
        error = LateDivergenceError(divergence(output, before.step, "that batch and any after it"))
        error.later = sum(each.first > check_id for each in self._started)
        self._started.clear()
        updater.step, updater.last_lr = before.step, before.last_lr
        updater.updates = before.updates if updater.kind == before.kind else {}
        passes.end_step()
        raise error
