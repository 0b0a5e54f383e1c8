"""The training commands with --processes, and under an mpiexec of the user's own."""

import os
import signal
import subprocess
import sys
import time

import pytest
from filelock import FileLock

from session.formats.container import read_file
from session.weights.stored import read_weights
from tests.data.making import idx_files, save_files
from tests.experiments.helpers import (
    changed,
    metrics_of,
    refusal,
    succeeds,
    write_network,
    write_pictures,
)
from tests.library import nets
from tests.parallel import jobs
from tests.parallel.running import mpiexec

pytestmark = pytest.mark.slow
pytest.importorskip("mpi4py")


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    """Batches of 7 leave 3 of 24 training pictures for the last, and validation has 6."""
    folder = tmp_path_factory.mktemp("inputs")
    pictures, network = write_pictures(folder / "colours"), write_network(folder / "tiny.json")
    return ("--data", pictures, "-m", network, "--batch-size", 7, "--schedule", "constant")


def test_resumed_processes_mpiexec_and_contexts_train_the_same_model(flags, tmp_path, capfd):
    own, cluster, contexts = (tmp_path / name for name in ("own", "cluster", "contexts"))
    succeeds("finetune", *flags, "--epochs", 2, "--out", contexts, "--context", "cpu:0,cpu:1")
    succeeds("finetune", *flags, "--epochs", 1, "--out", own, "--processes", 2)
    assert capfd.readouterr().out.count("train ce") == 1
    succeeds("finetune", "--resume", "--epochs", 2, "--out", own)
    job = mpiexec(2, "-m", "experiments.finetune", *flags, "--epochs", 2, "--out", cluster)
    assert job.returncode == 0, job.stderr

    assert not changed(own / "last.params", cluster / "last.params")
    assert "processes = 2" in (cluster / "experiment.toml").read_text()
    assert "This is left out" not in (cluster / "report.html").read_text("utf-8")
    for row, expected in zip(metrics_of(own), metrics_of(contexts), strict=True):
        assert row | {"seconds": 0} == pytest.approx(expected | {"seconds": 0}, rel=1e-3)
    guesses = [
        next(
            a for key, a in read_file(folder / "checkpoint.params").arrays.items() if "state" in key
        )
        for folder in (own, contexts)
    ]
    assert guesses[0].tolist() == guesses[1].tolist()


def test_under_dist_sync_each_rank_has_a_batch_of_the_size_given(tmp_path):
    save_files(tmp_path / "idx", idx_files())

    def train(name, *flags):
        places = ("--data-dir", tmp_path / "idx", "--out", tmp_path / name)
        succeeds("mnist", *places, "--model-prefix", tmp_path / name, "--num-epochs", 2, *flags)
        return read_weights(tmp_path / f"{name}-0-0002.params").arrays

    nets.assert_close(
        train("ranks", "--processes", 2, "--kv-store", "dist_sync", "--batch-size", 4),
        train("alone", "--batch-size", 8),
    )


def started(flags, folder, program=("-m", "experiments.finetune")):
    """A long run on two processes, once it has a checkpoint."""
    words = [*flags, "--epochs", 100_000, "--processes", 2, "--out", folder]
    command = [sys.executable, *program, *map(str, words)]
    job = subprocess.Popen(
        command, cwd=jobs.ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    while job.poll() is None and not (folder / "checkpoint.params").exists():
        time.sleep(0.05)
    assert job.poll() is None, job.stderr.read()
    return job


def test_ctrl_c_stops_all_ranks_with_a_checkpoint(flags, tmp_path):
    with started(flags, tmp_path) as job:
        job.send_signal(signal.SIGINT)
        assert (job.communicate(timeout=60)[1], job.returncode) == ("Interrupted.\n", 130)
    assert read_file(tmp_path / "checkpoint.params").metadata["training"]["replicas"] == 2
    assert "--processes is 3, and the run has 2" in refusal(
        "finetune", "--resume", "--out", tmp_path, "--processes", 3
    )


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
def test_a_closed_terminal_leaves_a_checkpoint(flags, tmp_path, processes):
    words = [*flags, "--epochs", 100_000, "--processes", processes, "--out", tmp_path]
    window, terminal = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "experiments.finetune", *map(str, words)],
        cwd=jobs.ROOT,
        preexec_fn=lambda: os.login_tty(terminal),
    ) as job:
        while job.poll() is None and not (tmp_path / "checkpoint.params").exists():
            os.read(window, 4096)
        os.close(window)
    os.close(terminal)
    assert job.returncode == 130
    assert (tmp_path / "report.html").exists()  # which is written after the last checkpoint


def test_a_stopped_job_waits_for_a_rank_that_is_late(flags, tmp_path):
    launching = "import sys; from session.parallel.launcher import launch; launch(2, sys.argv[1:])"
    with started(flags, tmp_path, ("-c", launching, "-m", "tests.parallel.rank_late")) as job:
        job.terminate()
        assert job.communicate(timeout=60)[1] == "Interrupted.\n"
    assert (tmp_path / "report.html").exists()


def test_no_rank_outlives_a_killed_command(flags, tmp_path):
    with started(flags, tmp_path) as job:
        job.kill()
        job.communicate(timeout=10)  # its pipe stays open for as long as mpiexec lives
    FileLock(tmp_path / ".lock").acquire(timeout=10).lock.release()


def test_a_mistake_is_reported_once_with_status_2(flags, tmp_path):
    wrong = (*flags, "--freeze", "nothing.*", "--out", tmp_path)
    assert "'nothing.*' matches none" in refusal("finetune", *wrong, "--processes", 2)
    job = mpiexec(2, "-m", "experiments.finetune", *wrong)
    assert (job.returncode, job.stderr.count("error: ")) == (2, 1)
