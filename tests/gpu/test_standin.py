"""The stand-in is strict, and takes no call that the real libraries would refuse."""

import ast
import functools
import importlib
import inspect
import re

import numpy as np
import pytest

from session import metrics, optim
from session.backends.gpu.backend import GpuBackend, GpuReferenceBackend
from session.backends.gpu.device import open_device
from session.backends.gpu.trial import findings
from tests.backends.harness import Trial
from tests.gpu import nets
from tests.gpu.standin import cublas, cudnn, cupy, nccl
from tests.gpu.standin.arrays import CALLS, ndarray
from tests.mxnet.recorded import OPERATORS


@pytest.fixture
def array(standin):
    with open_device(0).active():
        yield cupy.zeros(4, np.float32)


@pytest.mark.parametrize(
    "mix",
    [
        lambda xp, array: np.asarray(array),
        lambda xp, array: array + np.ones(4),
        lambda xp, array: np.ones(4) * array,
        lambda xp, array: xp.maximum(array, [1, 2, 3, 4]),
        lambda xp, array: array.__setitem__(..., np.ones(4)),
    ],
)
def test_host_and_device_arrays_do_not_mix(device, mix):
    with device.active(), pytest.raises((TypeError, ValueError)):
        mix(device.xp, device.xp.zeros(4, np.float32))


def test_reading_a_value_counts_as_a_sync(array, standin):
    total = array.sum()
    assert isinstance(total, ndarray) and standin.syncs == 0
    float(total), bool(total), array.get()
    assert standin.syncs == 3


def test_work_on_the_wrong_device_or_stream_or_in_a_capture_is_refused(array):
    with cupy.cuda.Device(1), pytest.raises(AssertionError, match="default stream"):
        cupy.zeros(1, np.float32)
    with open_device(1).active(), pytest.raises(AssertionError, match="on another device"):
        array + 1
    device = open_device(0)
    array.set(device.empty_pinned((4,), np.float32), stream=device.copy_stream)
    with pytest.raises(AssertionError, match="before its copy was waited for"):
        array + 1
    device.stream.begin_capture()
    with pytest.raises(AssertionError, match="cannot be captured"):
        array + 1


def test_threads_that_miss_a_barrier_are_caught(array):
    code = "#define KERNEL void\nKERNEL odd(int n) { if (threadIdx.x < n) __syncthreads(); }"
    kernel = cupy.RawModule(code=code, options=()).get_function("odd")
    with pytest.raises(AssertionError, match="uneven barriers"):
        kernel((1,), (4,), (np.int32(2),))
    with pytest.raises(AssertionError, match="wrong types of argument"):
        kernel((1,), (4,), (np.int64(4),))


_recorded = set()


@pytest.fixture
def calls(standin):
    """Every form of call that the backend makes, from a run of all its parts."""
    if not _recorded:
        backend = GpuBackend(device := open_device(0), "bfloat16", captures=True)
        with backend.active():
            list(findings(backend))
        for case in OPERATORS:
            shapes = {name: array.shape for name, array in case.values(case.graph.inputs).items()}
            Trial(case.graph.outputs, shapes).run(GpuReferenceBackend(device, "float32"))
        for context in ("gpu", ["gpu:0", "gpu:1"]):
            session, meter = nets.session_on(context), metrics.Meter(metrics.Accuracy())
            session.fit_and_eval(optim.SGD(0.1), *nets.batches(4), meter)
        _recorded.update(CALLS)
    return _recorded


def signatures(function):
    """Compiled functions state theirs in the docstring, a line for each overload."""
    documented = inspect.getdoc(function) or ""
    if inspect.isclass(function) and not re.match(r"\w+\(", documented):
        documented = inspect.getdoc(function.__init__)
    lines = re.findall(r"^(?:\d\. )?[\w.]+\((.*?)\)(?: -> .*)?$", documented, re.MULTILINE)
    if inspect.isfunction(function) or not lines:
        found = [inspect.signature(function)]
    else:
        found = list(map(parsed, lines))
    without_self = (
        each.replace(parameters=[p for name, p in each.parameters.items() if name != "self"])
        for each in found
    )
    return [each for each in without_self if list(each.parameters) != ["args", "kwargs"]]


