"""Models of the automatic recipe in `predict --doubt`, `-p` and `export`."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo
from session import Session
from tests.automatic.making import SIDE, write_list, write_parts
from tests.experiments.helpers import changed, command, metrics_of, refusal, succeeds

LABELS = {
    "tags": lambda colour: ";".join(np.array(["r", "g", "doubt"])[colour > 128]),
    "number": lambda colour: 0.5 + 3 * float(colour[0] > 128),
}


def train(source, *more, out="run"):
    ran = succeeds("finetune", "--data", source, *more, "--frozen-dtype", "float32", "--out", out)
    return " ".join(ran.out.split())


@pytest.fixture
def pair(backbones):
    return "--backbones", backbones["seeing"], backbones["other"]


@pytest.fixture
def noise():
    pixels = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    Image.fromarray(pixels).save("noise.png")
    return "noise.png"


def doubts(weights, *pictures):
    succeeds("predict", weights, *pictures, "--doubt", "--out", "p.csv")
    return [row["doubt"] for row in csv.DictReader(Path("p.csv").read_text().splitlines())]


def test_noise_is_unfamiliar_and_a_class_only_until_it_is_added(pair, colours, noise):
    train(write_parts(Path("two"), (30, 30), (6, 6)), *pair, out="old")
    found = doubts("old", "two/val", noise)
    assert found[-1] == "unfamiliar"
    assert found.count("") >= 10
    predictor = zoo.Predictor("old")
    probabilities, marks = predictor.predict_with_doubt(["two/val", noise])
    assert marks.tolist() == found
    assert np.allclose(probabilities, predictor.predict(["two/val", noise]), atol=1e-6)

    shutil.copytree(colours / "train" / "blue", "more/blue")
    out = train("more", "-p", "old", "--val", colours / "val", "--epochs", 1)
    assert "holds a model of the automatic recipe" in out
    assert metrics_of(Path("run"))[-1]["val_acc"] == 1
    blue = colours / "val" / "blue"
    assert doubts("old", blue).count("unfamiliar") >= 5
    assert doubts("run", blue, "two/val").count("unfamiliar") <= 2
    assert doubts("run", noise) == ["unfamiliar"]


def test_the_backbones_stay_fixed_and_their_features_come_from_the_cache(
    pair, colours, monkeypatch
):
    train(colours, *pair, out="old")
    monkeypatch.setattr("experiments.probing.features.Extractor._batches", None)
    train(colours, "-p", "old", "--epochs", 2)
    assert changed("old/best.params", "run/last.params") == {"output.weight", "output.bias"}
    before, after = metrics_of(Path("old"))[-1], metrics_of(Path("run"))[-1]
    assert after["val_acc"] >= before["val_acc"]
    assert after["val_ce"] == pytest.approx(before["val_ce"], abs=0.02)
    error = refusal("finetune", "--data", colours, "-p", "old", "--freeze", 3)
    assert "has 2 backbones side by side" in " ".join(error.split())


def test_once_a_backbone_is_tuned_nothing_is_called_unfamiliar(backbones, colours, noise):
    train(colours, "--backbones", backbones["seeing"], out="old")
    error = refusal("finetune", "--data", colours, "-p", "old", "--freeze", 8)
    assert "name rules" in " ".join(error.split())
    train(colours, "-p", "old", "--freeze", "features.[0-3].*", "--epochs", 1)
    moved = changed("old/best.params", "run/last.params")
    assert "features.4.2.body.0.weight" in moved
    assert not any(name.startswith("features.3.") for name in moved)
    ran = succeeds("predict", "run", noise, "--doubt")
    assert "cannot tell which pictures are unfamiliar" in " ".join(ran.err.split())
    assert "unfamiliar" not in ran.out


@pytest.mark.parametrize(("task", "score"), [("tags", "val_map"), ("number", "val_r2")])
def test_another_task_gets_a_fitted_head(pair, colours, noise, task, score):
    train(colours, *pair, out="old")
    train(write_list(Path("set"), "y", LABELS[task]), "--task", task, "-p", "old", "--epochs", 1)
    assert metrics_of(Path("run"))[-1][score] > {"tags": 0.9, "number": 0.5}[task]
    assert doubts("run", "set/0.png", noise) == ["", "unfamiliar"]


def test_a_bounded_number_goes_on_and_keeps_its_bounds(pair, noise):
    source = write_list(Path("set"), "y", LABELS["number"])
    train(source, "--task", "number", *pair, out="old")
    train(source, "--task", "number", "-p", "old", "--epochs", 1)
    session = Session.load("run/best.params")
    assert "bounded" in [layer.name for layer in session.plan().layers]
    assert metrics_of(Path("run"))[0]["val_r2"] > metrics_of(Path("old"))[-1]["val_r2"] - 0.02
    values = zoo.Predictor("run").predict("set")
    assert 0.5 <= values.min() < values.max() <= 3.5
    assert "export it to ONNX" in " ".join(
        command("export", "run", "--out", "m.params").err.split()
    )
    assert "Export to ONNX instead" in command("export", "run", "--out", "m.safetensors").err
    session.save_state("plain.params", session.info.model_copy(update={"memory": None}))
    error = refusal("predict", "plain.params", noise, "--doubt")
    assert "A number has no other kind of doubt" in " ".join(error.split())
