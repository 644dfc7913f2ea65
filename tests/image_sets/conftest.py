import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("STYLEGAN_FAST_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder
