import os
from pathlib import Path

import pytest

EXTERNAL = "FEI_TEST_DATA"


def pytest_configure(config):
    """Only `-m gpu` may use a device: elsewhere "auto" would take it, and compute in TF32."""
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # With a worker on each core, BLAS's threads would spin for each other at every small product.
    if getattr(config.option, "numprocesses", None):
        os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def no_publishers():
    """No test, and no process that one starts, can reach the publisher of a data set."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("FEI_CIFAR10_URL", "FEI_MNIST_URL", "FEI_FASHION_MNIST_URL"):
            patch.setenv(variable, "unreachable://in-tests")
        yield


@pytest.fixture(scope="session")
def mxnet_fixtures():
    """Results recorded from MXNet 1.9.1."""
    return Path(__file__).parent / "fixtures" / "mxnet"


@pytest.fixture(scope="session")
def external():
    """Finds an entry of the folder of test data that the project cannot ship, or skips the test.

    The entries are `public` (other people's MXNet files), `photos`, `mnist`,
    `fashion-mnist` and `cifar-10-batches-bin`.
    """

    def find(name):
        if EXTERNAL not in os.environ:
            pytest.skip(f"{EXTERNAL} is not set")
        path = Path(os.environ[EXTERNAL]) / name
        assert path.exists(), f"{EXTERNAL} is set, but {path} is missing"
        return path

    return find


@pytest.fixture(scope="session")
def hub(external):
    """Lets a test download models from huggingface.co, which only the full test run does."""
    external(".")
