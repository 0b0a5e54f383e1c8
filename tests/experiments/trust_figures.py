"""Measures calibration, doubt and growing on real pictures, for the docs. It is no test.

    python -m tests.experiments.trust_figures doubt RUN SET OTHER_SET...
    python -m tests.experiments.trust_figures grow RUN SET NEW_CLASS_FOLDER CLASS CLASS

RUN trained on SET, which has the folders `train` and `val`. `doubt` needs a run of the automatic
recipe, and takes features from its cache, as `predict --doubt` would work them all out again.
`grow` goes on from RUN with a new class, beside the others and alone, and with the two classes
alone. It scores SET's own validation pictures each time.
"""

import csv
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np

import zoo
from experiments import finetune
from experiments.probing.features import Extractor
from session import data
from session.graph.symbol import Graph
from zoo.backbones import backbones_in
from zoo.doubt import Novelty
from zoo.predicting import network_of

BINS = 15


def guesses_of(run):
    with Path(run, "val_predictions.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def calibration_error(run):
    rows = guesses_of(run)
    sure, right = (
        np.array([row[key] for row in rows], float) for key in ("probability", "correct")
    )
    gaps = np.bincount((sure * BINS).astype(int).clip(max=BINS - 1), sure - right)
    return np.abs(gaps).sum() / len(rows)


def doubt(run, *sources):
    network = network_of(zoo.Predictor(run))
    node = Graph.of(network.logits)[network.embedding]
    gamma, beta, mean, variance = (network.arrays[each.name] for each in node.inputs[1:])
    backbones = backbones_in(node, network.arrays, network.preprocessing)
    novelty = Novelty(network.memory.familiar)
    print(f"{run}: calibration error {calibration_error(run):.3f}")
    for source in sources:
        val = data.load(source, part="val")
        rows = np.hstack([Extractor(backbone).features(val) for backbone in backbones])
        marks = novelty.is_unfamiliar(
            (rows - mean) * gamma / np.sqrt(variance + node.op.eps) + beta
        )
        print(
            f"  {source}: {marks.sum()} of {len(val)} unfamiliar ({marks.mean():.1%})", flush=True
        )


def grow(run, source, new_class, *two):
    old, new = sorted(Path(source, "train").iterdir()), Path(new_class)
    names = {folder.name for folder in old}
    val = [*Path(source, "val").iterdir()]
    new_val = new.parents[1] / "val" / new.name
    cases = {
        "a class added": ([*old, new], [*val, new_val]),
        "that class alone": ([new], [*val, new_val]),
        "two classes alone": ([folder for folder in old if folder.name in two], val),
    }
    others = names - set(two)
    print(f"before: {accuracy(run, names)}; the other classes {accuracy(run, others)}")
    for title, parts in cases.items():
        with tempfile.TemporaryDirectory() as root:
            for part, folders in zip(("train", "val"), parts, strict=True):
                Path(root, "data", part).mkdir(parents=True)
                for folder in folders:
                    Path(root, "data", part, folder.name).symlink_to(folder.resolve())
            out = f"{root}/run"
            assert not finetune.main(["--data", f"{root}/data", "-p", run, "--out", out])
            kind, rest = ("new class", {new.name}) if new in parts[0] else ("other classes", others)
            print(f"{title}: {accuracy(out, names)}; the {kind} {accuracy(out, rest)}", flush=True)


def accuracy(run, names):
    hits = [row["correct"] == "1" for row in guesses_of(run) if row["label"] in names]
    return f"{np.mean(hits):.1%}"


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    if len(sys.argv) < 4:
        raise SystemExit(__doc__)
    {"doubt": doubt, "grow": grow}[sys.argv[1]](*sys.argv[2:])
