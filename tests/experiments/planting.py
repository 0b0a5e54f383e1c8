"""Faults planted in a data set, so that what an audit should find is known."""

from dataclasses import dataclass
from itertools import cycle

import numpy as np
from PIL import Image, ImageOps

from session.data import Dataset
from session.data.dataset import altered
from session.data.stores import FileStore

EDITS = ("resized", "recompressed", "mirrored", "cropped")


@dataclass
class Planted:
    """The data with its faults. `copies` has each copy's original and edit."""

    train: Dataset
    val: Dataset
    wrong: set
    copies: dict
    foreign: set
    blank: set


def write_copy(source, target, edit, rng):
    """Of half the size, at JPEG quality 40, mirrored, or with up to 10% cut from each edge."""
    picture = Image.open(source).convert("RGB")
    width, height = picture.size
    if edit == "resized":
        picture = picture.resize((width // 2, height // 2), Image.Resampling.BICUBIC)
    elif edit == "mirrored":
        picture = ImageOps.mirror(picture)
    elif edit == "cropped":
        cuts = rng.uniform(0, 0.1, 4) * [width, height, width, height]
        picture = ImageOps.crop(picture, tuple(cuts.round().astype(int)))
    picture.save(target, quality=40 if edit == "recompressed" else 90)
    return str(target)


def wrong_label(part, index, rng):
    """Another class, one tag added or taken away, or the number that is farthest from its own."""
    label = part.labels[index].copy()
    if part.task == "classes":
        return (label + rng.integers(1, len(part.classes))) % len(part.classes)
    if part.task == "tags":
        tag = rng.integers(len(label))
        label[tag] = 1 - label[tag]
        return label
    return part.labels[np.abs(part.labels - label).argmax()]


def plant(train, val, strangers, folder, seed):
    """In each part a tenth of the labels and 20 copies; in training 6 strangers and 3 blanks."""
    rng, parts = np.random.default_rng(seed), (train, val)
    folder.mkdir(parents=True, exist_ok=True)
    files = [[part.name_of(index) for index in range(len(part))] for part in parts]
    labels = [list(part.labels) for part in parts]
    orders = [rng.permutation(len(part)) for part in parts]
    wrong, copies = set(), {}
    for side, part in enumerate(parts):
        for index in orders[side][: len(part) // 10]:
            labels[side][index] = wrong_label(part, index, rng)
            wrong.add(files[side][index])
    for number, (index, edit) in enumerate(zip(orders[0][-40:], cycle(EDITS))):
        copy = write_copy(files[0][index], folder / f"{edit}{number}.jpg", edit, rng)
        copies[copy] = files[0][index], edit
        files[number // 20].append(copy)
        labels[number // 20].append(labels[0][index])
    foreign = [strangers.name_of(index) for index in rng.permutation(len(strangers))[:6]]
    blank = [str(folder / f"blank{level}.jpg") for level in (0, 128, 255)]
    for path, level in zip(blank, (0, 128, 255), strict=True):
        Image.new("L", (200, 200), level).save(path)
    files[0] += foreign + blank
    labels[0] += list(train.labels[rng.integers(len(train), size=9)])
    faulty = (
        altered(part, store=FileStore(names), labels=np.array(values), rows=None)
        for part, names, values in zip(parts, files, labels, strict=True)
    )
    return Planted(*faulty, wrong, copies, set(foreign), set(blank))
