import struct

import numpy as np
import pytest

from session.errors import FormatError
from session.formats import params
from session.formats.container import read_file, write_file

READABLE = ["dtypes", "module", "v1", "legacy", "v3", "fei", "unnamed", "empty", "gpu_context"]


def one_array(record, name=b"w"):
    return struct.pack("<QQQ", 0x112, 0, 1) + record + struct.pack("<QQ", 1, len(name)) + name


def v2(*shape, flag=0):
    return struct.pack(f"<Iii{len(shape)}qiii", 0xF993FAC9, 0, len(shape), *shape, 1, 0, flag)


@pytest.mark.parametrize("name", [*READABLE, "bfloat16"])
def test_files_of_every_era_give_what_mxnet_reads(mxnet_fixtures, name):
    recorded = np.load(mxnet_fixtures / "params" / "expected.npz")
    expected = {key.split("|")[1]: recorded[key] for key in recorded if key.startswith(f"{name}|")}
    stored = read_file(mxnet_fixtures / "params" / f"{name}.params")
    assert stored.metadata is None
    assert stored.arrays.keys() == expected.keys()
    for key, array in stored.arrays.items():
        np.testing.assert_array_equal(array, expected[key], strict=True)
        assert array.flags.aligned and array.flags.writeable


@pytest.mark.parametrize("name", ["dtypes", "module", "fei", "empty"])
def test_writing_gives_the_bytes_that_mxnet_wrote(mxnet_fixtures, tmp_path, name):
    original = mxnet_fixtures / "params" / f"{name}.params"
    write_file(tmp_path / "copy.params", read_file(original).arrays, None)
    assert (tmp_path / "copy.params").read_bytes() == original.read_bytes()


def test_an_unnamed_list_has_the_bytes_that_mxnet_wrote(mxnet_fixtures):
    original = mxnet_fixtures / "params" / "unnamed.params"
    pieces = params.encode_list(list(read_file(original).arrays.values()))
    assert params.encode_header() + b"".join(pieces) == original.read_bytes()


def test_mxnets_own_oldest_file_is_read(external):
    folder = external("public") / "legacy"
    arrays, expected = (
        read_file(folder / "legacy_ndarray.v0").arrays,
        np.load(folder / "expected.npz"),
    )
    assert len(arrays) == 6
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, expected[f"output{name}"])


def test_any_memory_layout_is_written_in_c_order(tmp_path):
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    arrays = {"t": matrix.T, "big": matrix.astype(">f4"), "größe": np.float32(2), "no": matrix[:0]}
    write_file(tmp_path / "w.params", arrays)
    read = read_file(tmp_path / "w.params").arrays
    assert read["t"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert read["big"].tolist() == matrix.tolist()
    assert read["größe"].tolist() == [2]
    assert read["no"].shape == (0, 3)


def test_a_type_that_mxnet_lacks_is_not_written(tmp_path):
    with pytest.raises(FormatError, match="w: a .params file cannot hold uint16"):
        write_file(tmp_path / "w.params", {"w": np.zeros(2, np.uint16)})
    assert not list(tmp_path.iterdir())


def test_a_record_that_stands_for_no_array_is_left_out(tmp_path):
    (tmp_path / "w.params").write_bytes(one_array(struct.pack("<Iii", 0xF993FAC9, 0, 0)))
    assert read_file(tmp_path / "w.params").arrays == {}


@pytest.mark.parametrize(("name", "kind"), [("csr", "CSR"), ("row_sparse", "row-sparse")])
def test_sparse_arrays_are_refused_by_name(mxnet_fixtures, name, kind):
    with pytest.raises(FormatError, match=rf"{name}.params: array 0 is sparse \({kind}\)"):
        read_file(mxnet_fixtures / "params" / f"{name}.params")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (struct.pack("<QQQ", 0x112, 0, 2**60), "a list of 1,152,921,504,606,846,976 arrays needs"),
        (one_array(v2(2**20, 2**20)), "array 0 needs 4,398,046,511,104 bytes"),
        (one_array(v2(-2, -2)), r"has the shape \(-2, -2\)"),
        (one_array(v2(0, 2**62, 2**62)), "array 0 has the shape"),
        (one_array(v2(1, flag=99)), "unknown type flag 99"),
        (one_array(struct.pack("<I", 1000)), "has 1,000 axes"),
        (one_array(v2(0), name=b"\xff"), "name 0 is not UTF-8"),
        (one_array(v2(0))[:-9] + struct.pack("<Q", 2**50), "name 0 needs"),
        (one_array(v2(0))[:-17] + struct.pack("<Q", 2), "1 arrays and 2 names"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_counts_and_sizes_are_checked_before_anything_is_allocated(tmp_path, content, message):
    (tmp_path / "bad.params").write_bytes(content)
    with pytest.raises(FormatError, match=f"bad.params: .*{message}"):
        read_file(tmp_path / "bad.params")


def test_two_arrays_cannot_share_a_name(tmp_path):
    path = tmp_path / "w.params"
    write_file(path, {"name_a": np.zeros(1), "name_b": np.ones(1)})
    path.write_bytes(path.read_bytes().replace(b"name_b", b"name_a"))
    with pytest.raises(FormatError, match="two arrays are called 'name_a'"):
        read_file(path)


def test_an_empty_array_with_a_vast_side_is_refused_as_damaged(tmp_path):
    bfloat16 = struct.pack("<Iii2qiii", 0xF993FAC9, 0, 2, 0, 1 << 61, 1, 0, 12)
    (tmp_path / "w.params").write_bytes(struct.pack("<QQQ", 0x112, 0, 1) + bfloat16 + bytes(8))
    with pytest.raises(FormatError, match="w.params: is damaged: array 0 has the shape"):
        read_file(tmp_path / "w.params")
