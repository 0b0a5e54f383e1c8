"""What the benchmark needs from the engine. None of it is public."""

import math
import statistics
from collections.abc import Callable

from session.base.arrays import Batch
from session.base.records import record
from session.graph.op import Shape
from session.models.session import Session, engine_of
from session.runtime.batches import check_batch


@record
class KernelTime:
    """One call in a step. `shape` is its layer's output, and `reference` means plain NumPy."""

    layer: str
    shape: Shape
    phase: str
    kernel: str
    reference: bool
    flops: int
    bytes_moved: int
    seconds: float


def time_kernels(session: Session, batch: Batch, repeats: int) -> list[KernelTime]:
    """The median time of each kernel that `plan()` lists. The parameters stay as they are."""
    binding, replica = engine_of(session).binding, engine_of(session).replicas.first
    training = bool(binding.objectives)
    inputs = check_batch(binding, batch, (*binding.graph.inputs, *binding.graph.labels))
    step = replica.describe({name: x.shape for name, x in inputs.items()}, training=training)
    runs = [replica.time_kernels(inputs, training=training) for _ in range(repeats)]
    return [
        KernelTime(
            layer=info.name,
            shape=binding.shapes.get(info.name, ()),
            phase=info.phase,
            kernel=info.kernel,
            reference=info.reference,
            flops=info.flops,
            bytes_moved=moved,
            seconds=statistics.median(seconds),
        )
        for info, moved, *seconds in zip(step.kernels, step.bytes_moved, *runs, strict=True)
    ]


def device_barrier(session: Session) -> Callable[[], object]:
    """A call that returns once the session's device has finished the last update."""
    shapes, replica = engine_of(session).binding.parameter_shapes, engine_of(session).replicas.first
    smallest = min(replica.trainable, key=lambda name: math.prod(shapes[name]))
    return lambda: replica.read([smallest])  # a copy to the host waits for the work before it


def default_threads() -> int:
    """The number of threads that the CPU backend takes on this machine."""
    from session.backends.cpu.host import thread_count

    return thread_count()


def arithmetic_ceiling(threads: int) -> float:
    """FLOP/s of the CPU backend's matrix product, on a problem that stays in the cache."""
    from session.backends.cpu.ceiling import measure_ceiling

    return measure_ceiling(threads)


def compile_kernels() -> None:
    """Puts every kernel of the CPU backend in the cache."""
    from session.backends.cpu.backend import compile_all

    compile_all()
