"""Saving and loading weights and checkpoints."""

import json

import numpy as np
import pytest

from session import Config, ModelInfo, Session, data, load_symbol, optim
from session.errors import ConfigError, DivergenceError, FormatError, WeightsError
from session.formats.container import read_file, write_file
from session.formats.safetensors import write_safetensors
from session.weights.stored import Weights, read_weights, save_weights
from tests.library import nets

INFO = ModelInfo(
    "tiny",
    input_shape=nets.SAMPLE,
    preprocessing=data.Preprocessing((6, 6), mean=(0.4, 0.5, 0.6)),
    classes=["ant", "bee", "cat", "dög"],
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.params"


@pytest.fixture(scope="module")
def trained():
    session = nets.conv_session(seed=5)
    session.fit_and_eval(optim.SGD(0.1), nets.batch())
    return session


def test_a_saved_file_alone_gives_the_session_back(trained, path):
    trained.save_state(path, INFO)
    loaded = Session.load(path)
    nets.assert_same(loaded.get_params(), trained.get_params())
    batch = nets.batch(3)
    np.testing.assert_array_equal(loaded.forward_only(batch), trained.forward_only(batch))
    assert (loaded.info, loaded.step) == (INFO, 0)
    loaded.fit_and_eval(optim.SGD(0.1), batch)
    loaded.save_state(path)
    assert Session.load(path).info == INFO


def test_the_input_shape_may_come_from_the_info(trained, path):
    trained.save_state(path)
    weights = read_weights(path)
    save_weights(path, Weights(weights.arrays, weights.graph, INFO))
    assert Session.load(path).config.data == {"x": (1, 3, 6, 6)}


def test_another_head_is_skipped_and_reported(trained, path):
    trained.save_state(path, INFO)
    session = nets.conv_session(classes=10)
    before = session.get_params()
    with pytest.raises(
        WeightsError, match=r"output.weight has shape \(4, 20\) .* \(10, 20\).*skip"
    ):
        session.load_state(path)
    nets.assert_same(session.get_params(), before)

    report = session.load_state(path, skip=["output.*"])
    head = {name: before[name] for name in ("output.weight", "output.bias")}
    nets.assert_same(session.get_params(), trained.get_params() | head)
    assert report.skipped == report.fresh == tuple(head)
    assert "5 loaded, 2 skipped, 2 fresh, 0 unused" in str(report)
    assert session.info is None
    assert session.plan().parameters[0].source == str(path)


@pytest.mark.parametrize("prefix", ["model.", "arg:module.net.", "net0_"])
def test_a_uniform_prefix_is_taken_off_and_reported(trained, path, prefix):
    write_file(path, {prefix + name: value for name, value in trained.get_params().items()})
    session = nets.conv_session()
    report = session.load_state(path)
    nets.assert_same(session.get_params(), trained.get_params())
    assert f"the prefix {prefix.removeprefix('arg:')!r} was taken off" in str(report)


def test_a_prefix_that_the_network_shares_stays(trained, path):
    write_file(path, {k: v for k, v in trained.get_params().items() if k.startswith("body.")})
    report = nets.conv_session().load_state(path, skip="output.*")
    assert (report.prefix, report.skipped, len(report.fresh)) == ("", (), 2)


def test_feis_gradients_are_passed_over_and_strangers_are_reported(trained, path):
    extras = {"output.weight__grad": np.ones((9, 9)), "step": np.ones(1)}
    write_file(path, trained.get_params() | extras)
    assert nets.conv_session().load_state(path).unused == ("step",)


def test_half_precision_safetensors_load(trained, tmp_path):
    halves = {name: value.astype(np.float16) for name, value in trained.get_params().items()}
    write_safetensors(tmp_path / "model.safetensors", halves)
    session = nets.conv_session()
    session.load_state(tmp_path / "model.safetensors")
    nets.assert_same(session.get_params(), halves)


@pytest.mark.parametrize(
    ("edit", "skip", "message"),
    [
        (lambda p: {k.upper(): v for k, v in p.items()}, [], "file has BODY.CONV.* has body.conv"),
        (lambda p: {}, [], "none of its 0 names"),
        (lambda p: {k: v for k, v in p.items() if "var" not in k}, [], "lacks 1 .*running_var"),
        (lambda p: p | {"body.norm.beta": np.ones(6)}, ["output.*"], r"\(6,\) .* needs \(5,\)"),
        (lambda p: p | {"output.bias": np.full(4, np.nan)}, [], "output.bias holds NaN"),
        (lambda p: p | {"body.norm.running_var": -np.ones(5)}, [], "running_var is negative"),
        (lambda p: p, ["*"], "skip leaves nothing to load"),
    ],
)
def test_weights_that_do_not_fit_change_nothing(trained, path, edit, skip, message):
    write_file(path, edit(trained.get_params()))
    session = nets.conv_session()
    before = session.get_params()
    with pytest.raises(WeightsError, match=f"weights.params: .*{message}"):
        session.load_state(path, skip)
    nets.assert_same(session.get_params(), before)


def test_a_skip_rule_that_matches_nothing_is_refused(trained, path):
    trained.save_state(path)
    with pytest.raises(ConfigError, match="skip: 'outptu.bias' .* mean 'output.bias'"):
        nets.conv_session().load_state(path, skip=["outptu.bias"])


def test_mxnets_checkpoint_opens_with_its_defaults(mxnet_fixtures):
    """The graph omits eps and fix_gamma, and the stored gammas are not 1."""
    folder = mxnet_fixtures / "nets" / "convnet"
    nodes = json.loads((folder / "net-symbol.json").read_text())["nodes"]
    assert all("attrs" not in node for node in nodes if node["op"] == "BatchNorm")
    expected = np.load(folder / "expected.npz")
    with pytest.raises(ConfigError, match=r"Session.load\(path, data=\{'data': "):
        Session.load(folder / "net-0000.params")
    session = Session.load(folder / "net-0000.params", data={"data": expected["data"].shape})
    assert (session.get_params()[next(n for n in session.get_params() if "gamma" in n)] != 1).all()
    (output,) = session.forward_only({"data": expected["data"]})
    np.testing.assert_allclose(output, expected["output"], rtol=1e-3, atol=2e-5)


def test_an_imported_graph_is_saved_under_mxnets_keys(mxnet_fixtures, path):
    folder = mxnet_fixtures / "nets" / "resnet_v1"
    shape = np.load(folder / "expected.npz")["data"].shape
    session = Session(load_symbol(folder / "net-symbol.json"), Config(data={"data": shape}))
    session.load_state(folder / "net-0000.params")
    session.save_state(path)
    nets.assert_same(read_file(path).arrays, read_file(folder / "net-0000.params").arrays)


def test_weights_without_a_graph_are_no_session(trained, path):
    write_file(path, trained.get_params())
    with pytest.raises(WeightsError, match="no graph, and no symbol JSON lies beside it"):
        Session.load(path)


def test_a_trailer_with_wrong_contents_is_refused_by_name(trained, path):
    write_file(path, trained.get_params(), {"info": {"classes": 3}})
    with pytest.raises(FormatError, match="weights.params: its trailer .*info.classes"):
        Session.load(path)


def test_a_name_that_promises_another_format_is_refused(trained, tmp_path):
    with pytest.raises(FormatError, match="name the file .params"):
        trained.save_state(tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    "optimizer", [optim.SGD(lambda step: 0.1 / (1 + step), momentum=0.9), optim.AdamW(0.01)]
)
def test_training_goes_on_from_a_checkpoint_bit_for_bit(path, optimizer):
    def train(session, steps):
        for _ in range(steps):
            session.fit_and_eval(optimizer, nets.batch(seed=session.step))
        return session

    def normal(name, shape, rng):
        return rng.normal(size=shape)

    unbroken = train(nets.conv_session(dropout=0.3, default_initializer=normal), 2)
    unbroken.save_checkpoint(path)
    resumed = train(nets.conv_session(dropout=0.3, seed=9), 1)
    resumed.load_checkpoint(path)
    assert (resumed.step, resumed.last_lr) == (2, unbroken.last_lr)
    nets.assert_same(train(resumed, 2).get_params(), train(unbroken, 2).get_params())


def test_a_checkpoint_is_a_weights_file_too(path):
    session = nets.conv_session()
    session.fit_and_eval(optim.Adam(), nets.batch())
    session.save_checkpoint(path)
    # mx.model.load_checkpoint splits every key at a colon, and keeps "arg" and "aux".
    assert {key.split(":", 1)[0] for key in read_file(path).arrays} == {"arg", "aux", "opt"}
    other = nets.conv_session(seed=1)
    assert other.load_state(path).unused == ()
    nets.assert_same(other.get_params(), session.get_params())
    assert other.step == 0


def test_a_file_that_is_not_this_networks_checkpoint_changes_nothing(trained, path):
    session = nets.conv_session()
    before = session.get_params()
    trained.save_state(path)
    with pytest.raises(WeightsError, match="is not a checkpoint. Read it with load_state"):
        session.load_checkpoint(path)
    nets.linear_session().save_checkpoint(path)
    with pytest.raises(WeightsError, match="checkpoint of another network"):
        session.load_checkpoint(path)
    trained.save_checkpoint(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(FormatError, match="weights.params: is cut short"):
        session.load_checkpoint(path)
    nets.assert_same(session.get_params(), before)
    assert (session.step, session.config.seed) == (0, 0)


def test_an_interrupted_save_leaves_the_previous_checkpoint(trained, path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    trained.save_checkpoint(path)
    session = nets.conv_session()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("os.fsync", interrupt)
        session.save_checkpoint(path)
    session.load_checkpoint(path)
    nets.assert_same(session.get_params(), trained.get_params())


@pytest.mark.parametrize("save", [Session.save_state, Session.save_checkpoint])
def test_nan_weights_never_replace_a_good_file(path, save):
    session = nets.conv_session()
    save(session, path)
    good = path.read_bytes()
    session.set_params({"output.bias": np.full(4, np.nan)})
    with pytest.raises(DivergenceError, match="output.bias holds NaN .* nothing is saved"):
        save(session, path)
    assert path.read_bytes() == good
