"""`loads_on` names exactly the servers that load the file."""

import pytest

from fixtures.generate import populate
from rdbkit.errors import BadArgument
from rdbkit.rdb.targets import find_target
from tests.support.handmade import function, key, listpack, module_aux, rdb, stream, text_key
from tests.support.reading import summary
from tests.support.servers import RELEASES, loads, running

LIBRARY = b"#!lua name=lib\nredis.register_function('f', function() end)"


def assert_agrees_with_every_server(dump):
    claimed = summary(dump)["loads_on"]
    assert {str(release): release.target in claimed for release in RELEASES} == {
        str(release): loads(release, dump) for release in RELEASES
    }


def test_fixture(release):
    assert_agrees_with_every_server(release.fixture.read_bytes())


def test_ordinary_dump(release):
    with running(release) as server:
        populate(server, disputed=False)
        assert_agrees_with_every_server(server.save())


@pytest.mark.parametrize(
    "record",
    [
        key(20, b"newer type than version", listpack(b"a")),
        function(LIBRARY),
        module_aux("elsewhere"),
        stream(claimed_length=2),
        b"\xf4\x01\x01\x00" + text_key(b"slot info"),
        bytes.fromhex("f3 01 09 42 10 00 02 05 00") + text_key(b"skippable metadata"),
        bytes.fromhex("f3 01 08 42 10 00 02 05 00") + text_key(b"required metadata"),
    ],
    ids=repr,
)
def test_what_the_version_does_not_tell(record):
    assert_agrees_with_every_server(rdb(record))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Redis 7.4.7", "redis-7.4"),
        ("redis-7", "redis-7.0"),
        ("redis:8.2", "redis-8.2"),
        ("valkey-8.1", "valkey-8"),
        ("VALKEY-9", "valkey-9.0"),
    ],
)
def test_target_names_as_people_type_them(typed, meant):
    assert find_target(typed).name == meant


@pytest.mark.parametrize("typed", ["redis-4.0", "redis-9.0", "valkey-9.3", "7.4", ""])
def test_unknown_target(typed):
    with pytest.raises(BadArgument, match="choose from redis-5"):
        find_target(typed)
