"""Expiry, and how writes are logged."""

import pytest

from server.core import housekeeping
from tests.support.core import START_MS, Core
from tests.support.differential import unordered_pairs
from tests.support.servers import REDIS_8_8, running
from tests.support.wire import NULL, NULL_ARRAY, OK, Wire


def logged(core):
    return [b" ".join(argv).decode() for _, argv in core.log]


def test_a_key_lives_through_its_last_millisecond():
    core = Core()
    core("SET", "k", "v", "PX", 1500)
    assert (core("TTL", "k"), core("PTTL", "k")) == (2, 1500)
    core.wait(1500)
    assert core("GET", "k") == b"v"
    core.wait(1)
    assert (core("GET", "k"), core("DBSIZE")) == (NULL, 0)
    assert logged(core) == [f"SET k v PXAT {START_MS + 1500}", "DEL k"]


@pytest.mark.parametrize(
    "command", ["DEL k", "EXISTS k", "PERSIST k", "EXPIRE k 9", "MOVE k 1", "COPY k b", "KEYS *"]
)
def test_no_command_sees_an_expired_key(command):
    core = Core()
    core("PSETEX", "k", 1, "v")
    core.wait(2)
    assert core(*command.split()) in (0, [])
    assert logged(core)[1:] == ([] if command == "KEYS *" else ["DEL k"])


def test_writing_to_an_expired_key_starts_afresh():
    core = Core()
    core("MSET", "a", 5, "b", 5)
    core("PEXPIRE", "a", 1)
    core("PEXPIRE", "b", 1)
    core.wait(2)
    assert [core("INCR", "a"), core("SET", "b", 1, "KEEPTTL"), core("TTL", "a"), core("TTL", "b")] == [
        1,
        OK,
        -1,
        -1,
    ]
    assert logged(core)[3:] == ["DEL a", "INCR a", "DEL b", "SET b 1 KEEPTTL"]


def test_the_active_cycle_works_in_short_steps_through_every_database():
    core = Core()
    for db in (0, 7):
        core("SELECT", db)
        for number in range(500):
            core("SET", number, "v", "PX", 10 if number % 5 else 10**6)
    core("HSET", "h", "a", 1, "b", 2)
    core("HPEXPIRE", "h", 10, "FIELDS", 1, "a")
    core("RENAME", "h", "renamed")
    core.wait(11)
    sizes = [sum(len(db.keys) for db in core.engine.databases) for _ in housekeeping.steps(core.engine)]
    assert (sizes[0], sizes[-1]) == (1001 - 40, 201)
    assert "HDEL renamed a" in logged(core)
    assert not len(core.session.db.expiring_hashes)


def test_fields_expire_and_take_the_key_with_them():
    core = Core()
    core("HSET", "h", "a", 1, "b", 2)
    core("HPEXPIRE", "h", 10, "FIELDS", 1, "a")
    core("HEXPIRE", "h", 1, "FIELDS", 2, "b", "missing")
    core.wait(11)
    assert (core("HGETALL", "h"), core("HTTL", "h", "FIELDS", 2, "a", "b")) == ([b"b", b"2"], [-2, 1])
    core.wait(1000)
    assert (core("HINCRBY", "h", "b", 5), core("HTTL", "h", "FIELDS", 1, "b")) == (5, [-1])
    assert logged(core)[2:] == [
        f"HPEXPIREAT h {START_MS + 1000} FIELDS 1 b",
        "HDEL h a",
        "HDEL h b",
        "HINCRBY h b 5",
    ]


def test_nothing_expires_while_a_log_is_replayed():
    core = Core()
    core.engine.shared.expires = False
    for command in ("SET k 1 PXAT 5", "INCR k", "PEXPIREAT k 6", "PERSIST k", "HSET h f v"):
        core(*command.split())
    core("HPEXPIREAT", "h", 5, "FIELDS", 1, "f")
    core("HPERSIST", "h", "FIELDS", 1, "f")
    core.engine.shared.expires = True
    assert (core("GET", "k"), core("HGET", "h", "f")) == (b"2", b"v")


