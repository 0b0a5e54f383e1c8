import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from experiments.report.charts import ticks
from experiments.report.classes import confusion_matrix, scores_by_class, worst_mistakes
from experiments.training.recording import Validation
from session.data import from_arrays
from tests.experiments.helpers import COLOURS, refusal, succeeds, write_pictures


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts, self.rows = [], [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_data(self, data):
        self.texts.append(data)
        if self.rows and self.rows[-1] and not self.rows[-1][-1]:
            self.rows[-1][-1] = data


def judged(labels, guesses, classes=None):
    val = from_arrays(np.zeros((len(labels), 3, 4, 4), np.uint8), np.array(labels))
    confidences = np.linspace(0.5, 0.9, len(labels))
    return val.with_classes(classes or val.classes), Validation(
        1, {}, np.array(guesses), confidences
    )


EXAMPLE = [0, 0, 0, 0, 1, 1, 2], [0, 0, 0, 1, 1, 0, 1], ["ant", "bee", "cat"]


def test_the_matrix_has_true_classes_as_rows():
    assert Page(confusion_matrix(*judged(*EXAMPLE))).rows == [
        ["", "ant", "bee", "cat"],
        ["ant", "3", "1", ""],
        ["bee", "1", "1", ""],
        ["cat", "", "1", ""],
    ]


def test_scores_by_class_start_with_the_weakest():
    assert Page(scores_by_class(*judged(*EXAMPLE))).rows[1:] == [
        ["cat", "1", "-", "0.0%", "0.0%"],
        ["bee", "2", "33.3%", "50.0%", "40.0%"],
        ["ant", "4", "75.0%", "75.0%", "75.0%"],
    ]


def test_mistakes_start_with_the_most_confident():
    texts = Page(worst_mistakes(*judged(*EXAMPLE))).texts
    assert texts[2::3] == ["cat", "bee", "ant"]
    assert texts[3:5] == ["taken for bee, 90%", "sample 6"]


def test_of_many_classes_the_matrix_shows_the_most_confused():
    labels = list(range(2000))
    rows = Page(confusion_matrix(*judged(labels, [*labels[:-1], 1500]))).rows
    assert len(rows) == 31
    assert (rows[0][-2], rows[-1][0], rows[-1][-2]) == ("1500", "1999", "1")


@pytest.mark.parametrize("span", [(0, 0), (0.1, 0.1), (0.913, 0.928), (3e-5, 3e-3), (0.4, 2e9)])
def test_an_axis_spans_its_values_with_a_few_ticks(span):
    marks = ticks(*span)
    assert 2 <= len(marks) <= 7
    assert marks[0] <= span[0] <= span[1] <= marks[-1] * (1 + 1e-9)


def test_the_page_stands_alone_and_keeps_names_as_text(network, tmp_path):
    name = "<script>\"&' onload=x"
    write_pictures(tmp_path / "<b>", {name: COLOURS["red"], "<i>": COLOURS["red"]})
    succeeds("finetune", "--data", "<b>", "-m", network, "--epochs", 2, "--out", "run")
    html = Path("run/report.html").read_text("utf-8")
    page = Page(html)
    assert not {"script", "link", "i", "iframe"} & set(page.tags)
    assert {name, "<i>", "tiny.json on <b>"} <= set(page.texts)
    assert page.tags.count("svg") == 6
    sources = [value for key, value in page.attributes if key in ("src", "href", "onload")]
    assert sources
    assert all(source.startswith("data:image/") for source in sources)
    assert not re.search(r"https?:|url\(|@import", html)


@pytest.fixture
def runs(trained):
    for name, accuracies in (("a", [0.5, 0.75, 0.25]), ("[b]", [None, 0.125])):
        Path("runs", name).mkdir(parents=True)
        shutil.copy(trained / "experiment.toml", Path("runs", name))
        rows = [{"epoch": n, "val_acc": x, "seconds": 40} for n, x in enumerate(accuracies, 1)]
        Path("runs", name, "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = Path("runs/a/experiment.toml")
    settings.write_text(settings.read_text().replace("lr = 0.1", "lr = 0.25") + "limit = 5\n")
    Path("runs/notes.txt").touch()


@pytest.mark.parametrize("paths", [["runs/[b]", "runs/a", "runs/notes.txt"], ["runs"], ["runs/*"]])
def test_compare_gives_best_scores_and_only_the_settings_that_differ(runs, paths):
    lines = [line.split() for line in succeeds("compare", *paths).out.splitlines()]
    assert lines[1:3] == [
        ["1", str(Path("runs/[b]")), "2/8", "2", "12.50%", "-", "-", "1m20s"],
        ["2", str(Path("runs/a")), "3/8", "2", "75.00%", "-", "-", "2m00s"],
    ]
    assert lines[4:] == [["setting", "#1", "#2"], ["lr", "0.1", "0.25"], ["limit", "-", "5"]]


def test_compare_names_what_it_cannot_read(runs):
    assert "nowhere: does not exist" in refusal("compare", "nowhere")
    Path("runs/a/metrics.jsonl").write_text('{"epoch": 1}\n{"epoch": 2, "val')
    assert "metrics.jsonl, line 2" in refusal("compare", "runs")
