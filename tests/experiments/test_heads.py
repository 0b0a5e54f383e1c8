"""Imported heads, and blocks, through the commands."""

import csv
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from experiments import Experiment, run
from session import Config, ModelInfo, Session, layers, load_symbol, save_symbol
from session.data import Preprocessing
from session.weights.stored import read_weights
from tests.experiments.helpers import (
    COLOURS,
    changed,
    command,
    metrics_of,
    refusal,
    succeeds,
    write_pictures,
)
from tests.zoo.support import case_arrays, write_case


def said(text):
    return " ".join(text.split())


def last_words(*arguments):
    """The error of a command that may show notes first."""
    ran = command(*arguments)
    assert ran.status == 2
    return said(ran.err.partition("error: ")[2])


@pytest.fixture
def redness():
    """One logit, 4 x (red - blue), for the class red; and pictures of it and of the class sky."""
    net = layers.dense(layers.global_avg_pool(layers.variable("x")), 1, name="output")
    session = Session(net, Config(data={"x": (1, 3, 8, 8)}))
    session.set_params({"output.weight": np.float32([[4, 0, -4]])})
    session.info = ModelInfo(preprocessing=Preprocessing(8), classes=("red",))
    session.save_state("w.params")
    write_pictures(Path("two"), {"red": COLOURS["red"], "sky": COLOURS["blue"]})
    return "w.params"


def chance_of_red(picture):
    red, _, blue = np.asarray(Image.open(picture)).mean((0, 1)) / 255
    return 1 / (1 + np.exp(-4 * (red - blue)))


def test_one_logit_is_predicted_and_exported_through_a_sigmoid(redness):
    succeeds("export", redness, "--out", "m.params")
    pixels = "--image-size", 8, "--mean", 0, "--std", 1
    for weights, flags in ((redness, ()), ("m-0000.params", pixels)):
        succeeds("predict", weights, "two/red/0.png", "two/sky/0.png", *flags, "--out", "p.csv")
        _, red, sky = csv.reader(Path("p.csv").read_text().splitlines())
        assert (red[1], sky[1]) == ("red", "not red")
        assert float(red[2]) == pytest.approx(chance_of_red(red[0]), abs=1e-5)
        assert float(sky[2]) == pytest.approx(1 - chance_of_red(sky[0]), abs=1e-5)


def test_one_logit_is_scored_and_goes_on_training(redness):
    ran = succeeds("finetune", "--data", "two", "-p", redness, "--epochs", 0, "--out", "score")
    assert "its sigmoid is the probability of the second, 'red'" in said(ran.out)
    chances = [chance_of_red(file) for file in Path("two/red").iterdir()]
    chances += [1 - chance_of_red(file) for file in Path("two/sky").iterdir()]
    (score,) = metrics_of(Path("score"))
    assert (score["val_acc"], score["val_ce"]) == (1, pytest.approx(-np.log(chances).mean(), 1e-4))
    flags = "--data", "two", "-p", redness, "--epochs", 1, "--augment", "none", "--out", "more"
    assert "0 fresh" in succeeds("finetune", *flags).out
    assert metrics_of(Path("more"))[0]["val_acc"] == 1
    assert read_weights("more/last.params").info.classes == ("red", "sky")


def test_weights_with_no_head_or_an_unknown_one_give_no_classes(pictures):
    weights = write_case(Path(), "timm_headless")
    assert "has no head" in last_words("predict", weights, pictures)
    head = {f"fc.{layer}.weight": np.ones((3, 3), np.float32) for layer in (0, 3)}
    write_case(Path(), "timm_headless", arrays=case_arrays("timm_headless") | head)
    tune = "finetune", "--data", pictures, "-p", weights
    for flags in (["predict", weights, pictures], [*tune, "--epochs", 0]):
        assert re.search("fc.0.weight, fc.3.weight.* between the layers", last_words(*flags))
    assert "It is replaced by one for 3 classes" in said(succeeds(*tune, "--dry-run").out)
    assert "has no head" in succeeds("export", weights, "--out", "m.params").out


def test_a_hidden_layer_learns_with_the_head_except_in_a_run_that_began_without(tiny, network):
    hidden = layers.relu(layers.dense(load_symbol(network)["pooled"], 4, name="hidden"))
    save_symbol(layers.dense(hidden, 3, name="output"), "two.json")
    flags = *tiny, "-m", "two.json", "--freeze", "body", "--schedule", "constant"
    succeeds("finetune", *flags, "--epochs", 1, "--out", "run")
    succeeds("finetune", "--resume", "--out", "run", "--epochs", 2, "--save", "2.params")
    succeeds("finetune", "--resume", "--out", "run", "--epochs", 3, "--save", "3.params")
    assert {name.split(".")[0] for name in changed("2.params", "3.params")} == {"hidden", "output"}
    settings = Path("run/experiment.toml")
    settings.write_text(settings.read_text().replace("layer_decay = 1.0\n", ""))
    plan = succeeds("finetune", "--resume", "--out", "run", "--dry-run").out
    assert re.search(r"hidden.weight .* fixed", plan)


def test_the_plan_shows_the_fixed_blocks_and_the_rates_of_the_others(pictures):
    flags = "-m", "resnet20", "--freeze", 7, "--layer-decay", 0.5, "--lr", 1, "--dry-run"
    out = succeeds("finetune", "--data", pictures, *flags, "--lr-scale", "*.beta=3").out
    rows = {line.split()[0]: line.split()[-1] for line in out.splitlines() if line.strip()}
    assert rows["features.4.0.body.0.weight"] == "fixed"
    names = "4.1.body.0.weight", "4.2.body.0.weight", "4.2.body.1.beta"
    assert [float(rows[f"features.{name}"]) for name in names] == [0.25, 0.5, 1.5]
    assert float(rows["output.weight"]) == 1
    assert re.search("stem and 7 blocks: .* layer decay 0.5", said(out))


def test_each_block_moves_by_its_own_rate_and_the_run_stores_it(trained, pictures):
    def step(**settings):
        once = {"epochs": 1, "optimizer": "sgd", "lr": 0.1, "schedule": "constant", "freeze": 0}
        folder = run(Experiment(data=pictures, pretrained=trained, **once, **settings)).folder
        start, end = (
            read_weights(f).arrays for f in (trained / "best.params", folder / "last.params")
        )
        return folder, {name: np.linalg.norm(end[name] - start[name]) for name in start}

    (_, even), (folder, falling) = step(), step(layer_decay=0.5)
    names = "output.weight", "second.conv.weight", "first.conv.weight"
    assert [falling[n] / even[n] for n in names] == pytest.approx([1, 0.5, 0.25], rel=1e-2)
    assert falling["stem.conv.weight"] == 0
    stored = tomllib.loads((folder / "experiment.toml").read_text())
    assert (stored["freeze"], stored["layer_decay"]) == (["0"], 0.5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-m resnet20 --freeze 10", "--freeze 10: the network has 9 blocks"),
        ("-m resnet20 --freeze -1", "--freeze -1: the network has 9 blocks"),
        ("-m resnet20 --layer-decay 1.5", "--layer-decay is '1.5'"),
        ("-m resnet20 --layer-decay 0", "--layer-decay is '0'"),
        ("-m mlp --layer-decay 0.5", "--layer-decay goes by a network's blocks"),
        ("-m mlp --freeze 1", "--freeze 1 goes by a network's blocks"),
    ],
)
def test_blocks_that_the_network_lacks_are_refused(pictures, flags, message):
    assert message in said(refusal("finetune", "--data", pictures, *flags.split()))
