"""A folder with one workload's files, and the processes that run in it."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmark.programs import ONNX_RUNTIME, OURS, Program
from experiments.benchmark.settings import Benchmark, gpu_number
from experiments.benchmark.workers import harness
from experiments.benchmark.workloads import CLASSES, Workload
from session.errors import ConfigError
from session.formats.onnx import write_onnx
from session.formats.symbol_json import save_symbol
from session.graph.symbol import Graph
from zoo.weights.export import timm_arguments, to_timm

_THREAD_VARIABLES = ("FEI", "OMP", "MKL", "OPENBLAS")
_PROJECT = Path(__file__).parents[2]


class WorkerFailed(Exception):
    """A process gave no result. The message is the reason."""


class Bench:
    def __init__(self, folder: Path, workload: Workload, settings: Benchmark, threads: int) -> None:
        self.workload = workload
        self._folder, self._settings, self._threads = folder, settings, threads
        # A copy imports as a package of its own, in a Python that cannot import ours.
        shutil.copytree(Path(harness.__file__).parent, folder / "workers")
        rng = np.random.default_rng(0)
        try:
            images = rng.standard_normal(workload.shape, np.float32)
        except MemoryError:
            raise ConfigError(
                f"{workload}: one batch does not fit in memory. Lower its BATCH or SIZE."
            ) from None
        np.savez(folder / harness.BATCH, x=images, y=rng.integers(CLASSES, size=workload.batch))

    def export_for(self, peers: Sequence[Program]) -> None:
        """Writes the network with its initial values, in the formats that `peers` read."""
        graph, sample = Graph.of(self.workload.net()), self.workload.shape[1:]
        session = self.workload.session(context="cpu", backend="reference")
        arrays: dict[str, Any] = session.get_params()
        if any(peer.title == ONNX_RUNTIME.title for peer in peers):
            path = self._folder / harness.ONNX
            write_onnx(path, graph, arrays, input_shape=sample, probabilities=False)
        if self.workload.has_symbol:
            save_symbol(graph, self._folder / harness.SYMBOL)
        else:
            architecture, state, _ = to_timm(graph, arrays, sample)
            arguments, arrays = {"model_name": architecture, "num_classes": CLASSES}, dict(state)
            arguments |= timm_arguments(graph, sample)
            (self._folder / harness.TIMM).write_text(json.dumps(arguments), encoding="utf-8")
        np.savez(self._folder / harness.WEIGHTS, **arrays)

    def run(self, program: Program, variant: str) -> dict[str, Any]:
        """Runs the program's worker to its end, and gives what that wrote."""
        settings, result, log = self._settings, self._folder / harness.RESULT, self._folder / "log"
        result.unlink(missing_ok=True)
        job = harness.Job(
            **asdict(self.workload),
            variant=variant,
            context=settings.context,
            gpu=gpu_number(settings.context),
            dtype=settings.dtype,
            frozen_dtype=settings.frozen_dtype,
            cuda_graph=settings.cuda_graph,
            threads=self._threads,
            seconds=settings.seconds,
            launched_at=time.time(),
        )
        command = [program.python, "-m", f"workers.{program.worker}", json.dumps(asdict(job))]
        variables = {f"{prefix}_NUM_THREADS": str(self._threads) for prefix in _THREAD_VARIABLES}
        if program.package == OURS.package:  # which may be a clone that is not installed
            paths = [str(_PROJECT), os.environ.get("PYTHONPATH", "")]
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        with log.open("wb") as stream:
            try:
                status = subprocess.run(
                    command,
                    cwd=self._folder,
                    env=os.environ | variables,
                    stdin=subprocess.DEVNULL,
                    stdout=stream,
                    stderr=stream,
                    timeout=settings.timeout,
                ).returncode
            except subprocess.TimeoutExpired:
                raise WorkerFailed(f"It ran past --timeout, {settings.timeout:g} s.") from None
        if status < 0:
            raise WorkerFailed(f"Signal {-status} ended it; 9 tends to mean too little memory.")
        if status or not result.exists():
            raise WorkerFailed(_last_words(log) or f"It ended with status {status} and no result.")
        written: dict[str, Any] = json.loads(result.read_text(encoding="utf-8"))
        return written


def _last_words(log: Path) -> str:
    """The last line that names an exception, or else the last of all."""
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    named = [line for line in lines if line.partition(":")[0].endswith(("Error", "Exception"))]
    return "".join((named or lines)[-1:])[:300]
