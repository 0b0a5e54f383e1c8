"""Tries a kernel of narrow numbers on one small layer, before any network depends on it."""

from collections.abc import Callable

import numpy as np

from session.backends.base import Backend, Memory
from session.backends.cpu.kernels import narrow_attention, narrow_conv
from session.backends.cpu.native.compilation import Kernel
from session.compiler.compile import compile_program
from session.compiler.layout import Array
from session.compiler.lower import Request
from session.compiler.parameters import ParameterTable
from session.errors import DeviceError
from session.graph.op import Shape, Variable
from session.graph.ops.linear import Dense
from session.graph.ops.matrix import Attention
from session.graph.symbol import Graph, Symbol, layer

#: Wide enough for int8, with tiles of both heights and an odd number of panels.
_INPUT, _UNITS = (1, 46, 192), 208
#: In the L2 norm. Each is about three times the error that rounding makes.
_TOLERANCES = {"int8": 3e-2, "int16": 5e-4, "bfloat16": 7e-3}


class _Trial:
    """A network after its forward pass, with normal numbers as its inputs and weights."""

    def __init__(self, backend: Backend, net: Symbol, shape: Shape, training: bool = False) -> None:
        graph, self.draw = Graph.of(net), np.random.default_rng(0).standard_normal
        shapes = dict.fromkeys(graph.inputs, shape)
        table = ParameterTable(graph, graph.infer_shapes(shapes), (), backend)
        request = Request(tuple(shapes.items()), (net.name,), training)
        program = compile_program(graph, table, request, backend)
        self.executable, self.slots = backend.prepare(program), list(table.slots.values())
        parameters, self.gradients = backend.zeros(table.size), backend.zeros(table.size)
        arena = backend.zeros(program.arena_size + self.executable.workspace)
        self.memory = Memory(
            program, {"parameters": parameters, "gradients": self.gradients, "arena": arena}
        )
        self.inputs = {name: self.draw(shape, np.float32) for name in shapes}
        for name, values in self.inputs.items():
            self.memory.write(program.inputs[name], values)
        self.weights = [self.draw(slot.shape, np.float32) for slot in self.slots]
        for slot, values in zip(self.slots, self.weights, strict=True):
            slot.layout.write(parameters, slot.shape, values)
        self.executable.bind(self.memory)
        self.executable.run("forward")
        self.output = self.memory.read(program.outputs[0])


def _dense() -> Symbol:
    return layer(Dense(_UNITS, bias=False, flatten=False), Symbol(Variable(), name="x"))


def _product(backend: Backend) -> tuple[Array, Array]:
    trial = _Trial(backend, _dense(), _INPUT)
    return trial.output, np.einsum("ntc,uc->ntu", trial.inputs["x"], *trial.weights)


def _weight_gradient(backend: Backend) -> tuple[Array, Array]:
    trial = _Trial(backend, _dense(), (8, *_INPUT[1:]), training=True)  # with bands to pair
    (term,), (slot,) = trial.memory.program.output_gradients.values(), trial.slots
    trial.memory.write(term, dy := trial.draw(term.shape, np.float32))
    trial.executable.run("backward")
    found = slot.layout.read(trial.gradients, slot.shape)
    return found, np.einsum("ntu,ntc->uc", dy, trial.inputs["x"])


def _attention(backend: Backend) -> tuple[Array, Array]:
    net = layer(Attention(1), *(Symbol(Variable(), name=name) for name in "qkv"))
    trial = _Trial(backend, net, (1, 70, 64))
    q, k, v = (trial.inputs[name][0] for name in "qkv")
    shares = np.exp(np.einsum("tc,sc->ts", q, k) / np.sqrt(q.shape[1]))
    return trial.output[0], np.einsum("ts,sc->tc", shares / shares.sum(1, keepdims=True), v)


#: Each kernel's type of numbers, and what gives its result beside the expected one.
TRIALS: dict[Kernel, tuple[str, Callable[[Backend], tuple[Array, Array]]]] = {
    narrow_conv.convolve_int8: ("int8", _product),
    narrow_conv.convolve_int16: ("int16", _product),
    narrow_conv.convolve_bfloat16: ("bfloat16", _product),
    narrow_conv.weight_gradient_bfloat16: ("bfloat16", _weight_gradient),
    narrow_attention.attention_int16: ("int16", _attention),
    narrow_attention.attention_bfloat16: ("bfloat16", _attention),
}
_checked: set[Kernel] = set()


def check_once(kernel: Kernel, backend_in: Callable[[str], Backend]) -> None:
    if kernel not in TRIALS or kernel in _checked:
        return
    _checked.add(kernel)  # first, because the trial itself comes here
    try:
        dtype, trial = TRIALS[kernel]
        found, expected = trial(backend_in(dtype))
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        if not error <= _TOLERANCES[dtype]:
            raise DeviceError(
                f"On this processor, a product in {dtype} differs from float32's by {error:.1%}. "
                'Use "float32", and please report the processor\'s name.'
            )
    except BaseException:
        _checked.discard(kernel)
        raise
