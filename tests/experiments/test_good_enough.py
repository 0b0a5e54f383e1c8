"""Scores and intervals were recorded from scikit-learn and SciPy, for the same arrays."""

import base64
import csv
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo
from experiments import Experiment
from experiments.report import tradeoffs
from experiments.report.contents import Report
from experiments.report.estimates import NO_BETTER, estimate_of, wilson
from experiments.report.markup import section
from experiments.report.more_pictures import more_pictures
from experiments.report.page import write_report
from experiments.report.predictions import write_predictions
from experiments.runs.folder import RunFolder
from experiments.training.recording import Validation
from session import Config, Session, layers
from session.data import Preprocessing, from_arrays
from session.errors import FormatError
from session.weights.stored import ModelInfo
from tests.experiments.helpers import succeeds
from tests.experiments.test_report import Page

STEPS = np.arange(120)


def judged(labels, outputs, thresholds=(), **labelling):
    images = np.zeros((len(labels), 3, 4, 4), np.uint8)
    val = from_arrays(images, np.array(labels), **labelling)
    return val, Validation.of_outputs(np.array(outputs, np.float32), val, thresholds)


def of_two_classes(labels, chances):
    return judged(labels, [[1 - p, p] for p in chances], classes=["sound", "=cracked"])


def of_tags():
    steps = STEPS[:, None] * [1, 2, 3]
    truth = steps * 7 % 11 < [2, 4, 6]
    chances = np.round(0.3 * truth + 0.35 + 0.3 * np.sin(steps**2), 1)  # with many ties
    names = ["a", "b", "label"]
    return judged(truth.astype(np.float32), chances, (0.45, 0.55, 0.65), task="tags", classes=names)


def of_number():
    truth = (10 + 3 * np.sin(STEPS)).astype(np.float32)
    return judged(truth, truth + 1.5 * np.cos(STEPS**2), task="number")


TWO_CLASSES = (
    [0, 0, 0, 0, 0, 0, 1, 1, 1, 1],
    [0.02, 0.05, 0.2, 0.25, 0.45, 0.6, 0.35, 0.72, 0.85, 0.99],
)


def report_on(val, validation, **more):
    fields = {"weights": None, "seconds": 1.0, "model": "a model", **more}
    return Report(Experiment(data="pictures"), val, validation, **fields)


def rows_in(path):
    with Path(path).open(encoding="utf-8", newline="") as stream:
        return list(csv.reader(stream))


@pytest.mark.parametrize(
    ("hits", "count", "expected"),
    [
        (17, 20, (0.639581, 0.947631)),
        (0, 7, (0, 0.35433)),
        (150, 150, (0.97503, 1)),
        (812, 1000, (0.786607, 0.835005)),
    ],
)
def test_accuracy_has_wilsons_interval(hits, count, expected):
    assert wilson(hits, count) == pytest.approx(expected, abs=1e-6)


def test_accuracy_is_set_beside_the_commonest_class():
    estimate = estimate_of(*of_two_classes([0] * 14 + [1] * 6, [0.1] * 17 + [0.9] * 3))
    assert estimate.sentence() == (
        "accuracy 85.0% (95% interval 64.0% to 94.8%), against 70.0% for always guessing sound"
    )
    assert not estimate.beats_baseline


def test_tags_are_scored_from_outputs_with_an_interval():
    val, validation = of_tags()
    expected = {"epoch": 0, "val_map": 0.788380, "val_f1": 0.553031, "val_ce": 0.467621}
    assert validation.results == pytest.approx(expected, abs=1e-6)
    estimate = estimate_of(val, validation)
    assert estimate.baseline == pytest.approx(0.363889, abs=1e-6)
    assert estimate.interval == pytest.approx((0.7105, 0.8496), abs=0.006)  # of other resamples


def test_a_number_is_scored_from_outputs_with_an_interval():
    val, validation = of_number()
    assert validation.results == pytest.approx({"epoch": 0, "val_r2": 0.745545, "val_mae": 0.9555})
    estimate = estimate_of(val, validation)
    assert estimate.interval == pytest.approx((0.6874, 0.7883), abs=0.006)  # of other resamples
    assert estimate.sentence().endswith("0.000 for always guessing the mean, 9.997 (MAE 1.898)")


def test_random_tags_do_not_beat_guessing_although_their_score_is_higher():
    rng = np.random.default_rng(0)
    truth = (rng.random((100, 20)) < 0.08).astype(np.float32)
    estimate = estimate_of(*judged(truth, rng.random(truth.shape), (0.5,) * 20, task="tags"))
    assert estimate.score > estimate.baseline
    assert not estimate.beats_baseline


