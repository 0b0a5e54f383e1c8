"""`--exclude`, whichever way its table was saved and wherever the data has gone."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

from experiments.training.excluding import names_of, without_excluded
from session import data
from session.data.dataset import Parts
from session.errors import DataError
from tests.experiments.helpers import changed, refusal, succeeds, write_pictures

HEADING = "file,problem,score,detail\n"


@pytest.fixture
def parted():
    """Both parts have the same names for their files."""
    for part in "train", "val":
        write_pictures(Path("=café", part), count=2, size=(8, 4 + len(part)))
    return Path("=café")


def parts_of(source):
    return Parts(data.load(source), data.load(source, part="val"))


def left_out(parts, text, encoding="utf-8"):
    Path("audit.csv").write_text(text, encoding, newline="")
    notes = []
    kept = without_excluded(parts, parts, Path("audit.csv"), notes)
    gone = [
        Path(name).as_posix()
        for before, after in zip(names_of(*parts), names_of(*kept), strict=True)
        for name in dict.fromkeys(before)
        for _ in range(before.count(name) - after.count(name))
    ]
    return gone, " ".join(notes)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f'{HEADING}\'=café/val/red/0.png,leak,1.000,"a, b"\n', "utf-8"),
        ("file;problem;score;detail\r\n;;;\r\n=café\\val\\red\\0.png;leak;1,0;a\r\n", "cp1252"),
        ("Checked\r\n\r\nProblem\tFile\r\nleak\t=cafe\u0301/val/red/0.png\r\n", "utf-16"),
        ("file\nval/red/0.png\n", "utf-8-sig"),
        (f"{HEADING}C:\\Users\\me\\moved\\val\\red\\0.png,label,1,\n", "utf-8"),
    ],
)
def test_a_table_names_the_same_picture_however_it_was_saved(parted, text, encoding):
    assert left_out(parts_of(parted), text, encoding)[0] == ["=café/val/red/0.png"]


def test_a_copy_of_the_data_is_known_but_not_another_picture_of_a_like_name(parted):
    text = f"{HEADING}{parted.absolute()}/val/red/0.png\n{parted}/train/red/1.png\n"
    shutil.copytree(parted, "copy")
    assert left_out(parts_of("copy"), text)[0] == ["copy/train/red/1.png", "copy/val/red/0.png"]
    gone, notes = left_out(Parts(data.load(parted / "train")), text)
    assert gone == ["=café/train/red/1.png"]
    assert "1 picture that the data does not have" in notes


def test_a_file_that_is_listed_twice_stays_once(parted):
    train = data.load(parted)
    parts, name = Parts(train.subset([0, 0, 1]), train.subset([0, 2])), train.name_of(0)
    assert len(left_out(parts, f"{HEADING}{name},duplicate\n{name},leak\n")[0]) == 2
    assert len(left_out(parts, f"{HEADING}{name},label\n")[0]) == 3


def test_the_two_parts_of_arrays_are_told_apart():
    parts = Parts(*(data.from_arrays(np.zeros((3, 4, 4), np.uint8), [0, 1, 1]) for _ in range(2)))
    gone = ["sample 1", "validation sample 2"]
    assert left_out(parts, "file\t\n" + "\t\n".join(gone))[0] == gone


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name\nred/0.png\n", "has no column with the heading file"),
        ("file\nred/0.png\n", "line 2: red/0.png could be any of"),
        ("file\ncats/tom.png\n", "names no picture of this data"),
        (
            "file\n"
            + "".join(f"val/{c}/{n}.png\n" for c in ("red", "green", "blue") for n in "01"),
            "leaves no validation picture",
        ),
    ],
)
def test_a_table_that_cannot_be_followed_is_refused(parted, text, message):
    with pytest.raises(DataError, match=message):
        left_out(parts_of(parted), text)


def test_a_table_without_rows_leaves_out_nothing(parted):
    assert left_out(parts_of(parted), HEADING)[0] == []


def test_training_does_without_the_pictures_and_resumes(parted, network):
    Path("audit.csv").write_text(f"{HEADING}{parted}/train/red/0.png,label\n", "utf-8")
    flags = "--data", parted, "-m", network, "--image-size", 8, "--schedule", "constant"
    assert "none.csv" in refusal("finetune", *flags, "--exclude", "none.csv")
    succeeds("finetune", *flags, "--exclude", "audit.csv", "--epochs", 1, "--out", "run")
    stored = tomllib.loads(Path("run/experiment.toml").read_text("utf-8"))
    assert stored["exclude"] == str(Path("audit.csv").absolute())
    succeeds("finetune", "--resume", "--out", "run", "--exclude", "audit.csv", "--epochs", 2)
    (parted / "train" / "red" / "0.png").unlink()
    succeeds("finetune", *flags, "--epochs", 2, "--out", "without")
    assert not changed("run/last.params", "without/last.params")
