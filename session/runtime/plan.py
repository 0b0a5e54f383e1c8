"""What a session will do, known before it does any of it."""

import logging
import math
from dataclasses import dataclass

from session.backends.host_memory import memory_limit
from session.graph.op import Shape, Variable
from session.optim import Optimizer
from session.runtime.engine import Engine
from session.runtime.replica import PlannedKernel
from session.runtime.updates import rule_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlannedLayer:
    """A node of the network, with the shape of its output at the configured batch size."""

    name: str
    kind: str
    shape: Shape


@dataclass(frozen=True)
class PlannedParameter:
    """`source` is the initializer or the file that the values came from.

    `fixed` says that training leaves it alone; a running statistic that adapts is not fixed.
    """

    name: str
    shape: Shape
    role: str
    layer: str
    source: str
    fixed: bool


@dataclass(frozen=True, repr=False)
class Plan:
    """One training step at the configured batch size; without a loss, one of inference.

    `device` says where it runs: "cpu", or a device with its precision.
    """

    layers: tuple[PlannedLayer, ...]
    parameters: tuple[PlannedParameter, ...]
    kernels: tuple[PlannedKernel, ...]
    flops: int
    peak_bytes: int
    device: str

    def __repr__(self) -> str:
        values = sum(math.prod(parameter.shape) for parameter in self.parameters)
        fixed = sum(parameter.fixed for parameter in self.parameters)
        return (
            f"<Plan: {len(self.parameters)} parameters ({fixed} fixed) with {values:,} values, "
            f"{len(self.kernels)} kernels, {self.flops:,} FLOPs, {self.peak_bytes / 1e6:,.1f} MB>"
        )

    def __str__(self) -> str:
        rows = [
            (p.name, "x".join(map(str, p.shape)), "fixed" if p.fixed else "", p.source)
            for p in self.parameters
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, repr(self).strip("<>")])


def make_plan(engine: Engine, optimizer: Optimizer | None) -> Plan:
    binding, replica, slots = engine.binding, engine.replicas.first, 0
    if optimizer is not None:
        engine.updater.check(optimizer, binding)
        slots = len(rule_of(optimizer).slots)
    graph, shapes = binding.graph, binding.shapes
    training = bool(binding.objectives)
    inputs = {name: shapes[name] for name in (*graph.inputs, *graph.labels)}
    step = replica.describe(inputs, training=training, state_slots=slots if training else 0)
    if replica.device.startswith("cpu") and step.peak_bytes > (limit := memory_limit()):
        logger.warning(
            "A step needs %.1f GB of memory, and this machine has %.1f GB. Use smaller images or a "
            "smaller batch.",
            *(step.peak_bytes / 1e9, limit / 1e9),
        )
    changing = set(engine.changing)
    return Plan(
        layers=tuple(
            PlannedLayer(node.name, node.op.kind, shapes[node.name])
            for node in graph.nodes
            if not isinstance(node.op, Variable)
        ),
        parameters=tuple(
            PlannedParameter(
                name,
                shapes[name],
                use.slot or use.role,
                use.layer.name,
                engine.sources[name],
                name not in changing,
            )
            for name, use in graph.parameters.items()
        ),
        kernels=step.kernels,
        flops=sum(kernel.flops for kernel in step.kernels),
        peak_bytes=step.peak_bytes,
        device=replica.device,
    )
