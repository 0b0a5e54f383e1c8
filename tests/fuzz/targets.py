"""Every parser of ours, with sound files to start from.

However a file is damaged, its reader must give a result or a `SessionError`.
"""

import gzip
import json
import shutil
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from experiments.runs.folder import RunFolder
from experiments.settings.config_file import read_experiment
from session import Config, Session, data, fit, layers, metrics, optim
from session.callbacks import EarlyStopping
from session.formats import params
from session.formats.archive import unpack
from session.formats.cifar import CIFAR10, read_cifar, read_class_names
from session.formats.container import read_file, write_file
from session.formats.idx import read_idx
from session.formats.pytorch import LEGACY_MAGIC
from session.formats.recordio import ImageRecord, iter_records, read_index
from session.formats.safetensors import write_safetensors
from session.formats.symbol_json import read_graph
from tests.experiments.helpers import write_pictures
from tests.formats.test_archive import write_archive
from tests.formats.test_pytorch import members_of, write_zip
from zoo.catalog import FAMILIES
from zoo.weights.configs import read_config, read_preprocessing
from zoo.weights.opening import open_weights

FIXTURES = Path(__file__).parents[1] / "fixtures"
MXNET = FIXTURES / "mxnet"
ARRAYS = {"w": np.ones((2, 2), np.float32), "b": np.arange(2)}


@dataclass(frozen=True)
class Target:
    samples: list[bytes]
    read: Callable[[bytes], object]


def through(path, read):
    def read_content(content):
        path.write_bytes(content)
        return read(path)

    return read_content


def contents(*paths):
    return [path.read_bytes() for path in paths]


def weights(folder):
    """MXNet's lists, our container, safetensors and NumPy's files, told by their first bytes."""
    write_file(folder / "ours", ARRAYS, {"a": [1]})
    write_safetensors(folder / "safetensors", ARRAYS)
    np.save(folder / "a.npy", ARRAYS["w"])
    np.savez_compressed(folder / "a.npz", **ARRAYS)
    own = [folder / name for name in ("ours", "safetensors", "a.npy", "a.npz")]
    theirs = [MXNET / "params" / f"{name}.params" for name in ("dtypes", "legacy", "v1", "v3")]
    return Target(contents(*theirs, *own), through(folder / "damaged", read_file))


def pytorch(folder):
    """Both layouts. A lone pickle is put into a zip, whose checksum would else hide its damage."""
    path, members = folder / "damaged", members_of("kinds-2")

    def read(content):
        if content.startswith(b"PK") or LEGACY_MAGIC in content[:32]:
            return through(path, read_file)(content)
        return read_file(write_zip(path, members | {"data.pkl": content}))

    names = ("big_endian", "kinds-legacy-4", "checkpoint-legacy", "python2")
    files = contents(*(FIXTURES / "torch" / f"{name}.pth" for name in names))
    return Target([*files, members["data.pkl"], members_of("kinds-5")["data.pkl"]], read)


def trailers(folder):
    """The JSON of a checkpoint, under a true checksum, as far as resuming from it."""
    path = folder / "checkpoint.params"
    hidden = layers.batch_norm(layers.dense(layers.variable("x"), 2, name="fc"), name="norm")
    net = layers.softmax_output(hidden, layers.variable("y"), name="out")
    batches = [{"x": np.eye(2, dtype=np.float32), "y": np.arange(2)}] * 2

    def train(resume):
        session = Session(net, Config(data={"x": (2, 2)}, labels=["y"], backend="reference"))
        options = {"optimizer": optim.Adam(0.1), "metric": metrics.Accuracy() + metrics.F1()}
        hooks = [EarlyStopping("train_acc")]
        fit(
            *(session, batches),
            **options,
            epochs=1 + resume,
            callbacks=hooks,
            checkpoint=path,
            resume=resume,
        )

    train(False)
    stored = read_file(path)
    arrays = b"".join(params.encode_list(stored.arrays))

    def read(text):
        rest = arrays + struct.pack("<8sIQ", b"FEISESSN", 1, len(text)) + text
        whole = params.encode_header(params.HEADER_BYTES + len(rest) + 4) + rest
        path.write_bytes(whole + struct.pack("<I", zlib.crc32(whole)))
        open_weights(path)
        train(True)

    return Target([json.dumps(stored.metadata).encode()], read)


