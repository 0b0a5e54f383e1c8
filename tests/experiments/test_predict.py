import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from session import ModelInfo, Session, layers
from session.data import Preprocessing
from session.errors import SessionError
from session.graph.symbol import Graph
from session.weights.stored import Weights, save_weights
from tests.experiments.helpers import (
    COLOURS,
    command,
    metrics_of,
    refusal,
    succeeds,
    write_pictures,
    write_record_file,
)
from zoo import Predictor


def rows_of(path):
    with Path(path).open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def write_mirror(path, size, classes=None, gain=1):
    """A model whose logits are `gain` times the pixels that it is fed, and its embedding those."""
    count = 3 * size[0] * size[1]
    net = layers.dense(layers.flatten(layers.variable("x")), count, bias=False, name="output")
    info = ModelInfo(
        input_shape=(3, *size),
        preprocessing=Preprocessing(size, raw_pixels=True),
        classes=classes or tuple(map(str, range(count))),
    )
    arrays = {"output.weight": gain * np.eye(count, dtype="f4")}
    save_weights(path, Weights(arrays, Graph.of(net), info))
    return path


def pixels_fed(picture, size, *flags):
    picture.save("picture.jpg", quality=100, subsampling=0, exif=picture.getexif())
    model = write_mirror("mirror.params", size)
    succeeds("predict", model, "picture.jpg", "--embeddings", "--out", "e.npz", *flags)
    return np.load("e.npz")["embeddings"].reshape(3, *size)


@pytest.mark.parametrize("batch_size", [3, 4, 10, 16])
def test_each_picture_gets_one_row_in_the_order_given(trained, pictures, batch_size):
    files = [pictures / colour / f"{n}.png" for n, colour in enumerate([*COLOURS] * 3 + ["red"])]
    succeeds(
        "predict", trained / "last.params", *files, "--batch-size", batch_size, "--out", "p.csv"
    )
    found = [(row["file"], row["class"]) for row in rows_of("p.csv")]
    assert found == [(str(file), file.parent.name) for file in files]


def test_a_picture_scores_the_same_in_a_record_and_as_a_file(trained, tmp_path):
    write_pictures(tmp_path / "loose", {"red": COLOURS["red"]}, count=1, size=(20, 31))
    write_record_file(Path("one.rec"), [Path("loose/red/0.png")])
    succeeds("finetune", "--data", "one.rec", "-p", trained, "--epochs", 0, "--out", "run")
    succeeds("predict", trained, "loose", "--out", "p.csv")
    (row,), (scores,) = rows_of("p.csv"), metrics_of(Path("run"))
    assert row["class"] == "red"
    assert float(row["probability"]) == pytest.approx(np.exp(-scores["val_ce"]), abs=2e-6)


def test_a_rotated_photo_is_seen_upright():
    picture = Image.new("RGB", (32, 16), "white")
    picture.paste("black", (0, 0, 16, 16))
    picture.getexif()[0x0112] = 6  # turn it clockwise, so its left side is its top
    assert pixels_fed(picture, (4, 2))[:, [0, 3]].mean(axis=(0, 2)) == pytest.approx(
        [0, 255], abs=3
    )


def test_shrinking_is_antialiased():
    board = (np.indices((448, 448)).sum(axis=0) % 2 * 255).astype(np.uint8)
    assert np.abs(pixels_fed(Image.fromarray(board), (10, 10)) - 127.5).max() < 3


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", [200, 100, 50]),
        ("--bgr", [50, 100, 200]),
        ("--raw-pixels --mean 100 100 0 --std 2", [50, 0, 25]),
        ("--mean 0.5 0 0 --std 0.01", [(200 / 255 - 0.5) * 100, 100 / 2.55, 50 / 2.55]),
    ],
)
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_flags_say_how_colours_reach_the_model(flags, expected, mode):
    picture = Image.new("RGB", (8, 8), (200, 100, 50)).convert(mode)
    assert pixels_fed(picture, (1, 1), *flags.split()).ravel() == pytest.approx(expected, abs=1.1)


def test_top_gives_classes_by_falling_probability():
    Image.new("RGB", (1, 1), (1, 3, 2)).save("a,[b].png")
    model = write_mirror("m.params", (1, 1), ("r", "g", "b"))
    succeeds("predict", model, "a,[b].png", "--top", 5, "--out", "p.csv")
    assert Path("p.csv").read_text().splitlines() == [
        "file,class,probability,class_2,probability_2,class_3,probability_3",
        '"a,[b].png",g,0.665241,b,0.244728,r,0.090031',
    ]


