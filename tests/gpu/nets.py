"""A small ResNeXt, data for it, and sessions on a device and on the reference."""

import numpy as np
import pytest

from session import Config, Session, layers
from session.backends.gpu.device import AMPERE

SHAPE, CLASSES = (3, 8, 8), 5


def require_type(device, dtype):
    if dtype in ("bfloat16", "tf32") and device.capability < AMPERE:
        pytest.skip(f"this GPU has no {dtype}")


def conv_norm(name, x, filters, kernel, **options):
    x = layers.conv2d(x, filters, kernel, padding=kernel // 2, bias=False, name=name, **options)
    return layers.batch_norm(x, name=f"{name}_norm")


def block(x, filters, stride):
    y = layers.relu(conv_norm("reduce", x, 8, 1))
    y = layers.relu(conv_norm("mix", y, 8, 3, stride=stride, groups=4))
    shortcut = conv_norm("shortcut", x, filters, 1, stride=stride) if stride > 1 else x
    return layers.relu(shortcut + conv_norm("expand", y, filters, 1))


def resnext(**loss):
    x = layers.batch_norm(layers.variable("x"), fix_gamma=True, name="input_norm")
    x = layers.conv2d(x, 16, 3, padding=1, bias=False, name="stem")
    for name, filters, stride in (("one", 16, 1), ("two", 24, 2)):
        with layers.scope(name):
            x = block(x, filters, stride)
    features = layers.dropout(layers.flatten(layers.global_avg_pool(x)), 0.2)
    logits = layers.dense(features, CLASSES, name="output")
    return layers.softmax_output(logits, layers.variable("y"), name="out", **loss)


def session_on(context, net=None, **settings):
    settings = {"data": {"x": (8, *SHAPE)}, "labels": ["y"], "tf32": False} | settings
    return Session(resnext() if net is None else net, Config(context=context, **settings))


def reference(net=None, context="cpu", **settings):
    return session_on(context, net, backend="reference", dtype="float64", **settings)


def samples(count, seed=0):
    """Noisy pictures in bytes, in which each class has a colour."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(CLASSES, size=count)
    colours = np.random.default_rng(99).integers(40, 160, (CLASSES, 3, 1, 1))
    return (colours[labels] + rng.integers(-40, 90, (count, *SHAPE))).astype(np.uint8), labels


def batches(*sizes):
    return [dict(zip("xy", samples(size, seed), strict=True)) for seed, size in enumerate(sizes)]
