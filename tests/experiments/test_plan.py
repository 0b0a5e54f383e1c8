"""The defaults that a run chooses, and how it shows them."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import zoo
from experiments import Experiment
from experiments.terminal.screen import Screen
from experiments.training.growth import Growth
from experiments.training.optimizers import make_optimizer
from experiments.training.presets import USUAL, usual_initializers
from experiments.training.recipes import choose_preprocessing, choose_recipe, choose_start
from session import Config, Session, layers
from session.data import from_arrays
from session.graph.symbol import Graph
from session.models.session import load_arrays
from tests.experiments.helpers import succeeds
from zoo.assembly import assemble
from zoo.defaults import RESNET, TRANSFORMER

SCRATCH, NEW_CLASSES, SAME_CLASSES = RESNET.scratch, RESNET.new_classes, RESNET.same_classes


def images(count, side, channels=3):
    one = np.random.default_rng(0).integers(0, 256, (channels, side, side), np.uint8)
    return from_arrays(np.broadcast_to(one, (count, *one.shape)), np.arange(count) % 2)


@pytest.mark.parametrize(
    ("model", "start", "side", "expected"),
    [
        ("resnet18", NEW_CLASSES, 32, 96),
        ("resnet18", NEW_CLASSES, 160, 160),
        ("resnet18", NEW_CLASSES, 500, 224),
        ("resnet18", SAME_CLASSES, 32, 224),
        ("resnet18", SCRATCH, 32, 64),
        ("resnet20", SCRATCH, 32, 32),
        ("resnet20", NEW_CLASSES, 160, 32),
        ("dinov2_small", TRANSFORMER.probe, 32, 224),
        ("dinov2_small", TRANSFORMER.new_classes, 160, 224),
    ],
)
def test_images_are_enlarged_only_as_far_as_the_network_needs(model, start, side, expected):
    network = assemble(model, None, classes=("a", "b"))
    network = replace(network, head_kept=start is SAME_CLASSES)
    chosen = choose_preprocessing(Experiment(), network, images(4, side), start)
    assert chosen.size == (expected, expected)


@pytest.mark.parametrize(
    ("side", "channels", "augment"), [(32, 3, "crop"), (160, 3, "photo"), (28, 1, "shift")]
)
def test_augmentation_suits_the_images(side, channels, augment):
    assert choose_recipe(Experiment(), SCRATCH, images(4, side, channels)).augment == augment


@pytest.mark.parametrize(("epochs", "augment"), [(1, "flip"), (2, "crop")])
def test_fine_tuning_does_not_shift_thumbnails_that_it_sees_once(epochs, augment):
    experiment = Experiment(pretrained="weights.params", epochs=epochs)
    assert choose_recipe(experiment, NEW_CLASSES, images(4, 32)).augment == augment


def test_a_small_set_gets_smaller_batches_and_more_epochs():
    small, large = (choose_recipe(Experiment(), NEW_CLASSES, images(n, 2)) for n in (400, 50_000))
    assert small.batch_size < large.batch_size
    assert small.epochs > large.epochs


def recipe_for(model, *, kept=False, **settings):
    experiment = Experiment(pretrained="weights.params", **settings)
    network = replace(assemble(model, None, classes="ab"), head_kept=kept)
    start = choose_start(experiment, network, Growth(), has_weights=True)
    return choose_recipe(experiment, start, images(400, 80))


@pytest.mark.parametrize(
    ("model", "settings", "expected"),
    [
        ("resnet18", {}, ("fei", 0.0021, 1, 10, "photo")),
        ("resnet18", {"freeze": "body"}, ("body", 0.0021, 1, 10, "photo")),
        ("dinov2_small", {}, ("body", 0.0071, 1, 20, "none")),
        ("dinov2_small", {"augment": "flip"}, ("body", 0.0071, 1, 10, "flip")),
        ("dinov2_small", {"freeze": "none"}, ("none", 7.1e-5, 0.75, 10, "photo")),
        ("dinov2_small", {"head_epochs": 1}, ("8", 7.1e-5, 0.75, 11, "photo")),
        ("vit_tiny", {"layer_decay": 0.5}, ("8", 7.1e-5, 0.5, 10, "photo")),
        ("vit_tiny", {"kept": True}, ("8", 2.1e-5, 0.75, 10, "photo")),
        ("vit_tiny", {"recipe": "fei"}, ("fei", 0.0128, 1, 20, "none")),
        ("convnext_atto", {}, ("stem", 1.4e-4, 0.9, 10, "photo")),
        ("efficientnet_b0", {}, ("stem", 7.1e-4, 1, 10, "photo")),
    ],
)
def test_each_family_has_the_defaults_of_the_manual(model, settings, expected):
    recipe = recipe_for(model, **settings)
    assert (
        *recipe.freeze,
        recipe.lr,
        recipe.layer_decay,
        recipe.epochs,
        recipe.augment,
    ) == expected


def test_a_new_transformer_starts_with_small_weights():
    network = assemble("vit_tiny", None, classes="ab")
    start = choose_start(Experiment(), network, Growth(), has_weights=False)
    rules = USUAL.initializers(Graph.of(network.logits), network.head, start.deviation)
    values = rules["features.1.0.fc2.weight"]("weight", (192, 768), np.random.default_rng(0))
    assert values.std() == pytest.approx(0.02, rel=0.05)


def test_the_rate_warms_up_again_when_the_body_is_freed():
    experiment = Experiment(epochs=3, head_epochs=1, batch_size=1, lr=7)
    recipe = choose_recipe(experiment, NEW_CLASSES, images(4, 2))
    graph = Graph.of(zoo.build("mlp", layers.variable("x"), num_classes=2))
    rate = make_optimizer(experiment, recipe, graph, (), samples=4).lr
    expected = [7, 5.25, 3.5, 1.75, 3.5, 7, 6, 5, 4, 3, 2, 1]
    assert list(map(rate, range(12))) == pytest.approx(expected)


@pytest.mark.parametrize(("model", "branches"), [("resnext164", 54), ("resnet50_v2", 16)])
def test_residual_branches_start_with_a_share_of_the_variance(model, branches):
    graph = Graph.of(zoo.build(model, layers.variable("x"), num_classes=2))
    rules = usual_initializers(graph, ())
    assert len(rules) == branches
    assert all(name.endswith(("body.7.gamma", "conv3.weight")) for name in rules)
    name, rule = rules.popitem()
    values = rule(name, (5000, 2), np.random.default_rng(0))
    assert np.mean(values**2) == pytest.approx(1 / branches, rel=0.05)


def test_a_dry_run_prints_the_plan_and_writes_nothing(trained, pictures, tmp_path):
    flags = "--dry-run", "--batch-size", 5, "--out", "run", "--recipe", "fei"
    out = succeeds("finetune", "--data", pictures, "-p", trained, *flags).out
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line.strip()}
    assert rows["down.conv"][-1] == "5x4x4x4"
    assert rows["stem.conv.weight"] == ["4x3x3x3", "weights", "fixed"]
    assert rows["stem.norm.running_mean"] == ["4", "weights", "adapts"]
    assert rows["output.weight"] == ["3x4", "weights", "trained"]
    assert all(re.search(pattern, out) for pattern in (r"\d \w?FLOP", r"\d \w?B at", "an epoch"))
    assert "Warning" not in out
    assert not list(tmp_path.iterdir())


def test_a_dry_run_warns_of_a_1x1_map_and_of_a_schedule_that_ends_at_once(network):
    flags = "--recipe", "fei", "--batch-size", 2, "--image-size", 2, "--dry-run"
    out = succeeds("cifar10", "--data", "sample", "-m", network, *flags).out
    assert "shrinks a 2x2 image to 1x1 by down.conv" in out
    assert "The schedule ends in the first epoch, at update 300 of 500" in out


def test_a_log_gets_plain_lines_of_progress(tiny, monkeypatch):
    monkeypatch.setattr("experiments.report.progress._SECONDS_BETWEEN_PLAIN_LINES", 0)
    out = succeeds("finetune", *tiny, "--epochs", 1).out
    assert re.search(r"Epoch 1 +batch 3/4, ce [\d.]+, acc .*%, rate .*, .* images/s, .* left", out)
    assert not re.search(r"[\x1b\r]", out)


def test_a_terminal_of_80_columns_gets_a_bar_and_no_longer_line(tiny, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    out = succeeds("finetune", *tiny, "--epochs", 2, "--out", Path("run")).out
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", out)
    assert "━" in text
    assert max(map(len, text.splitlines())) <= 80


def test_the_librarys_news_is_shown_while_a_command_runs(capsys):
    logger = logging.getLogger("session.backends")
    with Screen().relaying_logs():
        logger.info("Compiling [3] kernels")
    logger.info("Afterwards")
    assert capsys.readouterr().out.split() == ["Note", "Compiling", "[3]", "kernels"]


def test_a_load_report_is_no_note_whichever_module_logs_it(capsys):
    session = Session(layers.dense(layers.variable("x"), 1), Config(data={"x": (1, 1)}))
    with Screen().relaying_logs():
        report = load_arrays(session, session.get_params(), source="weights")
        logging.getLogger("zoo.elsewhere").info("%s", report)
    assert capsys.readouterr().out == ""
