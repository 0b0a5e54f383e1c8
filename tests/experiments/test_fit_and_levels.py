"""The commands keep the signal of wide and of deep pictures, and say how."""

import csv
import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo
from experiments import Experiment
from experiments.terminal.screen import Screen
from experiments.training.job import prepare
from experiments.training.sources import gather
from session import layers, save_symbol
from session.weights.stored import read_weights
from tests.data import cases
from tests.experiments.helpers import metrics_of, refusal, succeeds, write_pictures

RELEASED = Path(__file__).parents[1] / "fixtures" / "version1" / "finetune" / "finished"


def said(ran):
    return " ".join((ran.out + ran.err).split())


def predicted(*arguments):
    ran = succeeds("predict", *arguments, "--out", "p.csv")
    _, *rows = csv.reader(Path("p.csv").read_text().splitlines())
    return rows, said(ran)


def onnx_metadata(run):
    onnx = pytest.importorskip("onnx")
    succeeds("export", run, "--out", "m.onnx")
    return {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}


def test_the_crop_says_what_it_cuts_unless_it_was_asked_for(trained, pictures):
    cases.edge(Path("edge"))
    plan = "finetune", "-p", trained, "--dry-run", "--data"
    assert "cuts off 75% of a picture" in (text := said(succeeds(*plan, "edge")))
    assert "--fit stretch or --fit pad" in text
    assert "cuts off" not in said(succeeds(*plan, "edge", "--fit", "crop"))
    assert "cuts off" not in said(succeeds(*plan, pictures))


@pytest.mark.parametrize("fit", ["stretch", "pad"])
def test_a_subject_at_the_edge_is_learnt_and_predicted(fit):
    cases.edge(Path("edge"))
    strongest_colours = layers.max_pool(layers.conv2d(layers.variable("x"), 8, 1), (8, 16))
    save_symbol(layers.dense(layers.flatten(strongest_colours), 3), "net.json")
    flags = "--data", "edge", "-m", "net.json", "--image-size", "8x16", "--batch-size", 6
    succeeds("finetune", *flags, "--lr", 0.05, "--epochs", 4, "--fit", fit, "--out", "run")
    assert metrics_of(Path("run"))[-1]["val_acc"] == 1
    rows, _ = predicted("run/last.params", "edge")
    assert [name for _, name, _ in rows] == [Path(file).parent.name for file, _, _ in rows]
    rows, _ = predicted("run/last.params", "edge", "--fit", "crop")
    assert np.mean([name == Path(file).parent.name for file, name, _ in rows]) < 0.6
    metadata = onnx_metadata("run")
    assert metadata["fit"].strip('"') == fit
    assert metadata.get("pad_colour") == ("[124, 116, 104]" if fit == "pad" else None)


def test_ten_bits_are_announced_stored_and_used_again(network):
    cases.ten_bits(Path("deep"))
    flags = "--data", "deep", "-m", network, "--image-size", 8, "--batch-size", 6, "--lr", 0.1
    ran = succeeds("finetune", *flags, "--epochs", 1, "--out", "run")
    assert "read with 0 as black and 1023 as white (10 bits)" in said(ran)
    assert read_weights("run/best.params").info.preprocessing.levels == (0, 1023)
    assert tomllib.loads(Path("run/experiment.toml").read_text())["levels"] == [0, 1023]
    assert json.loads(onnx_metadata("run")["levels"]) == [0, 1023]

    # Alone, this picture would be taken for one of 8 bits.
    Image.fromarray(np.full((8, 8), 205, np.uint16)).save("dark.tif")
    Image.new("L", (8, 8), 51).save("same.png")
    (dark, same), text = predicted("run", "dark.tif", "same.png")
    assert dark[1:] == same[1:]
    assert "1023 as white (10 bits), as the model was trained" in text


def first_pixels(checkpoint=None, **settings):
    experiment = Experiment(data="deep", raw_pixels=True, augment="none", **settings)
    sources = gather(experiment, checkpoint, Screen(is_silent=True))
    job = prepare(sources, has_checkpoint=bool(checkpoint))
    return [next(iter(part))["x"].max() for part in (job.train, job.val)], " ".join(job.notes)


def test_a_released_run_keeps_its_scale_and_is_told_of_a_better_one():
    for name in read_weights(RELEASED / "best.params").info.classes:
        Path("deep", name).mkdir(parents=True)
        for number in range(3):
            Image.fromarray(np.full((8, 8), 3000 + number, np.uint16)).save(
                f"deep/{name}/{number}.png"
            )
        Image.fromarray(np.zeros((8, 8), np.uint16)).save(f"deep/{name}/black.png")
    pixels, notes = first_pixels(RELEASED / "checkpoint.params")
    assert pixels == [12, 12]
    assert "--levels 0 4095 suits their values" in notes
    weights = str(RELEASED / "best.params")
    assert first_pixels(pretrained=weights, new_head=True)[0] == [187, 187]
    assert first_pixels(pretrained=weights, levels=(0, 15_000))[0] == [51, 51]


def test_a_predictor_keeps_the_scale_of_a_released_model():
    deep = Image.fromarray(np.full((8, 8), 12 * 257, np.uint16))
    deep.save("deep.png")
    predictor = zoo.Predictor(RELEASED / "best.params")
    expected = predictor.predict(Image.new("L", (8, 8), 12))
    assert np.array_equal(predictor.predict("deep.png"), expected)
    assert np.array_equal(predictor.predict(deep), expected)


def test_a_mirror_that_swaps_two_classes_is_pointed_out(network):
    write_pictures(Path("deep"), {"Left hand": (200, 50, 50), "Right hand": (50, 50, 200)}, 3)
    ran = succeeds("finetune", "-m", network, "--data", "deep", "--dry-run")
    assert "may turn 'Left hand' into 'Right hand'. --augment shift" in said(ran)
    assert "mirror" not in first_pixels(model=str(network))[1]


def test_arrays_beyond_bytes_are_told_the_flag(network):
    np.savez("a.npz", x=np.arange(640, dtype=np.uint16).reshape(10, 8, 8), y=np.arange(10) % 2)
    plan = "finetune", "-m", network, "--data", "a.npz", "--dry-run"
    assert "--levels 0 1023 scales them" in said(succeeds(*plan))
    assert "a greater value for white" in refusal(*plan, "--levels", 9, 9)
