import json
import shutil
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from experiments import Experiment, run
from session import Session
from session.data import fetch
from session.formats.container import read_file, write_file
from session.weights.stored import read_weights
from tests.data.conftest import server as server
from tests.data.making import idx_files, save_files
from tests.data.test_mnist import mirror as mirror
from tests.experiments.helpers import changed, metrics_of, refusal, succeeds


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    """Only the data's: FEI_CACHE_DIR would move the compiled kernels too."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(fetch, "use_cache", lambda kind: folder / kind)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return save_files(tmp_path_factory.mktemp("digits"), idx_files(zipped=False))


@pytest.fixture
def mnist(digits):
    return lambda flags: succeeds("mnist", "--data-dir", digits, *flags.split())


def settings(folder):
    return tomllib.loads(Path(folder, "experiment.toml").read_text())


def column(folder, name):
    return [row[name] for row in metrics_of(Path(folder))]


def test_the_defaults_are_those_of_mxnets_example(mnist):
    mnist("--out run")
    expected = {"model": "mlp", "epochs": 10, "batch_size": 128, "lr": 0.1, "momentum": 0.9}
    expected |= {"weight_decay": 1e-5, "augment": "none", "mean": [0], "std": [1], "context": "cpu"}
    assert expected.items() <= settings("run").items()
    assert column("run", "lr") == [0.1] * 10
    assert column("run", "val_acc")[-1] > 0.9


def test_two_updates_are_mxnets_sgd_from_xaviers_weights(mnist, digits):
    mnist("--num-epochs 0 --out start")
    mnist("--num-epochs 2 --out run")
    session = Session.load("start/last.params")
    weights = session.get_params()
    bound = np.sqrt(2.34 / 784)
    assert 0.99 * bound < np.abs(weights["features.0.weight"]).max() <= bound
    pixels = np.frombuffer((digits / "train-images-idx3-ubyte").read_bytes()[16:], np.uint8)
    batch = {"x": pixels.reshape(40, 1, 28, 28) / 255, "y": np.arange(40) % 10}
    velocity = dict.fromkeys(weights, 0)
    for _ in range(2):
        session.set_params(weights)
        session.forward_train(batch)
        session.backward()
        for name, gradient in session.get_grads().items():
            decay = 1e-5 * weights[name] * name.endswith("weight")
            velocity[name] = 0.9 * velocity[name] - 0.1 * (gradient + decay)
            weights[name] = weights[name] + velocity[name]
    for name, found in read_weights("run/last.params").arrays.items():
        np.testing.assert_allclose(found, weights[name], atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "halvings"),
    [
        ("", [0, 1, 2]),
        ("--lr-factor-epoch 2", [0, 0, 1]),
        ("--lr-factor-epoch .5", [1, 3, 5]),
        ("--lr-factor-epoch .01", [3, 7, 11]),
        ("--num-examples 60", [0, 1, 1]),
        ("--batch-size 9", [0, 1, 2]),
        ("--batch-size 9 --lr-factor-epoch .5", [1, 3, 5]),
    ],
)
def test_the_rate_falls_by_epochs_or_their_fractions(mnist, flags, halvings):
    mnist(f"--batch-size 10 --num-epochs 3 --lr-factor .5 {flags} --out run")
    assert column("run", "lr") == pytest.approx([0.1 / 2**count for count in halvings])


@pytest.mark.parametrize("network", ["mlp", "lenet"])
def test_checkpoints_have_the_names_that_mxnet_gives(mnist, mxnet_fixtures, network):
    def variables(path):
        nodes = json.loads(Path(path).read_text())["nodes"]
        return {node["name"] for node in nodes if node["op"] == "null"}

    mnist(f"--network {network} --num-epochs 2 --model-prefix models/net --out run")
    theirs = mxnet_fixtures / "nets" / network
    assert variables("models/net-0-symbol.json") == variables(theirs / "net-symbol.json")
    for epoch in (1, 2):
        arrays = read_file(f"models/net-0-000{epoch}.params").arrays
        assert arrays.keys() == read_file(theirs / "net-0000.params").arrays.keys()
    images = np.random.default_rng(0).random((2, 1, 28, 28))
    np.testing.assert_array_equal(
        Session.load("models/net-0-0002.params").forward_only({"data": images}),
        Session.load("run/last.params").forward_only({"x": images}),
    )


def test_load_epoch_goes_on_as_if_the_run_had_never_stopped(mnist):
    flags = "--batch-size 16 --lr-factor .5 --model-prefix net"
    mnist(f"{flags} --num-epochs 4 --out whole")
    mnist(f"{flags} --num-epochs 3 --load-epoch 2 --out rest")
    mnist(f"{flags} --num-epochs 4 --load-epoch 2 --out rest --resume")
    assert column("rest", "epoch") == [3, 4]
    assert column("rest", "lr") == column("whole", "lr")[2:]
    assert not changed("whole/last.params", "rest/last.params")
    mnist(f"{flags} --num-epochs 4 --load-epoch 4 --out score")
    assert column("score", "val_ce") == column("whole", "val_ce")[3:]


@pytest.mark.parametrize(("stem", "network"), [("net-0", "--network mlp"), ("net", "")])
def test_load_epoch_reads_a_checkpoint_of_mxnets(mnist, mxnet_fixtures, stem, network):
    # MXNet's own graph and keys, at the example's widths.
    symbol = json.loads((mxnet_fixtures / "nets/mlp/net-symbol.json").read_text())
    rng, arrays, fan_in = np.random.default_rng(0), {}, 784
    layers = (node for node in symbol["nodes"] if node["op"] == "FullyConnected")
    for node, units in zip(layers, (128, 64, 10), strict=True):
        node["attrs"]["num_hidden"] = str(units)
        arrays[f"arg:{node['name']}_weight"] = rng.normal(0, 0.1, (units, fan_in)).astype("f4")
        arrays[f"arg:{node['name']}_bias"], fan_in = np.zeros(units, "f4"), units
    Path(f"{stem}-symbol.json").write_text(json.dumps(symbol))
    write_file(f"{stem}-0002.params", arrays)

    flags = "--batch-size 10 --lr 1e-6 --lr-factor .5 --model-prefix net --load-epoch 2"
    ran = mnist(f"{flags} {network} --num-epochs 3 --out run")
    assert "momentum starts from zero" in " ".join(ran.out.split())
    assert (column("run", "epoch"), column("run", "lr")) == ([3], [0.25e-6])
    for key, array in read_file("net-0-0003.params").arrays.items():
        np.testing.assert_allclose(array, arrays[key], atol=1e-4)


def test_momentum_of_other_weights_is_not_used(mnist, digits):
    mnist("--num-epochs 2 --model-prefix net")
    shutil.copy("net-0-0002.state", "net-0-0001.state")
    ran = mnist("--num-epochs 2 --model-prefix net --load-epoch 1")
    assert "momentum starts from zero" in " ".join(ran.out.split())
    flags = ("--data-dir", digits, "--model-prefix", "net", "--load-epoch")
    assert "has net-0-0002.params, net-0-0001.params" in refusal("mnist", *flags, 5)
    assert "does not fit lenet" in refusal("mnist", *flags, 1, "--network", "lenet")


@pytest.mark.parametrize(("store", "updates"), [("device", 4), ("dist_sync", 2)])
def test_a_distributed_store_gives_each_rank_a_whole_batch(mnist, monkeypatch, store, updates):
    two = SimpleNamespace(size=2)
    monkeypatch.setattr("experiments.training.job.ranks", lambda: two)
    mnist(f"--kv-store {store} --batch-size 10 --num-epochs 1 --out run")
    assert read_file("run/checkpoint.params").metadata["training"]["step"] == updates
    assert settings("run")["batch_size"] == 10


def test_missing_data_is_downloaded_into_the_folder(mirror, monkeypatch):
    monkeypatch.setattr("session.data.mnist.download", fetch.download)  # from the loopback mirror
    run(Experiment(preset="mnist", epochs=1))
    succeeds("mnist", "--dataset", "fashion-mnist", "--num-epochs", 1, "--out", "run")
    assert [len(list(Path(name).iterdir())) for name in ("mnist", "fashion-mnist")] == [4, 4]
    assert read_weights("run/best.params").info.classes[1] == "Trouser"
    assert "holds MNIST" in refusal("mnist", "--data-dir", "mnist", "--dataset", "fashion-mnist")


def test_a_run_on_an_address_needs_no_last_slash_and_can_be_repeated(mirror):
    succeeds("mnist", "--data-dir", f"{mirror.url}/mnist", "--num-epochs", 1, "--out", "first")
    succeeds("mnist", "--config", "first/experiment.toml", "--out", "second")
    assert not changed("first/last.params", "second/last.params")
    assert len(mirror.requests) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--kv-store dist_async", "Use dist_sync"),
        ("--kv-store shared", "'dist_sync' or 'dist_device_sync'"),
        ("--load-epoch 1", "--load-epoch needs --model-prefix"),
        ("--load-epoch 1 --model-prefix net", "net-0-0001.params. Check --model-prefix"),
        ("--load-epoch 11 --model-prefix net", "--num-epochs 10 is the total"),
        ("--load-epoch 1 --model-prefix net -p a.params", "both name weights"),
        ("--lr-factor 2", "--lr-factor is '2': should be less than or equal to 1"),
        ("--lr-factor .5 --schedule cosine", "--lr-factor replaces --schedule cosine"),
        ("--num-epochs -1", "--num-epochs is '-1'"),
        ("--num-epochs 1 --epochs 2", "--num-epochs and --epochs set the same thing"),
        ("--network lnet", "Did you mean 'lenet'"),
        ("--gpus one", "as in 0 or 0,1,2,3"),
        ("--gpus 99", "gpu"),
        ("--freeze nothing", "matches none"),
        ("--data nowhere", "nowhere: there is no such file or folder"),
    ],
)
def test_a_mistake_is_refused_before_any_download_or_file(flags, message, tmp_path):
    assert message in refusal("mnist", *flags.split())
    assert not list(tmp_path.iterdir())
