import struct
import zlib

import numpy as np
import pytest

from session.errors import FormatError
from session.formats.recordio import (
    MAGIC,
    ImageRecord,
    iter_records,
    read_index,
    read_record,
    write_records,
)

NAMES = ["png", "jpeg", "grey", "array_labels", "mixed_sizes", "multipart"]


def image_records(path):
    return [ImageRecord.unpack(payload, str(path)) for _, payload in iter_records(path)]


@pytest.mark.parametrize("name", NAMES)
def test_records_have_mxnets_labels_ids_and_offsets(mxnet_fixtures, name):
    path = mxnet_fixtures / "records" / f"{name}.rec"
    expected = np.load(path.with_name("expected.npz"))
    records = image_records(path)
    np.testing.assert_array_equal([record.label for record in records], expected[f"{name}|labels"])
    assert [[record.id, record.id2] for record in records] == expected[f"{name}|ids"].tolist()
    offsets = read_index(path.with_suffix(".idx")).values()
    assert [(offset, read_record(path, offset)) for offset in offsets] == list(iter_records(path))


@pytest.mark.parametrize("name", NAMES)
def test_writing_gives_the_bytes_that_mxnet_wrote(mxnet_fixtures, tmp_path, name):
    original = mxnet_fixtures / "records" / f"{name}.rec"
    keys = list(read_index(original.with_suffix(".idx")))
    write_records(tmp_path / "copy.rec", (r.pack() for r in image_records(original)), keys)
    for suffix in (".rec", ".idx"):
        assert (tmp_path / f"copy{suffix}").read_bytes() == original.with_suffix(
            suffix
        ).read_bytes()


@pytest.mark.parametrize("name", ["rec-characters", "rec-detection"])
def test_public_records_are_read_as_mxnet_reads_them(external, name):
    path = external("public") / name / "val.rec"
    expected = np.load(path.with_name("expected.npz"))
    records = image_records(path)
    assert [offset for offset, _ in iter_records(path)] == expected["offset"].tolist()
    assert [record.id for record in records] == expected["id"].tolist()
    assert [zlib.crc32(record.image) for record in records] == expected["image_crc32"].tolist()


def test_payloads_that_hold_the_magic_survive(tmp_path):
    payloads = [b"", MAGIC, MAGIC * 3, b"x" + MAGIC, b"abcd" + MAGIC + b"e", MAGIC[:3]]
    write_records(tmp_path / "a.rec", payloads)
    assert [payload for _, payload in iter_records(tmp_path / "a.rec")] == payloads


def test_keys_must_match_the_records(tmp_path):
    with pytest.raises(FormatError, match="2 records need as many different keys, and 1 were"):
        write_records(tmp_path / "a.rec", [b"a", b"b"], [7, 7])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"not a record", "is not a RecordIO file: no record starts at byte 0"),
        (MAGIC + struct.pack("<I", 2**29 - 1), "is cut short in the record at byte 0"),
        (MAGIC[:2], "is cut short in the record at byte 0"),
        (MAGIC + struct.pack("<I", 1 << 29), "is cut short in the record at byte 8"),
        (MAGIC + struct.pack("<I", 3 << 29), "the part at byte 0 is out of order"),
        (MAGIC + struct.pack("<II", 4, 2**31), "is not an image record"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_with_the_place(tmp_path, content, message):
    (tmp_path / "bad.rec").write_bytes(content)
    with pytest.raises(FormatError, match=f"bad.rec: .*{message}"):
        image_records(tmp_path / "bad.rec")


@pytest.mark.parametrize(
    "content",
    [
        b"10\t0\r\n11\t824\r\n\r\n",
        b"key;offset\n10;0\n11;824",
        b"10  0 \n11  824\n",
        "10\t0\n11\t824\n".encode("utf-16"),
    ],
)
def test_an_index_is_read_however_it_was_saved(tmp_path, content):
    (tmp_path / "a.idx").write_bytes(content)
    assert read_index(tmp_path / "a.idx") == {10: 0, 11: 824}


@pytest.mark.parametrize("line", ["11", "11\t-4", "10\t824", "11\tx", "11\t1,648", "11\t1.000"])
def test_a_bad_index_line_is_named(tmp_path, line):
    (tmp_path / "a.idx").write_text(f"10\t0\n{line}\n")
    with pytest.raises(FormatError, match="a.idx, line 2: expected a new key and a byte offset"):
        read_index(tmp_path / "a.idx")
