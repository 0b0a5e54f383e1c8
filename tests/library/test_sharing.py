"""One session in several hands."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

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


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_copying_a_session_is_refused_with_the_way_to_keep_its_weights(duplicate):
    with pytest.raises(ConfigError, match=r"Session cannot be copied or pickled.*get_params"):
        duplicate(nets.conv_session())