def symbols(folder):
    def read(path):
        graph = read_graph(path)
        return graph.infer_shapes(dict.fromkeys(graph.inputs, (2, 1, 28, 28)))

    files = [*sorted((MXNET / "nets" / "convnet").glob("*.json"))]
    files += [MXNET / "nets" / name / "net-symbol.json" for name in ("mlp", "lenet")]
    samples = [json.dumps(json.loads(text)).encode() for text in contents(*files)]
    return Target(samples, through(folder / "net-symbol.json", read))


def archives(folder):
    def read(path):
        shutil.rmtree(folder / "out", ignore_errors=True)
        unpack(path, folder / "out")

    names = ("a.zip", "a.tar.gz", "a.tar")
    files = [write_archive(folder / name, {"x/a": b"abc"}) for name in names]
    return Target(contents(*files), through(folder / "damaged", read))


def records(folder):
    """One input is read both as records and as their index; either may be the sound reading."""

    def read(path):
        if path.read_bytes()[:1].isdigit():
            return read_index(path)
        return [ImageRecord.unpack(payload, "") for _, payload in iter_records(path)]

    names = ("multipart.rec", "array_labels.rec", "png.idx")
    samples = contents(*(MXNET / "records" / name for name in names))
    return Target(samples, through(folder / "damaged", read))


def arrays(folder):
    """MNIST's idx files, and CIFAR's records and class names."""

    def read(path):
        content = path.read_bytes()
        if content[:2] in (b"\0\0", b"\x1f\x8b"):
            return read_idx(path)
        if content[:1].isalpha():
            return read_class_names(folder, CIFAR10)
        return read_cifar([path], CIFAR10)

    (images,) = contents(MXNET / "records" / "tiny-images-idx3-ubyte")
    samples = [images, gzip.compress(images), b"\3" * 3073, "\n".join("abcdefghij").encode()]
    return Target(samples, through(folder / CIFAR10.names_file, read))


def lists(folder):
    write_pictures(folder, count=2)
    texts = [
        "path,label\nred/0.png,red\nblue/0.png,blue\n",
        'file;class;split\r\n"red/0.png";0;train\r\nblue/0.png;1;train\r\nred/1.png;0;val\r\n',
        "0\t0.000000\tred/0.png\n1\t1.000000\tblue/1.png\n",
    ]

    def read(content):
        name = "list.lst" if content[:1].isdigit() else "list.csv"
        return through(folder / name, data.load)(content)

    return Target([*(text.encode() for text in texts), texts[0].encode("utf-16")], read)


def settings(folder):
    """An experiment's TOML, a run's metrics, and the JSON beside the weights of a hub."""
    write_safetensors(folder / "model.safetensors", ARRAYS)
    timm = {
        "architecture": "resnet18",
        "label_names": ["a", "b"],
        "pretrained_cfg": {"input_size": [3, 8, 8], "mean": [0.5] * 3, "std": [0.2] * 3},
    }
    transformers = {
        "model_type": "resnet",
        "id2label": {"0": "a"},
        "size": {"shortest_edge": 8},
        "crop_pct": 0.9,
        "image_mean": [0.5] * 3,
        "image_std": [0.2] * 3,
    }

    def read(content):
        if content.startswith(b'{"epoch"'):
            return through(folder / "metrics.jsonl", lambda _: RunFolder(folder).read_metrics())(
                content
            )
        if not content.startswith(b"{"):
            return through(folder / "experiment.toml", read_experiment)(content)
        for name in ("config.json", "preprocessor_config.json"):
            (folder / name).write_bytes(content)
        config = read_config(folder / "model.safetensors", "weights")
        return config.classes, read_preprocessing(config, FAMILIES[0], folder, 3)

    documents = (timm, transformers, {"epoch": 1, "val_acc": None})
    samples = contents(FIXTURES / "experiments" / "experiment-v1.toml")
    return Target([*samples, *(json.dumps(document).encode() for document in documents)], read)


TARGETS = {
    make.__name__: make
    for make in (weights, pytorch, trailers, symbols, archives, records, arrays, lists, settings)
}
