import pytest

from tests.support.backups import key_pair


@pytest.fixture
def keys(tmp_path):
    return key_pair(tmp_path / "key.txt")
