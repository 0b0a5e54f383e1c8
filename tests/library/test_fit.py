import functools
import logging
import math
from types import SimpleNamespace

import numpy as np
import pytest

from session import Session, data, evaluate, fit, metrics, optim, schedules
from session.callbacks import Callback, EarlyStopping
from session.data.loader import checksums
from session.data.stores import ArrayStore
from session.errors import ConfigError, DataError, DivergenceError, FormatError
from session.formats.container import read_file, write_file
from tests.library import nets

METRIC = metrics.CrossEntropy() + metrics.Accuracy()
OPTIMIZER = optim.SGD(schedules.MultiFactor(0.05, steps=[12], factor=0.1), momentum=0.9)


def run(session, train=None, val=None, **options):
    train = nets.loader(shuffle=True, transforms=[data.Flip()]) if train is None else train
    return fit(session, train, val, **{"optimizer": OPTIMIZER, "metric": METRIC, **options})


class At(Callback):
    """Does something at one place in a run."""

    def __init__(self, hook, epoch, batch=None, action=lambda progress: progress.stop()):
        def act(progress):
            if progress.epoch == epoch and batch in (None, progress.batch):
                action(progress)

        setattr(self, hook, act)


class Scores(Callback):
    def __init__(self, scores):
        self.scores = scores

    def on_epoch_end(self, progress):
        progress.results["val_acc"] = self.scores[progress.epoch - 1]


class Unsized:
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run" / "checkpoint.params"


def test_fit_is_the_plain_loop():
    session, plain, val = nets.conv_session(), nets.conv_session(), nets.loader(7, data_seed=1)
    history = run(session, nets.loader(18, shuffle=True), val, epochs=3)
    train, expected = nets.loader(18, shuffle=True), []
    for epoch in (1, 2, 3):
        meter = metrics.Meter(METRIC, "train")
        for batch in train:
            plain.fit_and_eval(OPTIMIZER, batch, meter)
        scores = evaluate(plain, val, METRIC, prefix="val")
        expected.append({"epoch": epoch, **meter.results(), **scores, "lr": plain.last_lr})
    assert history == expected
    assert history[-1]["train_ce"] < history[0]["train_ce"]
    nets.assert_same(session.get_params(), plain.get_params())


def test_hooks_come_in_order_with_the_position():
    calls = []
    recorder = Callback()
    for hook in [name for name in vars(Callback) if name.startswith("on_")]:
        setattr(
            recorder,
            hook,
            lambda p, hook=hook: calls.append(
                (hook, p.epoch, p.batch, p.batches, p.samples, "val_acc" in p.results)
            ),
        )
    run(nets.conv_session(), nets.loader(6), nets.loader(3), epochs=2, callbacks=[recorder])
    assert calls[:8] == [
        ("on_epoch_begin", 1, 0, 2, 0, False),
        ("on_batch_begin", 1, 1, 2, 0, False),
        ("on_batch_end", 1, 1, 2, 4, False),
        ("on_batch_begin", 1, 2, 2, 4, False),
        ("on_batch_end", 1, 2, 2, 6, False),
        ("on_validation_end", 1, 2, 2, 6, True),
        ("on_epoch_end", 1, 2, 2, 6, True),
        ("on_epoch_begin", 2, 0, 2, 0, False),
    ]


@pytest.mark.parametrize("container", [list, Unsized])
def test_accumulating_equals_larger_batches(container):
    arrays = nets.flat_batch(22)

    def batches(size):
        return [{k: x[i : i + size] for k, x in arrays.items()} for i in range(0, 22, size)]

    small, large = nets.linear_session(), nets.linear_session()
    run(small, container(batches(3)), epochs=2, accumulate=3)
    run(large, batches(9), epochs=2)
    assert small.step == large.step == 6
    nets.assert_close(small.get_params(), large.get_params())


