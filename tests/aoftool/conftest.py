import pytest


@pytest.fixture
def log(saved):
    return lambda content: saved(content, "log.aof")


@pytest.fixture
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out") / "out.rdb"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"
