"""Runs that are interrupted, resumed or go NaN."""

import errno
import os
import re
import shutil
import signal
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest

from experiments import finetune
from experiments.report.progress import ProgressDisplay
from session.models.session import engine_of
from session.runtime.replica import Replica
from tests.experiments.helpers import changed, command, metrics_of, refusal, succeeds


@pytest.fixture
def after_batch(monkeypatch):
    """Arranges for `action(progress)` to happen once, after that batch of that epoch."""

    def arrange(epoch, batch, action):
        usual, waiting = ProgressDisplay.on_batch_end, [action]

        def hook(display, progress):
            usual(display, progress)
            if (progress.epoch, progress.batch) == (epoch, batch) and waiting:
                waiting.pop()(progress)

        monkeypatch.setattr(ProgressDisplay, "on_batch_end", hook)

    return arrange


def scores(folder):
    return [row | {"seconds": 0} for row in metrics_of(Path(folder))]


def test_more_epochs_continue_a_run_exactly(tiny):
    flags = *tiny, "--schedule", "constant"
    succeeds("finetune", *flags, "--epochs", 4, "--out", "straight")
    succeeds("finetune", *flags, "--epochs", 2, "--out", "broken")
    succeeds("finetune", "--resume", "--epochs", 4, "--out", "broken")
    assert not changed("straight/last.params", "broken/last.params")
    assert not changed("straight/best.params", "broken/best.params")
    assert scores("straight") == scores("broken")
    assert "epochs = 4\n" in Path("broken/experiment.toml").read_text()


