"""The steps that check a GPU, each in a process of its own."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import psutil

from experiments.runs.folder import check_writable
from experiments.settings.gpu_check import GpuCheck, Part
from experiments.terminal.screen import Screen
from experiments.terminal.text import duration
from session.base.records import record
from session.diagnostics.profiling import default_threads

_PROJECT = Path(__file__).parents[2]
_TESTS = _PROJECT / "tests" / "gpu"
_IS_CLONE = (_TESTS / "test_families.py").is_file()
_WORKLOADS = ("resnet20:128:32", "resnet50:64:224", "dinov2_small:32:224")
#: Opening a session runs the check at first use.
_OPEN = """\
from session import Config, Session, layers
config = Config(data={{"x": (1, 1)}}, context="gpu", {})
print(Session(layers.dense(layers.variable("x"), 1), config).plan().device)"""
#: The benchmark goes on without a peer that is absent, so it would pass with nothing to compare.
_PEER = """\
import timm, torch
print("torch", torch.__version__, "timm", timm.__version__, torch.cuda.get_device_name())"""
_PRECISIONS = {
    "float32": "tf32=False",
    "tf32": "tf32=True",
    "float16": "dtype='float16'",
    "half": "dtype='auto'",
    "captured": "dtype='auto', cuda_graph=True",
}


@record
class Step:
    """It is skipped if it `lacks` something."""

    name: str
    command: Sequence[str]
    lacks: str | None = None


def steps_of(part: Part, settings: GpuCheck) -> Iterator[Step]:
    python = sys.executable
    pytest = [python, "-m", "pytest", "-m", "gpu", "-q"]
    no_tests = None if find_spec("pytest") else "pytest"
    if not _IS_CLONE:
        no_tests = "the project's tests. Run python -m experiments.gpu in a clone"

    def benchmark(name: str, *flags: str) -> Step:
        figures = ["--markdown", str(settings.out / f"{name}.md")]
        return Step(name, [python, "-m", "experiments.benchmark", *flags, *figures])

    match part:
        case "driver":
            yield Step("driver", ["nvidia-smi"])
        case "kernels":
            for name, arguments in _PRECISIONS.items():
                yield Step(f"kernels-{name}", [python, "-c", _OPEN.format(arguments)])
        case "benchmark":
            yield Step("pytorch", [settings.torch_python or python, "-c", _PEER])
            flags = [*_WORKLOADS, "--context", "gpu"]
            flags += ["--torch-python", settings.torch_python] if settings.torch_python else []
            yield benchmark("benchmark-tf32", *flags)
            yield benchmark("benchmark-half", *flags, "--dtype", "auto")
            yield benchmark("benchmark-captured", *flags, "--dtype", "auto", "--cuda-graph")
        case "tests":
            families = str(_TESTS / "test_families.py")
            yield Step("tests", [*pytest, str(_TESTS), "--ignore", families], no_tests)
            yield Step("tests-families", [*pytest, families], no_tests)
        case "races":
            sanitizer = ["compute-sanitizer", "--tool", "racecheck", "--error-exitcode", "1"]
            lacks = no_tests if shutil.which(sanitizer[0]) else sanitizer[0]
            tests = [str(_TESTS / "test_kernels.py"), "-k", "first_use"]
            yield Step("races", [*sanitizer, *pytest, *tests], lacks)
        case "threads":
            flags = ["resnet20", "resnet50", "--mode", "training", "--rounds", "1"]
            for count in map(str, sorted({1, (default_threads() + 3) // 4, default_threads()})):
                yield benchmark(f"threads-{count}", *flags, "--peers", "none", "--threads", count)


def check(settings: GpuCheck) -> int:
    check_writable("--out", settings.out, is_folder=True)
    settings.out.mkdir(parents=True, exist_ok=True)
    screen, failures = Screen(), 0
    for part in dict.fromkeys(settings.parts or get_args(Part)):
        for step in steps_of(part, settings):
            if step.lacks:
                screen.say("Skipped", f"{step.name}, for lack of {step.lacks}")
                continue
            log, start = settings.out / f"{step.name}.log", time.monotonic()
            with screen.busy(step.name):
                fault = _run(step, log, settings.timeout)
            failures += fault is not None
            took = f"{step.name}, in {duration(time.monotonic() - start)}"
            if fault:
                screen.say("Failed", f"{took}: {fault}", style="bold red")
            else:
                screen.say("Passed", took)
    screen.say("Logs", f"{settings.out}, with the benchmark's tables")
    return 1 if failures else 0


def _run(step: Step, log: Path, timeout: float) -> str | None:
    """What went wrong, if anything did."""
    variables = dict(os.environ)
    # A clone need not be installed. Otherwise this is site-packages, which would take the place of
    # the packages of PyTorch's own Python.
    if _IS_CLONE:
        paths = [str(_PROJECT), os.environ.get("PYTHONPATH", "")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    with log.open("wb") as stream:
        try:
            process = subprocess.Popen(
                step.command, env=variables, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream
            )
        except OSError as error:
            return f"{step.command[0]}: {error.strerror}."
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            _end(process)
            return f"It ran past --timeout, {timeout:g} s."
    last_lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1:]
    return None if status == 0 else "".join(last_lines)[:300] or f"It ended with status {status}."


def _end(process: "subprocess.Popen[bytes]") -> None:
    """With the workers that it started, which would keep the GPU from the next step."""
    with suppress(psutil.NoSuchProcess):
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
    process.wait()
