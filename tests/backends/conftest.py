import pytest


@pytest.fixture(autouse=True)
def threads_however_brief(monkeypatch):
    """The programs here are small, and would otherwise never meet a second thread."""
    monkeypatch.setattr("session.backends.cpu.backend._BRIEF_WORK", 0)
