"""Tiny networks and data for the library's tests."""

import numpy as np

from session import Config, Session, data, layers

SAMPLE = (3, 6, 6)
CLASSES = 4


def conv_logits(classes=CLASSES, dropout=0.0):
    x = layers.conv2d(layers.variable("x"), 5, 3, padding=1, bias=False, name="body.conv")
    x = layers.relu(layers.batch_norm(x, name="body.norm"), name="body.relu")
    x = layers.flatten(layers.avg_pool(x, 3), name="features")
    if dropout:
        x = layers.dropout(x, dropout)
    return layers.dense(x, classes, name="output")


def conv_session(classes=CLASSES, dropout=0.0, **config):
    net = layers.softmax_output(conv_logits(classes, dropout), layers.variable("y"), name="softmax")
    return Session(net, Config(**{"data": {"x": (8, *SAMPLE)}, "labels": ["y"], **config}))


def linear_session(loss=layers.softmax_output, units=CLASSES, **config):
    """One dense layer on flat samples of 5 values, whose gradients are easy to write down."""
    net = loss(layers.dense(layers.variable("x"), units, name="fc"), layers.variable("y"))
    return Session(net, Config(**{"data": {"x": (8, 5)}, "labels": ["y"], **config}))


def batch(count=8, seed=0, sample=SAMPLE):
    rng = np.random.default_rng(seed)
    images = rng.normal(size=(count, *sample)).astype(np.float32)
    return {"x": images, "y": rng.integers(CLASSES, size=count)}


def flat_batch(count=8, seed=0):
    return batch(count, seed, sample=(5,))


def loader(count=20, batch_size=4, data_seed=0, **options):
    arrays = batch(count, data_seed)
    return data.Loader(data.from_arrays(arrays["x"], arrays["y"]), batch_size, **options)


def softmax(logits):
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def linear_gradients(params, arrays):
    """The gradients of a `linear_session`'s mean cross-entropy, for its parameters and for x."""
    x, weight = arrays["x"].astype(float), params["fc.weight"].astype(float)
    error = (softmax(x @ weight.T + params["fc.bias"]) - np.eye(CLASSES)[arrays["y"]]) / len(x)
    return {"fc.weight": error.T @ x, "fc.bias": error.sum(axis=0), "x": error @ weight}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=2e-6, err_msg=name)


def changed(before, after):
    return {name for name in before if not np.array_equal(before[name], after[name])}
