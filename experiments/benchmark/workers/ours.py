"""This library, as a user's program would call it."""

import statistics
import time
from collections.abc import Callable
from dataclasses import asdict
from importlib import metadata
from typing import Any

from experiments.benchmark.workloads import Workload
from session import Session, metrics, optim
from session.base.arrays import Batch
from session.diagnostics.profiling import device_barrier, time_kernels

from . import harness

_OPTIMIZER = optim.SGD(
    harness.LEARNING_RATE, momentum=harness.MOMENTUM, weight_decay=harness.WEIGHT_DECAY
)


def training_step(session: Session, batch: Batch) -> Callable[[], Any]:
    """Only the steps whose outputs are compared fetch them, which makes a GPU wait halfway."""
    seen: list[Any] = []

    def keep(output: Any, label: Any) -> tuple[float, int]:
        seen.append(output)
        return 0.0, 1

    meter, wait = metrics.Meter(metrics.Custom(keep, name="kept")), device_barrier(session)

    def step() -> Any:
        session.fit_and_eval(_OPTIMIZER, batch, meter if len(seen) < harness.KEPT_STEPS else None)
        wait()
        return seen[-1]

    return step


def time_update(session: Session, batch: Batch) -> float:
    """The seconds of the optimizer's part of a step, which `plan()` does not list as a kernel."""
    wait = device_barrier(session)
    session.forward_train(batch)
    session.backward()
    wait()
    start = time.perf_counter()
    session.update(_OPTIMIZER)
    wait()
    return time.perf_counter() - start


def version() -> str:
    try:
        return metadata.version("fei-session")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def main(job: harness.Job) -> None:
    workload = Workload(job.network, job.batch, job.size, job.training)
    session = workload.session(
        context=job.context,
        dtype=job.dtype,
        frozen_dtype=job.frozen_dtype,
        cuda_graph=job.cuda_graph,
    )
    x, y = harness.read_batch()
    batch = {"x": x, "y": y} if job.training else {"x": x}
    if job.training:
        result = harness.time_steps(job, training_step(session, batch))
    else:
        result = harness.time_steps(job, lambda: session.forward_only(batch)[0])
    plan = session.plan(_OPTIMIZER if job.training else None)
    result |= {"flops": plan.flops, "planned_bytes": plan.peak_bytes}
    if job.variant == "profile":
        kernels = time_kernels(session, batch, len(result["step_seconds"]))
        result["kernels"] = [asdict(each) for each in kernels]
        if job.training:
            updates = [time_update(session, batch) for _ in range(harness.FEWEST_STEPS)]
            result["update_seconds"] = statistics.median(updates)
    harness.hand_in(result, version())


if __name__ == "__main__":
    main(harness.Job.given())
