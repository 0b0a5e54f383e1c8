"""What a list's labels are taken for: classes, tags or a number."""

import csv

import numpy as np
import pytest

from session import data
from session.data.splits import load_splits
from session.errors import DataError
from tests.data.making import class_names, save

WIDTHS = [8 + 7 * i % 47 for i in range(30)]


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    png = save(root / "0.png").read_bytes()
    for number in range(1, 120):
        (root / f"{number}.png").write_bytes(png)

    def write(labels, heading="label", name="list.csv", files=range(120)):
        rows = [(f"{i}.png", *np.atleast_1d(row)) for i, row in zip(files, labels, strict=False)]
        with (root / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("file", *heading.split(",")), *rows])
        return root / name

    return write


def tags_of(dataset):
    assert dataset.task == "tags"
    return ["".join(np.array(dataset.classes)[row == 1]) for row in dataset.labels]


TAGS = ["a", "b", "c", "ab", "ac", "abc", ""]


@pytest.mark.parametrize(
    "spell",
    [
        *(separator.join for separator in (" ", "  ", ";", "; ", "|", ",", ", ", "+", " / ")),
        lambda tags: str(list(tags)),
        lambda tags: str(list(tags)).replace("'", '"'),
        lambda tags: str(list(tags)).replace("'", ""),
        lambda tags: str(np.array(list(tags))),
        lambda tags: str(tuple(tags)) if tags else "",
        lambda tags: f'{{"choices": {list(tags)}}}'.replace("'", '"') if tags[1:] else tags,
    ],
)
def test_tags_are_read_however_they_are_parted(write, spell):
    assert tags_of(data.load(write(map(spell, TAGS)))) == TAGS
    assert tags_of(data.load(write(map(spell, TAGS)), task="tags")) == TAGS


@pytest.mark.parametrize(
    ("yes", "no"),
    [("1", "0"), ("1.0", "0,0"), ("True", "FALSE"), ("Yes", "no"), ("x", ""), ("1", "-1")],
)
def test_a_column_for_each_tag_or_class(write, yes, no):
    rows = [[yes if tag in tags else no for tag in "cab"] for tags in TAGS]
    assert tags_of(data.load(write(rows, "c,a,b"))) == TAGS
    assert class_names(data.load(write(rows[:3], "c,a,b"))) == TAGS[:3]
    with_age = write([[*row, 30 + i] for i, row in enumerate(rows)], "c,a,b,age")
    with pytest.raises(DataError, match="as --label c,a,b"):
        data.load(with_age)
    assert tags_of(data.load(with_age, label="a, b")) == [tags.strip("c") for tags in TAGS]


def test_tags_may_be_numbers_vectors_or_rows(write):
    assert tags_of(data.load(write(["1 7", "7", "0 1 7"]))) == ["17", "7", "017"]
    assert tags_of(data.load(write(["[0, 1, 1]", "[1, 0, 0]"]))) == ["12", "0"]
    rows = write(["big cat", "b", "big cat", "c", "b"], files=[0, 0, 1, 1, 2])
    with pytest.raises(DataError, match="line 3: 0.png has another label in line 2.*--task tags"):
        data.load(rows)
    assert tags_of(data.load(rows, task="tags")) == ["bbig cat", "big catc", "b"]


def test_a_validation_list_is_read_as_the_training_list_is(write):
    train = write(["sea lion;b", "b", "c"], name="train.csv")
    write(["sea lion", "c"], name="val.csv")
    assert data.load(train, part="val").labels.tolist() == [[0, 0, 1], [0, 1, 0]]
    write(WIDTHS, "width", "train.csv")
    write([1, 2], "width", "val.csv")
    assert data.load(train, part="val").labels.tolist() == [1, 2]


