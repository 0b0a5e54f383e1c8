"""One session in several hands."""

import copy
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from session import metrics, optim
from session.errors import ConfigError
from tests.library import nets


@pytest.mark.parametrize("context", ["cpu", ["cpu:0", "cpu:1"]])
def test_threads_that_predict_at_once_each_get_their_own_results(context):
    session = nets.conv_session(context=context)
    batches = [nets.batch(64, seed) for seed in range(300)]
    alone = [session.forward_only(batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(session.forward_only, batches))
    np.testing.assert_array_equal(together, alone)


def test_threads_that_train_at_once_lose_no_step():
    shared, alone, batch, sgd = (
        nets.conv_session(),
        nets.conv_session(),
        nets.batch(),
        optim.SGD(0.01),
    )

    def use(session):
        session.fit_and_eval(sgd, batch)
        session.forward_only(batch)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, [shared] * 200))
    for _ in range(200):
        use(alone)
    nets.assert_same(shared.get_params(), alone.get_params())


def test_a_step_in_parts_is_kept_from_other_threads():
    session, unshared, sgd = nets.conv_session(), nets.conv_session(), optim.SGD(0.1)
    unshared.fit_and_eval(sgd, nets.batch())
    session.forward_train(nets.batch())
    with ThreadPoolExecutor(1) as pool:
        for go_on in (session.backward, lambda: session.update(sgd)):
            with pytest.raises(ConfigError, match="'MainThread' has begun a training step"):
                pool.submit(session.fit_and_eval, sgd, nets.batch(8, 1)).result()
            go_on()
        nets.assert_same(session.get_params(), unshared.get_params())
        pool.submit(session.fit_and_eval, sgd, nets.batch()).result()
    assert session.step == 2


def holds_in_a_fork(check):
    if (child := os.fork()) == 0:
        status = 1
        try:
            check()
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_refuses_only_a_session_that_was_in_use():
    session, inside, forked = nets.conv_session(), threading.Event(), threading.Event()

    def pause(*arrays):
        inside.set()
        return forked.wait(30), 1

    def is_refused():
        with pytest.raises(ConfigError, match="forked while another thread was using"):
            session.get_params()

    meter = metrics.Meter(metrics.Custom(pause))
    with ThreadPoolExecutor(1) as pool:
        step = pool.submit(session.fit_and_eval, optim.SGD(0.1), nets.batch(), meter)
        assert inside.wait(120)
        assert holds_in_a_fork(is_refused)
        forked.set()
        step.result()
    assert holds_in_a_fork(lambda: session.fit_and_eval(optim.SGD(0.1), nets.batch()))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_copying_a_session_is_refused_with_the_way_to_keep_its_weights(duplicate):
    with pytest.raises(ConfigError, match=r"Session cannot be copied or pickled.*get_params"):
        duplicate(nets.conv_session())
