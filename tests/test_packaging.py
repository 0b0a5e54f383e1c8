"""The project as pip installs it, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from experiments.cli.console import COMMANDS

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", folder, ROOT],
        check=True,
    )
    return folder


@pytest.fixture
def fei(site, tmp_path):
    """Runs the command in a folder whose own packages have the names of ours."""
    for name in ("experiments", "zoo", "session"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('the wrong package')")

    def run(*words):
        variables = os.environ | {"PYTHONPATH": str(site)}
        command = [site / "bin" / "fei", *words]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


def test_every_file_of_the_packages_is_installed(site):
    def files(root):
        found = (p for name in ("session", "zoo", "experiments") for p in (root / name).rglob("*"))
        return {p.relative_to(root) for p in found if p.is_file() and p.suffix != ".pyc"}

    assert files(site) == files(ROOT)
    assert Path("session/py.typed") in files(site)


@pytest.mark.slow
def test_the_main_job_runs(fei, tmp_path):
    short = "-m resnext --data sample --limit 10"
    saving = "--epochs 0 -p zoo:resnext164 --save weights.params"
    for flags in (saving, "--epochs 1 -p weights.params --out run"):
        ran = fei("cifar10", *short.split(), *flags.split())
        assert ran.returncode == 0, ran.stderr
    assert (tmp_path / "run" / "last.params").exists()


def test_every_command_is_offered():
    modules = (ROOT / "experiments").glob("**/*.py")
    runnable = [path for path in modules if "raise SystemExit(main())" in path.read_text()]
    names = {path.parent.name if path.stem == "__main__" else path.stem for path in runnable}
    assert names == set(COMMANDS)


def test_help_and_errors_speak_of_fei(fei):
    assert "benchmark" in fei().stdout
    helped = fei("predict", "--help").stdout
    assert "usage: fei predict" in helped
    assert "python -m" not in helped
    mistaken = fei("train")
    assert (mistaken.returncode, "invalid choice: 'train'" in mistaken.stderr) == (2, True)
