"""The run folders and the flags of the first release, which every later one must take."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from session import Session
from session.weights.stored import read_weights
from tests.experiments.helpers import command, metrics_of, refusal, succeeds
from tests.fixtures import version1_cases as cases

FOLDER = Path(__file__).parents[1] / "fixtures" / "version1"
FLAGS = json.loads((FOLDER / "flags.json").read_text())


@pytest.fixture(params=["finetune", "mnist"])
def preset(request):
    """Fills the working folder as it was when that command's runs were made."""
    shutil.copytree(FOLDER / request.param, ".", dirs_exist_ok=True)
    cases.write_pictures("pictures")
    cases.write_digits("digits")
    return request.param


def assert_same_results(rows, expected):
    for row, recorded in zip(rows, expected, strict=True):
        assert row | {"seconds": 0} == pytest.approx(recorded | {"seconds": 0}, rel=1e-4)


def assert_ends_as_the_unbroken_run(run, first_epoch=1):
    assert_same_results(metrics_of(Path(run)), metrics_of(Path("finished"))[first_epoch - 1 :])
    ours, recorded = (read_weights(f"{name}/last.params").arrays for name in (run, "finished"))
    assert ours.keys() == recorded.keys()
    for name, array in recorded.items():
        np.testing.assert_allclose(ours[name], array, atol=1e-4, err_msg=name)


def predictions(path):
    with Path(path).open(newline="") as stream:
        _, *rows = csv.reader(stream)
    return [(Path(file), name) for file, name, _ in rows], [float(row[2]) for row in rows]


def assert_predicts_as_recorded(*arguments):
    succeeds("predict", *arguments, "pictures/red", "--out", "now.csv")
    (classes, chances), recorded = predictions("now.csv"), predictions("predictions.csv")
    assert (classes, chances) == (recorded[0], pytest.approx(recorded[1], abs=1e-4))


def test_an_interrupted_run_ends_as_the_unbroken_one_did(preset):
    ran = succeeds(preset, "--resume", "--out", "interrupted")
    assert re.search(r"Resuming after 1 epochs? and 2 batches", ran.out)
    assert_ends_as_the_unbroken_run("interrupted")


def test_a_finished_run_takes_one_more_epoch(preset):
    succeeds(preset, "--resume", "--out", "finished", "--epochs", 4)
    recorded = map(json.loads, Path("one_more_epoch.jsonl").read_text().splitlines())
    assert_same_results(metrics_of(Path("finished")), recorded)


def test_a_runs_settings_give_the_same_run_again(preset):
    succeeds(preset, "--config", "finished/experiment.toml", "--out", "again")
    assert_ends_as_the_unbroken_run("again")


@pytest.mark.parametrize("preset", ["finetune"], indirect=True)
def test_an_old_run_still_knows_its_data_and_its_settings(preset):
    settings = Path("interrupted/experiment.toml")
    written = settings.read_text()
    settings.write_text(written.replace("lr = 0.05", "lr = 0.5"))
    assert "lr is 0.5, and was 0.05" in refusal(preset, "--resume", "--out", "interrupted")
    settings.write_text(written)
    shutil.copy("pictures/red/0.bmp", "pictures/blue/0.bmp")
    assert "has other images" in refusal(preset, "--resume", "--out", "finished", "--epochs", 4)


@pytest.mark.parametrize("preset", ["mnist"], indirect=True)
def test_load_epoch_goes_on_with_the_stored_momentum(preset):
    flags = "--data-dir digits --batch-size 12 --lr-factor 0.5 --num-epochs 3 --out rest"
    succeeds(
        preset, *flags.split(), "-m", "net.json", "--model-prefix=epochs/net", "--load-epoch=1"
    )
    assert_ends_as_the_unbroken_run("rest", first_epoch=2)


def test_predict_takes_a_run(preset):
    assert_predicts_as_recorded("finished")


def test_export_takes_a_run(preset):
    succeeds("export", "finished", "--out", "exported-0000.params")
    best = Session.load("finished/best.params", context="cpu")
    x = cases.noise(2, *best.info.input_shape)
    exported = Session.load("exported-0000.params", data={"data": x.shape}, context="cpu")
    expected = best.forward_only({"x": x})[0]
    np.testing.assert_allclose(exported.forward_only({"data": x})[0], expected, atol=1e-5)


def test_compare_takes_runs(preset):
    finished, interrupted = succeeds("compare", "finished", "interrupted").out.splitlines()[1:3]
    best = max(row["val_acc"] for row in metrics_of(Path("finished")))
    assert {"3/3", f"{best:.2%}"} <= set(finished.split())
    assert "1/3" in interrupted.split()


@pytest.mark.parametrize("name", FLAGS)
def test_every_flag_is_still_accepted(name):
    """The one flag that never existed ends the command, and must be all that it objects to."""
    ran = command(name, *" ".join(FLAGS[name]).split(), "--never-a-flag")
    assert ran.status == 2
    assert "error: unrecognized arguments: --never-a-flag" in ran.err
    assert ran.err.partition("--never-a-flag")[2].startswith((". See", "\n"))
