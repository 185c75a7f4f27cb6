import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.servers import RELEASES, ROOT

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell makes its background jobs ignore SIGINT, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A cloud client without an endpoint and keys would ask a metadata address for them. Nothing listens here.
_NOWHERE = "http://127.0.0.1:1"
os.environ.update(
    AWS_ENDPOINT_URL=_NOWHERE,
    AWS_ACCESS_KEY_ID="none",
    AWS_SECRET_ACCESS_KEY="none",
    AWS_EC2_METADATA_DISABLED="true",
    GOOGLE_BASE_URL=_NOWHERE,
    GOOGLE_SKIP_SIGNATURE="true",
    AZURE_STORAGE_CONNECTION_STRING=f"AccountName=none;AccountKey=bm9uZQ==;BlobEndpoint={_NOWHERE}",
)

SAMPLES = sorted((ROOT.parent / "shared" / "samples").glob("*.rdb"))
NO_SAMPLES = pytest.param(None, marks=pytest.mark.skip("the public sample dumps are not beside the project"))


@pytest.fixture(params=RELEASES, ids=str)
def release(request):
    return request.param


@pytest.fixture(params=SAMPLES or [NO_SAMPLES], ids=lambda path: path and path.stem)
def sample(request):
    """Returns a dump of RDB version 2 to 9, from the tests of redis-rdb-tools."""
    return request.param


@pytest.fixture(scope="session")
def s3():
    from tests.support.buckets import s3_server

    with s3_server() as server:
        yield server


@pytest.fixture
def bucket(s3):
    return s3.another()


@pytest.fixture
def saved(tmp_path):
    def save(data, name="dump.rdb"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


def pytest_collection_finish():
    """The collected tests live to the end, and searching them for garbage again and again is slow."""
    gc.freeze()
    gc.set_threshold(20_000)
