"""The files under fixtures/torch are PyTorch's own; make_torch_files.py says what each holds."""

import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from session import Config, Session, layers
from session.errors import FormatError
from session.formats import pytorch
from session.formats.container import read_file

FILES = Path(__file__).parents[1] / "fixtures" / "torch"
EXPECTED = dict(np.load(FILES / "expected.npz"))


def read(name):
    return read_file(FILES / f"{name}.pth").arrays


def members_of(name):
    with zipfile.ZipFile(FILES / f"{name}.pth") as archive:
        return {member.partition("/")[2]: archive.read(member) for member in archive.namelist()}


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(f"archive/{name}", content)
    return path


def assert_expected(arrays):
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, EXPECTED[name], name, strict=True)


@pytest.mark.parametrize("layout", ["kinds", "kinds-legacy"])
@pytest.mark.parametrize("protocol", range(2, 6))
def test_every_kind_of_tensor_has_pytorchs_values(layout, protocol):
    arrays = read(f"{layout}-{protocol}")
    assert list(arrays) == list(EXPECTED)
    assert_expected(arrays)
    assert all(a.flags.c_contiguous and a.flags.writeable for a in arrays.values())
    assert not np.shares_memory(arrays["grid"], arrays["tied"])


@pytest.mark.parametrize("name", ["cuda", "cuda-legacy", "big_endian"])
def test_files_from_other_machines_are_read(name):
    assert list(read(name)) == ["grid", "bfloat16", "int64"]
    assert_expected(read(name))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("checkpoint", "read from ['state_dict'], not from ['state_dict_ema']."),
        ("checkpoint-5", "read from ['trained'], not from ['criterion']."),
        ("checkpoint-legacy", ""),
        ("pair", ""),
        ("python2", ""),
    ],
)
def test_the_weights_are_found_in_a_checkpoint(name, said, caplog):
    arrays = read(name)
    assert list(arrays) == ["module.fc.weight", "module.fc.bias"]
    assert all((array == 1).all() for array in arrays.values())
    assert said in caplog.text if said else not caplog.text


def test_an_average_is_taken_if_there_is_nothing_else():
    assert read("average")["fc.weight"].tolist() == [[2, 2]] * 3


def test_a_session_loads_a_checkpoint_by_name():
    net = layers.dense(layers.variable("x"), 3, name="fc")
    session = Session(net, Config(data={"x": (1, 2)}, backend="reference"))
    assert session.load_state(FILES / "checkpoint.pth").prefix == "module."
    assert session.forward_only({"x": np.array([[2.0, 3.0]])})[0].tolist() == [[6, 6, 6]]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("whole", r"whole pickled model.*model.state_dict\(\)"),
        ("whole-legacy", "whole pickled model"),
        ("script", r"TorchScript.*torch.jit.load\(FILE\).state_dict"),
        ("sparse", "'w' is sparse.*to_dense"),
        ("quantized", "'w' is sparse, quantized.*dequantize"),
        ("quantized-legacy", "_packed_params' is sparse, quantized"),
        ("float8", "'float8_e5m2', which is not read"),
        ("lone", "no dictionary of weights"),
        ("optimizer", "no dictionary of weights"),
        ("vast", "takes 4,000,000,000,000 bytes.*may take 268,435,456"),
        ("repeated", "takes 300,000,000 bytes"),
    ],
)
def test_what_is_not_read_is_named(name, message):
    with pytest.raises(FormatError, match=f"{name}.pth: .*{message}"):
        read(name)


@pytest.mark.parametrize("legacy", [False, True])
def test_nothing_that_a_file_names_is_imported_or_called(tmp_path, monkeypatch, legacy):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    module = f"bait_{legacy}"
    Path(f"{module}.py").write_text("open('imported', 'w').close()\nrun = dict")
    calls = f"c{module}\nrun\n)R0".encode() + b"cos\nmkdir\nX\x06\0\0\0called\x85R0"
    path = tmp_path / "w.pth"
    if legacy:
        start = b"\x80\x02ccollections"
        path.write_bytes((FILES / "kinds-legacy-2.pth").read_bytes().replace(start, calls + start))
    else:
        members = members_of("kinds-2")
        write_zip(path, members | {"data.pkl": calls + members["data.pkl"]})

    assert calls in path.read_bytes() and list(read_file(path).arrays) == list(EXPECTED)
    assert module not in sys.modules
    assert not Path("imported").exists() and not Path("called").exists()
    pickle.loads(calls + b"N.")  # The bait is live.
    assert Path("imported").exists() and Path("called").exists()


@pytest.mark.parametrize("name", ["cuda", "cuda-legacy"])
def test_a_file_cut_short_is_refused(tmp_path, name):
    whole = (FILES / f"{name}.pth").read_bytes()
    for length in range(64, len(whole), 7):
        (tmp_path / "w.pth").write_bytes(whole[:length])
        with pytest.raises(FormatError, match="w.pth: is cut short"):
            read_file(tmp_path / "w.pth")


def test_a_tensor_cannot_reach_beyond_its_storage(tmp_path):
    members = members_of("cuda")
    with pytest.raises(FormatError, match=r"shape \(4, 6\) reaches beyond its storage"):
        read_file(write_zip(tmp_path / "w.pth", members | {"data/0": members["data/0"][:-1]}))
    del members["data/0"]
    with pytest.raises(FormatError, match="'data/0' is missing"):
        read_file(write_zip(tmp_path / "w.pth", members))


def test_a_compressed_file_is_read_within_a_limit(tmp_path, monkeypatch):
    members = members_of("cuda")
    members["data/0"] += bytes(1 << 20)
    path = write_zip(tmp_path / "w.pth", members, zipfile.ZIP_DEFLATED)
    assert_expected(read_file(path).arrays)
    monkeypatch.setattr(pytorch, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    with pytest.raises(FormatError, match="unpacked, it takes 1,04"):
        read_file(path)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("MAX_TENSORS", "more than 2 tensors"),
        ("MAX_PICKLE_BYTES", "more than 2 bytes"),
        ("records.MAX_OPCODES", "more than 2 opcodes"),
        ("records.MAX_KEY_LENGTH", "more than 2 characters"),
    ],
)
def test_counts_are_limited(monkeypatch, limit, message):
    monkeypatch.setattr(f"session.formats.pytorch.{limit}", 2)
    with pytest.raises(FormatError, match=message):
        read("cuda")


@pytest.mark.parametrize(
    "opcodes",
    [
        pytest.param(b"})" + b"\x85" * 20_000 + b"Ns", id="a deep key"),
        pytest.param(b"})" + b"q\0h\0\x86" * 100 + b"Ns", id="a key of 2**100 parts"),
        pytest.param(b"](" + b"](" * 20_000 + b"e" * 20_001, id="deep lists"),
        pytest.param(b"]q\0(" + b"h\0" * 100 + b"e", id="a list that holds itself"),
    ],
)
def test_nesting_neither_hangs_nor_overflows(tmp_path, opcodes):
    with pytest.raises(FormatError, match="no dictionary of weights"):
        read_file(write_zip(tmp_path / "w.pth", {"data.pkl": opcodes + b"."}))
