"""Tags and numbers, from a list to predictions and exports."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import zoo
from experiments.training.recording import Recorder
from experiments.training.thresholds import choose_thresholds, count_by_probability
from session import Config, ModelInfo, Session, layers, save_symbol
from session.data import Preprocessing
from session.graph.ops.arithmetic import ScalarAffine
from session.graph.symbol import Symbol
from session.weights.stored import read_weights
from tests.experiments.helpers import changed, command, metrics_of, refusal, succeeds

TAGS = ("<b>red", "=green", "tags")
LIGHTS = np.random.default_rng(0).random((48, 3)) < 0.5
LIGHTS[~LIGHTS.any(axis=1), 0] = True
WEIGHTS = 5000 + 100.0 * LIGHTS @ [1, 2, 4] + 0.5
VAL = slice(36, None)


def write_lists(folder, heading, labels):
    for part, rows in (("train", range(36)), ("val", range(36, 48))):
        with (folder / f"{part}.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows(
                [("image", heading), *((f"{n}.png", labels[n]) for n in rows)]
            )
    return folder


def write_set(folder, heading, labels):
    """Each tag lights a channel."""
    folder.mkdir(exist_ok=True)
    noise = np.random.default_rng(1).integers(30, size=(48, 4, 4, 3))
    for number, lights in enumerate(LIGHTS):
        Image.fromarray(np.uint8(200 * lights + noise[number])).save(folder / f"{number}.png")
    return write_lists(folder, heading, labels)


def tag_cells(lights):
    return [";".join(np.array(TAGS)[row]) for row in lights]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Has the sets `tags` and `number`, and a finished run on each."""
    home = tmp_path_factory.mktemp("tasks")
    save_symbol(
        layers.dense(layers.global_avg_pool(layers.conv2d(layers.variable("x"), 4, 1)), 2),
        home / "net.json",
    )
    write_set(home / "tags", "labels", tag_cells(LIGHTS))
    write_set(home / "number", "grams", WEIGHTS)
    for task in ("tags", "number"):
        succeeds("finetune", *flags(home, task), "--out", home / "runs" / task)
    return home


def flags(home, task):
    network = "-m", home / "net.json", "--image-size", 4
    return "--data", home / task, *network, "--batch-size", 12, "--lr", 0.2, "--epochs", 8


def val_files(home, task):
    return [home / task / f"{number}.png" for number in range(36, 48)]


def predicted(weights, files, *more):
    succeeds("predict", weights, *files, "--out", "p.csv", *more)
    with Path("p.csv").open(newline="") as stream:
        return list(csv.reader(stream))


def test_tags_are_learnt_scored_and_predicted_as_text(home):
    run = home / "runs/tags"
    last = metrics_of(run)[-1]
    assert (last["val_map"], last["val_f1"]) == (1, 1)
    headings, *rows = predicted(run / "last.params", val_files(home, "tags"))
    assert headings == ["file", "tags", "<b>red", "'=green", "tags (tag)"]
    cells = [f"'{cell}" if cell[0] == "=" else cell for cell in tag_cells(LIGHTS[VAL])]
    assert [row[1] for row in rows] == cells
    chances = np.array([row[2:] for row in rows], float)
    of_truth = np.where(LIGHTS[VAL], chances, 1 - chances)
    assert last["val_ce"] == pytest.approx(-np.log(of_truth).mean(), abs=1e-5)
    page = (run / "report.html").read_text()
    assert "Scores by tag" in page
    assert "&lt;b&gt;red" in page
    assert "<b>red" not in page


def test_a_number_comes_out_in_the_users_units(home):
    run, files = home / "runs/number", val_files(home, "number")
    headings, *rows = predicted(run / "last.params", files)
    errors = np.array([float(value) for _, value in rows]) - WEIGHTS[VAL]
    last = metrics_of(run)[-1]
    assert headings == ["file", "value"]
    assert last["val_mae"] == pytest.approx(np.abs(errors).mean(), abs=0.01)
    assert last["val_r2"] == pytest.approx(1 - np.mean(errors**2) / WEIGHTS[VAL].var(), abs=1e-4)
    assert last["val_r2"] > 0.95
    assert "predicted grams" in (run / "report.html").read_text()
    from_checkpoint = zoo.Predictor(run / "checkpoint.params").predict(files)
    assert from_checkpoint == pytest.approx(errors + WEIGHTS[VAL], abs=0.01)


def test_a_threshold_moves_only_as_far_as_it_must():
    scores = np.array([[0.105, 0.1, 0.9, 0.2], [0.305, 0.9, 0.95, 0.2]] * 10) - [0, 0, 0.005, 0]
    truth = np.array([[0, 0, 0, 0], [1, 1, 1, 0]] * 10)
    assert choose_thresholds(count_by_probability(scores, truth)[0]) == (0.3, 0.5, 0.9, 0.5)


def test_thresholds_owe_nothing_to_the_validation_labels(home):
    stored = []
    for name, lights in (("true", LIGHTS[VAL]), ("rolled", np.roll(LIGHTS[VAL], 1, axis=1))):
        data = write_set(Path(name), "labels", tag_cells([*LIGHTS[:36], *lights]))
        changes = "--data", data, "--epochs", 1, "--lr", 0.01, "--out", f"{name}_run"
        succeeds("finetune", *flags(home, "tags"), *changes)
        stored.append(read_weights(f"{name}_run/last.params").info.thresholds)
    assert stored[0] == stored[1] != (0.5,) * 3
    chances = zoo.Predictor("rolled_run").predict(val_files(home, "tags"))
    given = chances > stored[1]
    f1 = 2 * (given & lights).sum(axis=0) / (given.sum(axis=0) + lights.sum(axis=0))
    assert metrics_of(Path("rolled_run"))[0]["val_f1"] == pytest.approx(f1.mean())


