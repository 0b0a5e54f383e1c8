import numpy as np
import pytest
from pydantic import ValidationError

from session.weights.memory import Table
from zoo.doubt import Novelty, familiar_from, sketched, wavers_between_classes, wavers_on_a_tag


def cloud(count, basis_seed, seed):
    """Points near one of many 10-dimensional planes."""
    basis = np.random.default_rng(basis_seed).normal(size=(10, 700))
    rng = np.random.default_rng(seed)
    return np.float32(rng.normal(size=(count, 10)) @ basis + 2 * rng.normal(size=(count, 700)))


def unexplained(others, row, penalty):
    weights = np.linalg.solve(others @ others.T + penalty * np.eye(len(others)), others @ row)
    return row @ row - weights @ others @ row


@pytest.mark.parametrize("groups", [None, np.arange(12) // 3], ids=["alone", "in groups"])
def test_the_limit_of_a_few_pictures_is_the_most_that_a_refit_leaves_unexplained(groups):
    familiar = familiar_from(sketched(np.random.default_rng(0).normal(size=(12, 90))), groups)
    rows = familiar.sketches.rows().astype(np.float64)
    names, penalty = np.arange(12) if groups is None else groups, 0.3 * (rows**2).sum() / 12
    each = [unexplained(rows[names != name], rows[n], penalty) for n, name in enumerate(names)]
    assert familiar.limit == pytest.approx(max(each), rel=1e-3)


@pytest.mark.parametrize("shots", [1, 4])
def test_few_new_pictures_of_the_same_kind_are_unfamiliar_and_most_of_another(shots):
    novelty = Novelty(familiar_from(sketched(np.repeat(cloud(150, 0, 1), shots, axis=0))))
    assert novelty.is_unfamiliar(cloud(500, 0, 2)).mean() < 0.05
    assert novelty.is_unfamiliar(cloud(500, 1, 3)).mean() > 0.9


def test_the_signs_of_stored_sketches_stay_as_they_are():
    bits = np.random.PCG64(0).random_raw(3) % 2
    assert bits.tolist() == [1, 1, 0]
    assert sketched(np.ones((1, 3)))[0, :4].tolist() == [-1, -1, 1, 0]


def test_a_close_call_is_unsure():
    chances = [[0.7, 0.3, 0, 0], [0.35, 0.65, 0, 0], [0.45, 0.2, 0.2, 0.15], [0.55, 0.2, 0.2, 0.05]]
    assert wavers_between_classes(np.array(chances)).tolist() == [False, True, True, False]
    assert not wavers_between_classes(np.ones((1, 1)))[0]
    tags = np.array([[0.9, 0.05], [0.6, 0.05], [0.1, 0.3], [0.1, 0.5]])
    assert wavers_on_a_tag(tags, (0.5, 0.2)).tolist() == [False, True, True, False]


@pytest.mark.parametrize("values", ["AAAA", "not Base64"])
def test_a_damaged_table_is_refused(values):
    with pytest.raises(ValidationError):
        Table(shape=(1, 1), values=values)