@pytest.mark.parametrize(
    ("first_part", "accumulate", "step"),
    [
        ({"epochs": 2}, 1, 10),
        ({"callbacks": [At("on_batch_end", 2, 3)]}, 1, 8),
        ({"callbacks": [At("on_batch_begin", 2, 3)]}, 1, 7),
        ({"callbacks": [At("on_batch_end", 3, 5)]}, 1, 15),
        ({"callbacks": [At("on_epoch_begin", 1)]}, 1, 0),
        ({"callbacks": [At("on_validation_end", 1)]}, 1, 5),
        ({"callbacks": [At("on_batch_end", 2, 1)]}, 2, 4),
        ({"callbacks": [At("on_batch_begin", 2, 4)]}, 2, 5),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(file, first_part, accumulate, step):
    options = {"val": nets.loader(7, data_seed=1), "epochs": 4, "accumulate": accumulate}
    unbroken, broken = nets.conv_session(dropout=0.3), nets.conv_session(dropout=0.3)
    history = run(unbroken, **options)
    run(broken, checkpoint=file, **options | first_part)
    assert broken.step == step
    resumed = nets.conv_session(dropout=0.3, seed=3)
    assert run(resumed, checkpoint=file, resume=True, **options) == history
    nets.assert_same(resumed.get_params(), unbroken.get_params())


def crash(progress):
    raise ZeroDivisionError


@pytest.mark.parametrize(
    ("seconds", "accumulate", "batch", "step"),
    [(0, 1, 4, 8), (0, 2, 4, 4), (0, 1, 1, 5), (None, 1, 4, 5), (3600, 1, 4, 5)],
)
def test_a_crash_loses_no_more_than_the_time_between_checkpoints(
    file, seconds, accumulate, batch, step
):
    options = {"epochs": 3, "accumulate": accumulate}
    unbroken, resumed = nets.conv_session(dropout=0.3), nets.conv_session(dropout=0.3)
    history = run(unbroken, **options)
    options |= {"checkpoint": file, "checkpoint_seconds": seconds}
    with pytest.raises(ZeroDivisionError):
        crashing = [At("on_batch_end", 2, batch, crash)]
        run(nets.conv_session(dropout=0.3), callbacks=crashing, **options)
    resumed.load_checkpoint(file)
    assert resumed.step == step
    assert run(resumed, resume=True, **options) == history
    nets.assert_same(resumed.get_params(), unbroken.get_params())


def test_the_clock_starts_again_at_each_checkpoint(file, monkeypatch):
    session, saved_at = nets.conv_session(), []
    clock = SimpleNamespace(monotonic=lambda: 10.0 * session.step)
    monkeypatch.setattr("session.training.resuming.time", clock)
    monkeypatch.setattr(
        "session.training.resuming.write_shared", lambda *_: saved_at.append(session.step)
    )
    run(session, epochs=2, checkpoint=file, checkpoint_seconds=25)
    assert saved_at == [3, 5, 8, 10]


def test_a_checkpoint_by_time_never_holds_nan(file):
    def spoil(progress):
        progress.model.set_params({"output.bias": np.full(4, np.nan)})

    callbacks = [At("on_batch_end", 1, 3, spoil)]
    with pytest.raises(DivergenceError, match="Epoch 1, batch 3: output.bias holds NaN"):
        run(
            nets.conv_session(),
            epochs=1,
            checkpoint=file,
            checkpoint_seconds=0,
            callbacks=callbacks,
        )
    assert np.isfinite(Session.load(file).get_params()["output.bias"]).all()


def test_any_batches_resume_in_mid_epoch(file):
    train, unbroken, resumed = (
        Unsized(list(nets.loader())),
        nets.conv_session(),
        nets.conv_session(),
    )
    history = run(unbroken, train, epochs=2)
    run(nets.conv_session(), train, epochs=2, checkpoint=file, callbacks=[At("on_batch_end", 1, 2)])
    assert run(resumed, train, epochs=2, checkpoint=file, resume=True) == history
    nets.assert_same(resumed.get_params(), unbroken.get_params())


@pytest.mark.parametrize("first_epochs", [1, 2])
def test_unfreezing_from_a_callback_survives_a_resume(file, first_epochs):
    def train(**options):
        session = nets.conv_session(fixed_params=["body.*"])
        free = At("on_epoch_begin", 2, action=lambda p: p.model.reconfigure(fixed_params=[]))
        run(session, callbacks=[free], **options)
        return session.get_params()

    for epochs in range(first_epochs, 5):
        resumed = train(epochs=epochs, checkpoint=file, resume=epochs > first_epochs)
    nets.assert_same(resumed, train(epochs=4))
    assert "body.conv.weight" in nets.changed(resumed, train(epochs=0))


def test_other_fixed_params_given_on_resume_are_kept(file):
    run(nets.conv_session(), epochs=1, checkpoint=file)
    before, session = Session.load(file).get_params(), nets.conv_session(fixed_params=["body.*"])
    run(session, epochs=2, checkpoint=file, resume=True)
    assert nets.changed(before, session.get_params()) == {"output.weight", "output.bias"}


def test_callbacks_and_history_keep_arrays_and_nan_over_a_resume(file):
    class Keeper(Callback):
        def __init__(self, state=None):
            self.state = state

        def get_state(self):
            return self.state

        def set_state(self, state):
            self.state = state

    state = {"best": -math.inf, "n": np.int64(3), "w": [np.eye(2), np.ones((0, 2))], "note": None}
    options = {"epochs": 1, "checkpoint": file, "metric": metrics.Confusion()}
    history = run(nets.conv_session(), callbacks=[Scores([math.nan]), Keeper(state)], **options)
    keeper = Keeper()
    resumed = run(nets.conv_session(), callbacks=[keeper], resume=True, **options)
    np.testing.assert_equal(keeper.state, state)
    np.testing.assert_equal(resumed, history)
    with pytest.raises(ConfigError, match="Keeper.0.seen: a checkpoint cannot hold this set"):
        run(nets.conv_session(), callbacks=[Keeper({"seen": {1}})], **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": nets.loader(batch_size=5, shuffle=True)}, "batch_size=4, .* batch_size=5"),
        ({"train": nets.loader(shuffle=True, seed=1)}, "seed=0, and now has seed=1"),
        ({"train": nets.loader(shuffle=True, data_seed=1)}, "labels_checksum=.*images_checksum="),
        ({"train": nets.loader(shuffle=True, data_seed=2)}, 'give split by="position"'),
        ({"accumulate": 2}, "accumulate=1, and now has accumulate=2"),
        ({"metric": metrics.F1()}, "Resume it with the same metric"),
    ],
)
def test_a_change_in_mid_epoch_is_refused_by_name(file, change, message):
    run(nets.conv_session(), epochs=1, checkpoint=file, callbacks=[At("on_batch_end", 1, 2)])
    session = nets.conv_session()
    with pytest.raises(ConfigError, match=message):
        run(session, epochs=1, checkpoint=file, resume=True, **change)
    assert session.step == 0


def test_a_change_between_epochs_is_named_in_a_warning(file, caplog):
    run(nets.conv_session(), epochs=1, checkpoint=file)
    run(nets.conv_session(), epochs=2, checkpoint=file, resume=True)
    assert "the run had" not in caplog.text
    changes = {"train": nets.loader(12, shuffle=True), "optimizer": optim.Adam(0.01)}
    run(nets.conv_session(), epochs=3, checkpoint=file, resume=True, **changes)
    assert "samples=20, and now has samples=12" in caplog.text
    assert 'give split by="position"' in caplog.text
    assert "optimizer=sgd, and now has optimizer=adam" in caplog.text


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("loop", "batch"), 10**30),
        (("training", "updates", "output.bias"), 10**400),
        (("loop", "callbacks", "EarlyStopping.0"), {}),
        (("loop", "callbacks", "EarlyStopping.0", "best"), 10**400),
        (("loop", "callbacks", "EarlyStopping.0", "waited"), "long"),
    ],
    ids=lambda each: str(each)[-16:],
)
def test_a_trailer_with_impossible_values_is_refused_as_damaged(file, place, value):
    options = {"checkpoint": file, "callbacks": [EarlyStopping("train_acc")]}
    run(nets.conv_session(), epochs=1, **options)
    stored = read_file(file)
    functools.reduce(dict.get, place[:-1], stored.metadata)[place[-1]] = value
    write_file(file, stored.arrays, stored.metadata)
    with pytest.raises(FormatError, match="its trailer is damaged"):
        run(nets.conv_session(), epochs=2, resume=True, **options)


