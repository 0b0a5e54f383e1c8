"""Holds a network's kernels on a device to the reference."""

from session.backends.gpu.backend import GpuBackend
from session.backends.gpu.device import AMPERE
from session.backends.gpu.trial import Step
from session.graph.symbol import Graph
from tests.backends.harness import Trial, assert_close


def check(device, net, shape, *, floor=1e-5, half="bfloat16", **options):
    """All results in float32 against float64, then each instruction in half precision.

    `shape` is that of x, or the shapes by name. It gives the kernels' names.
    """
    shapes = shape if isinstance(shape, dict) else {"x": shape}
    trial = Trial(net, shapes, **options)
    assert_close(trial.run(GpuBackend(device, "float32")), trial.expected(), floor)
    backend = GpuBackend(device, half if device.capability >= AMPERE else "float16")
    with backend.active():
        step = Step(backend, Graph.of(net), shapes)
        assert [found for found in step.instructions() if found[1] > found[2]] == []
    return step.executable.kernels
