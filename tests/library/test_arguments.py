"""An argument of the wrong kind is a user's error like any other."""

import numpy as np
import pytest

from session import (
    Session,
    callbacks,
    evaluate,
    fit,
    layers,
    load_symbol,
    metrics,
    optim,
    save_symbol,
)
from session.errors import SessionError
from tests.library import nets

ACCURACY = metrics.Accuracy()


def train(session, **changes):
    options = {"optimizer": optim.SGD(0.1), "epochs": 1, "metric": ACCURACY} | changes
    return fit(session, [nets.flat_batch()], **options)


def count(metric, *outputs):
    meter = metrics.Meter(metric)
    for output in outputs:
        meter.update({"y": [0, 1]}, [output])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: optim.SGD(0.1, 0.9), "only `lr` by position. Give the rest by name"),
        (lambda s: s.forward_only({}, outputs=layers.variable("x")), "a list of names"),
        (lambda s: s.forward_only({}, outputs=[0]), "a list of names"),
        (lambda s: s.set_params([np.ones(4)]), "takes a dict by name, not a list"),
        (lambda s: s.set_params({0: np.ones(4)}), "no parameter 0"),
        (lambda s: s.load_state(None), "name of a file, but got None"),
        (lambda s: s.save_state(None), "name of a file"),
        (lambda s: s.save_checkpoint(None), "name of a file"),
        (lambda s: load_symbol(None), "name of a file, but got None"),
        (lambda s: save_symbol(layers.variable("x"), None), "name of a file, but got None"),
        (lambda s: Session.load("a\0b"), "name of a file"),
        (lambda s: train(s, checkpoint=True), "name of a file, but got True"),
        (lambda s: train(s, epochs="1"), "epochs must be a whole number from 0, not '1'"),
        (lambda s: train(s, callbacks=callbacks.Monitor()), "callbacks must be a list"),
        (lambda s: evaluate(nets.loader(), s, ACCURACY), "Session or a Chain, not a Loader"),
        (lambda s: evaluate(s, nets.flat_batch(), ACCURACY), "list of batches, not a dict"),
        (lambda s: callbacks.EarlyStopping(3), "needs the name of a result"),
        (lambda s: callbacks.EarlyStopping(patience=None), "patience must be a whole number"),
        (lambda s: callbacks.Monitor("fc*"), "every must be a whole number"),
        (lambda s: callbacks.Monitor(stat="mean"), "stat must be a function"),
        (lambda s: train(s, callbacks=[callbacks.Monitor(stat=np.abs)]), "must give one number"),
        (lambda s: metrics.Meter(ACCURACY).update(None, [np.eye(2)]), "takes a batch"),
        (lambda s: count(metrics.Loss(), np.float32(2)), "has no samples"),
        (lambda s: count(metrics.F1(), np.eye(2), np.eye(2, 3)), "another number of classes"),
    ],
)
def test_it_is_a_session_error_that_changes_nothing(call, message):
    session = nets.linear_session()
    with pytest.raises(SessionError, match=message):
        call(session)
    assert session.step == 0


def test_whole_numbers_of_any_type_count_epochs():
    history = train(nets.linear_session(), epochs=np.int64(2), begin_epoch=1.0)
    assert [repr(row["epoch"]) for row in history] == ["2"]
