"""Small pictures, folders and record files for the tests."""

import gzip
import io
import struct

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


def idx_files(train=40, test=20, *, zipped=True):
    """MNIST's four files by name. Digit k is a bright band at row 2k + 4, over noise."""
    files = {}
    for part, count in (("train", train), ("t10k", test)):
        labels = (np.arange(count) % 10).astype(np.uint8)
        images = noise(count, 28, 28, seed=count) // 8
        images[np.arange(count), 2 * labels + 4] = 255
        header = struct.pack(">4I", 0x803, count, 28, 28)
        files[f"{part}-images-idx3-ubyte"] = header + images.tobytes()
        files[f"{part}-labels-idx1-ubyte"] = struct.pack(">2I", 0x801, count) + labels.tobytes()
    if zipped:
        return {f"{name}.gz": gzip.compress(content, mtime=0) for name, content in files.items()}
    return files


def save_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def images_of(dataset, *transforms, **options):
    """The whole data set as one batch."""
    if isinstance(dataset, np.ndarray):
        dataset = data.from_arrays(dataset, layout="NCHW")
    (batch,) = data.Loader(dataset, len(dataset), transforms=transforms, **options)
    return batch["x"]


def class_names(dataset):
    return [dataset.classes[label] for label in dataset.labels]
