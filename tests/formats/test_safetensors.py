import json
import struct

import numpy as np
import pytest
from safetensors import safe_open

from session.errors import FormatError
from session.formats.container import read_file
from session.formats.safetensors import read_safetensors, write_safetensors


def one_tensor(dtype, shape, content):
    entry = {"dtype": dtype, "shape": shape, "data_offsets": [0, len(content)]}
    header = json.dumps({"w": entry}).encode()
    return struct.pack("<Q", len(header)) + header + content


@pytest.mark.parametrize(
    ("dtype", "content"),
    [("F32", "0000803f 000020c0"), ("F16", "003c 00c1"), ("BF16", "803f 20c0")],
)
def test_each_float_type_gives_its_values(tmp_path, dtype, content):
    path = tmp_path / "any-name"
    path.write_bytes(one_tensor(dtype, [2, 1], bytes.fromhex(content)))
    assert read_safetensors(path)["w"].tolist() == [[1], [-2.5]]
    assert read_file(path).arrays["w"].tolist() == [[1], [-2.5]]


def test_tensors_are_found_in_any_order_and_at_odd_offsets(tmp_path):
    entries = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "F32", "shape": [], "data_offsets": [1, 5]},
        "none": {"dtype": "F32", "shape": [0, 3], "data_offsets": [5, 5]},
        "z": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
    }
    header, path = json.dumps(entries).encode(), tmp_path / "odd.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + bytes.fromhex("07 000020c0"))
    arrays = read_safetensors(path)
    assert {name: x.tolist() for name, x in arrays.items()} == {"a": -2.5, "none": [], "z": [7]}


def test_the_library_reads_what_is_written(tmp_path):
    path = tmp_path / "model.safetensors"
    arrays = {"turned": np.arange(6, dtype=np.float32).reshape(2, 3).T, "count": np.array(7)}
    write_safetensors(path, arrays, {"format": "pt"})
    with safe_open(path, "np") as file:
        assert file.metadata() == {"format": "pt"}
        for name, array in arrays.items():
            np.testing.assert_array_equal(file.get_tensor(name), array, strict=True)
            np.testing.assert_array_equal(read_safetensors(path)[name], array, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (one_tensor("F32", [1], bytes(4))[:-1], "is cut short"),
        (one_tensor("F32", [2**40], bytes(4)), "is cut short"),
        (struct.pack("<Q", 2**62) + b"{}", "is cut short"),
        (one_tensor("F8_E4M3", [1], bytes(1)), "w has the type F8_E4M3"),
        (struct.pack("<Q", 22) + b'{"w":["U8",[1],[0,1]]}' + bytes(1), "is cut short, or is not"),
    ],
    ids=["short", "shape", "header", "type", "list"],
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "bad.safetensors").write_bytes(content)
    with pytest.raises(FormatError, match=f"bad.safetensors: {message}"):
        read_safetensors(tmp_path / "bad.safetensors")