def parsed(line):
    """From Cython's `int axis=0` or pybind11's `axis: int = 0`."""
    names = []
    for part in filter(None, re.sub(r"\[.*?\]|<.*?>|\\", "", line).split(",")):
        declaration, equals, _ = part.partition("=")
        names.append(declaration.partition(":")[0].split()[-1] + ("=0" if equals else ""))
    tree = ast.parse(f"lambda {', '.join(names)}: 0", mode="eval")
    return inspect.signature(eval(compile(tree, "signature", "eval")))


def fits(function, count, keywords):
    if type(function).__name__ == "ufunc":
        return count == function.nin and not keywords
    for signature in signatures(function):
        try:
            signature.bind(*[None] * count, **dict.fromkeys(keywords))
        except TypeError:
            continue
        return True
    return False


#: They state no signature, so they are checked against their documented arguments.
UNSTATED = {"cuda.Event", "cuda.Stream"}


def misfits(calls, find):
    def is_sound(name, count, keywords):
        if name in UNSTATED:
            return not count and all(f"{word} (bool)" in find(name).__doc__ for word in keywords)
        return fits(find(name), count, keywords)

    return [call for call in sorted(calls) if not is_sound(*call)]


def within(module, name):
    return functools.reduce(getattr, name.split("."), module)


def test_every_call_fits_cupys_signature(real_cupy, calls):
    def find(name):
        if name.startswith("cupyx."):
            return within(importlib.import_module("cupyx"), name.removeprefix("cupyx."))
        return within(real_cupy, name)

    ours = [
        call for call in calls if not call[0].startswith(("cudnn.", "cuda.nccl.", "cuda.cublas."))
    ]
    assert len(ours) > 45 and misfits(ours, find) == []
    wrong = [("ndarray.get", 0, ("block",)), ("ndarray.view", 3, ()), ("maximum", 2, ("where",))]
    assert len(misfits(wrong, find)) == 3


def test_every_name_exists_in_cupy(real_cupy):
    for name in ("cuda", "cuda.compiler", "cuda.driver", "cuda.memory", "cuda.runtime"):
        # CuPy loads cuBLAS when it is first named.
        assert set(vars(within(cupy, name))) - {"cublas"} <= set(dir(within(real_cupy, name)))
    for name, value in cublas.DATA_TYPES.items():
        assert getattr(real_cupy.cuda.runtime, name) == value
    for name in ("finfo", "float32", "float64", "inf", "uint8", "uint32"):
        assert getattr(real_cupy, name) == getattr(cupy, name)
    for name in ("ndarray", "cuda.Device", "cuda.Event", "cuda.Stream"):
        ours = set(vars(within(cupy, name))) - {"here", "issue", "expect", "require_arrived"}
        assert {n for n in ours if n[0] != "_"} <= set(dir(within(real_cupy, name)))
    assert hasattr(real_cupy.cuda.Device, "pci_bus_id")


@pytest.mark.filterwarnings(r"ignore:\s*nccl library could not be loaded")
def test_every_call_fits_nccls_signature(real_cupy, calls):
    real = importlib.import_module("cupy.cuda.nccl")
    if not real.available:
        pytest.skip("NCCL is not installed")
    ours = [call for call in calls if call[0].startswith("cuda.nccl.")]
    assert len(ours) == 5 and misfits(ours, functools.partial(within, real_cupy)) == []
    assert (real.NCCL_FLOAT32, real.NCCL_SUM) == (nccl.NCCL_FLOAT32, nccl.NCCL_SUM)


def test_the_call_to_cublas_fits_its_signature(real_cupy, real_cudnn, calls):
    """cuBLAS comes with cuDNN."""
    real = real_cupy.cuda.cublas
    ours = [call for call in calls if call[0].startswith("cuda.cublas.")]
    assert len(ours) == 1 and misfits(ours, functools.partial(within, real_cupy)) == []
    (signature,) = signatures(real.gemmStridedBatchedEx)
    assert " ".join(signature.parameters) == (
        "handle transa transb m n k alpha A Atype lda strideA B Btype ldb strideB "
        "beta C Ctype ldc strideC batchCount computeType algo"
    )
    for name, value in vars(cupy.cuda.cublas).items():
        assert callable(value) or getattr(real, name) == value


def test_every_call_fits_cudnns_signature(real_cudnn, calls):
    ours = [(name[6:], *form) for name, *form in calls if name.startswith("cudnn.")]
    assert len(ours) > 20 and misfits(ours, functools.partial(within, real_cudnn)) == []
    for kind in (cudnn.data_type, cudnn.heur_mode, cudnn.numerical_note):
        assert set(kind.__members__) <= set(getattr(real_cudnn, kind.__name__).__members__)
