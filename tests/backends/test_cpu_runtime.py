"""Threads, forks, the kernel cache and the settings that stand in for other processors."""

import ctypes
import errno
import math
import mmap
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from filelock import FileLock

import zoo
from session import Config, Session, layers
from session.backends.base import Segment, Update
from session.backends.cpu import host
from session.backends.cpu.backend import CpuBackend
from session.backends.cpu.kernels import bands, vectors
from session.backends.cpu.native import compilation, compilers, objects
from session.backends.cpu.native import threads as pool
from session.backends.cpu.native.dispatch import FINISHED, HAS_TAKEN, ROW, TASKS
from session.backends.cpu.native.structs import Floats, Struct
from session.backends.reference.backend import ReferenceBackend
from session.errors import ConfigError, DataError
from session.graph.ops.update import AdamRule, SgdRule
from tests.backends.harness import Trial

ROOT = Path(__file__).parents[2]


def resnet_trial():
    logits = zoo.build("resnet20", layers.variable("x"), num_classes=10)
    return Trial(layers.softmax_output(logits, layers.variable("y")), {"x": (9, 3, 32, 32)})


def assert_identical(found, expected):
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, err_msg=name)


def test_a_deep_network_matches_the_reference_in_the_l2_norm():
    trial = resnet_trial()
    found = trial.run(CpuBackend())
    for name, values in trial.expected().items():
        assert np.linalg.norm(found[name] - values) <= 2e-2 * np.linalg.norm(values), name


def test_steps_repeat_bit_for_bit_from_several_threads_at_once():
    trial = resnet_trial()
    with ThreadPoolExecutor(3) as threads:
        first, *others = threads.map(lambda _: trial.run(CpuBackend(4)), range(3))
    for other in others:
        assert_identical(other, first)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_trains_too():
    trial = resnet_trial()
    expected = trial.run(CpuBackend(2))
    if (child := os.fork()) == 0:
        status = 1
        try:
            assert_identical(trial.run(CpuBackend(2)), expected)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_an_interrupt_leaves_no_worker_at_the_callers_buffers(monkeypatch):
    trial = Trial(layers.relu(layers.variable("x")), {"x": (4096, 64)})
    replica, work, runs = trial.replica(CpuBackend(2)), pool._work, []

    def interrupted_before_it_begins(run, *arguments):
        if threading.current_thread().name == "fei-kernels":
            return  # a worker that the system has yet to wake
        runs.append(run)
        if len(runs) == 1:
            raise KeyboardInterrupt
        work(run, *arguments)

    monkeypatch.setattr(pool, "_pool", pool._Pool())
    monkeypatch.setattr(pool, "_work", interrupted_before_it_begins)
    with pytest.raises(KeyboardInterrupt):
        replica.forward(trial.inputs, noise_key=())
    assert runs[0][0, TASKS] > 1
    assert list(runs[0][:, FINISHED]) == list(runs[0][:, TASKS])


@pytest.mark.parametrize("patience", [0, 30, 1000, 100_000])
def test_workers_that_listen_or_sleep_give_the_same_sums(monkeypatch, patience):
    monkeypatch.setattr(pool, "_pool", pool._Pool())
    monkeypatch.setattr(pool, "_PATIENCE", patience)
    rng = np.random.default_rng(0)
    values = CpuBackend(1).zeros(1 << 19)
    for number in range(1, 300):
        size = 1 << int(rng.integers(15, 20))
        values[:size] = number
        found = CpuBackend(int(rng.integers(1, 5))).norm(values[:size])
        assert found == pytest.approx(number * size**0.5, rel=1e-4)
    assert all(len(worker.offered) <= 1 for worker in pool._pool._workers)


def test_a_worker_does_not_listen_while_a_run_waits_for_it():
    compilation.load_kernels(pool.POOL_KERNELS)
    mailboxes, (earlier, waiting) = np.zeros((2, ROW), np.int64), np.zeros((2, 1, ROW), np.int64)
    pool._offering()(waiting.ctypes.data, mailboxes.ctypes.data, 2)
    assert not mailboxes[1, HAS_TAKEN]

    def work():
        pool._work(earlier, mailboxes[1].ctypes.data, 10**9)

    (late := threading.Thread(target=work, daemon=True)).start()
    late.join(20)
    assert not late.is_alive()