@pytest.mark.parametrize(
    "names",
    [
        ["golden retriever", "labrador retriever", "pug"],
        ["dog", "hot dog", "cat"],
        ["tumor", "no tumor"],
        [f"{rank} of {suit}" for rank in ("ace", "two", "ten") for suit in "ABCD"] + ["joker"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        ["T-shirt/top", "Coat"],
        ["A", "A-", "A+"],
        ["False", "True"],
        ["no", "yes"],
        ["F", "N", "T"],
        ["30 km/h", "50 km/h"],
        list("12345"),
        [str(number) for number in range(1, 41)],
    ],
    ids=lambda names: names[-1],
)
def test_classes_stay_classes(write, names):
    assert class_names(data.load(write(names * 3))) == names * 3


def test_a_heading_alone_makes_neither_tags_nor_a_number(write):
    assert data.load(write(["golden retriever", "pug"], "tags")).classes[0] == "golden retriever"
    splits = load_splits(write([1, 2, 3, 4, 5.0] * 4, "score"))
    assert (splits.train.classes, "--task number" in splits.notes[0]) == (tuple("12345"), True)
    assert data.load(write([1, 2, 5], "score"), task="number").labels.tolist() == [1, 2, 5]


@pytest.mark.parametrize(
    ("cells", "heading", "values"),
    [
        (WIDTHS, "mm", WIDTHS),
        (list(range(1, 31)) * 4, "Age (years)", list(range(1, 31)) * 4),
        (["1,5", "2", "\N{MINUS SIGN}0,25", "1e2"], "label", [1.5, 2, -0.25, 100]),
        (["0.000", "1.000", "0.500"], "defect", [0, 1, 0.5]),
    ],
)
def test_numbers(write, cells, heading, values):
    dataset = data.load(write(cells, heading))
    assert (dataset.task, dataset.target, dataset.labels.tolist()) == ("number", heading, values)


@pytest.mark.parametrize(
    ("cells", "heading", "message"),
    [
        (["cat", "dog", "cat dog"], "kind", "line 4: 'cat dog' may be several tags.*--task tags"),
        (["pet|cat", "pet|dog"], "label", "line 2: 'pet|cat' may be several tags"),
        (WIDTHS, "label", "measurements or the codes of classes. Give --task number or"),
        (["1,2", "1", "2", "3", "1,3"], "label", "two tags, or a number with a decimal comma"),
        (["-525,0", "1.050,0"], "price", "line 3: expected numbers.*marks between thousands"),
        (["950", "1,200"], "price", "line 3: in '1,200', the mark may part thousands"),
        ([f"{width} mm" for width in WIDTHS], "width", "line 2.*without units"),
        ([*WIDTHS, ">60", ">70"], "width", "line 32: expected numbers as labels"),
        ([*WIDTHS, ""], "width", "line 32: 30.png has no label"),
        (["a;b", "a", "b;A ", "Sea;b", "sea"], "label", "line 6: has the class 'sea'"),
        (["a;b", "a", "b,a"], "label", "line 4: parts its tags with ','"),
        (["a;b", "a", "N/A"], "label", "line 4: 2.png has no label"),
        (["sea lion", "sea_lion"], "label", "line 3: has the class 'sea_lion'"),
        (["yes", "no", "True"], "label", "line 4: has the class 'True', and line 2 has 'yes'"),
        ([f"photo of thing{i}" for i in range(30)], "text", "unlike classes.*--label"),
        ([[1, 0], [0, 1], [0, 0]], "a,b", "line 4: 2.png is marked as 0 of a, b.*--task tags"),
        ([[1, 0], [0, 1], ["", 1]], "a,b", "line 4: expected 0 or 1 under 'a'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_doubtful_reading_is_refused_with_its_cause(write, cells, heading, message):
    with pytest.raises(DataError, match=message):
        data.load(write(cells, heading))


def test_tags_are_classes_on_request_but_not_in_silence(write, caplog):
    assert data.load(write(["a;b", "a", "b"]), task="classes").classes == ("a", "a;b", "b")
    assert "though they look like tags" in caplog.text


def test_a_stray_number_does_not_make_a_million_classes(write):
    labels, pixels = [0, 1, 2, 1, 999999], np.zeros((5, 2, 2))
    assert data.load(write(labels)).classes == ("0", "1", "2", "999999")
    with pytest.raises(DataError, match="sample 4: has the label 999999.*1,000,000 classes"):
        data.from_arrays(pixels, labels)
    with pytest.raises(DataError, match="3.png: has the label 9999"):
        data.load(write([0, 1, 2, 9999], name="list.lst"))
    with pytest.raises(DataError, match="has the label 5001.*2 of which"):
        load_splits(write([5000, 5001] * 2, name="list.lst"))
    assert data.from_arrays(pixels, labels, task="number").labels.tolist() == labels


def test_tags_and_numbers_outlast_a_data_sets_methods():
    table = [[1, 0], [1, 1], [0, 0], [0, 1]]
    tagged = data.from_arrays(np.zeros((4, 2, 2)), table, task="tags", classes=["x", "y"])
    wider = tagged.subset([0, 1]).with_classes(["y", "z", "x"])
    assert (wider.task, wider.labels.tolist()) == ("tags", [[0, 0, 1], [1, 0, 1]])
    assert [part.task for part in (*tagged.split(0.5), tagged.limit(2))] == ["tags"] * 3
    with pytest.raises(DataError, match="sample 1: has the label.*needs a 0 or a 1"):
        data.from_arrays(np.zeros((2, 2, 2)), [[0, 1], [2, 0]], task="tags")


def test_a_released_run_goes_on_reading_classes(write):
    splits = load_splits(write(WIDTHS, "width"), split=False, as_released=True)
    assert class_names(splits.train) == list(map(str, WIDTHS))
    assert "as when this run began, though they look like a number" in splits.notes[0]