def test_resume_without_a_file_starts_from_the_beginning_and_says_so(file, caplog):
    assert len(run(nets.conv_session(), epochs=1, checkpoint=file, resume=True)) == 1
    assert "does not exist yet" in caplog.text


def test_a_checkpoint_that_fit_did_not_write_cannot_be_resumed(file):
    nets.conv_session().save_checkpoint(file)
    with pytest.raises(ConfigError, match="was not written by fit"):
        run(nets.conv_session(), epochs=1, checkpoint=file, resume=True)


@pytest.mark.parametrize(
    ("scores", "options", "epochs_run"),
    [
        ([0.5, 0.6, 0.6, 0.55, 0.9], {}, 4),
        ([math.nan, 0.1, math.nan, 0.2, 0.2, 0.2, 0.9], {}, 6),
        ([0.5, 0.51, 0.52, 0.9], {"min_delta": 0.05}, 3),
        ([0.5, 0.4, 0.6, 0.7, 0.1], {"mode": "min"}, 4),
    ],
)
def test_early_stopping_counts_across_resumes_and_nan_is_never_best(
    file, scores, options, epochs_run
):
    for epochs in range(1, len(scores) + 1):
        callbacks = [Scores(scores), EarlyStopping(patience=2, **options)]
        history = run(
            nets.linear_session(),
            [nets.flat_batch()],
            epochs=epochs,
            callbacks=callbacks,
            checkpoint=file,
            resume=True,
        )
    assert len(history) == epochs_run


