"""A redis.conf means here what it means to Redis."""

import pytest

from rdbkit.errors import Unsupported
from server.config.settings import read_settings
from tests.support.servers import running


@pytest.fixture
def read(saved):
    return lambda text, *flags: read_settings([str(saved(text.encode(), "redis.conf")), *flags])


def test_the_default_user_as_a_real_server_writes_it(release, read):
    with running(release) as server:
        (without_password,) = server("ACL", "LIST")
        server("CONFIG", "SET", "requirepass", "secret")
        (with_password,) = server("ACL", "LIST")
    assert read(without_password.decode())["requirepass"] == ""
    assert read(with_password.decode(), "--requirepass", "secret")["requirepass"] == "secret"
    for line, password in [(without_password, "secret"), (with_password, ""), (with_password, "other")]:
        with pytest.raises(Unsupported, match="line 1: user"):
            read(line.decode(), "--requirepass", password)


@pytest.mark.parametrize(
    "rules",
    [
        "alice on nopass ~* &* +@all",
        "default off nopass ~* &* +@all",
        "default on nopass ~* &* +@all -flushall",
        "default on nopass ~app:* &* +@all",
        "default on ~* &* +@all",
        "default",
    ],
)
def test_any_other_user_is_refused(read, rules):
    with pytest.raises(Unsupported, match="line 1: user"):
        read(f"user {rules}")


@pytest.mark.parametrize("name", ["more.inc", "*.inc"])
def test_a_relative_include_starts_from_dir(read, saved, tmp_path, name):
    saved(b"timeout 7\n", "more.inc")
    assert read(f"dir {tmp_path}\ninclude {name}\n")["timeout"] == "7"
