"""Short files, which say too little for a guess by likeness to prose."""

import pytest

from session.errors import FormatError
from session.formats.text import read_text


@pytest.mark.parametrize("text", ["0\t0", "é\né\n", "Åsa\n", "1.jpg,café"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_a_short_file_reads_as_it_was_written(tmp_path, caplog, text, encoding):
    (path := tmp_path / "list.csv").write_bytes(text.encode(encoding))
    assert read_text(path) == text
    assert ("Windows-1252" in caplog.text) == (encoding == "cp1252" and not text.isascii())


def test_a_file_that_belies_its_mark_is_refused(tmp_path):
    (path := tmp_path / "list.csv").write_bytes("a,".encode("utf-8-sig") + "é".encode("cp1252"))
    with pytest.raises(FormatError, match="unknown encoding"):
        read_text(path)
