"""Convolutions and their two gradients through cuDNN's frontend, in NHWC."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from session.compiler.layout import Array
from session.graph.op import Shape
from session.graph.ops.linear import Convolve, as_maps

Direction = Literal["forward", "input gradient", "weight gradient"]
Precision = Literal["float32", "tf32", "bfloat16"]
#: A graph of cuDNN, and its tensors.
_Planned = tuple[Any, tuple[Any, ...]]

_log = logging.getLogger("session.backends")

#: cuDNN's workspace lies outside the arena, so plans that want more than this are passed over.
_MOST_WORKSPACE_BYTES = 1 << 30


@dataclass(frozen=True)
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


def describe(cudnn: Any, problem: Problem, **target: Any) -> _Planned:
    """The graph with its candidate plans, and its tensors: the instruction's two, then the result.

    `target` is a `handle`, or the `device_property` of a device that need not be present.
    """
    single = cudnn.data_type.FLOAT
    stored = cudnn.data_type.BFLOAT16 if problem.precision == "bfloat16" else single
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
    unwanted = [notes.DOWN_CONVERT_INPUTS]
    if problem.precision == "float32":
        unwanted.append(notes.TENSOR_CORE)
    graph.deselect_numeric_notes(unwanted)
    graph.deselect_workspace_greater_than(_MOST_WORKSPACE_BYTES)
    return graph, (*tensors.values(), result)


class Convolver:
    """One device's cuDNN handle, its plans, and the workspace that they take turns to use."""

    def __init__(self, cudnn: Any, xp: Any, stream: Any) -> None:
        self.version = f"cuDNN {cudnn.backend_version()}, frontend {cudnn.__version__}"
        self._cudnn, self._xp = cudnn, xp
        self._handle = cudnn.create_handle()
        cudnn.set_stream(handle=self._handle, stream=stream.ptr)
        self._plans: dict[Problem, _Planned | None] = {}
        self._workspace = xp.empty(1, xp.uint8)

    def supports(self, problem: Problem) -> bool:
        """Builds its plan, the first that cuDNN's heuristics offer, and makes room for it."""
        if problem not in self._plans:
            self._plans[problem] = self._build(problem)
        if (plan := self._plans[problem]) is None:
            return False
        if (size := plan[0].get_workspace_size()) > self._workspace.size:
            self._workspace = self._xp.empty(size, self._xp.uint8)
        return True

    def _build(self, problem: Problem) -> _Planned | None:
        try:
            graph, tensors = describe(self._cudnn, problem, handle=self._handle)
            graph.check_support()
            graph.build_plans()
        except (self._cudnn.cudnnGraphNotSupportedError, RuntimeError) as cause:
            _log.warning(
                "cuDNN has no plan for the %s of inputs %s with weights %s, so the much slower "
                "reference kernel runs it: %s",
                *(problem.direction, problem.x, problem.weight, cause),
            )
            return None
        return graph, tensors

    def bind(self, problem: Problem, *arrays: Array) -> Callable[[], None]:
        """The call for a problem that it `supports`, on two operands and a result."""
        plan = self._plans[problem]
        assert plan is not None
        graph, tensors = plan
        pointers = {
            tensor.get_uid(): array.data.ptr for tensor, array in zip(tensors, arrays, strict=True)
        }
        # A captured graph holds this workspace's address, so it must outlive any larger one.
        workspace = self._workspace
        return lambda: graph.execute(pointers, workspace.data.ptr, handle=self._handle)
