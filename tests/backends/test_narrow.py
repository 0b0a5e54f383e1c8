"""Products of narrow numbers: their instructions, their kernels, and where they are used."""

import ctypes
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from llvmlite import ir

from session import Config, Session, layers, optim
from session.backends.cpu import backend as cpu
from session.backends.cpu import frozen_filters, self_check
from session.backends.cpu.host import LANES, DotInstructions, dot_instructions
from session.backends.cpu.native import threads, words
from session.backends.cpu.native.compilation import Kernel, machine_code
from session.backends.reference.backend import ReferenceBackend
from session.errors import ConfigError, DeviceError
from session.runtime.frozen_dtype import resolve_frozen_dtype
from tests.backends.harness import Trial

x = layers.variable("x")
GUARD = 1024
#: Twice the error, in the L2 norm, of rounding two normal factors. Those of int8 reach about 3.2
#: deviations, and those of int16 have a norm of 32,700 over at most 512 numbers.
ERRORS = {
    "int8": 2 * 2**0.5 * 3.2 / 127 / 12**0.5,
    "int16": 2 * 2**0.5 * 512**0.5 / 32700 / 12**0.5,
    "bfloat16": 2 * 2**0.5 * 2**-7 / 1.4 / 12**0.5,
}
DTYPES = ["int8", "int16", pytest.param("bfloat16", marks=pytest.mark.slow)]


def run_dot(dot, *operands):
    vector = ir.VectorType(ir.FloatType(), LANES).as_pointer()
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [vector] * 3), "dot")
    builder = ir.IRBuilder(function.append_basic_block())
    loaded = [builder.load(argument, align=1) for argument in function.args]
    builder.store(dot(builder, *loaded), function.args[2], align=1)
    builder.ret_void()
    a, b, sums = (operand.copy() for operand in operands)
    address = machine_code(str(function.module), lambda: function)
    call = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(address)
    call(a.ctypes.data, b.ctypes.data, sums.ctypes.data)
    return sums


def ways_to_multiply():
    """Plain arithmetic, and each instruction that this processor has."""
    own = dot_instructions()
    pairs = [DotInstructions(bits) for bits in (256, 512) if bits <= own.register]
    halves = [DotInstructions(256, has_vnni=True)] * own.has_vnni
    return list(dict.fromkeys([DotInstructions(), *pairs, *halves, own]))


@pytest.mark.parametrize("instructions", ways_to_multiply(), ids=str)
def test_each_instruction_and_its_emulation_give_exact_sums(instructions, monkeypatch):
    monkeypatch.setattr(words, "dot_instructions", lambda: instructions)
    rng = np.random.default_rng(0)
    sums = rng.integers(-1000, 1000, LANES, np.int32)
    for dot, kinds in [(words.dot_int8, (np.uint8, np.int8)), (words.dot_int16, (np.int16,) * 2)]:
        a, b = (np.frombuffer(rng.bytes(4 * LANES), kind).reshape(LANES, -1) for kind in kinds)
        expected = sums + (a.astype(np.int64) * b).sum(axis=1)
        np.testing.assert_array_equal(run_dot(dot, a, b, sums), expected)
    a, b = rng.integers(-255, 256, (2, LANES, 2)).astype(np.float32)  # exact in bfloat16
    halves = [(each.view(np.uint32) >> 16).astype(np.uint16) for each in (a, b)]
    found = run_dot(words.dot_bfloat16, *halves, sums.astype(np.float32))
    np.testing.assert_array_equal(found, sums + (a * b).sum(axis=1))


def infer(trial, backend, rows=slice(None)):
    inputs = {name: values[rows] for name, values in trial.inputs.items()}
    return trial.replica(backend).infer(inputs, [trial.graph.outputs[0].name])[0]


