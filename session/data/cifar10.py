"""Finding CIFAR-10 on the disk, or downloading it from its publisher."""

import os
from pathlib import Path

from session.data.fetch import download, publish, scratch_folder, verify
from session.errors import DataError, SessionError
from session.formats.archive import unpack

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
URL_VARIABLE = "FEI_CIFAR10_URL"
# The files are checked rather than the archive, because mirrors pack them differently.
SHA1 = {
    "data_batch_1.bin": "aadd24acce27caa71bf4b10992e9e7b2d74c2540",
    "data_batch_2.bin": "c0ba65cce70568cd57b4e03e9ac8d2a5367c1795",
    "data_batch_3.bin": "1dd00a74ab1d17a6e7d73e185b69dbf31242f295",
    "data_batch_4.bin": "aab85764eb3584312d3c7f65fd2fd016e36a258e",
    "data_batch_5.bin": "26e2849e66a845b7f1e4614ae70f4889ae604628",
    "test_batch.bin": "67eb016db431130d61cd03c7ad570b013799c88c",
}
_FOLDER = "cifar-10-batches-bin"
_ARCHIVE = "cifar-10-binary.tar.gz"
_FIRST_FILE = "data_batch_1.bin"


def find_source(folder: str | os.PathLike[str]) -> Path | None:
    """CIFAR-10 in `folder`, as records, binary files or their archive, if it is there."""
    folder = Path(folder)
    for marker, source in (
        ("cifar10_train.rec", "cifar10_train.rec"),
        (f"{_FOLDER}/{_FIRST_FILE}", _FOLDER),
        (_FIRST_FILE, "."),
        (_ARCHIVE, _ARCHIVE),
    ):
        if (folder / marker).is_file():
            return folder / source
    return None


def default_source(folder: str | os.PathLike[str]) -> Path:
    """What `find_source` finds. Failing that, the set is downloaded into `folder` and checked."""
    if found := find_source(folder):
        return found
    target = Path(folder) / _FOLDER
    try:
        with scratch_folder(target.parent) as scratch:
            download(os.environ.get(URL_VARIABLE) or URL, scratch / _ARCHIVE)
            unpack(scratch / _ARCHIVE, top := scratch / "files")
            files = top / _FOLDER if (top / _FOLDER).is_dir() else top
            for name, expected in SHA1.items():
                if not (files / name).is_file():
                    raise DataError(f"The download has no {name}.")
                verify(files / name, "sha1", expected)
            publish(files, target)
        if find_source(folder) is None:
            raise DataError(f"{target} is in the way of the download. Delete it.")
    except SessionError as error:
        raise DataError(
            f"CIFAR-10 is not in {folder}, and fetching it failed. {error} Use `--data sample` "
            f"for the built-in subset, or put {_ARCHIVE} in {folder}."
        ) from error
    return target
