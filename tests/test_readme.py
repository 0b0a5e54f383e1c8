import re
from pathlib import Path

from session import Session
from session.weights.stored import read_weights

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text()


def test_the_example_trains_and_saves(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(example, {})
    assert "train_acc" in capsys.readouterr().out
    assert Session.load("resnet20.params").get_params()["output.weight"].shape == (10, 64)


def test_every_page_is_listed_and_every_link_leads_somewhere():
    pages = sorted((ROOT / "docs").glob("*.md"))
    assert [page.name for page in pages if f"(docs/{page.name})" not in README] == []
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_commands_use_nothing_that_powershell_or_cmd_reads_otherwise():
    lines = "".join(re.findall(r"```sh\n(.*?)```", README, re.DOTALL)).splitlines()
    for line in (line for line in lines if not line.startswith("make ")):
        assert re.fullmatch(r"""(python|fei)( [\w./-]+| "[^"$`%!\\]+")+""", line), line


def test_the_line_that_stands_in_for_make_writes_the_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("zoo").symlink_to(ROOT / "zoo")
    exec(re.search(r'python -c "(.*)"', README)[1], {})
    assert "output.weight" in read_weights("weights.params").arrays
