"""The held-out part: a picture keeps its side, and the parts stay fit for their use."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from session import data
from session.data.dataset import altered, marks_of
from session.data.marks import MOST_KEPT, decode_marks, encode_marks
from session.errors import DataError
from tests.data.making import noise, save


def numbers(labels, values=None, groups=None, **options):
    """Each sample is one number: its position, unless `values` says otherwise."""
    values = np.arange(len(labels)) if values is None else np.asarray(values)
    dataset = data.from_arrays(values[:, None], labels, **options)
    return dataset if groups is None else altered(dataset, groups=np.array(groups))


def held(dataset, fraction=0.2):
    return {image.item() for image, _ in dataset.split(fraction, by="content")[1]}


def test_a_picture_keeps_its_side_whatever_happens_to_its_folder(tmp_path):
    def held_files(folder):
        part = data.load(folder).split(0.2)[1]
        return {Path(part.name_of(index)).read_bytes() for index in range(len(part))}

    def add(path, seed):
        return save(path, noise(2, 2, 3, seed=seed)).read_bytes()

    first, moved = tmp_path / "first", tmp_path / "moved"
    for number in range(120):
        add(first / "abc"[number % 3] / f"{number}.png", number)
    before = held_files(first)
    assert 16 <= len(before) <= 32

    shutil.move(first, moved)
    new = {add(moved / "a" / f"0-{number}.png", 1000 + number) for number in range(9)}
    gone = {path.read_bytes() for path in moved.glob("b/1?.png")}
    for path in list(moved.glob("b/1?.png")):
        path.unlink()
    for path in list(moved.glob("c/?[0-4].png")):
        path.rename(moved / "a" / f"relabelled-{path.name}")
    assert held_files(moved) - new == before - gone


def test_in_a_small_set_each_class_gives_its_share_and_a_newcomer_moves_few():
    labels = np.arange(31) % 3
    before = held(numbers(labels[:30]))
    assert np.bincount(labels[list(before)]).tolist() == [2, 2, 2]
    for newcomer in range(100, 130):
        assert len(before - held(numbers(labels, [*range(30), newcomer]))) <= 1


def test_among_a_few_dozen_a_newcomer_seldom_moves_another():
    """Exact shares would move one for about every fourth newcomer, and chance alone for none."""
    moves = 0
    for values in np.arange(41 * 60).reshape(60, 41):
        before, after = (held(numbers(part % 3, part)) for part in (values[:-1], values))
        moves += before != after - {values[-1]}
    assert moves <= 6


@pytest.mark.parametrize("count", [20, 200])
def test_copies_fall_on_one_side_even_under_other_labels(count):
    dataset = numbers(np.arange(3 * count) % 3, np.arange(3 * count) // 3)
    rest, part = ({image.item() for image, _ in side} for side in dataset.split(0.2, by="content"))
    assert not rest & part
    assert len(part) == pytest.approx(count / 5, rel=0.3)


def test_a_class_of_nothing_but_copies_is_still_in_both_parts():
    labels = np.arange(30) % 3
    assert (
        np.bincount(numbers(labels, labels).split(0.2, by="content")[1].labels).tolist() == [2] * 3
    )


@pytest.mark.parametrize("seed", range(20))
def test_rare_classes_are_in_both_parts_and_the_share_is_near(seed):
    sizes = [150, 40, 5, 3, 2, 2, 1]
    rest, part = numbers(np.repeat(range(7), sizes)).split(0.2, seed, by="content")
    assert set(rest.labels) == set(range(7))
    assert set(part.labels) == set(range(6))
    assert 0.1 <= len(part) / 203 <= 0.3


def test_many_tiny_classes_do_not_swell_the_held_out_part():
    rest, part = numbers(np.arange(400) // 2).split(0.1, by="content")
    assert (len(set(rest.labels)), len(part)) == (200, 60)


@pytest.mark.parametrize("patients", [10, 100])
def test_a_group_is_never_split_nor_two_that_share_a_picture(patients):
    groups, values = np.arange(4 * patients) // 4, np.arange(4 * patients)
    values[4::8] = values[::8]
    rest, part = numbers(groups % 3, values, groups).split(0.2)
    assert not set(rest.groups // 2) & set(part.groups // 2)
    assert set(rest.labels) == {0, 1, 2}
    assert len(part) == pytest.approx(0.8 * patients, rel=0.5)


def test_a_group_keeps_its_side_when_its_own_pictures_change():
    groups = np.arange(200) // 2
    first, second = (numbers(groups % 2, np.arange(200) + shift, groups) for shift in (0, 1000))
    assert set(first.split(0.2)[1].groups) == set(second.split(0.2)[1].groups)


def test_one_group_cannot_be_split():
    with pytest.raises(DataError, match="all samples are in one group"):
        numbers([0, 1, 0], groups=[7, 7, 7]).split(0.3)


def test_tags_and_numbers_keep_their_sides_and_a_rare_tag_is_in_both():
    values = np.arange(200)
    measured = held(numbers(values / 7))
    assert held(numbers(values[5:] / 3, values[5:])) == measured - set(range(5))
    rare = sorted(set(values) - measured)[:2]
    tags = np.stack([values % 2, values % 3 == 0, np.isin(values, rare)], axis=1)
    tagged = held(numbers(tags.astype(np.float32), task="tags"))
    assert len(tagged - measured) == len(tagged & set(rare)) == 1
    assert tagged > measured


def test_a_mark_is_the_start_of_the_sha256_of_a_file(tmp_path):
    """The digest is FIPS 180's example for "abc", ba7816bf8f01..., read from the little end."""
    for name, content in {
        "a/1.png": b"abc",
        "b/2.png": bytes(1 << 20),
        "b/3.png": bytes(999_999),
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    small, large, shorter = marks_of(data.load(tmp_path))
    assert small == 0x018FBF1678BA
    assert large != shorter


def test_the_marks_kept_with_weights_take_at_most_2_mb():
    marks = np.arange(MOST_KEPT + 9)[::-1] << 29
    assert len(text := encode_marks(marks)) == 2_000_000
    assert np.array_equal(decode_marks(text), np.arange(MOST_KEPT) << 29)
