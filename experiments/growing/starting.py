"""All that such a run does before its first epoch."""

import numpy as np

from experiments.growing.embeddings import Embedder
from experiments.growing.rows import (
    affine,
    fitted_anew,
    fitted_tags,
    guessed_means,
    with_classes_added,
)
from experiments.growing.samples import Batches, Rehearsal, Samples
from experiments.probing.heads import sigmoid
from experiments.probing.remembering import class_means
from experiments.terminal.screen import Screen
from experiments.training.job import Job
from session.base.arrays import Array
from session.data.dataset import fair_order
from session.models.session import load_arrays
from session.weights.memory import Familiar, Memory, Table
from zoo.doubt import MOST_SKETCHES, familiar_from, sketched


def start_on_features(job: Job, screen: Screen) -> tuple[Rehearsal, Batches]:
    """The batches to train and to validate on. A run that begins also gets its new rows."""
    train, val, begins = job.train.dataset, job.val.dataset, job.loaded is not None
    is_new_head = begins and not job.network.head_kept
    if not begins:  # `fit` loads the checkpoint, but the body is needed before that
        load_arrays(job.session, job.network.arrays, source="the checkpoint")
    total, done = len(train) + len(val), 0
    with screen.busy("Working out the features") as status:

        def advance(count: int) -> None:
            nonlocal done
            done += count
            status.update(f"Working out the features: {done:,}/{total:,}")

        embedder = Embedder(job, advance)
        frozen_dtype = job.experiment.frozen_dtype or "float32"
        table = embedder.table(train, frozen_dtype, refits_norm=is_new_head)
        val_samples = Samples(embedder.table(val, "float32"), val.labels)
        status.update("Fitting the head")
        samples, absent = _with_the_absent(job, table)
        if is_new_head:
            job.session.set_params(embedder.norm)
        if is_new_head or job.growth.added:
            _fit_new_rows(job, samples)
        if begins:
            _inform(job, memory=_memory(job, table, is_automatic=bool(embedder.norm)))
    return Rehearsal(samples, job, absent), Batches(val_samples, job)


def _with_the_absent(job: Job, table: Array) -> tuple[Samples, Array | None]:
    """The samples, and what speaks for the absent ones: the classes' means, or the tags' rows."""
    train, absent = job.train.dataset, job.growth.rehearsed
    if not job.growth.absent:
        return Samples(table, train.labels), None
    is_absent = np.isin(train.classes, job.growth.absent)
    if train.task == "tags":  # nobody has said which pictures have them, but for the head itself
        absent = _head_rows(job)[is_absent] if absent is None else absent
        labels = train.labels.copy()
        labels[:, is_absent] = sigmoid(affine(absent, table))
        return Samples(table, labels), absent
    means = class_means(table, train)
    means[is_absent] = _absent_means(job, means, is_absent) if absent is None else absent
    labels = np.concatenate([train.labels, job.growth.stand_ins(train)])
    return Samples(table, labels, means), means[is_absent]


def _absent_means(job: Job, means: Array, is_absent: Array) -> Array:
    """Where the weights hold none, the head's rows hint at them."""
    train = job.train.dataset
    stored = _stored_means(job, means)
    if (is_lost := is_absent & np.isnan(stored[:, 0])).any():
        counts = np.bincount(train.labels, minlength=len(means))
        known = int(np.where(np.isin(train.classes, job.growth.added), 0, counts).argmax())
        stored[is_lost] = guessed_means(
            _head_rows(job), means[known], known, np.flatnonzero(is_lost)
        )
    return np.asarray(stored[is_absent])


def _fit_new_rows(job: Job, samples: Samples) -> None:
    train = job.train.dataset
    is_added = np.isin(train.classes, job.growth.added)
    if not job.network.head_kept:
        fitted = fitted_anew(samples.table, train)
        rows = fitted.rows
        _inform(job, thresholds=fitted.thresholds)
    elif train.task == "tags":
        fitted, rows = fitted_tags(samples.table, train, is_added), _head_rows(job)
        thresholds = np.array(job.network.thresholds)
        rows[is_added], thresholds[is_added] = fitted.rows, fitted.thresholds
        _inform(job, thresholds=tuple(thresholds.tolist()))
    else:
        rows = with_classes_added(_head_rows(job), samples, is_added)
    weight, bias = job.network.head
    job.session.set_params({weight: rows[:, :-1], bias: rows[:, -1]})


def _memory(job: Job, table: Array, *, is_automatic: bool) -> Memory:
    """Of this run's pictures and the earlier ones, as the features have stayed the same."""
    train, earlier = job.train.dataset, job.network.memory
    means = class_means(table, train)
    stored = _stored_means(job, means)
    both = np.where(np.isnan(stored), means, (stored + means) / 2)
    means = np.where(np.isnan(means), stored, both)
    familiar = earlier.familiar if earlier else None
    if familiar or (is_automatic and not job.network.head_kept):
        familiar = _familiar(sketched(table[fair_order(train)[:MOST_SKETCHES]]), familiar)
    return Memory(class_means=Table.of(means) if len(means) else None, familiar=familiar)


def _familiar(sketches: Array, earlier: Familiar | None) -> Familiar:
    """The two kinds are interleaved, so that the first rows stay a fair sample."""
    parts = [earlier.sketches.rows(), sketches] if earlier else [sketches]
    places = np.concatenate([np.linspace(0, 1, len(part), endpoint=False) for part in parts])
    return familiar_from(np.vstack(parts)[np.argsort(places, kind="stable")[:MOST_SKETCHES]])


def _stored_means(job: Job, like: Array) -> Array:
    memory = job.network.memory
    return memory.class_means.rows() if memory and memory.class_means else like * np.nan


def _head_rows(job: Job) -> Array:
    return np.column_stack([job.network.arrays[name] for name in job.network.head])


def _inform(job: Job, **changes: object) -> None:
    assert job.session.info is not None
    job.session.info = job.session.info.model_copy(update=changes)
