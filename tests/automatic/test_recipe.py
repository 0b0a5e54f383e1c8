"""`finetune` with neither -p nor -m."""

import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import zoo
from experiments.automatic.search import is_good_enough
from experiments.probing.cache import LIMIT_VARIABLE
from experiments.probing.opening import CANDIDATES
from session import Session, data
from session.data.decoding import decode
from tests.automatic.making import picture, write_classes, write_list, write_parts
from tests.experiments.helpers import command, metrics_of, refusal, succeeds

FIRST, SECOND, THIRD, FINER = CANDIDATES
ROOT = Path(__file__).parents[2]


def finetune(source, *flags, out="run"):
    return succeeds("finetune", "--data", source, *flags, "--out", out).out


def model_of(folder):
    return Path(folder, "best.params").read_bytes()


def settings_of(folder):
    return tomllib.loads(Path(folder, "experiment.toml").read_text())


@pytest.fixture
def on_batch(monkeypatch):
    """Call it with a function, which then gets the number of each batch that a backbone runs."""

    def install(hook):
        forward, batches = Session.forward_only, []

        def counted(self, *arguments):
            batches.append(None)
            hook(len(batches))
            return forward(self, *arguments)

        monkeypatch.setattr(Session, "forward_only", counted)

    return install


@pytest.fixture
def slow_machine(monkeypatch, on_batch):
    """On its clock a batch of pictures takes 2 s, and nothing else takes any time."""
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    for module in ("automatic.budget", "probing.features"):
        monkeypatch.setattr(f"experiments.{module}.time", clock)
    on_batch(lambda _: setattr(clock, "now", clock.now + 2))
    return clock


def test_it_stops_at_a_model_that_makes_no_mistakes(on_hub, colours):
    on_hub("seeing", "other")
    out = finetune(colours)
    assert f"{FIRST}: estimated acc 100.00%, kept" in out and f"{SECOND}: not needed" in out
    assert metrics_of(Path("run"))[-1]["val_acc"] == 1
    assert settings_of("run")["backbones"] == [FIRST] and "minutes" not in settings_of("run")
    assert "100.00%" in succeeds("compare", "run").out


def test_a_backbone_is_kept_only_if_it_wins_and_the_settings_repeat_that(on_hub, colours):
    on_hub("blind", "blind", "other")
    out = finetune(colours)
    assert ", no clear gain" in next(line for line in out.split("\n") if f"{SECOND}: " in line)
    assert settings_of("run")["backbones"] == [FIRST, THIRD]
    first, last = metrics_of(Path("run"))
    assert first["val_acc"] == pytest.approx(1 / 3) and last["val_acc"] == 1
    succeeds("finetune", "--config", "run/experiment.toml", "--out", "again")
    assert model_of("again") == model_of("run")


def test_a_backbone_without_a_say_is_not_kept(on_hub, colours, monkeypatch):
    on_hub("seeing", "blind")
    monkeypatch.setattr("experiments.automatic.search._GOOD_ENOUGH", 2)
    monkeypatch.setattr("experiments.probing.heads.Head.beats", lambda *_: True)  # by rounding
    monkeypatch.setattr("experiments.probing.heads._shares", lambda x, _: np.eye(len(x))[0])
    assert finetune(colours).count("kept and saved") == len(metrics_of(Path("run"))) == 1


def test_auto_tries_all_other_backbones_whichever_is_first(on_hub, colours):
    on_hub("seeing", "blind")
    finetune(colours, "--backbones", SECOND, "auto")
    assert settings_of("run")["backbones"] == [SECOND, FIRST]


def test_auto_says_which_backbones_it_has_left_behind(on_hub, colours):
    on_hub("seeing", "other", "other")
    out = finetune(colours, "--backbones", FIRST, THIRD, "auto")
    assert f"goes on after {THIRD}, and so without {SECOND}." in out


