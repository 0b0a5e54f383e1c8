"""`audit`, and the audit inside the automatic recipe."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from experiments.auditing.labels import doubts
from experiments.auditing.neighbours import nearest
from session import Session, data
from tests.automatic.making import picture, write_classes, write_list, write_parts
from tests.experiments.helpers import metrics_of, refusal, succeeds
from tests.experiments.planting import EDITS, write_copy


def table_of(folder, name="audit.csv"):
    with Path(folder, name).open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def named(folder, problem):
    return {Path(row["file"]).name: row for row in table_of(folder) if row["problem"] == problem}


def audit(source, *flags):
    return succeeds("audit", "--data", source, "--out", "audit", *flags).out


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def textured(rng, colour):
    """Blotches in which a copy can still be known at half the size."""
    blotches = Image.fromarray(rng.integers(0, 256, (16, 16), np.uint8)).resize((64, 64))
    return Image.fromarray((colour + np.asarray(blotches)[..., None] / 3).astype(np.uint8))


@pytest.fixture(autouse=True)
def _served(on_hub):
    on_hub("seeing")


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = write_parts(tmp_path_factory.mktemp("data") / "faulty", noise=30)
    rng = np.random.default_rng(5)
    red, green = folder / "train" / "red", folder / "train" / "green"
    for edit in EDITS:
        textured(rng, (130, 60, 60)).save(red / f"{edit}.png")
        write_copy(red / f"{edit}.png", folder / "val" / "red" / f"{edit} leak.jpg", edit, rng)
    shutil.copy(green / "0-0.png", green / "0-0 (1).png")
    shutil.copy(green / "0-0.png", green / "=<b>twin.png")
    picture(rng, (100, 100, 170), 30).save(red / "blue.png")
    picture(rng, (170, 100, 100), 30).save(folder / "val" / "green" / "red.png")
    Image.fromarray(rng.integers(0, 2, (32, 32, 3), np.uint8) * 255).save(green / "noise.png")
    Image.new("RGB", (32, 32)).save(green / "black.png")
    return folder


def test_it_finds_what_was_planted_and_changes_nothing(faulty):
    before = contents(faulty)
    assert "4 leaks" in audit(faulty)
    assert list(table_of("audit")[0]) == ["file", "problem", "score", "detail"]
    leaks, labels = named("audit", "leak"), named("audit", "label")
    assert leaks.keys() == {f"{edit} leak.jpg" for edit in EDITS}
    assert leaks["cropped leak.jpg"]["detail"].endswith("cropped.png")
    assert named("audit", "duplicate").keys() == {"0-0 (1).png", "=<b>twin.png"}
    assert labels["blue.png"]["detail"] == "labelled red, likely blue"
    assert labels["red.png"]["detail"] == "labelled green, likely red"
    assert labels.keys() <= {"blue.png", "red.png", "noise.png"}
    assert "noise.png" in named("audit", "outlier")
    assert [r["problem"] for r in table_of("audit") if "black" in r["file"]] == ["blank"]
    page = Path("audit/audit.html").read_text("utf-8")
    assert "=&lt;b&gt;twin.png" in page and "<script" not in page
    assert page.count("<img") == len(table_of("audit")) + 6
    assert contents(faulty) == before


def test_sound_data_has_no_copies_or_wrong_labels(colours):
    audit(colours)
    assert {row["problem"] for row in table_of("audit")} <= {"outlier"}
    assert len(table_of("audit")) <= 3


@pytest.mark.parametrize(
    ("heading", "label_of", "wrong", "detail"),
    [
        ("tags", lambda c: "all;" + ("red" if c[0] > 128 else "dull"), "all;dull", "with red"),
        ("redness", lambda c: f"{c[0]:.1f}", "-20.5", "labelled -20.5, likely about "),
    ],
)
def test_wrong_tags_and_numbers_are_found(tmp_path, heading, label_of, wrong, detail):
    table = write_list(tmp_path / "listed", heading, label_of)
    picture(np.random.default_rng(1), (212, 128, 128), 10).save(table.with_name("odd.png"))
    table.write_text(f"{table.read_text()}\nodd.png,{wrong}")
    audit(table)
    worst = next(iter(named("audit", "label").items()))
    assert worst[0] == "odd.png" and detail in worst[1]["detail"]


def test_flat_pictures_are_not_blank_in_a_class_of_them(tmp_path):
    source, rng = write_classes(tmp_path / "land", (12, 12)), np.random.default_rng(0)
    (source / "sea").mkdir()
    for number in range(12):
        pixels = rng.normal((20, 40, 90 + number), 1, (32, 32, 3)).astype(np.uint8)
        Image.fromarray(pixels).save(source / "sea" / f"{number}.png")
    shutil.move(source / "sea" / "0.png", source / "red" / "flat.png")
    audit(source)
    assert named("audit", "blank").keys() == {"flat.png"}
    assert not named("audit", "duplicate")


def test_a_nearly_flat_stranger_is_an_outlier_as_well_as_blank(tmp_path):
    source = write_classes(tmp_path / "land", (12, 12))
    sea = np.random.default_rng(0).normal((20, 40, 220), 1, (32, 32, 3)).astype(np.uint8)
    Image.fromarray(sea).save(source / "red" / "sea.png")
    audit(source)
    assert "sea.png" in named("audit", "blank").keys() & named("audit", "outlier").keys()


def test_pictures_that_share_their_layout_are_not_copies(tmp_path):
    rng = np.random.default_rng(0)
    layout = np.asarray(textured(rng, (40, 40, 40))) * 1.8
    for number in range(40):
        (folder := tmp_path / "parts" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        own = np.asarray(textured(rng, (0, 0, 0))) / 3
        Image.fromarray((layout + own).astype(np.uint8)).save(folder / f"{number}.png")
    write_copy(folder / "39.png", folder / "mirrored.jpg", "mirrored", rng)
    audit(tmp_path / "parts")
    assert named("audit", "duplicate").keys() == {"mirrored.jpg"}


def test_all_but_one_of_very_many_copies_are_named_even_from_sketches(tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.auditing.examining._SKETCH_VALUES", 1)
    source = write_classes(tmp_path / "many", (12, 12))
    for number in range(30):
        shutil.copy(source / "red" / "0-0.png", source / "red" / f"copy {number}.png")
    audit(source)
    assert named("audit", "duplicate").keys() == {f"copy {number}.png" for number in range(30)}


def test_the_recipe_audits_and_scores_without_leaks_too(faulty, monkeypatch):
    out = succeeds("finetune", "--data", faulty, "--out", "run").out
    guesses = table_of("run", "val_predictions.csv")
    fair = np.mean(
        [row["correct"] == "1" for row in guesses if "leak" not in Path(row["file"]).name]
    )
    sentence = (
        f"copies of 4 of the 23 validation pictures. Without these leaks, val_acc is {fair:.2%}"
    )
    assert sentence in out and sentence in Path("run/report.html").read_text("utf-8")
    assert out.index("saved after") < out.index("Audit     4 leaks")

    monkeypatch.setattr(Session, "forward_only", None)  # the command finds the recipe's features
    audit(faulty)
    pairs = [{(row["file"], row["problem"]) for row in table_of(each)} for each in ("run", "audit")]
    assert pairs[0] == pairs[1]

    Path("run/audit.csv").write_text("file\n")
    monkeypatch.setattr("experiments.automatic.running.write_report", lambda *_: None)
    succeeds("finetune", "--resume", "--out", "run")
    assert Path("run/audit.csv").read_text() == "file\n"


def test_a_split_of_the_recipes_own_scores_no_copy_of_a_training_picture(tmp_path):
    source = write_classes(tmp_path / "whole", (20, 20))
    for path in sorted(source.glob("*/*"))[::2]:
        write_copy(path, path.with_suffix(".jpg"), "mirrored", None)
    out = succeeds("finetune", "--data", source, "--out", "run").out
    train, val = data.load(source).split(0.2)
    seen = {Path(train.name_of(index)).with_suffix("") for index in range(len(train))}
    new = {n for n in map(val.name_of, range(len(val))) if Path(n).with_suffix("") not in seen}
    guesses = table_of("run", "val_predictions.csv")
    assert {row["file"] for row in guesses} == new and len(new) < len(val)
    assert f"leaves out {len(val) - len(new)} held-out picture" in out
    right = np.mean([row["correct"] == "1" for row in guesses])
    assert metrics_of(Path("run"))[-1]["val_acc"] == pytest.approx(right)
    assert [row["problem"] for row in table_of("run")].count("duplicate") == 20
    assert not named("run", "leak")


def test_an_audit_without_time_says_so_and_the_model_is_the_same(faulty, monkeypatch):
    succeeds("finetune", "--data", faulty, "--out", "whole")
    monkeypatch.setattr("experiments.automatic.passes.Passes.may_audit", lambda _: False)
    assert "before its time ran out" in succeeds("finetune", "--data", faulty, "--out", "cut").out
    assert "blue.png" in named("cut", "label")
    assert Path("cut/best.params").read_bytes() == Path("whole/best.params").read_bytes()


def test_excluding_all_that_was_found_leaves_no_copies(faulty):
    audit(faulty)
    count = len({row["file"] for row in table_of("audit")})
    flags = "--data", faulty, "--exclude", "audit/audit.csv"
    assert "would overwrite --exclude" in refusal("audit", *flags, "--out", "audit")
    assert f"leaves out {count} pictures" in succeeds("finetune", *flags, "--out", "run").out
    assert not {"leak", "duplicate", "blank"} & {row["problem"] for row in table_of("run")}
    succeeds("finetune", "--config", "run/experiment.toml", "--out", "again")
    assert Path("again/best.params").read_bytes() == Path("run/best.params").read_bytes()


@pytest.mark.parametrize("count", [2, 11, 700])
def test_neighbours_are_those_of_the_whole_table_of_distances(count, monkeypatch):
    monkeypatch.setattr("experiments.auditing.neighbours._PRODUCTS_AT_ONCE", 64 * count)
    rows = np.random.default_rng(0).standard_normal((count, 8), np.float32)
    distances = np.linalg.norm(rows[:, None] - rows, axis=2)
    found = nearest(rows)
    np.testing.assert_array_equal(found.indices, distances.argsort(axis=1)[:, 1:11])
    np.testing.assert_allclose(found.distances, np.sort(distances)[:, 1:11], rtol=1e-4)


@pytest.mark.parametrize("width", [64, 512, 7000])
def test_exact_copies_are_at_no_distance_whatever_the_rounding(width):
    rows = np.random.default_rng(0).standard_normal((20, width), np.float32).repeat(11, axis=0)
    assert not nearest(rows).distances.any()


@pytest.mark.parametrize("spread", [0.1, 2, 6])
def test_a_hard_set_with_right_labels_raises_few_doubts(spread):
    """The labels are drawn from the very probabilities that judge them."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, spread, (2000, 10))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    part = data.from_arrays(np.zeros((2000, 1)), labels)
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    assert len(doubts(part, chances, part)) <= 40


@pytest.mark.parametrize("given", [[1] * 9, range(1, 10)], ids=["a habit", "scattered"])
def test_plain_mistakes_between_two_classes_give_away_a_less_plain_one(given):
    """Eight are surely of class 0, and a ninth nearly so. Half the rest are truly ambiguous."""
    labels = np.arange(1000) % 10
    chances = np.eye(10)[labels] * 0.999 + 0.0001
    chances[500:] = 0.8 * chances[500:] + 0.2 * np.roll(chances[500:], 5, axis=1)
    labels[500:600] = (labels[500:600] + 5) % 10
    labels[:90:10] = given
    chances[80, [0, given[-1]]] = 0.95, 0.05
    part = data.from_arrays(np.zeros((1000, 1)), labels)
    found = {doubt.sample for doubt in doubts(part, chances, part)}
    assert found == set(range(0, 90 if len(set(given)) == 1 else 80, 10))
