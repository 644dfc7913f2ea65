import pytest

from stylegan_fast.checkpoints import sources


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and no official address that a test could reach by mistake."""
    monkeypatch.setenv("STYLEGAN_FAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, model in sources.OFFICIAL.items():
        monkeypatch.setitem(sources.OFFICIAL, name, model._replace(url="unreachable:"))
    return tmp_path / "cache"