def test_a_later_patch_size_that_cannot_be_is_refused_before_any_work(
    backbones, transformer, colours
):
    flags = "--backbones", backbones["seeing"], f"{transformer}:patch7", "--out", "run"
    assert "8 to 32, not 7" in refusal("finetune", "--data", colours, *flags)
    assert not Path("run").exists()


def test_the_first_backbone_is_tried_again_with_smaller_patches(on_hub, colours, monkeypatch):
    on_hub("transformer")
    monkeypatch.setattr("experiments.automatic.search._GOOD_ENOUGH", 2)
    monkeypatch.setattr("experiments.automatic.search._FEW_MISTAKES", 0)
    monkeypatch.setattr("experiments.probing.heads.Head.beats", lambda *_: True)
    monkeypatch.setattr("experiments.probing.heads._shares", lambda x, _: np.ones(len(x)) / len(x))
    assert "vit_tiny + vit_tiny with patches of 10" in finetune(colours)
    assert settings_of("run")["backbones"] == [FIRST, FINER]
    assert_the_file_gives_the_score(colours / "val", "val_ce")


def test_a_patch_size_stays_with_its_weights_in_the_settings(transformer, colours):
    shutil.copy(transformer, "vit.params")
    finetune(colours, "--backbones", "vit:PATCH12")
    assert settings_of("run")["backbones"] == [f"{Path.cwd() / 'vit.params'}:patch12"]
    model, again = model_of("run"), ("--resume", "--out", "run", "--backbones")
    succeeds("finetune", *again, "vit:patch12")
    assert model_of("run") == model
    for other in ("vit.params", "vit.params:patch8"):
        assert "the run has" in refusal("finetune", *again, other)
    succeeds("audit", "--data", colours, "--backbones", "vit:patch12", "--out", "audit")


def test_shuffling_the_validation_labels_changes_no_bit_of_the_model(on_hub, tmp_path):
    on_hub("seeing", "other", "blind")
    source = write_parts(tmp_path / "pictures", noise=250)
    assert "not needed" not in finetune(source, out="true")
    files = sorted(source.glob("val/*/*"))
    for number, folder in enumerate(
        np.random.default_rng(0).permutation([f.parent for f in files])
    ):
        files[number].rename(folder / f"moved{number}.png")
    finetune(source, out="shuffled")
    assert model_of("shuffled") == model_of("true")
    true, shuffled = (metrics_of(Path(name))[-1] for name in ("true", "shuffled"))
    assert true["val_ce"] < shuffled["val_ce"]


def tags_of(colour):
    return ";".join(["any", *(n for n, x in zip("rgb", colour, strict=True) if x > 128)])


@pytest.mark.parametrize(
    "label_of, score",
    [
        (lambda colour: "rgb"[colour.argmax()], "val_ce"),
        (tags_of, "val_ce"),
        (lambda colour: f"{colour[0] - colour[2]:.2f}", "val_mae"),
        (lambda colour: f"{np.clip(colour[0] / 30, 3.5, 5.5):.2f}", "val_mae"),
    ],
    ids=["classes", "tags", "number", "bounded"],
)
def test_the_file_gives_the_score_that_was_printed_and_so_does_its_onnx(
    backbones, tmp_path, label_of, score
):
    source = write_list(tmp_path / "list", "label", label_of)
    finetune(source, "--backbones", backbones["seeing"], backbones["other"], "--val", source)
    row = metrics_of(Path("run"))[-1]
    assert next(x for name, x in row.items() if name.startswith("estimated")) > 0.7
    assert_the_file_gives_the_score(source, score)


def assert_the_file_gives_the_score(source, score):
    row, pictures = metrics_of(Path("run"))[-1], data.load(source)
    succeeds("finetune", "-p", "run", "--data", source, "--epochs", 0, "--out", "scored")
    assert metrics_of(Path("scored"))[0][score] == pytest.approx(row[score], rel=5e-3)

    runtime = pytest.importorskip("onnxruntime")
    succeeds("export", "run", "--out", "model.onnx")
    images = np.stack([pictures[index][0] for index in range(8)]).astype(np.float32)
    exported = runtime.InferenceSession("model.onnx").run(None, {"x": images})[0]
    ours = zoo.Predictor("run").predict(pictures.subset(range(8)))
    np.testing.assert_allclose(exported.reshape(ours.shape), ours, rtol=1e-3, atol=1e-3)