@pytest.mark.parametrize(
    "case",
    [
        ([1.5], [1.0], (), "number"),
        ([1.5, 2.5], [1.0, 2.0], (), "number"),
        ([2.5] * 9, [2.0] * 9, (), "number"),
        ([[1.0, 0.0], [0.0, 1.0]] * 5, [[0.9, 0.2], [0.2, 0.9]] * 5, (0.5, 0.5), "tags"),
        ([[0.0, 0.0]] * 3, [[0.9, 0.2]] * 3, (0.5, 0.5), "tags"),
    ],
)
def test_no_interval_is_made_up_where_resamples_tell_nothing(case, tmp_path):
    write_report(RunFolder(tmp_path), report_on(*judged(*case[:3], task=case[3])))
    assert "too few pictures or mistakes for an interval" in Path("report.html").read_text("utf-8")


def test_two_classes_have_precision_and_recall_of_the_rarer():
    assert Page(tradeoffs.by_threshold(*of_two_classes(*TWO_CLASSES))).rows[1:] == [
        ["0.1", "50.0%", "100.0%", "4", "0"],
        ["0.3", "66.7%", "100.0%", "2", "0"],
        ["0.5", "75.0%", "75.0%", "1", "1"],
        ["0.7", "100.0%", "75.0%", "0", "1"],
        ["0.9", "100.0%", "25.0%", "0", "3"],
    ]
    labels, chances = map(np.array, TWO_CLASSES)
    swapped = Page(tradeoffs.by_threshold(*of_two_classes(1 - labels, 1 - chances)))
    assert "sound" in swapped.texts
    assert swapped.rows[2] == ["0.3", "66.7%", "100.0%", "2", "0"]


def test_tags_have_precision_and_recall_together_and_each():
    assert Page(tradeoffs.by_threshold(*of_tags())).rows[2:5] == [
        ["0.3", "49.6%", "100.0%", "133", "0"],
        ["0.5", "60.1%", "65.6%", "57", "45"],
        ["0.7", "100.0%", "38.2%", "0", "81"],
    ]
    assert Page(tradeoffs.by_threshold_of_each_tag(*of_tags())).tags.count("svg") == 3


def test_accuracy_rises_as_the_least_sure_are_left():
    rows = Page(tradeoffs.leaving_to_a_person(*of_two_classes(*TWO_CLASSES))).rows[1:]
    assert [(left, accuracy, wrong) for left, _, accuracy, wrong in rows] == [
        ("0.0%", "80.0%", "2"),
        ("10.0%", "77.8%", "2"),
        ("20.0%", "87.5%", "1"),
        ("50.0%", "100.0%", "0"),
    ]
    assert [float(row[1]) for row in rows[1:]] == pytest.approx([0.6, 0.65, 0.8], abs=1.1e-4)


def test_pictures_that_are_equally_sure_are_not_parted():
    rows = Page(tradeoffs.leaving_to_a_person(*of_two_classes([0, 1] * 10, [1.0] * 20))).rows
    assert rows[1:] == [["0.0%", "-", "50.0%", "10"]]


def test_a_picture_of_tags_is_as_sure_as_its_least_sure_tag():
    chances = [[0.9, 0.55], [0.9, 0.1], [0.75, 0.0], [0.125, 1.0]]
    case = judged([[1.0, 0.0]] * 4, chances, (0.5, 0.5), task="tags")
    assert Page(tradeoffs.leaving_to_a_person(*case)).rows[1:] == [
        ["0.0%", "-", "50.0%", "2"],
        ["50.0%", "0.3750", "50.0%", "1"],
    ]


@pytest.mark.parametrize(
    ("curve", "verdict"),
    [
        (
            [(50, 0.6), (200, 0.8)],
            "Probably: going from 100 to 200 pictures took the score from 70.0%",
        ),
        ([(50, 0.6), (100, 0.8), (200, 0.805)], "Probably not much: going from 100 to 200"),
        ([(100, 0.985), (200, 0.99)], "Hardly:"),
        ([(5, np.nan), (10, 0.5)], "There are too few pictures to tell."),
    ],
)
def test_a_learning_curve_is_judged_by_its_last_doubling(curve, verdict):
    part = more_pictures(report_on(*of_two_classes(*TWO_CLASSES), learning_curve=curve))
    assert Page(part).texts[1].startswith(verdict)


@pytest.mark.parametrize(("training", "hint"), [(0.99, "narrow such a gap"), (0.8, "longer")])
def test_epochs_give_only_a_hint_on_more_pictures(training, hint):
    history = [{"epoch": 1, "train_acc": training, "val_acc": 0.8}]
    part = more_pictures(report_on(*of_two_classes(*TWO_CLASSES), history=history))
    assert hint in part
    assert "only a hint" in part


