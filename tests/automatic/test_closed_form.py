"""Ridges and heads, against fits that really leave pictures out, and searches over a grid."""

import numpy as np
import pytest

from experiments.probing import ridge
from experiments.probing.heads import fit_head, targets_of
from experiments.probing.ridge import fit_ridge, near_copies
from session import data

WIDTH = 40


def dataset(labels, **options):
    return data.from_arrays(np.zeros((len(labels), 1, 1, 1), np.uint8), labels, **options)


def clouds(counts, distance, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    features = distance * np.eye(WIDTH)[labels] + rng.standard_normal((len(labels), WIDTH))
    return features.astype(np.float32), labels


def head_for(features, train, companies=None, **options):
    width = features.shape[1]
    fitted = fit_ridge(features, slice(0, width), [width], targets_of(train), companies)
    return fit_head([(fitted,)], train, **options)


def predictions(head, features):
    return head.predict([member.outputs(features) for member in head.members])


def test_the_closed_form_is_what_fitting_without_the_pictures_gives():
    features, labels = clouds([10, 10, 10], 2)
    targets, groups = np.eye(3, dtype=np.float32)[labels], np.arange(30) // 4
    companies = near_copies(features, [WIDTH], labels, groups)
    fitted = fit_ridge(features, slice(0, WIDTH), [WIDTH], targets, companies)
    rows = np.c_[(features - fitted.mean) * fitted.scale, np.full(30, 3)].astype(np.float64)

    def primal(kept):
        x, y = rows[kept], targets[kept] - 1 / 3
        return rows @ np.linalg.solve(x.T @ x + 0.3 * np.eye(WIDTH + 1), x.T @ y) + 1 / 3

    np.testing.assert_allclose(fitted.outputs(features), primal(groups >= 0), atol=1e-5)
    for index in range(30):
        alone, apart = primal(np.arange(30) != index), primal(groups != groups[index])
        np.testing.assert_allclose(fitted.alone[index], alone[index], atol=1e-5)
        np.testing.assert_allclose(fitted.apart[index], apart[index], atol=1e-5)


def test_near_copies_do_not_flatter_the_estimate():
    """Four shots of each scene, under labels that are drawn at random: the truth is a half."""
    rng = np.random.default_rng(0)
    scenes, labels = rng.standard_normal((60, 400)), np.repeat(rng.integers(0, 2, 60), 4)
    features = (scenes.repeat(4, axis=0) + 0.3 * rng.standard_normal((240, 400))).astype(np.float32)
    head = head_for(features, dataset(labels), near_copies(features, [400], labels, None))
    alone, apart = (np.mean(head.held_out(apart=a).argmax(1) == labels) for a in (False, True))
    assert alone > 0.95 and apart < 0.65
    assert head.held_out().max(axis=1).mean() < 0.65


def test_the_only_group_is_not_left_out():
    features, labels = clouds([30, 30], 4)
    companies = near_copies(features, [WIDTH], labels, np.zeros(60, np.int64))
    head = head_for(features, dataset(labels), companies)
    assert np.mean(head.held_out().argmax(1) == labels) > 0.9


def test_balancing_does_not_favour_a_class_without_pictures():
    features, labels = clouds([100, 100], 1)
    head = head_for(features, dataset(labels, classes=("a", "b", "absent")), balanced=True)
    assert predictions(head, clouds([500, 500], 1, seed=1)[0]).argmax(1).max() == 1


def test_the_temperature_is_the_best_on_a_grid_and_holds_on_new_pictures():
    features, labels = clouds([200] * 4, 1.5)
    head = head_for(features, dataset(labels))
    outputs, grid = head.members[0].apart.astype(np.float64), np.arange(1, 15, 0.01)
    losses = [
        np.mean(np.log(np.exp(t * outputs).sum(1)) - t * outputs[np.arange(800), labels])
        for t in grid
    ]
    assert head.slope == pytest.approx(grid[np.argmin(losses)], rel=0.01)
    new, truth = clouds([2000] * 4, 1.5, seed=1)
    chances = predictions(head, new)
    assert chances.max(1).mean() == pytest.approx(np.mean(chances.argmax(1) == truth), abs=0.04)


def test_a_class_with_a_twenty_fifth_of_the_pictures_is_still_found():
    features, labels = clouds([100, 100, 4], 4.5)
    new, truth = clouds([100, 100, 100], 4.5, seed=1)
    recalls = [
        np.mean(predictions(head, new).argmax(1)[truth == 2] == 2)
        for head in (head_for(features, dataset(labels), balanced=b) for b in (False, True))
    ]
    assert 0.5 < recalls[0] < recalls[1]


@pytest.mark.parametrize("counts", [[2, 2], [1, 1, 1], [1, 5]])
def test_with_hardly_any_evidence_the_training_pictures_still_get_their_classes(counts):
    features, labels = clouds(counts, 8)
    head = head_for(features, dataset(labels), near_copies(features, [WIDTH], labels, None))
    assert predictions(head, features).argmax(1).tolist() == labels.tolist()


def test_tags_get_the_probabilities_that_made_them():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((1200, 6)).astype(np.float32)
    chances = 1 / (1 + np.exp(-(features[:, :3] * [1, 3, 2] + [0, 1, -4])))
    tags = (rng.random(chances.shape) < chances).astype(np.float32)
    head = head_for(features, dataset(tags, task="tags"))
    assert np.abs(predictions(head, features) - chances).mean() < 0.025


@pytest.mark.parametrize("is_bounded", [False, True])
def test_a_number_is_kept_between_bounds_only_where_that_fits_better(is_bounded):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((300, 6)).astype(np.float32)
    values = 3 * features[:, 0] + 0.1 * rng.standard_normal(300)
    values = 1000 + 50 * (values.clip(-1, 1) if is_bounded else values)
    head = head_for(features, dataset(values.astype(np.float32), task="number"))
    assert head.bounds == ((950, 1050) if is_bounded else None)
    assert np.std(predictions(head, features)[:, 0] - values) < 0.15 * values.std()


def test_a_large_set_fitted_in_shards_scores_as_one_fitted_whole(monkeypatch):
    features, labels = clouds([200] * 3, 2)
    new, truth = clouds([1000] * 3, 2, seed=1)
    scores = []
    for shard in (600, 170):
        monkeypatch.setattr(ridge, "_SHARD", shard)
        head = head_for(features, dataset(labels), near_copies(features, [WIDTH], labels, None))
        scores.append(np.mean(predictions(head, new).argmax(1) == truth))
    assert scores[1] == pytest.approx(scores[0], abs=0.02)
