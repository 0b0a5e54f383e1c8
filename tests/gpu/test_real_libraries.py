"""What NVIDIA's own libraries can tell without a device."""

import functools
import json
import math
import os
import subprocess
import sys
from dataclasses import replace

import pytest

import zoo
from session import layers
from session.backends.gpu import libraries
from session.backends.gpu.convolution import Problem, built_plans, describe
from session.backends.gpu.numbers import BFLOAT16, FLOAT16
from session.backends.gpu.plans.blends import blend_lines
from session.backends.gpu.sources import FOLDER, UPDATE, Module
from session.compiler.blend import Blend, Input
from session.compiler.layout import CHANNELS_LAST, OWN_TYPE
from session.graph.formula import FUNCTIONS, apply, variables, where_above
from session.graph.op import Term
from session.graph.ops.arithmetic import Copy
from session.graph.ops.linear import Conv, Convolve, Dense
from session.graph.symbol import Graph
from zoo.catalog import native_shape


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
    return replace(module, lines=blend_lines(blend, [module.other, OWN_TYPE, module.writes]))


#: Each type in each role, with the widest packs and with none.
_TYPES = [
    (OWN_TYPE, OWN_TYPE, OWN_TYPE, 4),
    (OWN_TYPE, BFLOAT16, FLOAT16, 8),
    (BFLOAT16, FLOAT16, BFLOAT16, 1),
    (FLOAT16, OWN_TYPE, OWN_TYPE, 8),
]
MODULES = [
    *(blend_of_every_function(Module("blend", *types)) for types in _TYPES),
    *(
        Module(file, *types)
        for file in ("copy", "guard", "layout", "pool", "rows")
        for types in _TYPES
    ),
    Module("norm"),
    Module("loss"),
    UPDATE,
]

H100 = """{"deviceVer":900,"multiProcessorCount":132,"warpSize":32,"maxSharedMemoryPerBlock":49152,
"maxSharedMemoryPerBlockOptin":232448,"reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,
"maxCtasPerSM":32,"maxThreadsPerBlock":1024,"maxThreadsPerSM":2048,"maxBlockSize":[1024,1024,64],
"maxGridSize":[2147483647,65535,65535],"regsPerBlock":65536,"totalGlobalMem":85017493504,
"smClockRateKHz":1980000,"memClockRateKHz":2619000,"l2CacheSize":52428800,"supportCoopLaunch":1,
"pciDeviceId":0,"isTccDriver":0,"cudaDeviceId":0,"driverVer":13000,"deviceName":"NVIDIA H100",
"smCountOrigin":0,"oversizedSharedMemoryPerBlock":0,"memoryBusWidth":5120}"""
_TURING = {"deviceVer": 750, "multiProcessorCount": 40, "maxSharedMemoryPerBlockOptin": 65536}
_TURING |= {"reservedSharedMemoryPerBlock": 0, "maxCtasPerSM": 16, "maxThreadsPerSM": 1024}
CARDS = {"H100": H100, "T4": json.dumps(json.loads(H100) | _TURING | {"deviceName": "Tesla T4"})}


def test_the_list_of_modules_has_every_source():
    assert {module.file for module in MODULES} == {path.stem for path in FOLDER.glob("*.cu")}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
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


@functools.cache
def zoo_problems(batch):
    """Each distinct convolution and dense layer, at the size of image that its network is for."""
    found = {}
    for name in zoo.names():
        graph = Graph.of(zoo.build(name, layers.variable("x"), num_classes=10))
        shapes = graph.infer_shapes({"x": (batch, *native_shape(name))})
        for node in graph.nodes:
            if isinstance(node.op, Conv | Dense):
                x, weight = (shapes[source.name] for source in node.inputs[:2])
                if isinstance(node.op, Dense):
                    found[Convolve(), node.op._matrix(x), weight] = name
                else:
                    found[node.op._product, x, weight] = name
    return list(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("card", "precision", "batch"),
    [
        *(("H100", precision, 64) for precision in ("float32", "tf32", "bfloat16", "float16")),
        *(("T4", precision, 64) for precision in ("float32", "float16")),
        ("H100", "bfloat16", 1),
        ("T4", "float16", 1),
    ],
)
def test_cudnn_builds_a_plan_for_every_convolution_in_the_zoo(real_cudnn, card, precision, batch):
    device, problems = real_cudnn.create_device_properties(CARDS[card]), zoo_problems(batch)
    assert len(problems) > 100
    for direction in ("forward", "input gradient", "weight gradient"):
        for geometry in problems:
            problem = Problem(direction, *geometry, precision)
            graph, tensors = describe(real_cudnn, problem, device_property=device)
            assert next(built_plans(real_cudnn, graph), None) is not None, problem
            assert len({tensor.get_uid() for tensor in tensors}) == 3


def test_a_plan_is_found_again_by_its_name_and_barred_ones_are_not_built(real_cudnn):
    device = real_cudnn.create_device_properties(H100)
    geometry = Convolve(padding=(1, 1)), (8, 64, 14, 14), (64, 64, 3, 3)

    def names(precision, name=None):
        problem = Problem("forward", *geometry, precision)
        graph, _ = describe(real_cudnn, problem, device_property=device)
        return list(map(graph.get_plan_name_at_index, built_plans(real_cudnn, graph, name)))

    first, second, *_ = names("tf32")
    assert names("tf32", second) == [second]
    assert names("float32") and first not in names("float32")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it is about Linux's loader")
def test_another_cudnn_on_the_library_path_is_not_loaded(real_cudnn, tmp_path):
    decoy = tmp_path / "libcudnn.so.9"
    subprocess.run(["g++", "-shared", "-x", "c++", "-", "-o", decoy], input=b"", check=True)
    for part in ("graph", "ops", "cnn", "heuristic", "engines_precompiled"):
        (tmp_path / f"libcudnn_{part}.so.9").write_bytes(decoy.read_bytes())
    program = f"""
import os
from session.backends.gpu.convolution import Convolve, Problem, describe
from session.backends.gpu.libraries import load_cudnn
cudnn, problem = load_cudnn(), Problem("forward", Convolve(), (4, 8), (8, 8), "tf32")
describe(cudnn, problem, device_property=cudnn.create_device_properties({H100!r}))
print(os.environ["LD_LIBRARY_PATH"] in open("/proc/self/maps").read(), cudnn.backend_version())
"""
    variables = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    assert done.stdout.decode() == f"False {real_cudnn.backend_version()}\n", done.stderr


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