def test_predictions_are_a_table_in_which_names_stay_text():
    write_predictions(Path("p.csv"), *of_two_classes([0, 1], [0.75, 0.875]))
    assert rows_in("p.csv") == [
        ["file", "label", "class", "probability", "correct"],
        ["sample 0", "sound", "'=cracked", "0.750000", "0"],
        ["sample 1", "'=cracked", "'=cracked", "0.875000", "1"],
    ]
    tags = {"task": "tags", "classes": ["a", "label"]}
    write_predictions(Path("p.csv"), *judged([[1.0, 1.0]], [[0.25, 0.5]], (0.2, 0.6), **tags))
    assert rows_in("p.csv") == [
        ["file", "label", "tags", "a", "label (tag)", "correct"],
        ["sample 0", "a;label", "a", "0.250000", "0.500000", "0"],
    ]
    write_predictions(Path("p.csv"), *judged([1.5], [-0.25], task="number"))
    assert rows_in("p.csv")[1] == ["sample 0", "1.5", "-0.25", "-1.75"]


def test_a_runs_predictions_are_those_of_its_best_weights(trained):
    _, *rows = rows_in(trained / "val_predictions.csv")
    files, labels, guesses, chances, _ = zip(*rows, strict=True)
    predictor = zoo.Predictor(trained)
    outputs = predictor.predict(list(files))
    assert labels == tuple(Path(file).parent.name for file in files)
    assert guesses == tuple(predictor.classes[index] for index in outputs.argmax(axis=1))
    assert np.array(chances, float) == pytest.approx(outputs.max(axis=1), abs=1e-5)


def test_the_last_lines_warn_of_a_model_that_is_no_better_than_guessing(tiny):
    out = succeeds("finetune", *tiny, "--epochs", 0, "--out", "run").out
    assert re.search(r"Verdict +accuracy .* \(95% interval .*\), against 33.3% for always", out)
    assert NO_BETTER in out
    assert NO_BETTER in Path("run/report.html").read_text("utf-8")


@pytest.fixture
def misled():
    """A model that says "bright" for any light, and a dark picture with a lamp in a corner."""
    x = layers.conv2d(layers.variable("x"), 1, 1, bias=False, name="light")
    logits = layers.dense(layers.flatten(layers.global_avg_pool(x)), 2, bias=False, name="head")
    session = Session(logits, Config(data={"x": (1, 3, 6, 6)}))
    session.set_params({"light.weight": np.ones((1, 3, 1, 1)), "head.weight": [[0], [1]]})
    names, preprocessing = ("dark", "bright"), Preprocessing((6, 6), std=(0.5,))
    session.save_state("w.params", ModelInfo(classes=names, preprocessing=preprocessing))
    images = np.zeros((1, 3, 6, 6), np.uint8)
    images[..., :2, 4:] = 200
    val = from_arrays(images, np.array([0]), classes=names)
    validation = Validation.of_outputs(zoo.Predictor("w.params").predict(val), val)
    return report_on(val, validation, weights=Path("w.params"))


def page_of(report):
    write_report(RunFolder(Path()), report)
    return Page(Path("report.html").read_text("utf-8"))


def test_what_misled_the_model_is_lit(misled):
    sources = [value for key, value in page_of(misled).attributes if key == "src"]
    seen, lit = (
        np.array(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))), int)
        for source in sources[:2]
    )
    assert np.unique(seen).tolist() == [0, 200]
    assert np.array_equal(lit[..., 0] > lit[..., 2], seen[..., 0] == 200)


def test_the_page_says_why_it_does_not_show_where_the_model_looked(misled, monkeypatch):
    def reason(report):
        texts = page_of(report).texts
        return texts[texts.index("Where it looked") + 1]

    assert reason(replace(misled, weights=None)) == "This is left out. The run was cut short."
    assert "gone.params" in reason(replace(misled, weights=Path("gone.params")))
    monkeypatch.setattr("experiments.report.looking._MOST_FLOPS", 1)
    assert "would take too long" in reason(misled)


def test_a_report_needs_no_epochs_and_takes_further_parts():
    more = {"notes": ["<Kept>"], "sections": [section("Steps", "Two were tried.")]}
    page = page_of(report_on(*of_tags(), learning_curve=[(10, 0.5), (20, 0.7)], **more))
    assert {"a model on pictures", "<Kept>", "Steps", "Learning curve"} <= set(page.texts)
    assert "Epochs" not in page.texts


def test_predictions_that_a_spreadsheet_has_locked_are_left_with_a_warning(monkeypatch, caplog):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    (path := Path("p.csv")).touch()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", refuse)
        write_predictions(path, *of_two_classes([0, 1], [0.75, 0.875]))
        with pytest.raises(FormatError, match="Choose a folder"):
            write_predictions(Path("new.csv"), *of_two_classes([0, 1], [0.75, 0.875]))
    assert "p.csv: cannot be written. Permission denied. Close it" in caplog.text
