"""Which device is taken, what is said when none can be, and the check at first use."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from session import optim
from session.backends.gpu import libraries, opening, sources
from session.backends.gpu.convolution import Convolver, Problem
from session.backends.gpu.device import open_device
from session.backends.gpu.nccl import nccl_sum
from session.backends.select import select_backend
from session.errors import ConfigError, DeviceError
from session.graph.ops.linear import Convolve
from tests.backends.harness import assert_close
from tests.gpu import nets
from tests.gpu.standin import cudnn, cupy


def chosen(context, dtype="float32", **options):
    return select_backend(context, "auto", dtype, **{"tf32": False} | options)


def test_auto_takes_a_device_and_says_so_once(standin, caplog):
    caplog.set_level(logging.INFO, "session")
    plans = [nets.session_on("auto", tf32=True).plan() for _ in range(2)]
    assert plans[0].device == "gpu:0 (Stand-in, 8 GiB) in float32 with TF32 products"
    assert caplog.messages.count(f"Running on {plans[0].device}.") == 1


def test_ranks_take_the_devices_in_turn(standin):
    assert [chosen("gpu", local_rank=rank).device.index for rank in range(3)] == [0, 1, 0]
    assert chosen("gpu:1").device.index == 1


def test_a_rank_opens_a_context_on_its_own_device_alone(standin):
    session = nets.session_on("gpu:1")
    session.fit_and_eval(optim.SGD(0.1), *nets.batches(4))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(session.get_params).result()
    assert standin.contexts == {1}


def test_a_device_that_the_program_was_using_stays_current(standin):
    cupy.cuda.Device(0).use()
    with open_device(1).active():
        assert standin.device == 1
    assert standin.device == 0


@pytest.mark.parametrize(
    "rivals", [("cupy-cuda12x", "cupy-cuda13x"), ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13")]
)
def test_two_packages_of_one_library_are_refused(standin, monkeypatch, tmp_path, rivals):
    for name in rivals:
        (tmp_path / f"{name.replace('-', '_')}-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DeviceError, match="{} and {} are installed over each".format(*rivals)):
        chosen("gpu")


def test_auto_leaves_the_reference_on_the_cpu(standin):
    assert select_backend("auto", "reference", "float64").description == "cpu"


def without_cudnn(monkeypatch, machine):
    found = libraries.importlib.import_module

    def find(name):
        if name == "cudnn":
            raise ModuleNotFoundError("No module named 'cudnn'")
        return found(name)

    monkeypatch.setattr(libraries.importlib, "import_module", find)


def with_an_old_driver(monkeypatch, machine):
    def count():
        raise cupy.cuda.runtime.CUDARuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", count)


def lacking(name):
    return lambda monkeypatch, machine: monkeypatch.setattr(libraries, name, lambda: False)


def having(**state):
    return lambda monkeypatch, machine: vars(machine).update(state)


@pytest.mark.parametrize(
    ("spoil", "refusal", "level"),
    [
        (
            lacking("has_cupy"),
            r'CuPy is not installed. Run pip install "\.\[gpu\]"',
            "INFO",
        ),
        (lacking("has_driver"), "No NVIDIA driver was found. Install NVIDIA's driver", None),
        (
            having(device_count=0),
            "There is no gpu:0; the driver shows none. Check nvidia-smi",
            None,
        ),
        (with_an_old_driver, "InsufficientDriver.*version 580 or later", "WARNING"),
        (without_cudnn, r"cuDNN cannot be loaded \(No module named 'cudnn'\). Run pip", "WARNING"),
        (having(capability=(6, 1)), "needs compute capability 7.5 .* has 6.1", "WARNING"),
    ],
)
def test_gpu_is_refused_with_a_remedy_where_auto_takes_the_cpu(
    standin, monkeypatch, caplog, spoil, refusal, level
):
    caplog.set_level(logging.INFO, "session")
    spoil(monkeypatch, standin)
    with pytest.raises(DeviceError, match=f'^context "gpu": .*{refusal}'):
        chosen("gpu")
    with pytest.raises(DeviceError, match=f'^dtype "float16" needs a GPU: .*{refusal}'):
        chosen("auto", "float16")
    assert chosen("auto").description == "cpu"
    assert [record.levelname for record in caplog.records] == ([level] if level else [])


def test_a_missing_device_is_refused_with_those_that_exist(standin):
    with pytest.raises(DeviceError, match="There is no gpu:2; the driver shows gpu:0, gpu:1"):
        chosen("gpu:2")


def test_half_precision_is_refused_where_it_cannot_run(standin):
    with pytest.raises(ConfigError, match='dtype "float16" needs a GPU, but context is "cpu"'):
        nets.session_on("cpu", dtype="float16")
    with pytest.raises(ValidationError, match="dtype='bfloat16' needs backend='auto'"):
        nets.session_on("gpu", dtype="bfloat16", backend="reference")
    standin.capability = (7, 5)
    with pytest.raises(DeviceError, match='capability 8.0 .* has 7.5. Use dtype="auto"'):
        chosen("gpu", "bfloat16")


def test_dtype_auto_goes_by_the_device(standin, checks):
    assert chosen("gpu", "auto").precision == "bfloat16"
    standin.capability = (7, 5)
    assert chosen("gpu:1", "auto").precision == "float16"
    assert chosen("cpu", "auto").description == "cpu"
    with pytest.raises(ConfigError, match='dtype "float16" needs a GPU, but context is "cpu"'):
        chosen("cpu", "float16")


def test_too_little_memory_is_refused_and_a_smaller_batch_then_runs(standin):
    session, (large, small) = nets.session_on("gpu"), nets.batches(64, 4)
    standin.largest_allocation = 300_000
    with pytest.raises(DeviceError, match="too little free memory: .* Use a smaller batch"):
        session.fit_and_eval(optim.SGD(0.1), large)
    session.fit_and_eval(optim.SGD(0.1), small)
    assert session.step == 1


def test_a_convolution_that_cudnn_refuses_runs_on_the_reference(standin, monkeypatch, caplog):
    def refuse_groups(graph, modes):
        x, weight, _ = graph._tensors
        if x.dim[1] != weight.dim[1]:
            raise cudnn.cudnnGraphNotSupportedError("no engine")
        graph._done.append("create_execution_plans")

    sessions, (batch,) = (
        (nets.session_on("gpu", cuda_graph=True), nets.reference()),
        nets.batches(8),
    )
    monkeypatch.setattr(cudnn.pygraph, "create_execution_plans", refuse_groups)
    for session in sessions * 3:
        session.fit_and_eval(optim.SGD(0.01), batch)
    assert_close(*(session.get_params() for session in sessions))
    assert caplog.text.count("cuDNN has no plan for the forward of inputs (8, 8, 8, 8)") == 2
    slow = {kernel.name for kernel in sessions[0].plan().kernels if kernel.reference}
    assert slow == {"one.mix", "two.mix"}


@pytest.mark.parametrize(
    ("method", "error", "refusal"),
    [
        ("build_operation_graph", RuntimeError, "cuDNN failed on the forward of .*: spoilt"),
        ("build_plan_at_index", RuntimeError, "cuDNN failed on the forward of .*: spoilt"),
        ("execute_plan_at_index", RuntimeError, "cuDNN failed on the forward of .*: spoilt"),
        ("build_plan_at_index", cudnn.cudnnGraphNotSupportedError, "no plan for a plain conv"),
    ],
)
def test_a_broken_cudnn_is_refused(standin, monkeypatch, tmp_path, method, error, refusal):
    def fail(*arguments, **options):
        raise error("spoilt")

    monkeypatch.setenv("FEI_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cudnn.pygraph, method, fail)
    with pytest.raises(DeviceError, match=refusal):
        chosen("gpu")
    assert not list(tmp_path.glob("gpu/*.txt"))  # so a mended one is checked anew


PROBLEM = Problem("forward", Convolve(), (4, 8), (3, 8), "float32")


def planned():
    """The number of the plan that a new process would choose."""
    open_device.cache_clear()
    with (device := open_device(0)).active():
        assert device.convolver.supports(PROBLEM)
    return device.convolver._plans[PROBLEM].number


def test_plans_are_timed_once_and_remembered(device, monkeypatch, tmp_path):
    monkeypatch.setenv("FEI_CACHE_DIR", str(tmp_path))
    first = planned()
    monkeypatch.setattr(Convolver, "_fastest", None)
    assert planned() == first


def test_the_plan_that_is_clearly_fastest_is_taken(standin, monkeypatch, tmp_path):
    monkeypatch.setenv("FEI_CACHE_DIR", str(tmp_path))
    assert cudnn.PLANS[planned()][0] == "fast"
    (kept,) = tmp_path.glob("gpu/plans/*")
    for spoilt in (b"\xff", b"barred\n", b""):
        kept.write_bytes(spoilt)
        assert cudnn.PLANS[planned()][0] == "fast" and kept.read_text() == "fast\n"


def test_a_plan_that_fails_as_it_runs_is_passed_over(standin, monkeypatch, tmp_path):
    execute = cudnn.pygraph.execute_plan_at_index

    def all_but_the_fast(graph, pointers, workspace, index, *, handle):
        if "fast" in cudnn.PLANS[index][0]:
            raise RuntimeError("CUDNN_STATUS_NOT_SUPPORTED")
        execute(graph, pointers, workspace, index, handle=handle)

    monkeypatch.setenv("FEI_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cudnn.pygraph, "execute_plan_at_index", all_but_the_fast)
    assert cudnn.PLANS[planned()][0] == "last"


@pytest.fixture
def checks(standin, monkeypatch, tmp_path):
    """The backends that have been checked, with a quick trial in place of the real one."""
    tried = []
    monkeypatch.setenv("FEI_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(opening, "findings", lambda backend: tried.append(backend) or [])
    return tried


def test_a_verdict_is_kept_until_something_changes(checks, monkeypatch, tmp_path):
    chosen("gpu:0"), chosen("gpu:1")
    assert len(checks) == 1
    (verdict,) = (tmp_path / "gpu").iterdir()
    verdict.write_bytes(b"pass\xff")
    chosen("gpu"), chosen("gpu", "bfloat16"), chosen("gpu", cuda_graph=True)
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 13010)
    chosen("gpu"), chosen("gpu")
    assert len(checks) == 5


def test_a_cache_that_cannot_be_written_costs_one_check_a_run(checks, caplog, tmp_path):
    (tmp_path / "gpu").touch()
    chosen("gpu"), chosen("gpu")
    assert len(checks) == 1 and "Set FEI_CACHE_DIR" in caplog.text


def test_a_device_with_wrong_numbers_never_trains(standin, monkeypatch, tmp_path, caplog):
    read = sources._read
    monkeypatch.setenv("FEI_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sources, "_read", lambda name: read(name).replace("+ eps)", "+ 0.01f)"))
    wrong = "gave wrong numbers in float32, so it is not used: norm_coefficients in batch_norm0"
    with pytest.raises(DeviceError, match=wrong):
        chosen("gpu")
    standin.launches.clear()
    assert chosen("auto").description == "cpu"
    assert wrong in caplog.text and not standin.launches


def test_ranks_that_share_a_device_sum_on_the_host(standin):
    device = open_device(0)
    with device.active():
        buffer = device.xp.zeros(16, "float32")
    assert nccl_sum([(device, buffer)], 1, lambda own: [own, own]) is None
