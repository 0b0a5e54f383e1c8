"""A tiny network, tiny pictures and a way to run the commands in this process."""

import importlib
import io
import json
import struct
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import numpy as np
from PIL import Image

from session import layers, save_symbol
from session.formats.recordio import write_records
from session.weights.stored import read_weights

COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}


@dataclass
class Ran:
    status: int
    out: str
    err: str


def command(name, *flags):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = importlib.import_module(f"experiments.{name}").main(list(map(str, flags)))
        except SystemExit as stop:
            status = stop.code
    return Ran(status, out.getvalue(), err.getvalue())


def succeeds(name, *flags):
    ran = command(name, *flags)
    assert (ran.status, "error" in ran.err) == (0, False), ran.err
    return ran


def refusal(name, *flags):
    ran = command(name, *flags)
    assert ran.status == 2, ran.out
    assert ran.err.startswith("error: ")
    assert len(ran.err) < 700
    return ran.err


def write_pictures(folder, colours=COLOURS, count=10, size=(8, 8)):
    """A folder for each class, of noisy pictures in its colour."""
    rng = np.random.default_rng(0)
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = (colour + rng.integers(-30, 30, (*size, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


def write_record_file(path, files):
    """The files' own bytes, labelled by the number of their folder's colour."""
    labels = [list(COLOURS).index(file.parent.name) for file in files]
    headers = [struct.pack("<IfQQ", 0, label, number, 0) for number, label in enumerate(labels)]
    write_records(
        path, [head + file.read_bytes() for head, file in zip(headers, files, strict=True)]
    )


def write_network(path):
    """Two residual stages, with dropout so that a resume has random draws to repeat."""

    def unit(x, name, stride=1):
        x = layers.conv2d(x, 4, 3, stride=stride, padding=1, bias=False, name=f"{name}.conv")
        return layers.relu(layers.batch_norm(x, momentum=0.5, name=f"{name}.norm"))

    x = unit(layers.variable("x"), "stem")
    x = unit(x + unit(x, "first"), "down", stride=2)
    x = layers.flatten(layers.global_avg_pool(x + unit(x, "second")), name="pooled")
    save_symbol(layers.dense(layers.dropout(x, 0.1), 3, name="output"), path)
    return path


def metrics_of(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line, parse_constant=refuse) for line in lines]


def changed(first, second):
    """The names of the parameters that are not bit-identical in two files."""
    old, new = read_weights(first).arrays, read_weights(second).arrays
    assert old.keys() == new.keys()
    return {name for name in old if not np.array_equal(old[name], new[name])}
