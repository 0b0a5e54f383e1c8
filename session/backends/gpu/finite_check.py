"""Divergence and metrics, judged on the device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.backends.base import ClassCounts, Counting, FiniteCheck, Memory
from session.backends.gpu.device import Device
from session.backends.gpu.launch import Launch
from session.backends.gpu.numbers import stored
from session.backends.gpu.plans.vectors import loss_settings
from session.backends.gpu.sources import Module
from session.backends.gpu.staging import Mirror, Staging
from session.compiler.layout import OWN_TYPE, Array, NumberType
from session.graph.op import Term
from session.graph.ops.loss import SoftmaxOutput


def flagging(flag: Array, mark: int, values: Array, number_type: NumberType = OWN_TYPE) -> Launch:
    """The launch that sets `flag` to `mark`, if it is still 0 and a value is not finite."""
    arguments = {"halted": flag, "check_id": mark, "values": values, "size": values.size}
    return Launch.each(values.size, Module("guard", number_type), "halt_unless_finite", **arguments)


def flagging_term(flag: Array, mark: int, memory: Memory, term: Term) -> Launch:
    return flagging(flag, mark, stored(memory, term), memory.program.places[term].number_type)


class GpuFiniteCheck(FiniteCheck):
    def __init__(self, device: Device) -> None:
        self.device, self.staging = device, Staging(device)
        self._failed = Mirror(device, 1, np.int32)
        #: The flag of `halt_unless_finite`.
        self.halted = self._failed.on_device

    def require_finite(self, memory: Memory, term: Term, check_id: int) -> None:
        with self.device.active():
            flagging_term(self.halted, check_id, memory, term).run(self.device)

    def take_failure(self, *, wait: bool) -> int | None:
        if not (check_id := int(self._failed.read(wait=wait)[0])):
            return None
        self._failed.clear()
        return check_id

    def start_counting(self, loss: SoftmaxOutput, classes: int, *, confusion: bool) -> Counting:
        return _GpuCounting(self, loss, classes, confusion)


class _GpuCounting(Counting):
    def __init__(
        self, finite_check: GpuFiniteCheck, loss: SoftmaxOutput, classes: int, confusion: bool
    ) -> None:
        self._device, self._staging = finite_check.device, finite_check.staging
        self._classes = classes
        # The fields of `ClassCounts`, one after another.
        self._totals = Mirror(self._device, 3 + classes * (3 + classes * confusion), np.float64)
        self._arguments = loss_settings(loss, classes) | {"with_confusion": confusion}
        self._arguments |= {"totals": self._totals.on_device, "halted": finite_check.halted}
        if (weights := self._arguments["class_weights"]) is not None:
            with self._device.active():
                self._arguments["class_weights"] = self._device.xp.asarray(weights)

    def add(self, memory: Memory, probabilities: Term, labels: NDArray[Any]) -> None:
        with self._device.active(), self._staging.sent("labels", labels, np.float32) as sent:
            batch = {"probabilities": memory.flat(probabilities), "labels": sent}
            arguments = self._arguments | batch | {"samples": len(labels)}
            Launch.each(len(labels), Module("loss"), "count_classes", **arguments).run(self._device)

    def read(self, *, wait: bool) -> ClassCounts:
        totals = self._totals.read(wait=wait)
        samples, nll, loss = totals[:3].tolist()
        table = totals[3:].reshape(-1, self._classes)
        return ClassCounts(samples, nll, loss, table[0], table[1], table[2], table[3:])