def test_early_stopping_needs_a_known_result_and_direction():
    with pytest.raises(ConfigError, match="Is more or less of 'val_skill' better"):
        EarlyStopping("val_skill")
    with pytest.raises(ConfigError, match="no number called 'val_acc'. Did you mean 'train_acc'"):
        run(nets.conv_session(), epochs=1, callbacks=[EarlyStopping()])


@pytest.mark.parametrize(("batch", "place"), [(2, "batch 3: softmax"), (5, "batch 5: output.bias")])
def test_divergence_says_where_and_leaves_the_good_checkpoint(file, batch, place):
    def spoil(progress):
        progress.model.set_params({"output.bias": np.full(4, np.nan)})

    callbacks = [At("on_batch_end", 2, batch, spoil)]
    with pytest.raises(DivergenceError, match=f"Epoch 2, {place} holds NaN"):
        run(nets.conv_session(), epochs=3, checkpoint=file, callbacks=callbacks)
    session = nets.conv_session()
    session.load_checkpoint(file)
    assert session.step == 5


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_epoch_whose_validation_is_not_finite_is_reported_and_not_saved(file, caplog):
    def spoil(progress):
        progress.model.set_params({"fc.weight": np.full((4, 5), 3e38)})

    batches, callbacks = [nets.flat_batch()], [At("on_batch_end", 2, action=spoil)]
    with caplog.at_level(logging.WARNING):
        history = run(
            nets.linear_session(), batches, batches, epochs=2, checkpoint=file, callbacks=callbacks
        )
    assert math.isnan(history[1]["val_acc"])
    assert "Epoch 2: validation gave outputs that are not finite" in caplog.text
    assert np.abs(Session.load(file).get_params()["fc.weight"]).max() < 10


WRONG_LABEL = data.Loader(data.from_arrays(nets.batch()["x"], [0] * 6 + [4, 0]), 4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"optimizer": None}, ConfigError, "needs optimizer="),
        ({"epochs": -1}, ConfigError, "epochs must be a whole number from 0, not -1"),
        ({"accumulate": 0}, ConfigError, "accumulate must be a whole number from 1"),
        ({"checkpoint_seconds": -1}, ConfigError, "checkpoint_seconds must be 0 or more"),
        ({"resume": True}, ConfigError, "needs checkpoint="),
        ({"callbacks": [Callback]}, ConfigError, "not an instance of callbacks.Callback"),
        ({"checkpoint": "."}, FormatError, "is a folder"),
        ({"train": iter([nets.batch()])}, DataError, "the first epoch would use up"),
        ({"train": nets.loader().dataset}, DataError, "must be a data.Loader .* not a Dataset"),
        ({"train": Unsized([])}, DataError, "gave no batches in epoch 1"),
        ({"val": []}, DataError, "val has no batches"),
        ({"train": WRONG_LABEL}, DataError, "train data set: .* sample 6 has the value 4"),
        ({"val": WRONG_LABEL}, DataError, "val data set: .* sample 6 has the value 4"),
        ({"val": nets.loader(names=("data", "y"))}, DataError, "has no 'x'.* names="),
    ],
)
def test_a_mistake_is_refused_before_training(options, error, message):
    session = nets.conv_session()
    with pytest.raises(error, match=message):
        run(session, **{"epochs": 2, **options})
    assert session.step == 0


def test_a_run_sums_its_images_once_and_the_next_run_anew(file, monkeypatch):
    calls, loader = [], nets.loader(8)
    monkeypatch.setattr(ArrayStore, "checksum", lambda store, rows: calls.append(rows) or 0)
    checksums(loader)  # as a command does, for its run folder
    options = {"optimizer": optim.SGD(0.1), "metric": metrics.Accuracy(), "checkpoint": file}
    for runs in (1, 2):
        fit(nets.conv_session(), loader, epochs=1, **options)
        assert len(calls) == runs
