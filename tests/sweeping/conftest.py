import pytest

from stylegan_fast.sweeping import running
from tests.sweeping.support import write_run


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "run")


@pytest.fixture
def out(tmp_path, monkeypatch):
    """A folder for results alone: drawing takes longer than these sweeps."""
    monkeypatch.setattr(running, "_publish", lambda *_: None)
    return tmp_path / "out"
