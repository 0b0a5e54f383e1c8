import tomllib
from pathlib import Path

import pytest

from experiments import Experiment
from experiments.settings.config_file import encode_experiment, read_experiment
from session import Config, Session, SessionError, layers
from tests.experiments.helpers import changed, refusal, succeeds

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "experiments" / "experiment-v1.toml"


def test_a_version_1_file_opens_with_every_value():
    written = tomllib.loads(VERSION_1.read_text())
    del written["format_version"]
    assert read_experiment(VERSION_1).model_dump(mode="json", include=set(written)) == written


def test_any_name_survives_the_file(tmp_path):
    experiment = Experiment(data='C:\\new "data"\nö', lr_scale={'a."b"=c': 2}, freeze="[ab],c")
    (path := tmp_path / "a.toml").write_bytes(encode_experiment(experiment))
    assert read_experiment(path) == experiment


def test_a_runs_own_file_repeats_it_from_any_folder(trained):
    succeeds("finetune", "--config", trained / "experiment.toml")
    (rerun,) = Path("runs").iterdir()
    assert not changed(trained / "last.params", rerun / "last.params")
    assert (rerun / "experiment.toml").read_text() == (trained / "experiment.toml").read_text()


def test_flags_override_the_file(tiny):
    Path("a.toml").write_text("lr = 5\nepochs = 1\nlabel-smoothing = 0.25\nbgr = true\n")
    succeeds("finetune", "--config", "a.toml", *tiny, "--no-bgr", "--out", "run")
    stored = tomllib.loads(Path("run/experiment.toml").read_text())
    assert [stored[key] for key in ("lr", "label_smoothing", "bgr")] == [0.1, 0.25, False]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_files_from_windows_editors_open(encoding, line_end):
    Path("a.toml").write_bytes(f'data = "Blüten"{line_end}epochs = 3'.encode(encoding))
    assert read_experiment(Path("a.toml")) == Experiment(data="Blüten", epochs=3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epohcs = 3", "'epohcs' is not a setting. Did you mean 'epochs'"),
        ("epochs = -3", "a.toml: epochs is -3: should be greater than or equal to 0"),
        ("[training]\nepochs = 3", "under no [heading]"),
        ("batch_size = 1\nbatch-size = 2", "sets batch_size twice"),
        ("format_version = 2\nfuture = 1", "reads up to version 1. Upgrade"),
        ("model = \u201cresnet\u201d", "curly quotes"),
        ('data = "C:\\Users"', "single quotes"),
        ("epochs: 3", "line 1"),
        ('format_version = "1"', "should be a number"),
        ("", "holds no settings"),
        ("freeze = " + "[" * 5000, "a.toml"),
        ("#" * 2_000_000, "too large"),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_file_is_refused_with_the_cause(text, message):
    Path("a.toml").write_text(text, "utf-8")
    assert message in refusal("finetune", "--config", "a.toml")


def test_a_name_that_toml_cannot_hold_is_refused():
    with pytest.raises(SessionError, match="not UTF-8"):
        encode_experiment(Experiment().model_copy(update={"data": "caf\udce9"}))


def test_a_rerun_keeps_the_names_of_an_imported_graph_that_the_zoo_has_too(pictures):
    x = layers.relu(layers.dense(layers.variable("data"), 128, name="first"))
    net = layers.dense(layers.relu(layers.dense(x, 64, name="second")), 10, name="third")
    Session(net, Config(data={"data": (1, 3, 8, 8)})).save_state("theirs.params")
    flags = "--data", pictures, "-p", "theirs.params", "--freeze", "first.*", "--epochs", 1
    assert "holds mlp" in succeeds("finetune", *flags, "--out", "run").out
    succeeds("finetune", "--config", "run/experiment.toml", "--out", "again")
    assert not changed("run/last.params", "again/last.params")


def test_weights_given_as_the_model_are_sent_to_their_own_flag(pictures, trained):
    for weights in (trained / "best.params", "timm/resnet18.a1_in1k"):
        assert "give it with -p" in refusal("finetune", "--data", pictures, "-m", weights)
