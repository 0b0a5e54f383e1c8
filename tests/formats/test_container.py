import io
import pickle
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest

from session.errors import FormatError
from session.formats.container import read_file, write_file

ARRAYS = {"arg:w": np.array([[1, 2]], np.float32)}
# What MXNet writes for ARRAYS, after the magic and the reserved word.
MXNET_LIST = bytes.fromhex(
    "0100000000000000 c9fa93f9 00000000 02000000 0100000000000000 0200000000000000"
    "01000000 00000000 00000000 0000803f 00000040 0100000000000000 0500000000000000 6172673a77"
)


def as_documented(text, version=2):
    body = MXNET_LIST + b"FEISESSN" + struct.pack("<IQ", version, len(text)) + text
    content = struct.pack("<QQ", 0x112, 16 + len(body) + 4) + body
    return content + struct.pack("<I", zlib.crc32(content))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "w.params"


def test_the_layout_is_the_documented_one(path):
    write_file(path, ARRAYS, {"step": 3})
    assert path.read_bytes() == as_documented(b'{"step":3}')


def test_metadata_survives(path):
    metadata = {"classes": ["Käfer", "猫", "\udcff"], "best": float("-inf"), "deep": {"a": [None]}}
    write_file(path, ARRAYS, metadata)
    assert read_file(path).metadata == metadata
    write_file(path, ARRAYS, {})
    assert read_file(path).metadata == {}


def test_a_file_cut_anywhere_is_refused_by_name(path):
    whole = as_documented(b"{}")
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(FormatError, match=r"w.params: .*cut short"):
            read_file(path)


def test_any_changed_byte_is_refused_by_name(path):
    whole = as_documented(b'{"a":1}')
    for position in range(len(whole)):
        changed = bytearray(whole)
        changed[position] ^= 0x10
        path.write_bytes(changed)
        with pytest.raises(FormatError, match="w.params"):
            read_file(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (as_documented(b"{}") + b"\0", "has 120 bytes, and was written with 119"),
        (as_documented(b"{}").replace(b"\x80\x3f", b"\x80\x40"), "checksum does not match"),
        (as_documented(b"{}", version=3), "format version 3.*Upgrade fei-session"),
        (as_documented(b"[]"), "not a JSON object"),
        (as_documented(b"[" * 100_000), "not JSON"),
        (b"", "It is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (b'{"nodes": []}', "symbol file"),
        (tarfile.TarInfo("storages").tobuf(), "tar archive.*early PyTorch"),
        (pickle.dumps({"w": 1}), "pickle.*safetensors.torch.save_file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named_for_what_it_is(path, content, message):
    path.write_bytes(content)
    with pytest.raises(FormatError, match=f"w.params: .*{message}"):
        read_file(path)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(FormatError, match="absent.params: there is no such file"):
        read_file(tmp_path / "absent.params")
    with pytest.raises(FormatError, match="is a folder"):
        read_file(tmp_path)


def test_metadata_that_is_not_json_leaves_the_old_file(path):
    path.write_bytes(b"old")
    with pytest.raises(FormatError, match="is not JSON"):
        write_file(path, ARRAYS, {"f": print})
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_mxnet_2_archives_are_read(path, save):
    columns = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    with path.open("wb") as stream:
        save(stream, **{"0.weight": columns, "0.bias": np.float32(3)})
    arrays = read_file(path).arrays
    assert arrays["0.weight"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert arrays["0.bias"].tolist() == 3


def test_a_lone_numpy_array_is_read(path):
    with path.open("wb") as stream:
        np.save(stream, np.arange(3))
    assert read_file(path).arrays["0"].tolist() == [0, 1, 2]


def test_pickles_inside_archives_are_refused(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/weights.pkl", pickle.dumps({}))
    with pytest.raises(FormatError, match="is a Python pickle"):
        read_file(path)
    with path.open("wb") as stream:
        np.savez(stream, w=np.array([{}], object))
    with pytest.raises(FormatError, match="w.npy: holds values of type object"):
        read_file(path)


def test_an_archive_cannot_claim_more_than_it_holds(path):
    header = io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("w.npy", header.getvalue())
    with pytest.raises(FormatError, match="needs 4,398,046,511,104 bytes, and 0 are left"):
        read_file(path)