@pytest.mark.parametrize(("number", "epoch"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_a_signal_leaves_a_run_that_resumes_exactly(trained, pictures, after_batch, number, epoch):
    shutil.copy(trained / "best.params", "start.params")
    flags = "--data", pictures, "-p", "start.params", "--epochs", 3, "--head-epochs", 1
    flags += "--batch-size", 4, "--accumulate", 2
    succeeds("finetune", *flags, "--out", "straight")
    handler = signal.getsignal(number)
    after_batch(epoch, 3, lambda progress: signal.raise_signal(number))
    stopped = command("finetune", *flags, "--out", "broken")
    assert stopped.status == 130
    assert "python -m experiments.finetune --resume --out broken" in stopped.out
    assert signal.getsignal(number) == handler

    Path("start.params").unlink()
    assert "at the start" in succeeds("finetune", *flags, "--out", "broken", "--resume").out
    assert not changed("straight/last.params", "broken/last.params")
    assert scores("straight") == scores("broken")


def test_resuming_a_finished_run_trains_no_more(trained):
    shutil.copytree(trained, "run")
    Path("run/.last.params.0123abcd.tmp").touch()
    succeeds("finetune", "--resume", "--out", "run", "--save", "final.params")
    assert not list(Path("run").glob(".*"))
    assert metrics_of(Path("run")) == metrics_of(trained)
    assert not changed(trained / "last.params", "final.params")


def test_a_resume_takes_the_first_commands_spelling_of_a_model(pictures):
    flags = "--data", pictures, "-m", "MLP", "--out", "run"
    succeeds("finetune", *flags, "--epochs", 1)
    succeeds("finetune", *flags, "--epochs", 2, "--resume")


def test_a_resume_refuses_each_change_by_name(trained):
    flags = "--lr", 0.5, "--seed", 3, "--epochs", 2, "--limit", 5
    message = refusal("finetune", "--resume", "--out", trained, *flags)
    assert "--lr is 0.5, and the run has 0.1" in message
    assert all(f"{flag} is" in message for flag in ("--seed", "--epochs", "--limit"))


@pytest.mark.parametrize("lost", ["red/3.png", "red"])
def test_a_resume_refuses_changed_data_and_changes_nothing(tiny, pictures, lost):
    shutil.copytree(pictures, "data")
    succeeds("finetune", *tiny, "--data", "data", "--epochs", 1, "--out", "run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    shutil.move(f"data/{lost}", "elsewhere")
    assert "data has changed" in refusal("finetune", "--resume", "--out", "run", "--epochs", 2)
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_a_resume_notices_another_picture_under_an_old_name(tiny, pictures):
    shutil.copytree(pictures, "data")
    succeeds("finetune", *tiny, "--data", "data", "--epochs", 1, "--out", "run")
    shutil.copy("data/blue/3.png", "data/red/3.png")
    assert "set has other images" in refusal("finetune", "--resume", "--out", "run", "--epochs", 2)


def test_a_resume_notices_one_changed_pixel(network):
    images, labels = np.zeros((12, 3, 8, 8), np.uint8), np.arange(12) % 3
    np.savez("set.npz", x=images, y=labels)
    succeeds("finetune", "--data", "set.npz", "-m", network, "--epochs", 1, "--out", "run")
    images[7, 1, 2, 3] = 1
    np.savez("set.npz", x=images, y=labels)
    assert "set has other images" in refusal("finetune", "--resume", "--out", "run", "--epochs", 2)


def test_a_full_disk_names_the_remedy_and_leaves_a_run_that_resumes(tiny, after_batch, monkeypatch):
    succeeds("finetune", *tiny, "--epochs", 3, "--out", "straight")

    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as disk:
        after_batch(2, 2, lambda progress: disk.setattr(os, "fsync", no_space))
        message = refusal("finetune", *tiny, "--epochs", 3, "--out", "run")
    assert "last.params: cannot be written. No space left on device. Free some space" in message
    succeeds("finetune", "--resume", "--out", "run")
    assert not changed("straight/last.params", "run/last.params")


def test_a_damaged_checkpoint_is_refused_by_name(trained):
    shutil.copytree(trained, "run")
    checkpoint = Path("run/checkpoint.params")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    assert "checkpoint.params: is cut short" in refusal("finetune", "--resume", "--out", "run")


def test_a_nan_loss_is_placed_and_spares_every_good_file(tiny, after_batch):
    succeeds("finetune", *tiny, "--schedule", "constant", "--epochs", 1, "--out", "good")
    Path("final.params").write_text("earlier")
    poison = {"output.bias": np.full(3, np.nan, np.float32)}
    after_batch(2, 1, lambda progress: engine_of(progress.model).replicas.first.write(poison))
    flags = "--schedule", "constant", "--epochs", 3, "--out", "run", "--save", "final.params"
    message = refusal("finetune", *tiny, *flags)
    assert "Epoch 2, batch 2" in message
    assert "holds the weights of epoch 1" in message
    for name in ("best", "last", "checkpoint"):
        assert not changed("good/last.params", f"run/{name}.params")
    assert Path("final.params").read_text() == "earlier"
    assert Path("run/report.html").exists()


def test_a_run_that_fails_at_once_leaves_its_name_free(tiny):
    flags = "--lr", 1e30, "--clip-norm", 0, "--out", "run"
    assert "Epoch 1" in refusal("finetune", *tiny, *flags)
    assert not Path("run").exists()


@pytest.fixture
def nan_validation(monkeypatch):
    """Makes the validation of one epoch give NaN. That of the tiny run is a single batch."""

    def arrange(epoch):
        usual, calls = Replica.infer, []

        def infer(*arguments):
            calls.append(None)
            return [x * np.nan if len(calls) == epoch else x for x in usual(*arguments)]

        monkeypatch.setattr(Replica, "infer", infer)

    return arrange


@pytest.mark.parametrize("score", ["val_acc", "val_ce"])
def test_a_nan_score_is_never_best_and_blocks_no_later_one(tiny, nan_validation, score):
    nan_validation(1)
    ran = succeeds("finetune", *tiny, "--epochs", 2, "--best-by", score, "--out", "run")
    assert "Epoch 1: validation gave outputs that are not finite" in ran.out
    assert "in epoch 2" in ran.out
    assert metrics_of(Path("run"))[0][score] is None
    assert not changed("run/best.params", "run/last.params")
    charts = re.findall("<svg.*?</svg>", Path("run/report.html").read_text("utf-8"))
    assert charts
    assert "nan" not in "".join(charts)


def test_a_run_that_ends_in_nan_saves_nothing_and_fails(tiny, nan_validation):
    nan_validation(2)
    flags = "--epochs", 2, "--out", "run", "--save", "final.params"
    assert "Epoch 2" in refusal("finetune", *tiny, *flags)
    assert not changed("run/best.params", "run/last.params")
    assert not Path("final.params").exists()


def test_a_resume_without_its_checkpoint_overwrites_nothing(trained):
    shutil.copytree(trained, "run")
    Path("run/checkpoint.params").unlink()
    assert "overwrite the results of 8 epochs" in refusal("finetune", "--resume", "--out", "run")
    assert not changed(trained / "best.params", "run/best.params")


def test_a_resume_names_what_was_edited_in_the_runs_settings(trained):
    shutil.copytree(trained, "run")
    settings = Path("run/experiment.toml")
    settings.write_text(settings.read_text().replace("lr = 0.1\n", "lr = 5.0\npatience = 2\n"))
    message = refusal("finetune", "--resume", "--out", "run", "--epochs", 9)
    assert "lr is 5.0, and was 0.1" in message and "patience is 2, and was null" in message


def test_a_run_outlasts_the_reader_of_its_output(tiny, after_batch, capsys):
    reading, writing = os.pipe()
    after_batch(1, 2, lambda progress: os.close(reading))
    with os.fdopen(writing, "w") as pipe, redirect_stdout(pipe):
        assert finetune.main([*map(str, tiny), "--epochs", "2", "--out", "run"]) == 0
    assert capsys.readouterr().err.count("Nothing more is shown") == 1
    assert len(metrics_of(Path("run"))) == 2 and Path("run/checkpoint.params").exists()
