"""A pretend machine with two devices, and the real thing for tests marked `gpu`."""

import importlib.util
import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from session.backends import select
from session.backends.gpu import libraries
from session.backends.gpu.device import open_device
from session.errors import DeviceError
from tests.gpu.standin import cudnn, cupy, nccl
from tests.gpu.standin.machine import machine

LOADED = SimpleNamespace(abs_path=cudnn.__file__)


def pytest_collection_modifyitems(config, items):
    """The tests for a device are left out unless they are asked for by name."""
    if config.option.markexpr != "gpu":
        config.hook.pytest_deselected(items=[it for it in items if it.get_closest_marker("gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


def require(is_there, what):
    """The full test run has every tool, so there a missing one is a failure."""
    if not is_there:
        (pytest.fail if "FEI_TEST_DATA" in os.environ else pytest.skip)(f"{what} is not installed")


@pytest.fixture(scope="session")
def verdicts(tmp_path_factory):
    return tmp_path_factory.mktemp("verdicts")


@pytest.fixture
def standin(monkeypatch, verdicts):
    """Puts stand-ins where the backend looks for CuPy, cuDNN and NCCL, and gives the machine."""
    if sys.platform != "linux":
        pytest.skip("kernels are run on the CPU only on Linux")
    require(shutil.which("g++"), "g++")
    modules = {
        "cupy": cupy,
        "cupyx": SimpleNamespace(empty_pinned=cupy.empty_pinned),
        "cupy.cuda.nccl": nccl,
        "cuda.pathfinder": SimpleNamespace(load_nvidia_dynamic_lib=lambda name: LOADED),
        "cudnn": cudnn,
    }
    imports = SimpleNamespace(import_module=modules.__getitem__)
    imports.util = SimpleNamespace(find_spec=modules.get)
    monkeypatch.setattr(libraries, "importlib", imports)
    monkeypatch.setattr(libraries, "has_driver", lambda: True)
    monkeypatch.setenv("FEI_CACHE_DIR", str(verdicts))
    machine.reset()
    open_device.cache_clear()
    select._say_once.cache_clear()
    yield machine
    open_device.cache_clear()
    machine.check_guards()


@pytest.fixture(scope="session")
def real_cupy():
    require(importlib.util.find_spec("cupy"), "CuPy")
    return importlib.import_module("cupy")


@pytest.fixture(scope="session")
def real_cudnn():
    """Optional even in the full run, as its libraries take more than a gigabyte."""
    try:
        return libraries.load_cudnn()
    except DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture
def hardware(request):
    """A real device. Asked for with `-m gpu`, its absence is a failure."""
    try:
        return open_device(0)
    except DeviceError as error:
        (pytest.fail if request.config.option.markexpr == "gpu" else pytest.skip)(str(error))


@pytest.fixture(params=["standin", pytest.param("hardware", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on the stand-in, and again on a real device."""
    request.getfixturevalue(request.param)
    return open_device(0)
