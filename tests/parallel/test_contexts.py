"""Several devices in one process."""

import subprocess
import sys

import numpy as np
import pytest

from session import Config, Session, layers, optim
from session.errors import DeviceError, DivergenceError
from session.formats.container import read_file
from session.models.session import engine_of
from session.runtime.replica import Replica
from tests.library import nets
from tests.parallel import jobs


@pytest.mark.parametrize("contexts", [2, 3, 8])
@pytest.mark.parametrize(("backend", "accumulate"), [("reference", 2), ("auto", 1)])
def test_any_number_of_contexts_trains_like_one(contexts, backend, accumulate):
    jobs.assert_alike(
        jobs.train(jobs.session(contexts, backend=backend), accumulate=accumulate),
        jobs.train(jobs.session(1, backend=backend), accumulate=accumulate),
    )


@pytest.mark.parametrize("contexts", [1, 2, 3, 8])
def test_with_batch_norm_they_reach_the_same_accuracy(contexts):
    assert jobs.accuracy_with_batch_norm(contexts) >= 0.97


def test_uneven_slices_give_the_gradient_of_the_mean_loss():
    session, batch = (
        nets.linear_session(context=jobs.cpus(3), input_grads=["x"]),
        nets.flat_batch(7),
    )
    session.forward_train(batch)
    found = session.backward() | session.get_grads()
    nets.assert_close(found, nets.linear_gradients(session.get_params(), batch))


def test_output_gradients_are_cut_like_the_batch():
    nets.assert_close(jobs.in_parts({"context": jobs.cpus(3)}), jobs.in_parts({}))


def test_stages_with_different_numbers_of_contexts_train_like_one_session():
    sgd = optim.SGD(0.05, momentum=0.9)
    jobs.assert_alike(jobs.train(jobs.chain((2, 3)), sgd), jobs.train(jobs.session(), sgd))


def norm_session(contexts, **config):
    net = layers.batch_norm(layers.variable("x"), momentum=0.5, name="norm")
    return Session(net, Config({"x": (4, 1, 1, 2)}, context=jobs.cpus(contexts), **config))


def test_each_replica_keeps_its_own_statistics_and_idle_ones_have_no_say(tmp_path):
    session = norm_session(3)
    batch = {"x": np.array([[0.0, 4], [10, 10]]).reshape(2, 1, 1, 2)}
    for means in [(1, 5), (1.5, 7.5)]:  # half way to 2 and to 10, twice
        session.forward_train(batch)
        assert session.get_params()["norm.running_mean"] == np.mean(means)
        session.save_checkpoint(tmp_path / "c.params")
        arrays = read_file(tmp_path / "c.params").arrays
        own = {key: array.item() for key, array in arrays.items() if key.endswith("mean")}
        assert own == {
            "aux:norm.running_mean": np.mean(means),
            "replica:0:norm.running_mean": means[0],
            "replica:1:norm.running_mean": means[1],
        }
    variance = np.mean([0.25 + 0.75 * 4, 0.25])
    expected = (batch["x"] - 4.5) / np.sqrt(variance + 1e-5)
    np.testing.assert_allclose(session.forward_only(batch)[0], expected, rtol=1e-5)


def test_statistics_that_are_set_replace_every_replicas_own():
    session, batch = norm_session(2), {"x": np.arange(8.0).reshape(4, 1, 1, 2)}
    session.forward_train(batch)
    session.get_params()
    session.set_params({"norm.running_mean": [100.0]})
    session.forward_train(batch)
    assert session.get_params()["norm.running_mean"] == (100 + 3.5) / 2


def test_frozen_statistics_keep_their_bits():
    session = jobs.session(3, noisy=True, fixed_params=["norm.*"])
    session.set_params({"norm.running_var": np.full(4, 0.1)})
    before = session.get_params()
    assert not any("norm" in name for name in nets.changed(before, jobs.train(session)[1]))


def test_replicas_draw_different_dropout_masks():
    net = layers.dropout(layers.variable("x"), 0.5)
    session = Session(net, Config({"x": (2, 64)}, context=jobs.cpus(2)))
    (output,) = session.forward_train({"x": np.ones((2, 64))})
    assert (output[0] != output[1]).any()


def test_one_replica_that_diverges_stops_them_all():
    session, batch = jobs.session(2, noisy=True), nets.batch(4)
    session.set_params({"conv.weight": np.ones((4, 3, 3, 3))})
    before = session.get_params()
    batch["x"][3] = 3e38
    with pytest.raises(DivergenceError, match="this batch changed nothing"):
        session.fit_and_eval(jobs.SGD, batch)
    nets.assert_same(session.get_params(), before)


def test_a_resumed_run_has_the_bits_of_an_unbroken_one(tmp_path):
    path = tmp_path / "c.params"
    jobs.train(jobs.session(3, noisy=True), checkpoint=path, callbacks=[jobs.StopAt(2, 2)])
    jobs.train(jobs.session(3, noisy=True), checkpoint=path, resume=True)
    jobs.train(jobs.session(3, noisy=True), checkpoint=tmp_path / "unbroken.params")
    nets.assert_same(read_file(path).arrays, read_file(tmp_path / "unbroken.params").arrays)


def test_a_checkpoint_opens_on_another_number_of_contexts(tmp_path, caplog):
    _, params = jobs.train(jobs.session(3, noisy=True), checkpoint=tmp_path / "c.params")
    other = jobs.session(2, noisy=True)
    other.load_checkpoint(tmp_path / "c.params")
    assert "comes from 3 replicas and this run has 2" in caplog.text
    nets.assert_same(other.get_params(), params)
    nets.assert_same(other.reconfigure(context="cpu").get_params(), params)


def test_devices_may_run_in_threads_and_sum_among_themselves(monkeypatch):
    expected, sums = jobs.train(jobs.session(3)), []

    def direct_sum(self, replicas, rank, gather):
        def add():
            sums.append(sum(replica._gradients for replica in replicas))
            for replica in replicas:
                replica._gradients[...] = sums[-1]

        return add

    monkeypatch.setattr(Replica, "direct_sum", direct_sum)
    model = jobs.session(3)
    engine_of(model).replicas.first.runs_apart = True
    nets.assert_same(jobs.train(model)[1], expected[1])
    assert len(sums) == model.step


@pytest.mark.parametrize(
    ("context", "message"),
    [(["cpu", "gpu:0"], "all 'cpu:N' or all 'gpu:N'"), (["cpu", "cpu:0"], "lists 'cpu:0' twice")],
)
def test_a_mixed_or_repeating_list_is_refused(context, message):
    with pytest.raises(DeviceError, match=message):
        nets.linear_session(context=context)


def test_one_process_imports_no_mpi():
    program = "from tests.parallel import jobs; import sys; jobs.train(jobs.session(2));"
    program += "assert 'mpi4py' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=jobs.ROOT)
