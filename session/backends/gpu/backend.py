"""The backends on a device: the fast one, and the reference kernels on CuPy."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from session.backends.base import AllGather, Backend, Executable, Memory, Update, rule_settings
from session.backends.gather import Gather, Pixels, Stock
from session.backends.gpu.device import AMPERE, Device
from session.backends.gpu.executable import GpuExecutable
from session.backends.gpu.finite_check import GpuFiniteCheck
from session.backends.gpu.launch import MOST_ELEMENTS, THREADS, Launch
from session.backends.gpu.loss_scale import MOST_SKIPPED, LossScale
from session.backends.gpu.nccl import nccl_sum
from session.backends.gpu.numbers import HALVES, Precision, half_terms, stored
from session.backends.gpu.plans.maps import map_sizes
from session.backends.gpu.sources import UPDATE, Module
from session.backends.gpu.staging import Staging
from session.backends.reference.backend import ReferenceBackend
from session.compiler.layout import CHANNELS_LAST, OWN_TYPE, ROW_ORDER, Array, Layout, NumberType
from session.compiler.program import Program
from session.graph.op import Given, Shape, Term

_PRECISIONS = {
    "float32": "float32",
    "tf32": "float32 with TF32 products",
    "bfloat16": "bfloat16 with float32 weights",
    "float16": "float16 with float32 weights and loss scaling",
}


class GpuReferenceBackend(ReferenceBackend):
    def __init__(self, device: Device, dtype: str) -> None:
        super().__init__(dtype, device.xp)
        self.device, self.description = device, f"{device} in {dtype}"

    def active(self) -> AbstractContextManager[object]:
        return self.device.active()


class GpuBackend(Backend):
    """Parameters, gradients and the optimizer's state are float32 at every `precision`."""

    name = "gpu"
    dtype = np.dtype(np.float32)
    fuses = True
    fuses_into_kernels = False
    map_layout = CHANNELS_LAST
    finite_check: GpuFiniteCheck

    def __init__(self, device: Device, precision: Precision, *, captures: bool = False) -> None:
        self.device, self.precision, self._captures = device, precision, captures
        self.description = f"{device} in {_PRECISIONS[precision]}"
        self._staging = Staging(device)
        self._stocks: WeakKeyDictionary[Stock, Array] = WeakKeyDictionary()
        self.finite_check = GpuFiniteCheck(device)
        self._half = HALVES.get(precision, OWN_TYPE)
        self.scales_loss = precision == "float16"
        self.loss_scale = LossScale(device, self.finite_check.halted) if self.scales_loss else None

    def active(self) -> AbstractContextManager[object]:
        return self.device.active()

    def filter_layout(self, shape: Shape, groups: int) -> Layout:
        return CHANNELS_LAST if len(shape) == 4 else ROW_ORDER

    def number_types(
        self, layouts: Mapping[Term, Layout], readers: Mapping[Term, Sequence[Term]]
    ) -> Mapping[Term, NumberType]:
        return dict.fromkeys(half_terms(layouts, readers), self._half)

    def zeros(self, size: int) -> Array:
        return self.device.xp.zeros(size, np.float32)

    def to_device(self, values: NDArray[Any]) -> Array:
        return self.device.xp.asarray(np.asarray(values, np.float32, order="C"))

    def to_host(self, values: Array) -> NDArray[Any]:
        return np.asarray(values.get(order="C"))

    def write_input(
        self, memory: Memory, term: Term, values: NDArray[Any] | Gather | Pixels
    ) -> None:
        if math.prod(term.shape) > MOST_ELEMENTS:
            super().write_input(memory, term, values)
            return
        target = stored(memory, term)
        module = Module("layout", writes=memory.program.places[term].number_type)
        if isinstance(values, np.ndarray) and values.dtype == np.uint8 and values.ndim == 4:
            values = Pixels.as_they_are(values)
        if isinstance(values, Gather):
            self._gather(module, target, term, values)
        elif isinstance(values, Pixels):
            self._widen(module, target, term, values)
        else:
            with self._staging.sent(_name(term), values, np.float32) as sent:
                arguments = {"y": target, "x": sent, **map_sizes(term.shape)}
                Launch.each(target.size, module, "to_channels_last", **arguments).run(self.device)

    def _widen(self, module: Module, target: Array, term: Term, batch: Pixels) -> None:
        colours = np.stack([batch.gains, batch.offsets])
        with (
            self._staging.sent(_name(term), batch.images, np.uint8) as images,
            self._staging.sent((_name(term), "colours"), colours, np.float32) as colours,
        ):
            arguments = {"y": target, "x": images, "colours": colours, **map_sizes(term.shape)}
            Launch.each(target.size, module, "widen_pixels", **arguments).run(self.device)

    def _gather(self, module: Module, target: Array, term: Term, batch: Gather) -> None:
        images = batch.stock.images
        if batch.stock not in self._stocks:
            self._stocks[batch.stock] = self.device.xp.asarray(np.ascontiguousarray(images))
        sizes = {"size": math.prod(batch.shape)}
        for axis, name in enumerate(("channels", "height", "width"), 1):
            sizes |= {name: batch.shape[axis], f"stored_{name}": images.shape[axis]}
        picks = np.column_stack([batch.samples, batch.rows, batch.columns])
        colours = np.stack([batch.sources, batch.gains, batch.offsets])
        with (
            self._staging.sent((_name(term), "picks"), picks, np.int32) as picks,
            self._staging.sent((_name(term), "colours"), colours, np.float32) as colours,
        ):
            arrays = {"images": self._stocks[batch.stock], "picks": picks, "colours": colours}
            launch = Launch.each(
                sizes["size"], module, "gather_images", y=target, **arrays, **sizes
            )
            launch.run(self.device)

    def prepare(self, program: Program) -> Executable:
        # In half precision, products of matrices are still float32, and they follow this too.
        tf32 = self.precision != "float32" and self.device.capability >= AMPERE
        shared = self.device, self.finite_check.halted, self.loss_scale
        return GpuExecutable(program, *shared, half=self._half, tf32=tf32, captures=self._captures)

    def _shrink(self, gradients: Array, limit: float, overflows: Array | None) -> Array:
        """The factor that brings the norm down to `limit`, left on the device."""
        xp = self.device.xp
        partials, shrink = xp.empty(THREADS, np.float64), xp.empty(1, np.float32)
        arguments = {"partials": partials, "values": gradients, "size": gradients.size}
        Launch(UPDATE, "sum_squares", (THREADS,), (THREADS,), arguments).run(self.device)
        arguments = {"shrink": shrink, "overflows": overflows, "partials": partials, "limit": limit}
        Launch.each(THREADS, UPDATE, "shrink_to_norm", **arguments).run(self.device)
        return shrink

    def update(self, step: Update) -> None:
        if not step.segments:
            return
        arguments = rule_settings(step.rule)
        arguments |= dict(zip(("firsts", "seconds"), step.state, strict=False))
        # In float32, 1 - 0.999 would keep only four digits.
        arguments |= {f"{n}_rest": 1 - arguments[f"{n}_momentum"] for n in ("first", "second")}
        arguments |= {"weights": step.weights, "gradients": step.gradients, "scale": step.scale}
        arguments |= {"halted": self.finite_check.halted, "count": len(step.segments)}
        # Overflow is judged on the sum over all replicas, so that all skip the same updates.
        overflows = self.loss_scale.overflows if self.loss_scale else None
        arguments |= {"overflows": overflows, "most_skipped": MOST_SKIPPED}
        if step.clip_norm is not None or self.loss_scale:
            limit = math.inf if step.clip_norm is None else step.clip_norm / step.scale
            arguments["shrink"] = self._shrink(step.gradients, limit, overflows)
        table = np.array([(each.start, each.stop, each.lr, each.decay) for each in step.segments])
        size = step.gradients.size // UPDATE.width
        with self._staging.sent("segments", table, np.float64) as sent:
            launch = Launch.each(size, UPDATE, "update", segments=sent, size=size, **arguments)
            launch.run(self.device)

    def direct_sum(
        self, buffers: Sequence[tuple[Backend, Array]], rank: int, gather: AllGather
    ) -> Callable[[], None] | None:
        on_devices = [(each.device, flat) for each, flat in buffers if isinstance(each, GpuBackend)]
        assert len(on_devices) == len(buffers)
        return nccl_sum(on_devices, rank, gather)


def _name(term: Term) -> object:
    """What an input has in common with the same input at other batch sizes."""
    return (term.op.source, term.op.name) if isinstance(term.op, Given) else term.op
