"""One rank of a job that does every kind of run, and leaves its results in a folder."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np

from session import SessionError, data, evaluate, optim
from session.formats.container import read_file
from session.parallel import ranks
from tests.library import nets
from tests.parallel import jobs


def samples_loaded():
    seen = []

    def note(image, rng):
        seen.append(image)
        return image

    evaluate(jobs.session(), nets.loader(jobs.TRAIN, jobs.BATCH, transforms=[note]), jobs.METRIC)
    return len(seen)


def resumed_and_unbroken(folder):
    """Only the last rank asks for the stop."""
    stop = [jobs.StopAt(2, 2)] if ranks().rank == ranks().size - 1 else []
    broken, unbroken = folder / "broken.params", folder / "unbroken.params"
    history, _ = jobs.train(jobs.chain((2, 1), noisy=True), checkpoint=broken, callbacks=stop)
    assert len(history) == 1
    jobs.train(jobs.chain((2, 1), noisy=True), checkpoint=broken, resume=True)
    jobs.train(jobs.chain((2, 1), noisy=True), checkpoint=unbroken)
    return [read_file(path).arrays for path in (broken, unbroken) if path.exists()]


def divergence_in_the_last_slice():
    session, batch = jobs.session(noisy=True), nets.batch(6)
    session.set_params({"conv.weight": np.ones((4, 3, 3, 3))})
    batch["x"][-1] = 3e38
    session.fit_and_eval(jobs.SGD, batch)


def refusal(call):
    try:
        call()
    except SessionError as error:
        return str(error)


def results(folder):
    rank = ranks().rank
    own_order = data.Loader(nets.loader().dataset, 4, shuffle=True, seed=rank)
    return {
        "plain": jobs.train(jobs.session(seed=rank)),
        "accumulated": jobs.train(jobs.session(2), optim.Adam(0.01), accumulate=2),
        "cached": jobs.train(jobs.session(fixed_params=["conv.*"])),
        "chain": jobs.train(jobs.chain((2, 3))),
        "parts": jobs.in_parts({"backend": "reference"}),
        "monitor": jobs.monitored(jobs.session()),
        "accuracy": jobs.accuracy_with_batch_norm(1),
        "noisy": jobs.train(jobs.session(noisy=True)),
        "loaded": samples_loaded(),
        "resumed": resumed_and_unbroken(folder),
        "diverged": refusal(divergence_in_the_last_slice),
        "missing": refusal(lambda: jobs.session().load_state("missing.params")),
        "own order": refusal(lambda: evaluate(jobs.session(), own_order, jobs.METRIC)),
        "own network": refusal(lambda: jobs.session(noisy=rank > 0)),
        "threads": os.environ.get("FEI_NUM_THREADS"),
    }


if __name__ == "__main__":
    # A folder for each rank stands for machines that share no disk.
    (own_folder := Path(sys.argv[1]) / str(ranks().rank)).mkdir()
    (own_folder / "results.pickle").write_bytes(pickle.dumps(results(own_folder)))
