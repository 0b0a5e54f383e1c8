from session.formats.container import write_file
from tests.manual import run_examples


def test_the_examples_of_the_data_page_run():
    names = run_examples("data.md")
    assert (names["image"].shape, len(names["held_out"])) == ((1, 28, 28), 20)


def test_the_formats_page_reads_a_trailer(tmp_path):
    write_file(tmp_path / "w.params", {}, {"step": 3})
    assert run_examples("formats.md")["read_trailer"](tmp_path / "w.params") == {"step": 3}