@pytest.mark.parametrize("task", ["tags", "number"])
def test_a_run_stopped_in_mid_epoch_ends_as_an_unbroken_one(home, task, monkeypatch):
    def crash(self, progress):
        if (progress.epoch, progress.batch) == (2, 3):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "on_batch_begin", crash)
        assert command(
            "finetune", *flags(home, task), "--checkpoint-seconds", 0, "--out", "r"
        ).status
    succeeds("finetune", "--resume", "--out", "r")
    whole = home / "runs" / task
    for name in ("best.params", "last.params"):
        assert not changed(whole / name, f"r/{name}")
        assert read_weights(whole / name).info == read_weights(f"r/{name}").info
    untimed = [[row | {"seconds": 0} for row in metrics_of(run)] for run in (whole, Path("r"))]
    assert untimed[0] == untimed[1]


@pytest.mark.parametrize(("task", "score"), [("tags", "val_ce"), ("number", "val_mae")])
def test_going_on_keeps_the_head_and_another_task_replaces_it(home, task, score):
    weights, expected = home / "runs" / task / "last.params", metrics_of(home / "runs" / task)[-1]
    for epochs in (0, 1):
        more = "--epochs", epochs, "--lr", 1e-9, "--limit", 20, "--out", epochs
        succeeds("finetune", "--data", home / task, "-p", weights, "--freeze", "none", *more)
        assert metrics_of(Path(str(epochs)))[0][score] == pytest.approx(expected[score], rel=1e-3)
    other = write_set(Path("other"), "label", np.array(TAGS)[LIGHTS.argmax(axis=1)])
    out = succeeds("finetune", "--data", other, "-p", weights, "--freeze", "none", "--dry-run").out
    assert "not for the task 'classes'" in out


@pytest.mark.parametrize("task", ["tags", "number"])
def test_onnx_and_mxnet_exports_predict_the_same(home, task):
    run, files = home / "runs" / task, val_files(home, task)
    ours = zoo.Predictor(run)
    expected = ours.predict(files)
    succeeds("export", run, "--out", "m.params")
    again = zoo.Predictor("m-0000.params")
    assert (again.task, again.classes, again.thresholds) == (task, ours.classes, ours.thresholds)
    assert again.predict(files) == pytest.approx(expected, rel=1e-5)
    onnxruntime = pytest.importorskip("onnxruntime")
    succeeds("export", run, "--out", "m.onnx")
    pixels = np.float32([np.asarray(Image.open(file)) for file in files]).transpose(0, 3, 1, 2)
    model = onnxruntime.InferenceSession("m.onnx")
    found = np.squeeze(model.run(None, {"x": pixels}))
    assert found == pytest.approx(expected, rel=1e-5, abs=1e-6)
    stated = model.get_modelmeta().custom_metadata_map.get("thresholds", "[]")
    assert tuple(json.loads(stated)) == ours.thresholds


@pytest.mark.parametrize(
    "stated",
    [
        {"task": "number", "target": "grams"},
        {"task": "tags", "classes": ("a",), "thresholds": (0.3,)},
    ],
)
def test_an_export_for_timm_has_the_units_and_states_its_task(stated):
    net = zoo.build("resnet18", layers.variable("x"), num_classes=1)
    if is_number := stated["task"] == "number":
        net = Symbol(ScalarAffine(10.0, 7.0), [net])
    loss = layers.squared_error if is_number else layers.sigmoid_output
    session = Session(
        loss(net, layers.variable("y")), Config(data={"x": (1, 3, 32, 32)}, labels=["y"])
    )
    session.set_params({"output.bias": [2]})
    session.save_state("r.params", ModelInfo(preprocessing=Preprocessing(32), **stated))
    succeeds("export", "r.params", "--out", "m.safetensors")
    assert load_file("m.safetensors")["fc.bias"] == [27 if is_number else 2]
    again = zoo.Predictor("m.safetensors")
    assert (again.task, again.thresholds) == (stated["task"], stated.get("thresholds", ()))


def test_compare_shows_each_run_by_its_own_scores(home):
    headings, number, tags = succeeds("compare", home / "runs").out.splitlines()[:3]
    assert " ".join(headings.split()).endswith("val R2 val MAE val mAP val F1 val ce time")
    best = max(metrics_of(home / "runs/number"), key=lambda row: row["val_r2"])
    assert number.split()[3:5] == [str(best["epoch"]), f"{best['val_r2']:.4f}"]
    assert tags.split()[4:7] == ["-", "-", "100.00%"]


def test_patience_follows_the_tasks_score(home):
    succeeds("finetune", *flags(home, "tags"), "--patience", 1, "--out", "run")
    *earlier, before, last = [row["val_map"] for row in metrics_of(Path("run"))]
    assert last <= before
    assert len(earlier) < 6


@pytest.mark.parametrize(
    ("task", "more", "message"),
    [
        ("tags", "--best-by val_acc", "no score of tags. Give val_map or"),
        ("number", "--label-smoothing 0.1", "--label-smoothing is for classes"),
        ("tags", "--class-weights balanced", "--class-weights is for classes"),
    ],
)
def test_a_setting_of_another_task_is_refused(home, task, more, message):
    assert message in refusal("finetune", *flags(home, task), *more.split())
