"""Small pictures, folders and record files for the tests."""

import io

import numpy as np
from PIL import Image

from session import data
from session.formats.recordio import ImageRecord, write_records


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    (image or Image.new("RGB", (4, 4), "red")).save(path, **options)
    return path


def make_tree(root, *names):
    """A picture for each name; a name that ends in a slash is an empty folder."""
    for name in names:
        if name.endswith("/"):
            (root / name).mkdir(parents=True)
        else:
            save(root / name)
    return root


def save_records(path, labels, pixels=None):
    stream = io.BytesIO()
    Image.fromarray(noise(4, 4, 3) if pixels is None else pixels).save(stream, "PNG")
    write_records(path, (ImageRecord(label, stream.getvalue()).pack() for label in labels))
    return path


def images_of(dataset, *transforms, **options):
    """The whole data set as one batch."""
    if isinstance(dataset, np.ndarray):
        dataset = data.from_arrays(dataset, layout="NCHW")
    (batch,) = data.Loader(dataset, len(dataset), transforms=transforms, **options)
    return batch["x"]


def class_names(dataset):
    return [dataset.classes[label] for label in dataset.labels]
