import pytest

from tests.support.backups import key_pair


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backups"


@pytest.fixture
def keys(tmp_path):
    return key_pair(tmp_path / "key.txt")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path / "cache"))
    return tmp_path / "cache"
