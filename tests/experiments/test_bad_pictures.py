"""A bad picture that a run meets late, and each way to go on from there."""

import io
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

from session.formats.container import read_file
from tests.experiments.helpers import (
    changed,
    command,
    metrics_of,
    refusal,
    succeeds,
    write_pictures,
)
from tests.experiments.test_leaks import VERSION1
from tests.fixtures import version1_cases as cases

RESUME = "finetune", "--resume", "--out", "run"


@pytest.fixture(autouse=True)
def _met_late(monkeypatch):
    monkeypatch.setattr("session.data.splits._SPOT_CHECK_PICTURES", 0)
    monkeypatch.setattr("session.data.dataset._MEASURED_PICTURES", 1)


@pytest.fixture
def stopped(tiny, pictures):
    """Cuts these pictures short, and gives the message of the run that meets them."""

    def run(*names, flags=(), has_val=True):
        shutil.copytree(pictures, "data/train")
        for path in Path("data").glob("train/*/[01].png") if has_val else ():
            Path("data/val", path.parent.name).mkdir(parents=True, exist_ok=True)
            path.rename(Path("data/val", path.parent.name, path.name))
        for name in names:
            Path("data", name).write_bytes(Path("data", name).read_bytes()[:100])
        return refusal("finetune", *tiny, "--data", "data", "--epochs", 2, "--out", "run", *flags)

    return run


def loop_of(folder):
    return read_file(f"{folder}/checkpoint.params").metadata["loop"]


def went_on(*words):
    text = " ".join(succeeds(*words).out.split())
    assert [row["epoch"] for row in metrics_of(Path("run"))] == [1, 2]
    return text


@pytest.mark.parametrize("name", ["train/red/5.png", "val/red/1.png"])
def test_after_mending_the_run_ends_as_if_the_picture_had_been_sound(stopped, tiny, pictures, name):
    stopped(name)
    batches = loop_of("run")["batch"]
    assert batches == 4 if name.startswith("val") else 0 < batches < 4
    shutil.copy(pictures / name.partition("/")[2], Path("data", name))
    text = went_on(*RESUME)
    assert f"{name} is mended" in text
    assert f"after 0 epochs and {batches} batch" in text
    succeeds("finetune", *tiny, "--data", "data", "--epochs", 2, "--out", "sound")
    assert not changed("run/last.params", "sound/last.params")


def test_the_message_lists_all_bad_pictures_and_gives_a_command_that_works(stopped):
    names = ["train/red/5.png", "val/green/1.png"]
    message = stopped(*names, flags=("--accumulate", 2))
    assert all(Path(file).exists() for file in re.findall(r"\S+\.(?:png|json|params)", message))
    listed = json.loads(Path("run/bad_pictures.json").read_text())
    assert [Path(bad["file"]) for bad in listed] == [Path("data", name) for name in names]
    text = went_on(*shlex.split(re.search(r"python -m experiments\.(.*)", message)[1]))
    assert "23 to train on, 5 to validate" in text
    assert text.count("Skipped") == 2
    assert "23 to train on" in succeeds(*RESUME, "--epochs", 3).out


def test_removing_and_converting_leave_every_other_picture_on_its_side(stopped, pictures):
    def roster():
        stored = read_file("run/checkpoint.params")
        keys = stored.metadata["loop"]["callbacks"]["Recorder.0"]["roster"]
        return [
            set(stored.arrays[keys[part]["$array"]][:, 1]) for part in ("training", "validation")
        ]

    stopped("train/red/5.png", "train/green/7.png", has_val=False)
    before = roster()
    Path("data/train/red/5.png").unlink()
    Path("data/train/green/7.png").unlink()
    Image.open(pictures / "green/7.png").save("data/train/green/7.bmp")
    text = went_on(*RESUME)
    assert "red/5.png could not be read and is gone" in text
    assert "green/7.bmp is mended" in text
    assert sorted(len(old ^ new) for old, new in zip(before, roster(), strict=True)) == [0, 1]


def test_a_sound_picture_may_still_not_change_and_the_advice_names_a_file_that_exists(stopped):
    stopped("train/red/5.png")
    Path("data/train/red/6.png").unlink()
    assert refusal(*RESUME, "--skip-bad").endswith("with -p run/checkpoint.params.\n")
    assert refusal(*RESUME, "--seed", 1).endswith("with -p run/checkpoint.params.\n")


def test_a_validation_picture_that_goes_bad_after_the_best_epoch_can_be_skipped(stopped, pictures):
    stopped("val/red/1.png")
    shutil.copy(pictures / "red/1.png", "data/val/red")
    went_on(*RESUME)
    Path("data/val/green/0.png").write_bytes(b"")
    assert "5 to validate" in succeeds(*RESUME, "--skip-bad").out


def test_before_any_training_the_advice_is_to_start_again(stopped, trained):
    message = stopped("val/red/1.png", flags=("-p", trained))
    assert "run the same command" in message
    assert not Path("run").exists()


def test_a_run_of_the_first_release_may_begin_to_skip_but_not_take_other_data():
    shutil.copytree(VERSION1, ".", dirs_exist_ok=True)
    cases.write_pictures("pictures")
    flags = "finetune", "--resume", "--out", "interrupted", "--skip-bad", "--dry-run"
    assert command(*flags).status == 0
    shutil.copy("pictures/red/0.bmp", "pictures/blue/0.bmp")
    assert "has other images" in refusal(*flags)


def test_a_damaged_tag_on_good_pixels_prints_no_raw_warning(network, recwarn):
    path = write_pictures(Path("tagged")) / "red" / "tag.jpg"
    one_tag_beyond_the_end = b"Exif\0\0II*\0\x08\0\0\0\x01\0\x0e\x01\x02\0\xff\0\0\0\xff\0\0\0"
    Image.new("RGB", (8, 8)).save(path, exif=one_tag_beyond_the_end)
    with pytest.warns(UserWarning, match="tag|EXIF"):
        Image.open(io.BytesIO(path.read_bytes())).getexif()
    succeeds("finetune", "--data", "tagged", "-m", network, "--dry-run")
    assert not [each for each in recwarn if "PIL" in each.filename]