def test_odd_pictures_and_rare_classes_give_a_model_and_a_note(on_hub, tmp_path):
    on_hub("seeing")
    source, rng = (
        write_parts(tmp_path / "odd", train=(50, 12, 2), noise=20),
        np.random.default_rng(0),
    )
    picture(rng, [170, 100, 100], size=(300, 4000)).save(source / "train/red/strip.jpg")
    Image.new("L", (40, 40), 90).save(source / "train/green/grey.png")
    out = finetune(source)
    assert "will often be missed: blue." in out and "26 times the pictures of the rarest" in out
    assert metrics_of(Path("run"))[-1]["val_acc"] > 0.9


def test_a_number_that_outweighs_all_others_is_named(backbones, tmp_path):
    source = write_list(tmp_path / "list", "label", lambda colour: f"{colour[0]:.2f}", count=32)
    flags = "--backbones", backbones["seeing"], "--val", source, "--dry-run"
    assert "outweighs" not in finetune(source, *flags)
    source.write_text(source.read_text() + "e3")
    assert "31.png: its value" in finetune(source, *flags)


@pytest.mark.parametrize("count, words", [(1, "of one group"), (3, "of only 3 groups")])
def test_few_groups_get_a_warning(backbones, tmp_path, count, words):
    source = write_list(
        tmp_path / "list", "label,day", lambda c: f"{'rgb'[c.argmax()]},{int(c[0]) % count}", 32
    )
    flags = "--backbones", backbones["seeing"], "--val", source, "--dry-run"
    assert words in finetune(source, *flags, "--label", "label", "--group", "day")


def test_a_lack_of_memory_is_told_at_once_and_not_blamed_on_the_clock(on_hub, colours, monkeypatch):
    on_hub("seeing")
    monkeypatch.setattr("experiments.automatic.passes.most_pictures", lambda *_: 36)
    out = finetune(colours)
    assert out.index("room in memory for 36 of the 42") < out.index("Step 1")
    assert "gave up 6 of the 42 training pictures" in out and "more --minutes" not in out


def test_the_learning_curve_ends_at_the_pictures_of_one_fit(on_hub, tmp_path, monkeypatch):
    on_hub("seeing")
    monkeypatch.setattr("experiments.probing.ridge._SHARD", 60)
    finetune(write_parts(tmp_path / "pictures", (24, 24, 24)))
    assert "going from 18 to 36 pictures" in Path("run/report.html").read_text(encoding="utf-8")