def error_of(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture
def check(monkeypatch):
    """Compares with the float64 reference, with NaN in and around scratch and narrow filters."""
    buffers = []

    def poisoned(size):
        buffers.append(np.full(size + 2 * GUARD, np.nan, np.float32))
        return buffers[-1][GUARD : GUARD + size]

    monkeypatch.setattr(threads, "aligned_zeros", poisoned)
    monkeypatch.setattr(frozen_filters, "aligned_zeros", poisoned)

    def run(trial, dtype, *, runs_in=None, workers=2, products=1):
        threads._pool._scratch = []
        runs_in, backend = runs_in or dtype, cpu.CpuBackend(workers, "direct", dtype)
        shapes = {name: values.shape for name, values in trial.inputs.items()}
        plan = trial.replica(backend).describe(shapes, training=False)
        assert any(each.kernel.endswith(f" in {runs_in}") for each in plan.kernels)
        error = error_of(infer(trial, backend), infer(trial, ReferenceBackend("float64")))
        assert error < ERRORS[runs_in] * products**0.5
        for buffer in buffers:
            assert np.isnan(buffer[:GUARD]).all() and np.isnan(buffer[-GUARD:]).all()

    yield run
    threads._pool._scratch = []


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "filters", "settings", "workers"),
    [
        ((3, 200, 5, 7), 195, {"kernel": 1}, 1),
        ((1, 1100, 3, 2), 208, {"kernel": 1}, 8),
        ((2, 192, 9, 8), 192, {"kernel": 1, "stride": 2}, 2),
        ((11, 193, 3, 3), 200, {"kernel": 3, "padding": 1}, 3),
        ((1, 192, 20, 17), 192, {"kernel": (3, 2), "padding": 1, "stride": (2, 1)}, 2),
        ((2, 192, 2, 2), 192, {"kernel": 2, "padding": 3, "dilation": 3}, 2),
        ((40, 192, 2, 2), 192, {"kernel": 1, "padding": 2}, 2),
    ],
)
def test_convolutions_match_the_reference(check, dtype, shape, filters, settings, workers):
    net = layers.conv2d(layers.relu(x), filters, **settings, bias=False)
    check(Trial(net, {"x": shape}), dtype, workers=workers)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_linear_layer_fuses_the_work_on_both_sides(check, dtype):
    net = layers.gelu(layers.linear(layers.layer_norm(x), 192)) + x
    check(Trial(net, {"x": (2, 133, 192)}), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("queries", "keys", "depth"), [(67, 67, 64), (33, 530, 40)])
def test_attention_matches_the_reference(check, dtype, queries, keys, depth):
    net = layers.attention(x, layers.variable("k"), layers.variable("v"), 2)
    shapes = {"x": (2, queries, 2 * depth), **dict.fromkeys("kv", (2, keys, 2 * depth))}
    check(Trial(net, shapes), dtype, runs_in=dtype.replace("8", "16"), products=2)


@pytest.mark.slow
@pytest.mark.usefixtures("check")
@pytest.mark.parametrize(
    ("shape", "filters", "settings", "workers"),
    [
        ((3, 200, 15, 7), 195, {"kernel": 1}, 1),
        ((1, 1100, 3, 2), 50, {"kernel": 1}, 8),
        ((2, 49, 9, 8), 600, {"kernel": 1, "stride": 2}, 2),
        ((11, 65, 3, 3), 70, {"kernel": 3, "padding": 1}, 3),
        ((3, 64, 30, 27), 48, {"kernel": (3, 2), "padding": 1, "stride": 2}, 2),
        ((2, 64, 9, 9), 64, {"kernel": 2, "padding": 3, "dilation": 3}, 2),
        ((2, 64, 9, 9), 64, {"kernel": 3, "stride": 2, "dilation": 2}, 2),
        ((2, 48, 5, 383), 48, {"kernel": 2}, 1),
        ((33, 112, 2, 1), 80, {"kernel": 3, "padding": 1}, 2),
    ],
)
def test_gradients_in_bfloat16_match_the_reference(shape, filters, settings, workers):
    trial = Trial(layers.conv2d(layers.tanh(x), filters, **settings, bias=False), {"x": shape})
    backend = cpu.CpuBackend(workers, "direct", learning_dtype="bfloat16")
    threads._pool._scratch = []
    kernels = trial.replica(backend).describe({"x": shape}, training=True).kernels
    assert sum(each.kernel.endswith(" in bfloat16") for each in kernels) == 3
    found = trial.run(backend)
    for name, expected in trial.expected().items():
        assert error_of(found[name], expected) < ERRORS["bfloat16"], name


def test_thin_layers_take_int16_in_place_of_int8(check):
    check(Trial(layers.conv2d(x, 50, 3), {"x": (2, 49, 6, 6)}), "int8", runs_in="int16")


def test_one_huge_channel_leaves_the_others_their_bits(check):
    """With a scale from the largest number alone, the error here would be 0.22."""
    trial = Trial(layers.linear(x, 192, bias=False), {"x": (1, 20, 384)})
    (weights,) = trial.parameters.values()
    trial.inputs["x"][..., 5], weights[:, 5] = 100, 0
    found = infer(trial, cpu.CpuBackend(1, frozen_dtype="int8"))
    assert error_of(found, trial.inputs["x"] @ weights.T) < 0.07


