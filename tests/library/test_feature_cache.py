"""`fit` does the work of frozen layers once."""

import numpy as np
import pytest

from session import Config, Session, data, fit, layers, metrics, optim
from session.callbacks import Callback
from tests.library import nets

BODY = ["body.*"]


class CountingLoader(data.Loader):
    images_read = 0

    def _batch(self, epoch, indices):
        self.images_read += len(indices)
        return super()._batch(epoch, indices)


def run(session, *, transforms=(), **options):
    """Gives the history, and how many training and validation images were read."""
    train = CountingLoader(
        nets.loader(18).dataset, 4, shuffle=True, transforms=transforms, threads=0
    )
    val = CountingLoader(nets.loader(7, data_seed=1).dataset, 5, threads=0)
    defaults = {"optimizer": optim.SGD(0.05, momentum=0.9), "metric": metrics.CrossEntropy()}
    history = fit(session, train, val, **{"epochs": 3, **defaults, **options})
    return history, (train.images_read, val.images_read)


def images_read(make_session, **options):
    """With the cache on, after checking that turning it off gives the same results."""
    cached, plain = make_session(), make_session()
    history, counts = run(cached, **options)
    expected, plain_counts = run(plain, **options | {"cache_bytes": 0})
    assert plain_counts == (3 * 18, 3 * 7)
    assert history == [pytest.approx(row, rel=1e-4) for row in expected]
    nets.assert_close(cached.get_params(), plain.get_params())
    return counts


@pytest.mark.parametrize(
    "config",
    [
        {"fixed_params": BODY},
        {"fixed_params": BODY, "dropout": 0.4},
        {"fixed_params": ["body.conv.*", "*.gamma", "*.beta"]},
    ],
    ids=["body", "dropout stays random", "statistics keep adapting"],
)
def test_each_image_is_read_once(config):
    assert images_read(lambda: nets.conv_session(**config)) == (18, 7)


def test_large_features_that_save_little_work_are_not_kept(monkeypatch):
    monkeypatch.setattr("session.training.feature_cache._SMALL", 0)
    assert images_read(lambda: nets.conv_session(fixed_params=["body.conv.*"])) == (54, 21)


@pytest.mark.parametrize("config", [{}, {"fixed_params": BODY, "input_grads": ["x"]}])
def test_nothing_is_kept_where_nothing_is_frozen(config):
    assert images_read(lambda: nets.conv_session(**config)) == (54, 21)


@pytest.mark.parametrize("transform", [data.Flip(), lambda image, rng: image + rng.normal()])
def test_augmented_images_are_read_every_epoch(transform):
    counts = images_read(lambda: nets.conv_session(fixed_params=BODY), transforms=[transform])
    assert counts == (54, 7)


@pytest.mark.parametrize(("samples", "counts"), [(25, (18, 7)), (24, (18, 21)), (17, (54, 7))])
def test_the_memory_limit_holds_for_both_sets_together(samples, counts):
    limit = samples * 20 * 4
    assert images_read(lambda: nets.conv_session(fixed_params=BODY), cache_bytes=limit) == counts


def test_several_frozen_branches_and_a_metric_on_an_inner_node_are_served():
    def make():
        stem = layers.conv2d(layers.variable("x"), 3, 3, name="body.stem")
        side = layers.tanh(layers.conv2d(stem, 3, 1, name="body.side"))
        joined = layers.conv2d(stem, 3, 1, name="tuned") + side
        net = layers.softmax_output(layers.dense(layers.flatten(joined), 4), layers.variable("y"))
        return Session(net, Config(data={"x": (4, *nets.SAMPLE)}, labels=["y"], fixed_params=BODY))

    metric = metrics.CrossEntropy() + metrics.Norm(output="body.side")
    assert images_read(make, metric=metric) == (18, 7)


@pytest.mark.parametrize("hook", ["on_epoch_begin", "on_batch_begin", "on_batch_end"])
@pytest.mark.parametrize("change", ["unfreeze", "set", "load"])
def test_a_change_to_the_model_clears_the_cache(hook, change, tmp_path):
    other = nets.conv_session(seed=7)
    other.save_state(tmp_path / "other.params")

    def act(progress):
        if progress.epoch == 2 and progress.batch in (0, 2):
            {
                "unfreeze": lambda: progress.model.reconfigure(fixed_params=["body.conv.*"]),
                "set": lambda: progress.model.set_params(other.get_params()),
                "load": lambda: progress.model.load_state(tmp_path / "other.params"),
            }[change]()

    callback = Callback()
    setattr(callback, hook, act)
    train, val = images_read(lambda: nets.conv_session(fixed_params=BODY), callbacks=[callback])
    assert 2 * 18 <= train <= 3 * 18
    assert val == 2 * 7


def test_pairs_of_samples_are_made_from_each_batch_anew():
    def make_session():
        features = layers.dense(layers.variable("x"), 5, name="body.out")
        pairs = layers.linear(layers.abs(features[:, None] - features), 5)
        logits = layers.dense(features + layers.mean(pairs, axis=1), 4)
        net = layers.softmax_output(logits, layers.variable("y"))
        return Session(net, nets.conv_session(fixed_params=BODY).config)

    assert images_read(make_session) == (18, 7)


def test_a_reconfigure_that_changes_nothing_keeps_the_cache():
    callback = Callback()
    callback.on_epoch_begin = lambda progress: progress.model.reconfigure(fixed_params=BODY)
    assert run(nets.conv_session(fixed_params=BODY), callbacks=[callback])[1] == (18, 7)


def test_a_resumed_run_rebuilds_the_cache_bit_for_bit(tmp_path):
    unbroken, first, resumed = (nets.conv_session(fixed_params=BODY) for _ in range(3))
    history, _ = run(unbroken)
    run(first, epochs=1, checkpoint=tmp_path / "c.params")
    assert run(resumed, checkpoint=tmp_path / "c.params", resume=True) == (history, (18, 7))
    np.testing.assert_equal(resumed.get_params(), unbroken.get_params())