def test_a_worker_that_listens_needs_no_waking(monkeypatch):
    monkeypatch.setattr(pool, "_pool", pool._Pool())
    monkeypatch.setattr(pool, "_PATIENCE", 200_000)
    backend = CpuBackend(2)
    values = backend.zeros(1 << 19)
    assert any(backend.norm(values) == 0 and pool._pool._workers[0].offered for _ in range(10_000))


@pytest.mark.parametrize(("rows", "threads"), [(256, 1), (16384, 2)])
def test_only_a_program_that_is_worth_it_wakes_a_thread(monkeypatch, rows, threads):
    monkeypatch.undo()
    trial, asked = Trial(layers.relu(layers.variable("x")), {"x": (rows, 64)}), []
    monkeypatch.setattr(pool._pool, "run", lambda _, count: asked.append(count))
    trial.replica(CpuBackend(2)).forward(trial.inputs, noise_key=())
    assert asked == [threads]


@pytest.mark.parametrize("shape", [(5, 3, 161, 127), (2, 2, 400, 391), (1, 70, 1, 4500)])
@pytest.mark.parametrize("stored", [np.asarray, np.asfortranarray, np.uint8, np.flip])
def test_a_large_batch_of_images_arrives_whole_however_it_is_stored(shape, stored):
    images = stored(np.random.default_rng(0).integers(256, size=shape).astype(np.float32))
    net = layers.max_pool(layers.variable("x"), 1)
    session = Session(net, Config(data={"x": shape}, context="cpu"))
    for batch in (images, 255 - images):
        np.testing.assert_array_equal(session.forward_only({"x": batch})[0], batch)


