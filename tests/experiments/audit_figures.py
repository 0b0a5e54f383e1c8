"""Measures the audit on real pictures, for docs/audit.md. It is no test.

    python -m tests.experiments.audit_figures faults SET OTHER_SET [SEED...] [--peer FOLDER]
    python -m tests.experiments.audit_figures cleanlab FOLDER
    python -m tests.experiments.audit_figures scale COUNT

`faults` audits a set that has both parts: as it is, and with the faults that each seed plants. The
foreign pictures are from the other set. `--peer` keeps the features and what was planted, and
`cleanlab` gives those to that library's Datalab. `scale` audits COUNT made-up pictures, with
made-up features as wide as the backbone's, and reports the peak of memory.
"""

import argparse
import logging
import resource
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from experiments import Experiment
from experiments.auditing.findings import Pictures
from experiments.auditing.running import examine
from experiments.probing.features import Extractor
from experiments.probing.opening import FIRST, open_first_backbone
from session import data
from session.data.dataset import fair_order
from tests.experiments.planting import plant


def faults(source, other, seeds, peer, frozen_dtype):
    train, val = data.load(source), data.load(source, part="val")
    backbone = open_first_backbone(FIRST, Experiment(), train)[0]
    passes = Extractor(backbone, frozen_dtype=frozen_dtype).features, Extractor(backbone).features
    for seed in [None, *seeds]:
        with tempfile.TemporaryDirectory() as folder:
            planted = seed is not None and plant(train, val, data.load(other), Path(folder), seed)
            first, second = (planted.train, planted.val) if planted else (train, val)
            pictures = Pictures(first.subset(fair_order(first)), second, is_held_out=False)
            features = [passes[0](pictures.train), passes[1](pictures.val)]
            began = time.process_time()
            audit = examine(pictures, backbone, *passes)
            seconds = time.process_time() - began
        title, names = (
            f"{Path(source).name} {'untouched' if seed is None else seed}",
            pictures.names(),
        )
        found = [(names[f.index], f.problem, f.original) for f in audit.findings]
        found = [(name, problem, at is not None and names[at]) for name, problem, at in found]
        print(f"{title}: {verdict(found, planted, len(names))}; {seconds:.1f} s", flush=True)
        if peer and train.task == "classes":
            marks = {
                kind: [name in getattr(planted, kind, ()) for name in names]
                for kind in ("wrong", "foreign", "blank", "copies")
            }
            originals = {name for name, _ in planted.copies.values()} if planted else ()
            np.savez(
                peer / f"{title}.npz",
                features=np.concatenate(features),
                widths=backbone.averages,
                labels=np.concatenate([pictures.train.labels, pictures.val.labels]),
                originals=[name in originals for name in names],
                **marks,
            )


def verdict(found, planted, total):
    named = {name for name, *_ in found}
    if not planted:
        counts = dict(Counter(problem for _, problem, _ in found))
        return f"{len(named)} of {total} named ({len(named) / total:.1%}), {counts}"

    def share(truth, problem):
        names = {name for name, its, _ in found if its == problem}
        return f"{len(names & truth)} of {len(truth)} among {len(names)}"

    pairs = [{name, other} for name, problem, other in found if problem in ("duplicate", "leak")]
    copied = set().union(*pairs)
    missed = Counter(edit for name, (_, edit) in planted.copies.items() if name not in copied)
    count = len(planted.copies)
    return (
        f"labels {share(planted.wrong, 'label')}; "
        f"copies {count - missed.total()} of {count} among {len(pairs)} {dict(missed) or ''}; "
        f"foreign {share(planted.foreign, 'outlier')}; blank {share(planted.blank, 'blank')}"
    )


def scale(count):
    """Each picture's features are its class's plus noise, so no pair stands out by them."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (count, 3, 32, 32), np.uint8)
    whole = data.from_arrays(images, np.arange(count) % 10)
    backbone = open_first_backbone(FIRST, Experiment(), whole)[0]
    centres = rng.normal(0, 0.2, (len(whole.classes), backbone.width)).astype(np.float16)
    noise = rng.standard_normal(1 << 24, np.float32).astype(np.float16)

    def features(lot):
        table = centres[lot.labels]
        for row in table:
            start = rng.integers(len(noise) - len(row))
            row += noise[start : start + len(row)]
        return table

    began = time.process_time()
    audit = examine(Pictures(*whole.split(0.2), is_held_out=True), backbone, features, features)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{audit.sentence()}; {time.process_time() - began:.0f} s; {peak:.2f} GB at the peak")


def cleanlab(folder):
    """With its defaults: on all the features, and on the last block's class token alone."""
    from cleanlab import Datalab

    for path in sorted(folder.glob("*.npz")):
        kept = np.load(path)
        last = kept["widths"][:-3].sum()
        token = slice(last, last + kept["widths"][-3])
        for view, columns in ("all", slice(None)), ("token", token):
            lab = Datalab({"label": kept["labels"]}, label_name="label", verbosity=0)
            kinds = {"label": "wrong", "near_duplicate": "copies", "outlier": "foreign"}
            lab.find_issues(
                features=kept["features"][:, columns], issue_types={kind: {} for kind in kinds}
            )
            named = {kind: lab.get_issues()[f"is_{kind}_issue"].to_numpy() for kind in kinds}
            shares = (
                f"{truth} {(named[kind] & kept[truth]).sum()} of {kept[truth].sum()} among "
                f"{named[kind].sum()}"
                for kind, truth in kinds.items()
            )
            print(f"{path.stem}, {view}: {'; '.join(shares)}", flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(usage=__doc__)
    studies = parser.add_subparsers(required=True)
    for study in faults, cleanlab, scale:
        studies.add_parser(study.__name__).set_defaults(study=study)
    studies.choices["faults"].add_argument("source")
    studies.choices["faults"].add_argument("other")
    studies.choices["faults"].add_argument("seeds", type=int, nargs="*")
    studies.choices["faults"].add_argument("--peer", type=Path)
    studies.choices["faults"].add_argument("--frozen-dtype", default="auto")
    studies.choices["cleanlab"].add_argument("folder", type=Path)
    studies.choices["scale"].add_argument("count", type=int)
    given = vars(parser.parse_args())
    given.pop("study")(**given)
