"""Convolutions and their two gradients through cuDNN's frontend, in NHWC."""

import functools
import hashlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from session.backends.gpu.numbers import HALVES, Precision
from session.base.cache_folder import cache_folder
from session.base.records import record
from session.compiler.layout import Array
from session.errors import DeviceError
from session.graph.op import Shape
from session.graph.ops.linear import Convolve, as_maps

Direction = Literal["forward", "input gradient", "weight gradient"]

_log = logging.getLogger("session.backends")

#: cuDNN's workspace lies outside the arena, so plans that want more than this are passed over.
_MOST_WORKSPACE_BYTES = 1 << 30
_TIMED_PLANS, _TIMED_RUNS = 8, 5
#: A later plan must take less than this share of the best time, so that noise decides little.
_CLEAR_WIN = 0.95
_DATA_TYPES = {"float32": "FLOAT", "tf32": "FLOAT", "bfloat16": "BFLOAT16", "float16": "HALF"}


@record
class Problem:
    """y = op(x, weight), or one of its gradients. A dense layer is a 1x1 one on 1x1 maps."""

    direction: Direction
    op: Convolve
    x: Shape
    weight: Shape
    precision: Precision

    @property
    def y(self) -> Shape:
        return self.op.shape(self.x, self.weight)


def _nhwc(shape: Shape) -> tuple[list[int], list[int]]:
    """cuDNN takes sizes in NCHW order whatever the layout, which it reads from the strides."""
    first, channels, height, width = as_maps(shape)
    strides = [height * width * channels, 1, width * channels, channels]
    return [first, channels, height, width], strides


def describe(cudnn: Any, problem: Problem, **target: Any) -> tuple[Any, tuple[Any, ...]]:
    """The graph with its candidate plans, and its tensors: the instruction's two, then the result.

    `target` is a `handle`, or the `device_property` of a device that need not be present.
    """
    single = cudnn.data_type.FLOAT
    stored = getattr(cudnn.data_type, _DATA_TYPES[problem.precision])
    graph = cudnn.pygraph(
        io_data_type=stored, intermediate_data_type=single, compute_data_type=single, **target
    )
    x, weight, y = problem.x, problem.weight, problem.y
    convolve, operands, shape = {
        "forward": (graph.conv_fprop, {"image": x, "weight": weight}, y),
        "input gradient": (graph.conv_dgrad, {"loss": y, "filter": weight}, x),
        "weight gradient": (graph.conv_wgrad, {"loss": y, "image": x}, weight),
    }[problem.direction]
    tensors = {name: graph.tensor(*_nhwc(operand)) for name, operand in operands.items()}
    # cuDNN infers the groups from the weights' shape.
    geometry = {name: list(getattr(problem.op, name)) for name in ("padding", "stride", "dilation")}
    result = convolve(**tensors, **geometry)
    sizes, strides = _nhwc(shape)
    result.set_output(True).set_dim(sizes).set_stride(strides).set_data_type(stored)
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    notes = cudnn.numerical_note
    unwanted = [notes.DOWN_CONVERT_INPUTS, notes.REDUCED_PRECISION_REDUCTION]
    if problem.precision == "float32":
        unwanted += [notes.TENSOR_CORE, notes.FFT, notes.WINOGRAD]
    graph.deselect_numeric_notes(unwanted)
    graph.deselect_workspace_greater_than(_MOST_WORKSPACE_BYTES)
    return graph, (*tensors.values(), result)


def built_plans(cudnn: Any, graph: Any, name: str | None = None) -> Iterator[int]:
    """Builds the graph's plans, or the one with this name, in the order of cuDNN's heuristics.

    Its count includes those that are barred or cannot be built, and some of them twice. A fault
    in cuDNN is raised only if it leaves no plan at all.
    """
    seen, faults, has_built = set(), [], False
    for index in range(graph.get_execution_plan_count()):
        if (found := graph.get_plan_name_at_index(index)) in seen or name not in (None, found):
            continue
        seen.add(found)
        try:
            graph.build_plan_at_index(index)
        except cudnn.cudnnGraphNotSupportedError:
            continue
        except RuntimeError as fault:
            faults.append(fault)
            continue
        has_built = True
        yield index
    if faults and not has_built:
        raise faults[0]


class _Plan(NamedTuple):
    graph: Any
    tensors: tuple[Any, ...]
    number: int

    @property
    def workspace_bytes(self) -> int:
        return int(self.graph.get_workspace_size_plan_at_index(self.number))


