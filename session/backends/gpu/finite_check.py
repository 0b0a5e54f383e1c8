"""Divergence and metrics, judged on the card."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.backends.base import Counting, Lookout, Memory
from session.backends.counts import ClassCounts
from session.backends.gpu.device import Card
from session.backends.gpu.executable import stored
from session.backends.gpu.launch import Launch
from session.backends.gpu.plans import loss_settings
from session.backends.gpu.sources import Module
from session.backends.gpu.staging import Mirror, Staging
from session.graph.op import Term
from session.graph.ops.loss import SoftmaxOutput


class GpuLookout(Lookout):
    def __init__(self, card: Card) -> None:
        self.card, self.staging = card, Staging(card)
        self._alarm = Mirror(card, 1, np.int32)
        #: The flag of `halt_unless_finite`.
        self.halted = self._alarm.on_card

    def require_finite(self, memory: Memory, term: Term, ticket: int) -> None:
        with self.card.active():
            values, size = stored(memory, term), math.prod(term.shape)
            module = Module("guard", bfloat16=values.dtype != np.float32)
            arguments = {"halted": self.halted, "ticket": ticket, "values": values, "size": size}
            Launch.each(size, module, "halt_unless_finite", **arguments).bind(self.card)()

    def take_alarm(self, *, wait: bool) -> int | None:
        if not (ticket := int(self._alarm.read(wait=wait)[0])):
            return None
        self._alarm.clear()
        return ticket

    def start_counting(self, loss: SoftmaxOutput, classes: int, *, confusion: bool) -> Counting:
        return _GpuCounting(self, loss, classes, confusion)


class _GpuCounting(Counting):
    def __init__(
        self, lookout: GpuLookout, loss: SoftmaxOutput, classes: int, confusion: bool
    ) -> None:
        self._card, self._staging, self._classes = lookout.card, lookout.staging, classes
        self._totals = Mirror(self._card, ClassCounts.size(classes, confusion), np.float64)
        self._arguments = loss_settings(loss, classes) | {"with_confusion": confusion}
        self._arguments |= {"totals": self._totals.on_card, "halted": lookout.halted}
        if (weights := self._arguments["class_weights"]) is not None:
            with self._card.active():
                self._arguments["class_weights"] = self._card.xp.asarray(weights)

    def add(self, memory: Memory, probabilities: Term, labels: NDArray[Any]) -> None:
        with self._card.active(), self._staging.sent("labels", labels, np.float32) as sent:
            batch = {"probabilities": memory.flat(probabilities), "labels": sent}
            arguments = self._arguments | batch | {"samples": len(labels)}
            Launch.each(len(labels), Module("loss"), "count_classes", **arguments).bind(
                self._card
            )()

    def read(self, *, wait: bool) -> ClassCounts:
        return ClassCounts.of(self._totals.read(wait=wait), self._classes)
