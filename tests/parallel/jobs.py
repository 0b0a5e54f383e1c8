"""Small training runs, each the same program on any number of contexts and ranks."""

from pathlib import Path

import numpy as np

from session import Chain, Config, Session, Stage, data, evaluate, fit, layers, metrics, optim
from session.callbacks import Callback, Monitor
from tests.library import nets

ROOT = Path(__file__).parents[2]
METRIC = metrics.CrossEntropy() + metrics.Accuracy() + metrics.F1() + metrics.Confusion()
METRIC += metrics.AveragePrecision()  # whose samples are joined, not summed
SGD = optim.SGD(0.05, momentum=0.9, weight_decay=0.01, clip_norm=0.5)
# Batches of 7 leave one of 8 contexts idle, and the last batch, of 1, all but one.
TRAIN, VAL, BATCH = 29, 11, 7


def cpus(count):
    return [f"cpu:{index}" for index in range(count)]


def body(x, *, noisy=False):
    x = layers.conv2d(x, 4, 3, name="conv")
    if noisy:
        x = layers.dropout(layers.batch_norm(x, name="norm"), 0.2, name="dropout")
    return layers.tanh(x, name="features")


def head(x):
    logits = layers.dense(x, nets.CLASSES, name="output")
    return layers.softmax_output(logits, layers.variable("y"), name="softmax")


def session(contexts=1, *, noisy=False, **config):
    shapes = {"x": (BATCH, *nets.SAMPLE)}
    config = Config(
        shapes, labels=["y"], context=cpus(contexts), **{"backend": "reference"} | config
    )
    return Session(head(body(layers.variable("x"), noisy=noisy)), config)


def chain(contexts=(1, 1), *, noisy=False, optimizers=(None, None)):
    x, shapes = layers.variable("x"), {"x": (BATCH, *nets.SAMPLE)}
    first = Config(shapes, context=cpus(contexts[0]), backend="reference")
    second = Config(labels=["y"], context=cpus(contexts[1]), backend="reference")
    return Chain(
        [
            Stage("body", body(x, noisy=noisy), first, optimizers[0]),
            Stage("head", head(x), second, optimizers[1]),
        ]
    )


def train(model, optimizer=SGD, epochs=2, **options):
    """The history and the final parameters, by their bare names."""
    loaders = nets.loader(TRAIN, BATCH, shuffle=True), nets.loader(VAL, 5, data_seed=1)
    history = fit(model, *loaders, optimizer=optimizer, epochs=epochs, metric=METRIC, **options)
    params = model.get_params()
    return history, params["body"] | params["head"] if isinstance(model, Chain) else params


def assert_alike(found, expected):
    """For two results of `train`: the same metrics, and the same weights to rounding."""
    nets.assert_close(found[1], expected[1])
    for row, expected_row in zip(found[0], expected[0], strict=True):
        assert row["train_confusion"].sum() == TRAIN and row["val_confusion"].sum() == VAL
        nets.assert_close(row, expected_row)


class StopAt(Callback):
    def __init__(self, epoch, batch):
        self.place = epoch, batch

    def on_batch_end(self, progress):
        if (progress.epoch, progress.batch) == self.place:
            progress.stop()


def in_parts(model):
    """A step by hand, through an output that is no loss."""
    x = layers.variable("x")
    net = layers.dense(layers.tanh(x), 3, name="fc")
    part = Session(net, Config({"x": (5, 5)}, input_grads=["x"], **model))
    found = {}
    for count in (5, 1):
        (found[f"output{count}"],) = part.forward_train(nets.flat_batch(count))
        gradient = np.arange(count * 3.0).reshape(count, 3)
        found[f"x{count}"] = part.backward([gradient], accumulate=True)["x"]
    found |= {f"gradient of {name}": value for name, value in part.get_grads().items()}
    part.update(optim.SGD(0.1))
    return found | part.get_params()


def monitored(model):
    monitor = Monitor(3)
    train(model, callbacks=[monitor])
    return {str(list(record.values())[:-1]): record["value"] for record in monitor.records}


def accuracy_with_batch_norm(contexts):
    """On classes that are a pattern each, under noise and far from zero."""
    rng = np.random.default_rng(0)
    labels = rng.integers(nets.CLASSES, size=403)
    patterns = rng.normal(size=(nets.CLASSES, *nets.SAMPLE))
    images = 5 + patterns[labels] + rng.normal(size=(len(labels), *nets.SAMPLE))
    train_set, val_set = data.from_arrays(images.astype(np.float32), labels).split(0.25)
    model, loader = session(contexts, noisy=True), data.Loader(train_set, 32, shuffle=True)
    fit(model, loader, optimizer=optim.Adam(0.01), epochs=5, metric=metrics.Accuracy())
    return evaluate(model, data.Loader(val_set, 32), metrics.Accuracy())["acc"]