@pytest.mark.parametrize("dtype", DTYPES)
def test_sums_neither_overflow_nor_hide_a_nan(dtype):
    trial = Trial(layers.linear(x, 192, bias=False), {"x": (1, 7, 2048)})
    (weights,), values = trial.parameters.values(), trial.inputs["x"]
    weights[:], values[0] = 3, np.array([1, -1e12, 1e-9, 0, 1, 1, 1])[:, None]
    values[0, 4, 2047], values[0, 5, 70] = np.nan, np.inf
    (found,) = infer(trial, cpu.CpuBackend(1, frozen_dtype=dtype))
    expected = 3 * 2048 * values[0, :, :1] + np.zeros(192)
    np.testing.assert_allclose(found[[0, 1, 2, 3, 6]], expected[[0, 1, 2, 3, 6]], ERRORS[dtype])
    assert not np.isfinite(found[4:6]).any()


def test_a_samples_result_depends_on_neither_its_batch_nor_the_threads():
    net = layers.relu(layers.conv2d(x, 64, 3, padding=1))
    net = layers.relu(layers.conv2d(net, 64, 3, padding=1))
    net = layers.relu(layers.conv2d(net, 192, 3, padding=1, stride=2))
    net = layers.transpose(
        layers.reshape(layers.conv2d(net, 192, 3, padding=1), (0, 0, -1)), (0, 2, 1)
    )
    net = layers.linear(layers.attention(*[layers.layer_norm(net)] * 3, 3), 192)
    trial = Trial(net, {"x": (13, 16, 12, 12)})
    whole = infer(trial, cpu.CpuBackend(2, frozen_dtype="int8"))
    for workers, rows in [(1, slice(4, 5)), (7, slice(10, 13))]:
        part = infer(trial, cpu.CpuBackend(workers, frozen_dtype="int8"), rows)
        np.testing.assert_array_equal(part, whole[rows])


def two_layers(**settings):
    hidden = layers.relu(layers.linear(x, 64, name="low"))
    logits = layers.dense(layers.linear(hidden, 64, name="high"), 64, name="head")
    net = layers.softmax_output(logits, layers.variable("y"))
    return Session(net, Config(data={"x": (4, 3, 64)}, labels=("y",), context="cpu", **settings))


BATCH = {"x": np.random.default_rng(0).standard_normal((4, 3, 64)), "y": np.arange(4)}


def test_training_narrows_only_fixed_layers():
    plan = two_layers(frozen_dtype="int16", fixed_params=("low.*",)).plan()
    assert [each.name for each in plan.kernels if each.kernel.endswith("int16")] == ["low"]


@pytest.mark.slow
def test_bfloat16_learns_as_float32_does():
    sessions, start = (two_layers(dtype="bfloat16"), two_layers()), two_layers().get_params()
    assert "bfloat16" in sessions[0].plan().device
    for session in sessions:
        for _ in range(10):
            session.fit_and_eval(optim.SGD(lr=0.01), BATCH)
    for name, first in start.items():
        narrow, exact = (session.get_params()[name] - first for session in sessions)
        assert 0 < error_of(narrow, exact) < 0.05, name


def test_narrow_filters_follow_parameters_that_are_set_or_learn():
    narrow, exact = two_layers(frozen_dtype="int16", fixed_params=("low.*",)), two_layers()
    for change in (
        lambda: None,
        lambda: narrow.set_params({"low.weight": -narrow.get_params()["low.weight"]}),
        lambda: narrow.fit_and_eval(optim.SGD(lr=0.05), BATCH),
    ):
        change()
        exact.set_params(narrow.get_params())
        assert 0 < error_of(narrow.forward_only(BATCH)[0], exact.forward_only(BATCH)[0]) < 1e-3


def test_transformed_filters_follow_parameters_that_are_set_or_learn():
    net = layers.softmax_output(
        layers.dense(layers.conv2d(x, 32, 3, name="conv"), 2), layers.variable("y")
    )
    batch = {"x": np.random.default_rng(0).normal(size=(2, 32, 18, 18)), "y": np.arange(2)}
    fast, exact = (
        Session(
            net, Config(data={"x": (2, 32, 18, 18)}, labels=["y"], context="cpu", backend=backend)
        )
        for backend in ("auto", "reference")
    )
    assert "winograd 3x3 forward" in {each.kernel for each in fast.plan().kernels}
    for change in (
        lambda: None,
        lambda: fast.set_params({"conv.weight": -fast.get_params()["conv.weight"]}),
        lambda: fast.fit_and_eval(optim.SGD(lr=0.05), batch),
    ):
        change()
        exact.set_params(fast.get_params())
        found, expected = (each.forward_only(batch, ["conv"])[0] for each in (fast, exact))
        assert error_of(found, expected) < 1e-5


