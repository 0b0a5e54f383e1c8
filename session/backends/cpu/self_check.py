"""Tries a type of narrow numbers on one small layer, before any network depends on it."""

import numpy as np

from session.backends.base import Backend, Memory
from session.compiler.compile import compile_program
from session.compiler.lower import Request
from session.compiler.parameters import ParameterTable
from session.errors import DeviceError
from session.graph.op import Variable
from session.graph.ops.linear import Dense
from session.graph.symbol import Graph, Symbol, layer

#: Wide enough for int8, with tiles of both heights and an odd number of panels.
_INPUT, _UNITS = (1, 46, 192), 208
#: In the L2 norm. Each is about three times the error that rounding makes.
_TOLERANCES = {"int8": 3e-2, "int16": 5e-4, "bfloat16": 7e-3}


def check_against_float32(backend: Backend) -> None:
    net = layer(Dense(_UNITS, bias=False, flatten=False), Symbol(Variable(), name="x"))
    graph, generator = Graph.of(net), np.random.default_rng(0)
    table = ParameterTable(graph, graph.infer_shapes({"x": _INPUT}), (), backend)
    program = compile_program(graph, table, Request((("x", _INPUT),), (net.name,)), backend)
    executable, (slot,) = backend.prepare(program), table.slots.values()
    x, weights = (generator.standard_normal(shape, np.float32) for shape in (_INPUT, slot.shape))

    parameters = backend.zeros(table.size)
    slot.layout.write(parameters, slot.shape, weights)
    arena = backend.zeros(program.arena_size + executable.workspace)
    memory = Memory(program, {"parameters": parameters, "arena": arena})
    memory.write(program.inputs["x"], x)
    executable.bind(memory)
    executable.run("forward")

    expected = np.einsum("ntc,uc->ntu", x, weights)
    error = np.linalg.norm(memory.read(program.outputs[0]) - expected) / np.linalg.norm(expected)
    if not error <= _TOLERANCES[backend.frozen_dtype]:
        raise DeviceError(
            f"On this processor, a product in {backend.frozen_dtype} differs from "
            f"float32's by {error:.1%}. Use \"float32\", and please report the processor's name."
        )