def test_near_copies_get_a_warning(on_hub, tmp_path):
    on_hub("seeing")
    rng = np.random.default_rng(0)
    for scene in range(24):
        (folder := tmp_path / "shots" / "ab"[scene % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.asarray(picture(rng, rng.uniform(60, 190, 3), noise=120))
        for shot in range(4):
            Image.fromarray(np.roll(pixels, shot, 1)).save(folder / f"{scene}-{shot}.png")
    assert "near-copies of each other" in finetune("shots", "--val", "shots")
    assert metrics_of(Path("run"))[-1]["estimated_acc"] < 0.75


def test_a_large_set_keeps_to_the_minutes_and_says_what_it_gave_up(
    on_hub, slow_machine, tmp_path, monkeypatch
):
    on_hub("seeing", "other", "other")
    # More than it has time for, and fewer than it has.
    monkeypatch.setattr("experiments.probing.features._MOST_IN_FLOAT32", 299)
    source = write_parts(tmp_path / "large", (100, 100, 100), (40, 40, 40), noise=250)
    out = finetune(source, "--minutes", 1, "--batch-size", 8, "--frozen-dtype", "float32")
    assert 54 <= slow_machine.now <= 66
    train, val = (settings_of("run")[f"{part}_limit"] for part in ("train", "val"))
    assert out.index("Not even one pass over all the pictures fits") < out.index("Step 1")
    assert f"gave up {300 - train} of the 300 training pictures, and {120 - val} of the 120" in out
    assert "A new run with more --minutes" in out
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    succeeds("finetune", "--config", "run/experiment.toml", "--out", "again")
    assert model_of("again") == model_of("run")


def test_too_few_minutes_for_any_model_are_refused_at_once(on_hub, slow_machine, tmp_path):
    on_hub("seeing")
    source = write_classes(tmp_path / "large", (100, 100))
    flags = "--minutes", 0.1, "--batch-size", 8, "--out", "run"
    message = refusal("finetune", "--data", source, *flags)
    assert "Not even one pass" in message and "--minutes " in message.split("Give")[1]
    assert slow_machine.now <= 10 and not Path("run").exists()


@pytest.mark.parametrize("batch, has_model", [(2, False), (11, True)])
def test_ctrl_c_keeps_the_best_model_and_a_resume_ends_with_the_same_bits(
    on_hub, on_batch, colours, monkeypatch, batch, has_model
):
    on_hub("blind", "seeing")
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    flags = "--data", colours, "--batch-size", 8, "--minutes", 5, "--out"
    succeeds("finetune", *flags, "straight")
    on_batch(lambda number: number == batch and signal.raise_signal(signal.SIGINT))
    stopped = command("finetune", *flags, "broken")
    assert stopped.status == 130 and "--resume --out broken" in stopped.out
    assert Path("broken/best.params").exists() == has_model
    for _ in range(2):  # the second finds a finished run
        succeeds("finetune", *flags, "broken", "--resume")
        assert model_of("broken") == model_of("straight")


def test_ctrl_c_does_not_wait_for_a_download(backbones, colours, monkeypatch):
    fetched = []

    def download(name):
        if name != FIRST:
            signal.raise_signal(signal.SIGINT)
        fetched.append(name)
        return Path(backbones["blind"])

    monkeypatch.setattr("zoo.weights.hub.download", download)
    assert command("finetune", "--data", colours, "--out", "run").status == 130
    assert fetched == [FIRST] and Path("run/best.params").exists()


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_bits(backbones, tmp_path):
    source = write_parts(tmp_path / "pictures", (80, 80, 80))
    flags = ["--data", str(source), "--backbones", *backbones.values(), "--out"]
    succeeds("finetune", *flags, "straight")
    words = [sys.executable, "-m", "experiments.finetune", *flags, "broken"]
    variables = os.environ | {"PYTHONPATH": str(ROOT), LIMIT_VARIABLE: "0"}
    for awaited, more in (("experiment.toml", []), ("best.params", ["--resume"])):
        with subprocess.Popen(words + more, env=variables, stdout=subprocess.DEVNULL) as job:
            while job.poll() is None and not Path("broken", awaited).exists():
                time.sleep(0.001)
            job.kill()
        assert not Path("broken/report.html").exists()
    succeeds("finetune", "--resume", "--out", "broken")
    assert model_of("broken") == model_of("straight")


@pytest.mark.slow
def test_two_processes_give_the_model_of_one(backbones, colours, monkeypatch):
    pytest.importorskip("mpi4py")
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    flags = "--backbones", backbones["seeing"], backbones["other"], "--minutes", 5
    finetune(colours, *flags, out="one")
    finetune(colours, *flags, "--processes", 2, out="two")
    one, two = (zoo.Predictor(name).predict(colours / "val") for name in ("one", "two"))
    np.testing.assert_allclose(two, one, atol=1e-4)


def test_without_the_hub_it_says_what_to_fetch_or_what_it_did_without(on_hub, colours):
    message = refusal("finetune", "--data", colours)
    assert FIRST in message and "--backbones FOLDER" in message and not Path("runs").exists()
    on_hub("blind")
    assert f"does without a backbone that might improve it. {SECOND}" in finetune(colours)


def test_a_second_run_checks_only_the_pictures_that_have_changed(on_hub, colours, monkeypatch):
    on_hub("seeing")
    shutil.copytree(colours, "pictures")
    finetune("pictures")
    damaged, renamed, *_ = sorted(Path("pictures/train/red").iterdir())
    damaged.write_bytes(damaged.read_bytes()[:100].ljust(damaged.stat().st_size))
    renamed.rename(renamed.with_stem("renamed"))
    checked = []

    def noting(encoded, name, **options):
        checked.append(Path(name).name)
        return decode(encoded, name, **options)

    monkeypatch.setattr("session.data.splits.decode", noting)
    assert damaged.name in finetune(Path("pictures").absolute(), "--skip-bad", out="again")
    assert checked == [damaged.name]


def test_a_picture_that_only_a_lenient_decoder_took_is_checked_again(on_hub, colours, monkeypatch):
    on_hub("seeing")
    shutil.copytree(colours, "pictures")
    short = min(Path("pictures/train/red").iterdir())
    short.write_bytes(short.read_bytes()[:-200])
    with monkeypatch.context() as lenient:
        lenient.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
        assert "Skipped" not in finetune("pictures", "--skip-bad")
    assert "Skipped" in finetune("pictures", "--skip-bad", out="again")


def test_a_dry_run_leaves_the_cache_of_features_alone(on_hub, colours):
    on_hub("seeing")
    assert "42 to train on" in finetune(colours, "--dry-run")
    assert not Path("features").exists()


def test_a_bad_picture_that_is_found_late_loses_nothing(on_hub, colours, monkeypatch):
    on_hub("seeing")
    monkeypatch.setattr("session.data.splits._SPOT_CHECK_PICTURES", 0)
    shutil.copytree(colours, "pictures")
    Path("pictures/val/red/bad.png").write_bytes(b"not a picture")
    message = refusal("finetune", "--data", "pictures", "--out", "run")
    assert "bad.png" in message and "--resume --out run" in message
    succeeds("finetune", "--resume", "--out", "run", "--skip-bad")
    assert metrics_of(Path("run"))[-1]["val_acc"] == 1


@pytest.mark.parametrize(
    "flags, words",
    [
        (("--epochs", 3), "--epochs is no setting of the automatic recipe"),
        (("--augment", "flip"), "as in -p timm/resnet18.a1_in1k"),
        (("--minutes", 1, "-m", "resnet20"), "--minutes is for the automatic recipe"),
        (("--minutes", 0), "--minutes is '0'"),
        (("--backbones", "auto", "a/b"), "auto only at the end"),
        (("--backbones", "a/b", "a/b"), "same weights twice"),
        (("--backbones", "gone.params"), "no such file"),
        (("--backbones", "a/b:patch"), "as in NAME:patch10"),
        (("-p", "a/b:patch10"), "Only the automatic recipe's backbones take a patch size"),
    ],
)
def test_flags_that_do_not_fit_are_refused(colours, flags, words):
    assert words in refusal("finetune", "--data", colours, *flags)


@pytest.mark.parametrize(
    "score, count, stops",
    [(0.99, 50_000, True), (0.98, 50_000, False), (0.96, 200, True), (0.9, 20, False)],
)
def test_it_goes_on_while_there_are_mistakes_enough_to_show_a_gain(score, count, stops):
    assert is_good_enough(score, count) == stops


def test_a_tag_of_one_picture_does_not_lower_the_estimate(backbones, tmp_path):
    source = write_list(tmp_path / "list", "tags", tags_of)
    flags = "--backbones", backbones["seeing"], "--val", source
    finetune(source, *flags, out="plain")
    source.write_text(source.read_text().replace("any", "any;lone", 1))
    finetune(source, *flags, out="lone")
    plain, lone = (metrics_of(Path(name))[0]["estimated_map"] for name in ("plain", "lone"))
    assert lone == pytest.approx(plain, abs=0.02)
