import pytest

from rdbkit.protocol.signatures import SIGNATURES
from tests.support.servers import REDIS_7_4, REDIS_8_8, VALKEY_9_1, running

UNLISTED_CONTAINERS = (b"cluster",)
# These are of Redis 8.10 and 8.12 and of Valkey 9.2, which cannot be installed.
OF_LATER_RELEASES = {
    *("lmovem", "blmovem", "himport", "himport|set", "zmove", "bzmove", "zmovemember", "gcrasetvalue"),
    *("saddex", "sexpire", "sexpireat", "spexpire", "spexpireat", "spersist", "bitconvert", "bitroarop"),
    *(
        "bless",
        "bless|set",
        "bless|clear",
        "phset",
        "phmset",
        "phdel",
        "phdelprefix",
        "phpathdel",
        "phgetall",
    ),
}


def test_the_table_is_what_redis_says():
    with running(REDIS_7_4) as server:
        entries = server("COMMAND")
    entries += [sub for entry in entries if entry[0] not in UNLISTED_CONTAINERS for sub in entry[9]]
    for later in (REDIS_8_8, VALKEY_9_1):
        lacking = SIGNATURES.keys() - {entry[0].decode().lower() for entry in entries}
        with running(later) as server:
            entries += filter(None, server("COMMAND", "INFO", *lacking))
    assert {
        name.encode(): [
            each.arity,
            set(map(str.encode, each.flags)),
            each.key_range,
            set() if "module" in each.flags else set(map(str.encode, each.categories)),
        ]
        for name, each in SIGNATURES.items()
        if name not in OF_LATER_RELEASES and "." not in name
    } == {entry[0].lower(): [entry[1], set(entry[2]), tuple(entry[3:6]), set(entry[6])] for entry in entries}


def test_every_write_of_every_server_is_declared(release):
    with running(release) as server:
        entries = server("COMMAND")
    entries += [sub for entry in entries for each in entry[9:] for sub in each]
    assert {entry[0].decode().lower() for entry in entries if b"write" in entry[2]} <= SIGNATURES.keys()


@pytest.mark.parametrize(
    "command",
    [
        "MSET a 1 b 2",
        "MSETEX 2 a 1 b 2 PX 5",
        "VADD a VALUES 1 1 element",
        "BLPOP a b 0",
        "ZUNIONSTORE d 2 a b WEIGHTS 1 2",
        "BLMPOP 0 2 a b LEFT",
        "EVAL script 1 a argument",
        "XREADGROUP GROUP streams c COUNT 1 STREAMS a b 0 0",
        "SORT a BY store GET store STORE d",
        "SORT_RO a GET x",
        "GEORADIUS a 0 0 1 m STOREDIST d",
        "MIGRATE host 1 a 0 5",
        "MIGRATE host 1  0 5 AUTH keys KEYS a b",
    ],
)
def test_key_positions(command):
    argv = command.encode().split(b" ")
    with running(REDIS_8_8) as server:
        expected = server("COMMAND", "GETKEYS", *argv)
    assert [argv[at] for at in SIGNATURES[argv[0].decode().lower()].key_positions(argv)] == expected