@pytest.mark.parametrize(
    ("instructions", "chosen"),
    [
        (DotInstructions(512, has_vnni=True), "int8"),
        (DotInstructions(256, has_vnni=True), "int8"),
        (DotInstructions(256), "int16"),
        (DotInstructions(512), "float32"),
        (DotInstructions(), "float32"),
    ],
)
def test_auto_takes_what_the_processor_is_fastest_at(monkeypatch, instructions, chosen):
    monkeypatch.setattr(cpu, "dot_instructions", lambda: instructions)
    assert resolve_frozen_dtype(Config(context="cpu", frozen_dtype="auto")) == chosen
    assert two_layers(frozen_dtype="auto").plan().device == f"cpu, frozen layers in {chosen}"


def test_the_plan_tells_of_an_emulation(monkeypatch):
    monkeypatch.setattr(cpu, "dot_instructions", lambda: DotInstructions(256))
    assert two_layers(frozen_dtype="int8").plan().device.endswith("in emulated int8")


def test_other_backends_take_auto_as_float32_and_refuse_the_rest():
    assert resolve_frozen_dtype(Config(backend="reference", frozen_dtype="auto")) == "float32"
    for settings, lacking in [({"backend": "reference"}, "backend"), ({"context": "gpu"}, "a GPU")]:
        with pytest.raises(ConfigError, match=f'"int8" has no kernels for {lacking}'):
            resolve_frozen_dtype(Config(frozen_dtype="int8", **settings))


def test_a_kernel_that_fails_its_check_is_never_used(monkeypatch):
    monkeypatch.setattr(self_check, "_checked", set())
    monkeypatch.setitem(self_check._TOLERANCES, "int16", 1e-9)
    session = two_layers(frozen_dtype="int16")
    for _ in range(2):
        with pytest.raises(DeviceError, match="a product in int16 differs from float32's"):
            session.forward_only(BATCH)


def test_every_narrow_kernel_has_a_trial():
    narrow = {kernel for kernel in Kernel.defined if kernel.name.endswith(tuple(ERRORS))}
    assert narrow == self_check.TRIALS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("kernel", self_check.TRIALS, ids=lambda kernel: kernel.name)
def test_a_trial_fails_if_its_own_kernel_does_nothing(monkeypatch, kernel):
    def without_kernel(launches, buffers):
        kept = [replace(each, tasks=0) if each.kernel is kernel else each for each in launches]
        return threads.Batch(kept, buffers)

    monkeypatch.setattr(self_check, "_checked", set())
    self_check.check_once(kernel, cpu._backend_in)
    self_check._checked.remove(kernel)
    monkeypatch.setattr(cpu, "Batch", without_kernel)
    with pytest.raises(DeviceError, match="differs from float32's"):
        self_check.check_once(kernel, cpu._backend_in)


def test_attention_is_checked_where_no_layer_has_its_type(monkeypatch):
    monkeypatch.setattr(self_check, "_checked", set())
    monkeypatch.setitem(self_check._TOLERANCES, "int16", 1e-9)
    config = Config(data={"x": (1, 67, 64)}, context="cpu", frozen_dtype="int8")
    with pytest.raises(DeviceError, match="a product in int16 differs"):
        Session(layers.attention(x, x, x, 1), config).forward_only({"x": np.ones((1, 67, 64))})


def run_again(chosen, *options, **variables):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-m", "", "-k", chosen, *options]
    settings = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **variables}
    done = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.slow
def test_the_kernels_pass_with_plain_emulations_of_the_instructions():
    run_again("test_convolutions_match_the_reference and int8", FEI_CPU_TILES="neon")


@pytest.mark.slow
def test_the_kernels_pass_with_a_plain_emulation_of_amx(tmp_path):
    chosen, plugin = "match_the_reference and not int16", "tests.backends.amx_emulation"
    assert "tdpbf16ps tdpbusd" in run_again(chosen, "-p", plugin, FEI_CACHE_DIR=str(tmp_path))
