"""Finding MNIST or Fashion-MNIST on the disk, or downloading it."""

import hashlib
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from session.base.records import record
from session.data.fetch import alone_with, cache_entry, download, scratch_folder, verify
from session.errors import DataError, SessionError
from session.formats.idx import FILES, read_idx


@record
class Edition:
    """A published set. The two have the same file names, so only their labels tell them apart.

    Attributes:
        variable: The environment variable that names a mirror of `url`.
        md5: That of each gzipped file, in the order of `FILES`.
        labels_md5: That of the training labels, a byte each.
        classes: Empty where they are just numbers.
    """

    title: str
    url: str
    variable: str
    md5: tuple[str, ...]
    labels_md5: str
    classes: tuple[str, ...] = ()


EDITIONS = {
    "mnist": Edition(
        "MNIST",
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "FEI_MNIST_URL",
        md5=(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
        labels_md5="e86ee40d66677c011a9abda399ec8c4d",
    ),
    "fashion-mnist": Edition(
        "Fashion-MNIST",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        "FEI_FASHION_MNIST_URL",
        md5=(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        labels_md5="3236f6424fc25388b2834cb19942cf7e",
        classes=(
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
    ),
}


def edition_of(labels: NDArray[np.uint8]) -> Edition | None:
    """The published set whose training labels these are, if any."""
    checksum = hashlib.md5(labels.tobytes(), usedforsecurity=False).hexdigest()
    return next((known for known in EDITIONS.values() if known.labels_md5 == checksum), None)


def _missing_files(folder: Path) -> list[str]:
    """Those of the four files that `folder` lacks, gzipped or not."""
    return [file for file in FILES if _stored(folder, file) is None]


def provide(folder: Path, name: str | None = None) -> None:
    """Downloads a set into `folder` and checks it, unless the four files are there.

    Without a `name`, it is Fashion-MNIST for a folder that is named after that, and else MNIST.
    """
    if folder.is_file():
        raise DataError(f"{folder}: is a file. Give the folder of MNIST's four idx files.")
    if _missing_files(folder):
        usual = "fashion-mnist" if "fashion" in folder.name.lower() else "mnist"
        with alone_with(cache_entry(f"download {folder.resolve()}")):
            _fill(folder, EDITIONS[name or usual])
    elif name and (labels := _stored(folder, FILES[1])):
        held, wanted = edition_of(read_idx(labels)), EDITIONS[name]
        if held and held != wanted:
            raise DataError(
                f"{folder}: holds {held.title}, not {wanted.title}. Give another folder."
            )


def _fill(folder: Path, edition: Edition) -> None:
    if not (missing := _missing_files(folder)):  # another process has done it
        return
    if len(missing) < len(FILES):  # the others may be of another set
        raise DataError(
            f"{folder}: lacks {', '.join(missing)}. Add what is missing, gzipped or not, or give "
            "an empty folder to download all four files into."
        )
    url = (os.environ.get(edition.variable) or edition.url).rstrip("/")
    try:
        with scratch_folder(folder) as scratch:
            for file, expected in zip(FILES, edition.md5, strict=True):
                download(f"{url}/{file}.gz", target := scratch / f"{file}.gz")
                verify(target, "md5", expected)
            for target in list(scratch.iterdir()):
                target.replace(folder / target.name)
    except SessionError as error:
        raise DataError(
            f"{edition.title} is not in {folder}, and fetching it failed. {error} Put "
            f"{FILES[0]}.gz and its three companions there, or name a mirror in {edition.variable}."
        ) from error


def _stored(folder: Path, name: str) -> Path | None:
    """Some unpackers write a dot before "idx"."""
    spellings = (name, name.replace("-idx", ".idx"))
    paths = (folder / f"{spelling}{suffix}" for spelling in spellings for suffix in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)
