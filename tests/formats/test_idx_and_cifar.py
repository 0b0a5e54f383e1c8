import gzip
import struct

import numpy as np
import pytest

from session.errors import FormatError
from session.formats.cifar import CIFAR10, CIFAR100, read_cifar, read_class_names
from session.formats.idx import read_idx

HUGE = struct.pack(">4I", 0x803, 2**32 - 1, 2**16, 2**16)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("role", "axes"), [("images", 3), ("labels", 1)])
def test_idx_files_give_what_mxnet_reads(mxnet_fixtures, tmp_path, pack, role, axes):
    folder = mxnet_fixtures / "records"
    (tmp_path / "file").write_bytes(pack((folder / f"tiny-{role}-idx{axes}-ubyte").read_bytes()))
    expected = np.load(folder / "expected.npz")[f"mnist|{role}"]
    np.testing.assert_array_equal(read_idx(tmp_path / "file"), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HUGE, "is cut short"),
        (gzip.compress(HUGE), "is cut short"),
        (gzip.compress(struct.pack(">2I", 0x801, 9) + bytes(8)), "needs 9 bytes, and 8 are left"),
        (gzip.compress(struct.pack(">2I", 0x801, 1) + b"a")[:-8] + bytes(8), "CRC check failed"),
        (b"<html>", "is not an idx file"),
    ],
    ids=["huge", "huge-gzip", "short-gzip", "checksum", "html"],
)
def test_a_bad_idx_file_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(FormatError, match=f"bad: .*{message}"):
        read_idx(tmp_path / "bad")


@pytest.mark.parametrize(("edition", "head", "label"), [(CIFAR10, [7], 7), (CIFAR100, [3, 99], 99)])
def test_cifar_records_are_a_label_then_three_planes(tmp_path, edition, head, label):
    red = bytes([1, 2]) + bytes(1022)
    (tmp_path / "a.bin").write_bytes(bytes(head) + red + b"\x05" * 1024 + b"\x09" * 1024)
    images, labels = read_cifar([tmp_path / "a.bin"] * 2, edition)
    assert labels.tolist() == [label, label]
    assert images[1, :, 0, :2].tolist() == [[1, 2], [5, 5], [9, 9]]


@pytest.mark.parametrize(
    ("content", "message"),
    [(bytes(3000), "3,000 bytes are no whole number"), (b"\x0a" * 3073, "has the label 10")],
    ids=["short", "label"],
)
def test_a_bad_cifar_file_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "bad.bin").write_bytes(content)
    with pytest.raises(FormatError, match=f"bad.bin: .*{message}"):
        read_cifar([tmp_path / "bad.bin"], CIFAR10)


def test_a_list_of_cifar_classes_must_be_complete(tmp_path):
    (tmp_path / "batches.meta.txt").write_text("cat\ndog\n")
    with pytest.raises(FormatError, match="has 2 different names, and CIFAR-10 has 10"):
        read_class_names(tmp_path, CIFAR10)