@pytest.mark.parametrize("wrong", [np.nan, np.inf, -np.inf])
def test_one_wrong_number_in_a_large_batch_is_found_wherever_it_is(wrong):
    shape = (5, 3, 161, 127)  # which ends in part of a vector
    session = Session(layers.relu(layers.variable("x")), Config(data={"x": shape}, context="cpu"))
    sound = np.full(shape, np.finfo(np.float32).max)
    for place in (0, 15, 16, sound.size // 2, sound.size - 2, sound.size - 1):
        images = sound.copy()
        images.flat[place] = wrong
        with pytest.raises(DataError, match=f"sample {place // sound[0].size} has the value"):
            session.forward_only({"x": images})
        assert session.forward_only({"x": sound})[0].min() == sound.min()


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("channels", [1, 3])
def test_nothing_past_the_end_of_an_input_is_read(channels):
    shape = (1024, channels, 28, 28)
    pages = np.frombuffer(mmap.mmap(-1, 4 * math.prod(shape) + mmap.PAGESIZE), np.float32)
    images = pages[: math.prod(shape)].reshape(shape)
    images[:] = 7
    after = ctypes.c_void_p(images.ctypes.data + images.nbytes)
    assert ctypes.CDLL(None).mprotect(after, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    net = layers.max_pool(layers.variable("x"), 2)
    session = Session(net, Config(data={"x": shape}, context="cpu"))
    assert (session.forward_only({"x": images})[0] == 7).all()


def test_numpy_keeps_its_denormals_after_a_kernel_has_flushed_its_own():
    Trial(layers.relu(layers.variable("x")), {"x": (2, 16)}).run(CpuBackend())
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize(
    "rule",
    [
        SgdRule(),
        SgdRule(0.9, clip=0.1),
        SgdRule(0.9, nesterov=True),
        AdamRule(clip=0.1),
        AdamRule(decoupled=True),
    ],
    ids=str,
)
def test_optimizers_match_the_reference(rule):
    size, results = 70_000, []
    segments = [
        Segment(0, 48, 0.1, 0.0),
        Segment(48, 40_000, 0.02, 0.3),
        Segment(40_000, size, 0, 0),
    ]
    for backend in (CpuBackend(), ReferenceBackend("float64")):
        rng = np.random.default_rng(0)
        weights, gradients, *state = (backend.zeros(size) for _ in range(2 + len(rule.slots)))
        weights[:] = rng.standard_normal(size, np.float32)
        for scale in (0.25, 1, 0.5):
            gradients[:] = rng.standard_normal(size, np.float32)
            backend.update(Update(rule, weights, gradients, state, segments, scale, clip_norm=200))
        assert backend.norm(gradients) == pytest.approx(np.linalg.norm(np.float64(gradients)))
        results.append([weights, *state])
    for found, expected in zip(*results, strict=True):
        assert abs(found - expected).max() <= 1e-4 * abs(expected).max()


@pytest.mark.slow
def test_the_tiles_of_other_processors_pass_the_convolution_tests():
    tests = "convolution or winograd or narrow_groups or dense_layers or transformer or matrix"
    tests += " or large_filters"
    command = [sys.executable, "-m", "pytest", "tests/backends/test_cpu_kernels.py", "-k", tests]

    def run(tiles):
        settings = {**os.environ, "FEI_CPU_TILES": tiles, "OPENBLAS_NUM_THREADS": "1"}
        return subprocess.run(command, cwd=ROOT, env=settings, capture_output=True, text=True)

    others = [n for n in ("avx2", "avx512", "neon") if host._TILE_SIZES[n] != host.tile_sizes()]
    with ThreadPoolExecutor(2) as threads:
        for finished in threads.map(run, others):
            assert finished.returncode == 0 and "11 passed" in finished.stdout, finished.stdout


class SevenJob(Struct):
    target: Floats


def write_seven(job: SevenJob, task: int, scratch: Floats) -> None:
    job.target[0] = 7


@pytest.fixture
def load_afresh(monkeypatch, caplog):
    """Loads one small kernel as a new process would, and gives what was logged."""
    caplog.set_level("INFO")
    engines, new_engine = [], objects._engine.__wrapped__
    monkeypatch.setattr(objects, "_engine", lambda: engines[-1])

    def load(cache):
        monkeypatch.setenv("FEI_CACHE_DIR", str(cache))
        objects.kernel_folder.cache_clear()
        objects.is_writable.cache_clear()
        engines.append(new_engine())
        caplog.clear()
        monkeypatch.setattr(compilation.Kernel, "defined", [])
        kernel = compilation.Kernel(write_seven)
        compilation.load_kernels([kernel])
        target = np.zeros(1, np.float32)
        job = SevenJob(target=Floats(target)).packed({})
        ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int64] * 2)(kernel.address)(job, 0, 0)
        assert target[0] == 7
        return caplog.text

    yield load
    objects.kernel_folder.cache_clear()


def test_a_kernel_compiles_once_and_says_so(load_afresh, tmp_path):
    assert "Compiling" in load_afresh(tmp_path)
    assert load_afresh(tmp_path) == ""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_until_another_thread_has_its_kernels(load_afresh, tmp_path, monkeypatch):
    began, build, kernels = threading.Event(), compilation.Kernel._code, []

    def announced(kernel, folder):
        kernels.append(kernel)
        began.set()
        return build(kernel, folder)

    monkeypatch.setattr(compilation.Kernel, "_code", announced)
    with ThreadPoolExecutor(1) as other:
        other.submit(load_afresh, tmp_path)
        assert began.wait(60)
        if (child := os.fork()) == 0:
            os._exit(not kernels[0].address or compilation._lock.locked())
    assert os.waitpid(child, 0)[1] == 0


def test_cached_kernels_train_without_numba():
    program = (
        "import sys; from tests.backends.test_cpu_runtime import *; "
        "resnet_trial().run(CpuBackend()); assert 'numba' not in sys.modules"
    )
    resnet_trial().run(CpuBackend())
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_kernels_that_no_run_has_used_for_a_month_are_removed(load_afresh, tmp_path):
    load_afresh(tmp_path)
    (current,) = (tmp_path / "kernels").iterdir()
    recent, stale, mine = (current.with_name(name) for name in ("a" * 24, "b" * 24, "mine"))
    for folder, days in {current: 40, recent: 29, stale: 31, mine: 40}.items():
        (folder / "inner").mkdir(parents=True)
        os.utime(folder, (time.time() - days * 86400,) * 2)
    assert load_afresh(tmp_path) == ""
    assert set(current.parent.iterdir()) == {current, recent, mine}