def test_a_watched_key_that_expires_fails_the_transaction():
    core = Core()
    core("PSETEX", "k", 5, "v")
    for expected in (NULL_ARRAY, []):  # The second time, the key is gone before the WATCH.
        core("WATCH", "k")
        core.wait(6)
        core("MULTI")
        assert core("EXEC") == expected


@pytest.mark.parametrize(
    ("command", "effects"),
    [
        ("EXPIRE s 10 NX", [f"PEXPIREAT s {START_MS + 10_000}"]),
        ("EXPIRE s -1", ["DEL s"]),
        ("SET s 2 XX GET EX 1", [f"SET s 2 PXAT {START_MS + 1000}"]),
        ("SET s 2 GET xx", ["SET s 2 xx"]),
        ("SET s 2 NX", []),
        ("GETSET s 2", ["SET s 2"]),
        ("GETDEL s", ["DEL s"]),
        ("GETEX s PERSIST", []),
        ("INCRBYFLOAT s 0.1", ["SET s 1.1 KEEPTTL"]),
        ("HINCRBYFLOAT h f 0.5", ["HSET h f 0.5"]),
        ("BLPOP none l 0", ["LPOP l"]),
        ("BLMPOP 0 1 l RIGHT COUNT 9", ["RPOP l 2"]),
        ("BLMOVE l m left right 0", ["LMOVE l m LEFT RIGHT"]),
        ("SPOP set", ["SREM set a"]),
        ("SPOP set 5", ["DEL set"]),
        ("SADD set a", []),
        ("LPUSH s x", []),
        ("FLUSHDB", ["FLUSHDB"]),
    ],
)
def test_effects(command, effects):
    core = Core()
    for setup in ("SET s 1", "RPUSH l a b", "SADD set a"):
        core(*setup.split())
    core(*command.split())
    assert logged(core)[3:] == effects


def test_a_transactions_effects_arrive_together():
    core, batches = Core(), []
    core.engine.journal = batches.append
    for command in ("MULTI", "SET a 1", "GET a", "SELECT 2", "GETSET b 2", "EXEC", "MULTI", "GET b", "EXEC"):
        core(*command.split())
    assert batches == [[(0, [b"SET", b"a", b"1"]), (2, [b"SET", b"b", b"2"])]]


def test_hsetex_is_as_in_redis_8():
    core, far = Core(), 4102444800000
    with running(REDIS_8_8) as server, Wire(server.socket) as real:
        for options in ("FXX", f"FNX PXAT {far}", "FNX", "KEEPTTL FXX", "", f"EXAT {far // 1000}", "PXAT 5"):
            for command in (
                f"HSETEX h {options} FIELDS 2 a {len(options)} b 2",
                "HPEXPIRETIME h FIELDS 1 a",
                "HGETALL h",
            ):
                ours, expected = core(*command.split()), real(*command.split())
                # Redis lists the fields that have deadlines in an order of its own.
                assert unordered_pairs(ours) == unordered_pairs(expected), command
    assert {argv[0] for _, argv in core.log} == {b"HSET", b"HPEXPIREAT", b"HDEL"}


def test_a_watch_fails_only_for_those_who_saw_the_key_before_it_expired():
    early = Core()
    late = Core(early.engine)
    early("SET", "k", 1, "PX", 10), early("WATCH", "k")
    early.wait(11)
    late("WATCH", "k")
    assert [(each("MULTI"), each("EXEC"))[1] for each in (early, late)] == [NULL_ARRAY, []]
    early("SET", "k", 1, "PX", 10), early("WATCH", "k")
    early.wait(11)
    assert (early("MULTI"), early("EXEC"), early("DBSIZE")) == (OK, NULL_ARRAY, 1)
