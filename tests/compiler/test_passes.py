import math

import pytest

import zoo
from session import layers
from session.backends.cpu.backend import CpuBackend
from session.backends.cpu.native.compilation import Kernel
from session.backends.reference.backend import ReferenceBackend
from session.compiler.compile import compile_program
from session.compiler.layout import CHANNELS_LAST
from session.compiler.lower import Request
from session.compiler.parameters import ParameterTable
from session.graph.symbol import Graph
from tests.backends.harness import Trial, assert_close

x, y = layers.variable("x"), layers.variable("y")


def classifier(name):
    return layers.softmax_output(zoo.build(name, x, num_classes=10), y)


def compiled(net, backend, *, fixed=(), training=True, shape=(8, 3, 32, 32)):
    graph = Graph.of(net)
    table = ParameterTable(graph, graph.infer_shapes({"x": shape}), fixed, backend)
    request = Request((("x", shape),), tuple(node.name for node in graph.outputs), training)
    return compile_program(graph, table, request, backend)


def test_a_frozen_body_has_no_backward_pass():
    net = classifier("resnet20")
    program = compiled(net, ReferenceBackend(), fixed=zoo.freeze(net, "body"))
    later = {each.layer for each in program.instructions if each.phase != "forward"}
    assert later == {"output", "softmax_output0"}


def test_inference_stores_one_activation_a_convolution():
    program = compiled(classifier("resnet20"), CpuBackend(), training=False)
    stored = [each.op.kind for each in program.instructions if len(each.output.shape) == 4]
    assert stored == ["convolve"] * 21 + ["avg_pool"]


def test_the_arena_of_inference_is_a_few_activations():
    program = compiled(classifier("resnet110"), CpuBackend(), training=False, shape=(64, 3, 32, 32))
    assert program.arena_size < 4 * math.prod((64, 16, 32, 32))


def test_training_keeps_one_activation_a_convolution_and_one_for_two_units():
    net = classifier("resnext164")
    fused, unfused = (compiled(net, backend) for backend in (CpuBackend(), ReferenceBackend()))
    # A unit of C channels keeps C / 2, C / 2 and C, and every other one its sum of C.
    outputs = 18 * 8 * (64 * 32 * 32 + 128 * 16 * 16 + 256 * 8 * 8)
    assert 2.5 * outputs < fused.arena_size < 2.7 * outputs < unfused.arena_size


@pytest.mark.parametrize("name", ["lenet", "convnet", "resnet20", "resnet50_v2", "resnext50_32x4d"])
def test_the_zoo_leaves_no_work_to_the_reference(name):
    backend = CpuBackend()
    program = compiled(classifier(name), backend)
    kernels = backend.prepare(program).kernels
    assert "reference" not in kernels


@pytest.mark.parametrize("is_also_an_output", [False, True])
def test_pooling_goes_before_tanh_where_nothing_else_sees_it(is_also_an_output):
    squashed = layers.tanh(layers.conv2d(x, 8, 3))
    net = [layers.max_pool(squashed, 2), *([squashed] if is_also_an_output else [])]
    trial = Trial(net, {"x": (2, 3, 10, 10)})
    assert_close(trial.run(CpuBackend()), trial.expected())
    first, second, *_ = compiled(net, CpuBackend(), training=False).instructions
    assert (first.op.kind, second.op.kind) == ("convolve", "max_pool")
    assert ("tanh" in {part.function for part in first.epilogue.formula.parts}) == is_also_an_output


def branching():
    """Values with several readers, outputs from inside a chain, and a sum of many terms."""
    stem = layers.batch_norm(layers.conv2d(x, 16, 3, padding=1, bias=False))
    active = layers.relu(stem)
    branches = [layers.conv2d(active, 16, size, padding=size // 2) for size in (1, 3, 5)]
    total = layers.relu(branches[0] + branches[1] + branches[2] + stem + active + active)
    gate = layers.sigmoid(layers.conv2d(layers.global_avg_pool(total), 16, 1))
    joined = layers.concat(total * gate, layers.relu(layers.relu(branches[1])))
    return [layers.avg_pool(joined, 2), active, active]


class FusingReference(ReferenceBackend):
    fuses = True
    map_layout = CHANNELS_LAST


@pytest.mark.parametrize("backend", [FusingReference, CpuBackend])
def test_fusion_and_memory_reuse_change_no_result(backend):
    trial = Trial(branching(), {"x": (4, 3, 12, 12)})
    assert_close(trial.run(backend()), trial.expected())


@pytest.mark.parametrize(("width", "joined"), [(3, 0), (32, 1), (1024, 0)])
def test_small_filters_that_fill_the_lanes_take_both_gradients_in_one_instruction(width, joined):
    net = layers.conv2d(layers.relu(layers.conv2d(x, width, 1)), width, 1)
    steps = compiled(net, CpuBackend(), shape=(2, 3, 8, 8)).instructions
    assert sum(each.weight_gradient is not None for each in steps) == joined
    assert sum(each.op.kind == "convolve_weight_gradient" for each in steps) == 2 - joined


def test_a_resnet_needs_no_kernel_of_the_transformers():
    backend = CpuBackend()
    plans = backend.prepare(compiled(classifier("resnet18"), backend))._plans
    needed = {launch.kernel.name for plan in plans for launch in plan.launches}
    others = {"attention", "attention_gradient", "matmul", "reduce_rows", "copy_block"}
    assert others <= {kernel.name for kernel in Kernel.defined} - needed


def test_a_transformers_block_stores_no_norm_and_no_activation():
    normal = layers.layer_norm(x)
    net = x + layers.linear(layers.gelu(layers.linear(normal, 128)), 32) * layers.parameter(
        "s", (32,)
    )
    program = compiled(net, CpuBackend(), training=False, shape=(4, 9, 32))
    assert [each.op.kind for each in program.instructions] == [
        "row_moments",
        "convolve",
        "convolve",
    ]


def test_a_transposed_map_is_the_same_memory():
    maps = layers.conv2d(x, 16, 3, bias=False)
    net = layers.transpose(
        layers.linear(layers.transpose(maps, (0, 2, 3, 1)), 8, bias=False), (0, 3, 1, 2)
    )
    program = compiled(layers.max_pool(net, 2), CpuBackend(), training=False)
    assert [each.op.kind for each in program.instructions] == ["convolve", "convolve", "max_pool"]