def test_a_damaged_cache_mends_itself(load_afresh, tmp_path):
    load_afresh(tmp_path)
    (code,) = tmp_path.rglob("*.o")
    code.write_bytes(code.read_bytes()[:100])
    assert "is damaged; compiling it again" in load_afresh(tmp_path)
    assert load_afresh(tmp_path) == ""


def test_an_unwritable_cache_is_reported_with_the_remedy(load_afresh, tmp_path):
    (tmp_path / "file").touch()
    assert "Set FEI_CACHE_DIR" in load_afresh(tmp_path / "file")


def test_a_cache_that_is_read_only_is_still_read(load_afresh, tmp_path, monkeypatch):
    load_afresh(tmp_path)
    monkeypatch.setattr(objects.tempfile, "TemporaryFile", refuse_in(tmp_path))
    assert load_afresh(tmp_path) == ""
    (code,) = tmp_path.rglob("*.o")
    code.unlink()
    assert "Set FEI_CACHE_DIR" in load_afresh(tmp_path)


def refuse_in(folder, make=tempfile.TemporaryFile):
    """Modes of files would not stop root."""

    def refuse(*arguments, **settings):
        if Path(settings["dir"]).is_relative_to(folder):
            raise OSError(errno.EROFS, "Read-only file system")
        return make(*arguments, **settings)

    return refuse


def test_waiting_for_another_process_is_announced(load_afresh, tmp_path, monkeypatch):
    load_afresh(tmp_path)
    (objects.kernel_folder() / "write_seven.o").unlink()
    monkeypatch.setattr(compilation, "_PATIENCE_SECONDS", 0)
    other = FileLock(objects.kernel_folder() / "write_seven.lock", thread_local=False)
    other.acquire()
    info = compilation._log.info

    def told(text, *values):
        info(text, *values)
        if text.startswith("Waiting"):
            other.release()

    monkeypatch.setattr(compilation._log, "info", told)
    assert "Waiting for another process" in load_afresh(tmp_path)


@pytest.mark.slow
def test_other_processes_compile_kernels_that_this_one_then_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("FEI_NUM_THREADS", "2")
    kernels = [vectors.moving_average, vectors.norm_coefficients, bands.finish_sums]
    earlier = set(psutil.Process().children())
    (folder := tmp_path / objects.folder_name()).mkdir()
    with compilers.other_compilers(folder, [kernel.full_name for kernel in kernels]):
        (other,) = set(psutil.Process().children()) - earlier
        assert other.wait(300) == 0
    assert all(kernel._kept(folder) for kernel in kernels)


def test_a_process_that_may_use_other_instructions_compiles_nothing(tmp_path, monkeypatch):
    (folder := tmp_path / objects.folder_name()).mkdir()
    own = host.dot_instructions()
    monkeypatch.setattr(objects, "dot_instructions", lambda: own._replace(has_amx=not own.has_amx))
    compilation.compile_named(str(folder), [vectors.moving_average.full_name])
    assert not list(folder.iterdir())


def test_a_small_container_compiles_in_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("FEI_NUM_THREADS", "16")
    monkeypatch.setattr(compilers, "memory_limit", lambda: 1 << 30)
    with compilers.other_compilers(tmp_path, ["kernel"] * 12) as others:
        assert others == 0


def test_a_wrong_thread_count_is_named(monkeypatch):
    monkeypatch.setenv("FEI_NUM_THREADS", "many")
    with pytest.raises(ConfigError, match="FEI_NUM_THREADS is 'many'"):
        CpuBackend()


def test_unknown_tiles_are_named(monkeypatch):
    monkeypatch.setenv("FEI_CPU_TILES", "avx3")
    with pytest.raises(ConfigError, match="FEI_CPU_TILES is 'avx3'; use one of avx2, "):
        host.tile_sizes.__wrapped__()
