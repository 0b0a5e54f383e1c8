"""Data sets as tools and competitions lay them out."""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from session import data
from session.data.splits import load_splits
from session.errors import DataError, SessionError
from tests.data import cases
from tests.data.making import class_names, save

RGB = ("blue", "green", "red")


def counts(dataset):
    return Counter(class_names(dataset))


def made(case, root):
    case(root / case.__name__)
    return root / case.__name__


@pytest.fixture(scope="module")
def png(tmp_path_factory):
    return save(tmp_path_factory.mktemp("picture") / "a.png").read_bytes()


@pytest.fixture
def tree(tmp_path, png):
    def tree(pictures, texts=None):
        files = dict.fromkeys(pictures.split(), png)
        for name, content in (files | {k: v.encode() for k, v in (texts or {}).items()}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        return tmp_path

    return tree


def samples(dataset, root):
    files = (Path(dataset.name_of(i)).relative_to(root).as_posix() for i in range(len(dataset)))
    return " ".join(f"{f}={name}" for f, name in zip(files, class_names(dataset), strict=True))


@pytest.mark.parametrize("case", [cases.one_hot, cases.metadata])
def test_a_list_in_each_part(case, tmp_path):
    splits = load_splits(made(case, tmp_path))
    assert (counts(splits.train), counts(splits.val)) == tuple(
        dict.fromkeys(RGB, n) for n in (10, 4)
    )
    assert class_names(splits.val)[:3] == ["red", "green", "blue"]


def test_a_row_with_several_ones_makes_tags(tmp_path):
    table = made(cases.one_hot, tmp_path) / "train" / "_classes.csv"
    table.write_text(table.read_text().replace("train0.jpg, 1, 0", "train0.jpg, 1, 1"))
    train, val = (data.load(table.parents[1], part=part) for part in ("train", "val"))
    assert (train.task, train.classes, val.task, val.classes) == ("tags", RGB) * 2
    assert train.labels[:3].tolist() == [[0, 1, 1], [0, 1, 0], [1, 0, 0]]
    assert val.labels.sum(axis=0).tolist() == [4, 4, 4]


def test_a_test_list_without_labels_is_not_used(tmp_path):
    splits = load_splits(made(cases.unlabelled_test, tmp_path))
    assert counts(splits.train) + counts(splits.val) == dict.fromkeys(RGB, 10)
    assert any("test.csv has no labels, and is not used" in note for note in splits.notes)


def test_a_clinics_list_needs_its_columns_named_and_keeps_patients_apart(tmp_path):
    root = made(cases.clinic, tmp_path)
    for source in (root, root / "metadata.csv"):
        with pytest.raises(DataError, match="patient, image_id, dx, dx_type, age. Name.*--label"):
            data.load(source)
    splits = load_splits(root / "metadata.csv", label="dx", group="patient")
    assert counts(splits.train) + counts(splits.val) == dict.fromkeys(RGB, 20)
    train, val = (
        {int(part.name_of(i)[-8:-4]) % 15 for i in range(len(part))}
        for part in (splits.train, splits.val)
    )
    assert val and not train & val
    ages = data.load(root, label="Age")
    assert (ages.target, ages.labels[:2].tolist()) == ("age", [20, 21])


def test_tags_parted_by_spaces(tmp_path):
    dataset = data.load(made(cases.tags, tmp_path) / "labels.csv")
    assert (dataset.task, dataset.classes, dataset.labels.dtype) == ("tags", RGB, "float32")
    assert dataset.labels[:3].tolist() == [[0, 0, 1], [0, 1, 0], [0, 1, 1]]
    assert dataset.labels.sum(axis=0).tolist() == [40, 40, 40]


def test_a_measurement_is_a_number(tmp_path):
    table = made(cases.numbers, tmp_path) / "widths.csv"
    dataset = data.load(table)
    assert (dataset.task, dataset.target, dataset.classes) == ("number", "width", ())
    assert dataset.labels.tolist() == list(
        map(int, table.read_text().replace(",", " ").split()[3::2])
    )


def test_folds_are_no_classes(tmp_path):
    assert counts(data.load(made(cases.folds, tmp_path))) == dict.fromkeys(RGB, 18)


def test_utf8_names_in_a_zip_that_does_not_say_so(tmp_path):
    dataset = data.load(made(cases.zip_names, tmp_path) / "photos.zip")
    assert counts(dataset) == {"grün": 10, "красный": 10, "青": 10}


AB = "id,label\n1,a\n2,b\n"
STUDIO = [
    {
        "data": {"image": f"/data/upload/3/0a1b2c3d-{number}.png"},
        "annotations": [{"result": [{"from_name": "kind", "value": {"choices": [name]}}]}],
    }
    for number, name in ((1, "a"), (2, "b"))
]
LAYOUTS = {
    "competition": (
        "train_images/1.png train_images/2.png test_images/1.png",
        {"train.csv": AB.replace("id", "id_code"), "test.csv": "id_code\n1\n"},
        "train_images/1.png=a train_images/2.png=b",
    ),
    "form for answers": (
        "train/1.png train/2.png test/1.png",
        {"labels.csv": AB, "sample_submission.csv": "id,label\n1,a\n"},
        "train/1.png=a train/2.png=b",
    ),
    "joined words": (
        "train/train/001.webp train/train/002.webp test/test/001.webp",
        {"trainLabels.csv": AB, "sampleSubmission.csv": AB},
        "train/train/001.webp=a train/train/002.webp=b",
    ),
    "test list with other columns": (
        "img/1.png img/2.png img/3.png",
        {"train.csv": "id,sex,target\n1,f,a\n2,m,b\n", "test.csv": "id,sex\n3,f\n"},
        "img/1.png=a img/2.png=b",
    ),
    "test list of one label": (
        "img/1.png img/2.png",
        {"train.csv": AB, "test.csv": "id,label\n" + "1,a\n" * 5},
        "img/1.png=a img/2.png=b",
    ),
    "namesakes in both parts": (
        "Train/1.png Train/2.png Valid/1.png",
        {"all.csv": "id,label,split\n1,a,Training\n2,b,Training\n1,b,validation set\n"},
        "Train/1.png=a Train/2.png=b | Valid/1.png=b",
    ),
    "a column that marks validation": (
        "1.png 2.png 3.png",
        {"all.csv": "name,kind,is_valid\n1.png,a,False\n2.png,b,False\n3.png,a,True\n"},
        "1.png=a 2.png=b | 3.png=a",
    ),
    "json lines in each part": (
        "train/images/1.png train/images/2.png dev/1.png",
        {
            "train/metadata.jsonl": '{"file_name": "images/1.png", "label": "a"}\n\n'
            '{"label": "b", "file_name": "images/2.png"}',
            "dev/metadata.jsonl": '{"file_name": "1.png", "label": "b"}',
        },
        "train/images/1.png=a train/images/2.png=b | dev/1.png=b",
    ),
    "label studio's csv": (
        "p/1.png p/2.png",
        {
            "export.csv": "annotator,choice,id,image\n1,a,7,/data/upload/3/0a1b2c3d-1.png\n"
            "1,b,8,/data/local-files/?d=p/2.png\n"
        },
        "p/1.png=a p/2.png=b",
    ),
    "label studio's json": (
        "p/1.png p/2.png",
        {"project-3.json": json.dumps(STUDIO, indent=1)},
        "p/1.png=a p/2.png=b",
    ),
    "units and remarks": (
        "1.png 2.png",
        {"l.csv": "file,kind,Remarks\n-,name,-\n1.png,a,dark\n2.png,b\n"},
        "1.png=a 2.png=b",
    ),
    "a map of files": (
        "1.png 2.png",
        {"labels.json": '{"1.png": "a", "2.png": "b"}'},
        "1.png=a 2.png=b",
    ),
    "another machine's paths": (
        "images/a/1.png images/b/1.png",
        {"l.csv": "C:\\me\\a\\1.png,a\n/home/me/b/1.png,b\n"},
        "images/a/1.png=a images/b/1.png=b",
    ),
    "lists in their own folder": (
        "images/x.png images/y.png",
        {"annotations/trainval.txt": "x a\ny b\n", "annotations/test.txt": "y a\n"},
        "images/x.png=a images/y.png=b | images/y.png=a",
    ),
    "a list for validation alone": (
        "train/a/images/1.png train/b/images/1.png val/images/1.png",
        {"val/val_annotations.txt": "1.png\tb\t0\t32\n"},
        "train/a/images/1.png=a train/b/images/1.png=b | val/images/1.png=b",
    ),
    "unlike part names": (
        "TrainSet/a/1.png TrainSet/b/1.png val_images/b/1.png",
        {},
        "TrainSet/a/1.png=a TrainSet/b/1.png=b | val_images/b/1.png=b",
    ),
    "an unsorted test folder": (
        "train/images/a/1.png train/images/b/1.png test/unknown/1.png",
        {},
        "train/images/a/1.png=a train/images/b/1.png=b",
    ),
    "folds and a test part": (
        "fold_0/a/1.png fold_1/b/1.png test/a/1.png",
        {},
        "fold_0/a/1.png=a fold_1/b/1.png=b | test/a/1.png=a",
    ),
    "folds inside a part": (
        "training_data/fold_0/a/1.png training_data/fold_0/b/1.png training_data/fold_1/a/1.png",
        {},
        "training_data/fold_0/a/1.png=a training_data/fold_0/b/1.png=b "
        "training_data/fold_1/a/1.png=a",
    ),
    "batches": (
        "Batch1/a/1.png Batch1/b/1.png Batch2/a/1.png",
        {},
        "Batch1/a/1.png=a Batch1/b/1.png=b Batch2/a/1.png=a",
    ),
    "classes called parts": (
        "part_1/1.png part_2/1.png",
        {},
        "part_1/1.png=part_1 part_2/1.png=part_2",
    ),
    "folders that a list agrees with": (
        "a/1.png b/2.png",
        {"labels.csv": "file,label\n1.png,0\n2.png,1\n"},
        "a/1.png=a b/2.png=b",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_read_from_its_folder(tree, layout):
    pictures, texts, expected = LAYOUTS[layout]
    root = tree(pictures, texts)
    splits = load_splits(root, split=False)
    parts = [splits.train] if splits.val is splits.train else [splits.train, splits.val]
    assert " | ".join(samples(part, root) for part in parts) == expected


@pytest.mark.parametrize(
    ("pictures", "texts", "message", "options"),
    [
        ("p/1.png q/1.png q/2.png", {"l.csv": AB}, "any of.*--images", {"images": "q"}),
        ("a.1.png b_20.png", {}, "give --label filename", {"label": "filename"}),
        (
            "a/1.png a/2.png b/3.png b/4.png",
            {"labels.csv": "id,label\n1,x\n2,y\n3,x\n4,y\n"},
            "labels the pictures as x, y, and their folders as a, b.*--label folder",
            {"label": "folder"},
        ),
        ("1.png 2.png", {"l.csv": "1.png,x,a\n2.png,y,b\n"}, "from 1. Name one", {"label": "3"}),
    ],
)
def test_an_ambiguous_layout_names_the_flag_that_settles_it(
    tree, monkeypatch, pictures, texts, message, options
):
    monkeypatch.chdir(tree(pictures, texts))
    source = "l.csv" if "l.csv" in texts else "."
    with pytest.raises(DataError, match=message):
        data.load(source)
    assert data.load(source, **options).classes == ("a", "b")


@pytest.mark.parametrize(
    ("pictures", "texts", "options", "message"),
    [
        (
            "fold0/train/a/1.png fold0/val/a/1.png fold1/train/a/1.png fold1/val/a/1.png",
            {},
            {},
            "one of",
        ),
        ("train_images/1.png test_images/1.png", {}, {}, "nothing that gives their classes"),
        ("train/p/1.png train/q/2.png", {"train.csv": "id,a,b\n1,p,x\n"}, {}, "the list's path"),
        ("images/b/1.png", {"l.csv": "a/1.png,a\nb/1.png,b\n"}, {}, "no picture 'a/1.png'"),
        ("train/1.png test/2.png", {"train.csv": AB}, {}, "line 3: there is no picture '2'"),
        ("1.png 2.png", {"l.csv": AB + "Total,2\n"}, {}, "line 4.*a row of totals: remove it"),
        ("1.png 2.png", {"l.csv": AB + ",2\n"}, {}, "line 4.*a row of totals: remove it"),
        ("1.png 2.png", {"l.csv": AB}, {"label": "dx"}, "no column 'dx'.*columns are id, label"),
        ("1.png 2.png", {"l.csv": AB}, {"group": "who"}, "no column 'who', which --group"),
        ("1.png", {"l.jsonl": '{"id": 1}\n{"id": 2,'}, {}, "is not valid JSON.*line 2"),
        ("1.png", {"l.jsonl": '[\n{"id": 1, "y": 0},\n{"id": 2, "y": 1}]'}, {}, "line 3: there is"),
        ("a/1.png b/1.png", {}, {"group": "who"}, "--group is for a list"),
        ("a/1.png b/1.png", {}, {"label": "dx"}, "--label is for a list"),
        ("a/1.png b/1.png", {}, {"task": "regression"}, "expected 'classes', 'tags' or 'number'"),
    ],
)
def test_what_cannot_be_read_is_explained(tree, pictures, texts, options, message):
    with pytest.raises(SessionError, match=message):
        data.load(tree(pictures, texts), **options)


def test_folders_that_repeat_inside_classes_are_pointed_out(tree):
    root = tree("north/a/1.png north/b/1.png south/a/1.png south/b/1.png")
    assert "give --label subfolder" in load_splits(root, split=False).notes[0]
    assert counts(data.load(root, label="subfolder")) == {"a": 2, "b": 2}


def test_classes_inside_numbered_places_are_the_classes(tree):
    root = tree("siteA/a/1.png siteA/b/1.png Hospital_2/a/1.png Hospital_2/b/1.png")
    assert counts(data.load(root)) == {"a": 2, "b": 2}
    assert "give --label folder" in load_splits(root, split=False).notes[0]
    assert data.load(root, label="folder").classes == ("Hospital_2", "siteA")
    assert load_splits(root, split=False, as_released=True).val.classes == ("Hospital_2", "siteA")


def test_the_validation_part_may_be_one_place(tree):
    places = ("train/site_1", "train/site_2", "val/site_3")
    root = tree(" ".join(f"{place}/{name}/1.png" for place in places for name in "ab"))
    assert counts(load_splits(root).val) == {"a": 1, "b": 1}


def test_a_validation_folder_without_a_known_partner_is_pointed_out(tree):
    root = tree("trn/a/1.png trn/b/1.png val/a/1.png val/b/1.png")
    assert f"--val {root / 'val'}" in load_splits(root, split=False).notes[0]


def test_the_validation_part_may_be_any_source(tree):
    root = tree("one/a/1.png one/b/1.png two/b/1.png", {"l.csv": "two/b/1.png,a\n"})
    for val, label in (("two", 1), ("l.csv", 0)):
        assert data.load(root / "one", val=root / val, part="val").labels.tolist() == [label]


def test_a_spreadsheet_reads_like_its_text(tree):
    import xlsxwriter

    root = tree("007.png 8.png")
    with xlsxwriter.Workbook(root / "labels.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Birds")
        sheet = book.add_worksheet("Data")
        for row, cells in enumerate([("ID", "Grade", "Sick"), (7, 1, True), (8, 2, False)], 2):
            sheet.write_row(row, 1, cells)
    assert samples(data.load(root, label="grade"), root) == "007.png=1 8.png=2"
    assert samples(data.load(root, label="sick"), root) == "007.png=True 8.png=False"
    shutil.move(root / "8.png", root / "9.png")
    with pytest.raises(DataError, match="line 5: there is no picture '8'"):
        data.load(root, label="grade")


def write_parquet(path, png, labels):
    from arro3.core import Array, DataType, Field, Table, struct_array
    from arro3.io import write_parquet

    fields = [Field("bytes", DataType.binary()), Field("path", DataType.string())]
    cells = [[png] * len(labels), ["x.png"] * len(labels)]
    images = struct_array(
        [Array(c, f.type) for c, f in zip(cells, fields, strict=True)], fields=fields
    )
    features = {"label": {"names": ["tench, Tinca tinca", "cat"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    columns = {"image": images, "label": Array(labels, DataType.int64())}
    path.parent.mkdir(exist_ok=True)
    write_parquet(Table.from_pydict(columns, metadata=metadata), path)


def test_parquet_shards_give_their_pictures_and_the_names_of_their_classes(tmp_path, png):
    for name, labels in {"train-0-of-2": [0, 1], "train-1-of-2": [1], "test-0-of-1": [-1]}.items():
        write_parquet(tmp_path / "data" / f"{name}.parquet", png, labels)
    splits = load_splits(tmp_path, split=False)
    assert class_names(splits.val) == ["tench, Tinca tinca", "cat", "cat"]
    assert splits.val[2][0][:, 0, 0].tolist() == [255, 0, 0]
    assert "test-0-of-1.parquet has no labels" in splits.notes[-1]
    write_parquet(tmp_path / "data" / "validation-0-of-1.parquet", png, [1])
    assert class_names(data.load(tmp_path, part="val")) == ["cat"]


def test_parquet_that_cannot_be_read_is_explained(tmp_path, monkeypatch):
    for content in (b"PAR1" * 9, b"PAR1 cut short"):
        (tmp_path / "a.parquet").write_bytes(content)
        with pytest.raises(SessionError, match="is not Parquet, or is damaged"):
            data.load(tmp_path)
    monkeypatch.setitem(sys.modules, "arro3.io", None)
    with pytest.raises(SessionError, match=r'pip install "\.\[parquet\]"'):
        data.load(tmp_path)
