"""Real MPI ranks, against one process."""

import sys

import pytest

from session import optim
from session.backends.cpu.host import thread_count
from session.errors import DeviceError
from session.parallel.launcher import launch
from tests.library import nets
from tests.parallel import jobs
from tests.parallel.running import assert_fault_ends_the_job, mpiexec, results_of


@pytest.fixture(scope="module", params=[1, 2, 3])
def job(request, tmp_path_factory):
    """The results of each rank."""
    return results_of(request.param, tmp_path_factory.mktemp("job"))


ALONE = {
    "plain": lambda: jobs.train(jobs.session()),
    "accumulated": lambda: jobs.train(jobs.session(), optim.Adam(0.01), accumulate=2),
    "cached": lambda: jobs.train(jobs.session(fixed_params=["conv.*"]), cache_bytes=0),
    "chain": lambda: jobs.train(jobs.chain()),
}


@pytest.mark.parametrize("run", ALONE)
def test_ranks_train_like_one_process_and_agree_bit_for_bit(job, run):
    history, params = job[0][run]
    jobs.assert_alike(job[0][run], ALONE[run]())
    for other in job[1:]:
        nets.assert_same(other[run][1], params)
        nets.assert_same(other[run][0][-1], history[-1])


def test_with_batch_norm_and_dropout_ranks_act_like_as_many_contexts(job):
    for own in job:
        jobs.assert_alike(own["noisy"], jobs.train(jobs.session(len(job), noisy=True)))
        assert own["accuracy"] >= 0.97


def test_every_rank_sees_the_whole_batch_in_a_step_by_hand_and_in_a_monitor(job):
    for own in job:
        nets.assert_close(own["parts"], jobs.in_parts({}))
        nets.assert_close(own["monitor"], jobs.monitored(jobs.session()))


def test_each_rank_loads_its_own_slice_alone(job):
    assert [own["loaded"] for own in job] == [[29], [17, 12], [13, 8, 8]][len(job) - 1]


def test_rank_0_alone_keeps_the_checkpoint_from_which_all_resume_exactly(job):
    nets.assert_same(*job[0]["resumed"])
    assert f"body/replica:{2 * len(job) - 1}:norm.running_var" in job[0]["resumed"][0]
    assert not any(own["resumed"] for own in job[1:])


def test_every_rank_raises_the_same_error(job):
    for own in job:
        assert "softmax holds NaN or infinity" in own["diverged"]
        assert "missing.params" in own["missing"]
        if len(job) > 1:
            assert "The ranks were given different batches" in own["own order"]
            assert "Ranks 0 and 1 differ in their network" in own["own network"]


def test_ranks_share_the_cores(job, monkeypatch):
    monkeypatch.delenv("FEI_NUM_THREADS", raising=False)
    share = str(max(thread_count() // len(job), 1)) if len(job) > 1 else None
    assert {own["threads"] for own in job} == {share}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("killed", "Killed"),
        ("raises", "ZeroDivisionError: division by zero\nRank 1 of 2 failed. The job ends."),
        ("exits", "rank 1 is exiting while rank 0 is at on_batch_end"),
        ("strays", "rank 1 is averaging running statistics while rank 0 is at on_batch_end"),
    ],
    ids=lambda text: text.split()[0],
)
def test_one_ranks_fault_ends_the_job(fault, message, tmp_path):
    assert_fault_ends_the_job(fault, message, tmp_path)


def test_a_rank_that_stalls_ends_the_job_after_the_time_out(tmp_path):
    message = "has waited 3 s for the others"
    assert_fault_ends_the_job("stalls", message, tmp_path, FEI_RANK_TIMEOUT="3")


def test_a_rank_that_dies_before_it_imports_session_ends_the_job():
    program = "import os; assert os.environ['PMI_RANK'] == '0'; import session"
    job = mpiexec(2, "-c", program, FEI_RANK_TIMEOUT="0.5")
    assert job.returncode != 0
    assert "not all 2 ranks have imported session after 0.5 s" in job.stderr


def test_an_error_on_all_ranks_is_shown_once():
    job = mpiexec(2, "-c", "import session; raise OSError('shared')")
    assert job.returncode != 0 and job.stderr.count("OSError: shared") == 1


def test_a_missing_extra_gives_the_line_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(DeviceError, match=r'pip install "\.\[mpi\]"'):
        launch(2, ["-c", "pass"])
