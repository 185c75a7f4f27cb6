import pytest

from tests.support.backups import key_pair
from tests.support.live import serving
from tests.support.servers import REDIS_7_4


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
def server():
    with serving(REDIS_7_4) as server:
        yield server


@pytest.fixture
def keys(tmp_path):
    return key_pair(tmp_path / "key.txt")
