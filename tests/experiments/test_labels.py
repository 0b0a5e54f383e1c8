"""What a run says and stores of its labels."""

import shutil
import tomllib
from pathlib import Path

from tests.data import cases
from tests.experiments.helpers import refusal, succeeds


def labels_line(*flags):
    lines = succeeds("finetune", *flags, "--dry-run").out.splitlines()
    return next(line for line in lines if line.startswith("Labels")).removeprefix("Labels").strip()


def test_a_run_names_its_classes_with_their_counts_and_origin(network):
    cases.metadata(Path("set"))
    assert labels_line("--data", "set", "-m", network) == (
        "classes, from the column label of train/metadata.csv and the column label of "
        "test/metadata.csv: blue (10 + 4), green (10 + 4), red (10 + 4); counted as "
        "training + validation"
    )


def test_a_run_names_its_tags_or_the_range_of_its_number(pictures, network):
    Path("l.csv").write_text("file,seen,mm\nred/0.png,a;b,2.5\nred/1.png,a,-1\nred/2.png,c,9\n")
    flags = ("--data", "l.csv", "--images", pictures, "-m", network, "--epochs", 0, "--label")
    assert labels_line(*flags, "seen") == (
        "tags, from the column seen of l.csv, parted by ';': a (2), b (1), c (1)"
    )
    assert labels_line(*flags, "mm") == "a number, from the column mm of l.csv: -1 to 9, mean 3.5"


def test_the_flags_are_stored_and_may_be_repeated_on_resuming(pictures, network):
    for name, numbers in (("a.csv", range(4)), ("b.csv", range(4, 6))):
        rows = (f"{c}/{i},P{i},{c}\n" for c in ("red", "green", "blue") for i in numbers)
        Path(name).write_text("scan,patient,dx\n" + "".join(rows))
    flags = ["--data", "a.csv", "--val", "b.csv", "--images", pictures, "-m", network]
    assert "scan, patient, dx. Name one with --label" in refusal("finetune", *flags)
    flags += ["--label", "dx", "--group", "patient", "--batch-size", 6, "--out", "run"]
    succeeds("finetune", *flags, "--epochs", 1)
    stored = tomllib.loads(Path("run/experiment.toml").read_text())
    assert [stored[key] for key in ("task", "label", "group", "images", "val")] == [
        *("classes", "dx", "patient", [str(pictures)], str(Path("b.csv").absolute()))
    ]
    assert "blue (4 + 2)" in labels_line(*flags, "--resume")


def test_a_released_run_whose_classes_now_differ_is_told_why_they_may(pictures):
    shutil.copytree(
        Path(__file__).parents[1] / "fixtures/version1/finetune", ".", dirs_exist_ok=True
    )
    for fold in ("red", "green", "blue"):
        shutil.copytree(pictures / fold, f"pictures/fold_{len(fold)}/cat")
        shutil.copytree(pictures / fold, f"pictures/fold_{len(fold)}/dog")
    error = refusal("finetune", "--resume", "--out", "interrupted")
    assert "now gives cat, dog" in error
    assert "the earlier release misread it" in error