def test_embeddings_are_what_the_head_reads(trained, pictures):
    succeeds("predict", trained, pictures / "red" / "0.png", "--embeddings", "--out", "e.csv")
    session = Session.load(trained / "best.params")
    image = np.asarray(Image.open(pictures / "red" / "0.png")) / 255
    image = (image - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    (expected,) = session.forward_only({"x": image.transpose(2, 0, 1)[None]}, ["pooled"])
    (row,) = rows_of("e.csv")
    assert [float(row[f"e{i}"]) for i in range(4)] == pytest.approx(expected[0], abs=1e-5)


@pytest.mark.parametrize("name", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1", "\t1"])
def test_a_name_is_never_a_spreadsheet_formula(name):
    Image.new("RGB", (1, 1), "red").save("=a.png")
    model = write_mirror("m.params", (1, 1), (name, "-1", "b"))
    succeeds("predict", model, "=a.png", "--top", 2, "--out", "p.csv")
    (row,) = rows_of("p.csv")
    assert (row["file"], row["class"], row["class_2"]) == ("'=a.png", f"'{name}", "-1")


@pytest.mark.parametrize("on_terminal", [False, True])
def test_a_name_is_never_markup_or_a_control_code(monkeypatch, on_terminal):
    if on_terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("COLUMNS", "120")
    Image.new("RGB", (1, 1), "red").save("[red]a.png")
    model = write_mirror("m.params", (1, 1), ("[/b]:smile:\x1b[2J\n\u202e", "g", "b"))
    out = succeeds("predict", model, "[red]a.png").out
    assert "[red]a.png" in out
    assert r"[/b]:smile:\x1b[2J\n\u202e" in out
    assert r"no\x1b[2J" in refusal("predict", model, "no\x1b[2J.png")


def test_a_broken_picture_is_named_and_skipped_only_when_asked(trained, pictures):
    shutil.copytree(pictures / "red", "some")
    Path("some/3.png").write_bytes(Path("some/3.png").read_bytes()[:100])
    assert "3.png" in refusal("predict", trained, "some", "--out", "p.csv")
    assert not Path("p.csv").exists()
    assert "3.png" in succeeds("predict", trained, "some", "--out", "p.csv", "--skip-bad").err
    assert len(rows_of("p.csv")) == 9


def test_outputs_that_overflow_are_refused_by_the_pictures_name():
    Image.new("RGB", (1, 1), "red").save("a.png")
    model = write_mirror("m.params", (1, 1), gain=3e38)
    assert "a.png: m.params gives NaN or infinity" in refusal("predict", model, "a.png")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--embeddings", "needs --out"),
        ("--out p.xlsx", "should end in .csv"),
        ("--image-size 2", "Give --image-size 1x1"),
    ],
)
def test_a_mistake_is_refused(pictures, flags, message):
    model = write_mirror("m.params", (1, 1))
    assert message in refusal("predict", model, pictures, *flags.split())


@pytest.mark.parametrize("more", ["", "--out p.csv", "--embeddings --out p.npz"])
def test_a_bad_picture_met_late_loses_no_rows(trained, pictures, monkeypatch, more):
    monkeypatch.setattr("session.data.splits._SPOT_CHECK_PICTURES", 2)
    shutil.copytree(pictures / "red", "some")
    Path("some/7.png").write_bytes(b"junk")
    ran = command("predict", trained, "some", "--batch-size", 3, *more.split())
    assert ran.status == 2
    assert re.search(r"7\.png.*--skip-bad", ran.err)
    if "npz" in more:
        found = np.load("p.npz")["files"].tolist()
        assert np.load("p.npz")["embeddings"] == pytest.approx(Predictor(trained).embed(found))
    elif more:
        found = [row["file"] for row in rows_of("p.csv")]
        assert "for the first 6 of 10 pictures" in ran.err
    else:
        found = [line.split()[0] for line in ran.out.splitlines()[1:]]
    assert found == [f"some/{number}.png" for number in range(6)]


def test_a_predictor_takes_pictures_in_any_form():
    predictor = Predictor(write_mirror("m.params", (2, 5), gain=0.01))
    pixels = np.arange(30, dtype=np.uint8).reshape(2, 5, 3)
    upright = Image.fromarray(pixels)
    turned = upright.transpose(Image.Transpose.ROTATE_90)
    turned.getexif()[0x0112] = 6
    Path("some").mkdir()
    turned.save("some/a.png", exif=turned.getexif())
    forms = ["some/a.png", Path("some"), upright, turned, Image.open("some/a.png"), pixels]
    forms += [pixels.transpose(2, 0, 1), pixels[None], upright.convert("RGBA")]
    fed = pixels.transpose(2, 0, 1).reshape(1, -1)
    for form in forms:
        assert np.array_equal(predictor.embed(form), fed)
    chances = np.exp(0.01 * fed) / np.exp(0.01 * fed).sum()
    assert predictor.predict(iter(forms[:7])) == pytest.approx(chances.repeat(7, axis=0))
    assert np.array_equal(predictor.embed(pixels[..., 0])[0], np.tile(pixels[..., 0].ravel(), 3))
    assert (predictor.task, len(predictor.classes)) == ("classes", 30)


@pytest.mark.parametrize(
    ("pictures", "message"),
    [
        ([], "at least one"),
        (np.zeros((5, 5, 3)), "Give uint8"),
        ([3], "picture 0: has the type int"),
        ("no.png", "no.png"),
    ],
)
def test_a_predictor_refuses_what_is_no_picture(pictures, message):
    with pytest.raises(SessionError, match=message):
        Predictor(write_mirror("m.params", (1, 1))).predict(pictures)
