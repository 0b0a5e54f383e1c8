"""What NVIDIA's own libraries can tell without a device."""

import math
import subprocess
import sys
from dataclasses import replace

import pytest

import zoo
from session import layers
from session.backends.gpu import libraries
from session.backends.gpu.blends import blend_lines
from session.backends.gpu.convolution import Problem, describe
from session.backends.gpu.sources import FOLDER, Module
from session.compiler.blend import Blend, Input
from session.compiler.layout import CHANNELS_LAST
from session.graph.formula import FUNCTIONS, apply, variables, where_above
from session.graph.op import Term
from session.graph.ops.arithmetic import Copy
from session.graph.ops.linear import Conv, Convolve, Dense
from session.graph.symbol import Graph
from zoo.catalog import native_shape

FILES = {"pool": True, "layout": False, "guard": False}  # and whether it has packs


def blend_of_every_function(module):
    """On a tensor, a vector by channel and a number for each sample."""
    x, scale, mask = variables(3)
    binary = ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum")
    formula = where_above(x, -math.inf, x * scale, mask)
    for function in sorted(FUNCTIONS - {"where_above"}):
        formula = apply(function, formula, *[x] * (function in binary))
    shapes = [(2, 8, 3, 3), (1, 8, 1, 1), (2, 1, 1, 1)]
    inputs = tuple(Input(Term(Copy(), (), shape), shape) for shape in shapes)
    blend = Blend(formula, inputs, shapes[0], CHANNELS_LAST)
    return replace(
        module, lines=blend_lines(blend, [module.bfloat16, False, module.bfloat16], module)
    )


MODULES = [
    *(
        blend_of_every_function(Module.widest("blend", short, n))
        for short in (False, True)
        for n in (3, 8)
    ),
    *(Module(file, short) for file in FILES for short in (False, True)),
    *(Module.widest(file, short, 8) for file in FILES if FILES[file] for short in (False, True)),
    Module("norm"),
    Module("loss"),
    Module("update", width=4),
]

H100 = """{"deviceVer":900,"multiProcessorCount":132,"warpSize":32,"maxSharedMemoryPerBlock":49152,
"maxSharedMemoryPerBlockOptin":232448,"reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,
"maxCtasPerSM":32,"maxThreadsPerBlock":1024,"maxThreadsPerSM":2048,"maxBlockSize":[1024,1024,64],
"maxGridSize":[2147483647,65535,65535],"regsPerBlock":65536,"totalGlobalMem":85017493504,
"smClockRateKHz":1980000,"memClockRateKHz":2619000,"l2CacheSize":52428800,"supportCoopLaunch":1,
"pciDeviceId":0,"isTccDriver":0,"cudaDeviceId":0,"driverVer":13000,"deviceName":"NVIDIA H100",
"smCountOrigin":0,"oversizedSharedMemoryPerBlock":0,"memoryBusWidth":5120}"""


def test_the_list_of_modules_has_every_source():
    assert {module.file for module in MODULES} == {path.stem for path in FOLDER.glob("*.cu")}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_kernel_compiles_with_nvrtc(real_cupy, architecture):
    from cupy_backends.cuda.libs import nvrtc

    for module in MODULES:
        program = nvrtc.createProgram(module.code, f"{module.file}.cu", [], [])
        options = [*module.options, "-ftz=true", f"--gpu-architecture={architecture}"]
        try:
            nvrtc.compileProgram(program, [*options, "--ptxas-options=-warn-spills"])
        finally:
            assert nvrtc.getProgramLog(program).strip("\0 \n") == "", module
        binary = nvrtc.getCUBIN(program)
        assert all(name.encode() in binary for name in module.kernels), module
        nvrtc.destroyProgram(program)


def test_without_a_driver_auto_takes_the_cpu_without_a_word_or_importing_cupy(real_cupy):
    if libraries.has_driver():
        pytest.skip("this machine has a driver")
    program = """
import logging, sys
from session.backends.select import select_backend
from session.errors import DeviceError
logging.basicConfig(level=logging.INFO)
logging.getLogger("numba").setLevel(logging.WARNING)
print(select_backend("auto", "auto", "float32").name, "cupy" in sys.modules)
try:
    select_backend("gpu", "auto", "float32")
except DeviceError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.startswith('cpu False\ncontext "gpu": No NVIDIA driver was found. Install')


def zoo_problems():
    """Each distinct convolution and dense layer, at the size of image that its network is for."""
    found = {}
    for name in zoo.names():
        graph = Graph.of(zoo.build(name, layers.variable("x"), num_classes=10))
        shapes = graph.infer_shapes({"x": (64, *native_shape(name))})
        for node in graph.nodes:
            if isinstance(node.op, Conv | Dense):
                x, weight = (shapes[source.name] for source in node.inputs[:2])
                if isinstance(node.op, Dense):
                    found[Convolve(), (x[0], weight[1]), weight] = name
                else:
                    found[node.op._product, x, weight] = name
    return list(found)


@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
def test_cudnn_has_plans_for_every_convolution_in_the_zoo(real_cudnn, precision):
    device, problems = real_cudnn.create_device_properties(H100), zoo_problems()
    assert len(problems) > 100
    for direction in ("forward", "input gradient", "weight gradient"):
        for geometry in problems:
            problem = Problem(direction, *geometry, precision)
            graph, tensors = describe(real_cudnn, problem, device_property=device)
            assert graph.get_execution_plan_count() > 0, problem
            assert len({tensor.get_uid() for tensor in tensors}) == 3


def test_cudnn_refuses_a_graph_whose_sizes_are_wrong(real_cudnn):
    device = real_cudnn.create_device_properties(H100)
    describe(
        real_cudnn,
        Problem("forward", Convolve(), (4, 8), (3, 8), "float32"),
        device_property=device,
    )
    with pytest.raises((RuntimeError, real_cudnn.cudnnGraphNotSupportedError)):
        wrong = Problem("forward", Convolve(), (4, 8, 5, 5), (6, 3, 1, 1), "float32")
        describe(real_cudnn, wrong, device_property=device)