class Convolver:
    """One device's cuDNN handle, its plans, and the workspace that they take turns to use.

    The first few plans for a problem are timed, and the cache folder keeps the fastest one's name.
    """

    def __init__(self, cudnn: Any, xp: Any, stream: Any, device_name: str) -> None:
        self.version = f"cuDNN {cudnn.backend_version()}, frontend {cudnn.__version__}"
        self._cudnn, self._xp, self._stream, self._device_name = cudnn, xp, stream, device_name
        self._handle = cudnn.create_handle()
        cudnn.set_stream(handle=self._handle, stream=stream.ptr)
        self._plans: dict[Problem, _Plan | None] = {}
        self._workspace = xp.empty(1, xp.uint8)

    def supports(self, problem: Problem) -> bool:
        """Chooses its plan, and makes room for it."""
        if problem not in self._plans:
            self._plans[problem] = self._choose(problem)
        if (plan := self._plans[problem]) is None:
            return False
        if (size := plan.workspace_bytes) > self._workspace.size:
            self._workspace = self._xp.empty(size, self._xp.uint8)
        return True

    def bind(self, problem: Problem, *arrays: Array) -> Callable[[], None]:
        """The call for a problem that it `supports`, on two operands and a result."""
        plan = self._plans[problem]
        assert plan is not None
        # A captured graph holds this workspace's address, so it must outlive any larger one.
        return self._call(plan, arrays, self._workspace)

    def _call(self, plan: _Plan, arrays: Sequence[Array], workspace: Array) -> Callable[[], None]:
        pairs = zip(plan.tensors, arrays, strict=True)
        pointers = {tensor.get_uid(): array.data.ptr for tensor, array in pairs}
        execute = functools.partial(plan.graph.execute_plan_at_index, handle=self._handle)
        return lambda: execute(pointers, workspace.data.ptr, plan.number)

    def _choose(self, problem: Problem) -> _Plan | None:
        what = f"the {problem.direction} of inputs {problem.x} with weights {problem.weight}"
        reason: object = "none of those that it offers can be built"
        try:
            graph, tensors = describe(self._cudnn, problem, handle=self._handle)
            path = self._file(problem)
            for number in built_plans(self._cudnn, graph, _recalled(path)):
                return _Plan(graph, tensors, number)
            numbers = islice(built_plans(self._cudnn, graph), _TIMED_PLANS)
            if plans := [_Plan(graph, tensors, number) for number in numbers]:
                best = self._fastest(problem, plans)
                _remember(path, graph.get_plan_name_at_index(best.number))
                return best
        except self._cudnn.cudnnGraphNotSupportedError as cause:
            reason = cause
        except RuntimeError as cause:
            raise DeviceError(
                f"cuDNN failed on {what}: {str(cause).strip()} Reinstall it, or update the driver."
            ) from cause
        _log.warning(
            "cuDNN has no plan for %s, so the much slower reference kernel runs it: %s",
            what,
            reason,
        )
        return None

    def _fastest(self, problem: Problem, plans: Sequence[_Plan]) -> _Plan:
        """They run on arrays of their own, since the session's may hold gradients that wait."""
        xp, dtype = self._xp, np.uint16 if problem.precision in HALVES else np.float32
        arrays = [xp.zeros(math.prod(each.get_dim()), dtype) for each in plans[0].tensors]
        workspace = xp.empty(max(1, *(plan.workspace_bytes for plan in plans)), xp.uint8)
        best, least = None, math.inf
        for plan in plans:
            call = self._call(plan, arrays, workspace)
            try:
                call()  # which also loads its code
            except RuntimeError:  # Some plans are refused only as they run.
                if plan is plans[-1] and best is None:
                    raise
                continue
            start = self._stream.record(xp.cuda.Event())
            for _ in range(_TIMED_RUNS):
                call()
            end = self._stream.record(xp.cuda.Event())
            end.synchronize()
            if (milliseconds := xp.cuda.get_elapsed_time(start, end)) < _CLEAR_WIN * least:
                best, least = plan, milliseconds
        assert best is not None
        return best

    def _file(self, problem: Problem) -> Path:
        key = repr((self._device_name, self.version, problem))
        return cache_folder() / "gpu" / "plans" / hashlib.sha256(key.encode()).hexdigest()[:24]


def _recalled(path: Path) -> str:
    """What is missing or damaged names no plan, so they are timed again."""
    try:
        return path.read_text(encoding="utf-8").partition("\n")[0]
    except (OSError, ValueError):
        return ""


def _remember(path: Path, name: str) -> None:
    with suppress(OSError):  # The check at first use has warned of a folder that cannot be written.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name + "\n", encoding="utf-8")
