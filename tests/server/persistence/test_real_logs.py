"""Tests that the AOFs of real servers replay to the data that those servers load from them."""

import time

import pytest

from tests.support.oracle import held_by
from tests.support.programs import aoftool
from tests.support.rdbserver import our_process, wait_for, wait_for_children
from tests.support.real_logs import assert_same_replay, held_after_loading, write_cluster_logs, write_log
from tests.support.servers import REDIS_6_2, REDIS_8_6, REDIS_8_8, VALKEY_9_0, VALKEY_9_1, running

BASES = {
    "no base": {"rewrites": False},
    "rdb base": {"aof_use_rdb_preamble": "yes"},
    "text base": {"aof_use_rdb_preamble": "no"},
}


def replayed(directory):
    with our_process(dir=directory, appendonly="yes") as ours:
        return held_by(ours)


def replayed_by_the_tool(directory, release):
    """Returns the replayed data as the server that wrote the AOF loads it from our dump."""
    assert aoftool("verify", directory, "--json").json["commands"]
    done = aoftool("replay", directory, "--target", release.target, "-o", "-")
    # Redis 6.2 now and then logs a failed command.
    assert release is REDIS_6_2 or "warning" not in done.stderr
    with running(release, done.stdout) as real:
        return held_by(real)


@pytest.mark.parametrize("settings", BASES.values(), ids=BASES)
def test_every_write_replays(release, data, settings):
    expected = write_log(release, data, **settings)
    assert len(expected) > 100
    assert_same_replay(replayed_by_the_tool(data, release), expected, release)
    assert_same_replay(replayed(data), expected, release)


@pytest.mark.parametrize(
    ("release", "records"),
    [
        (REDIS_8_6, [b"TRIMSLOTS"]),
        (REDIS_8_8, [b"TRIMSLOTS"]),
        (VALKEY_9_0, [b"FLUSHSLOT", b"SYNCSLOTS"]),
        (VALKEY_9_1, [b"FLUSHSLOT", b"SYNCSLOTS"]),
    ],
    ids=str,
)
def test_slots_that_move_between_cluster_nodes(release, records, tmp_path):
    nodes = write_cluster_logs(release, tmp_path)
    logged = b"".join(path.read_bytes() for path in tmp_path.rglob("*.incr.aof")).upper()
    assert all(record in logged for record in records)
    for directory, expected in nodes.items():
        assert len(expected) > 100
        assert_same_replay(replayed_by_the_tool(directory, release), expected, release)
        assert_same_replay(replayed(directory), expected, release)


def test_a_field_that_was_persisted_in_time_stays_although_redis_loses_it(data):
    with running(REDIS_8_8, dir=data, appendonly="yes", appendfsync="always") as real:
        real("HSET", "h", "f", "v")
        script = (
            "redis.call('HPEXPIRE', 'h', 20, 'FIELDS', 1, 'f') redis.call('HPERSIST', 'h', 'FIELDS', 1, 'f')"
        )
        real("EVAL", script, 0)
        expected, old_deadline = held_by(real), time.time() + 0.02
    wait_for(lambda: time.time() > old_deadline)
    assert held_after_loading(REDIS_8_8, data) == {}
    assert replayed(data) == expected != {}


def test_a_repeated_entry_is_not_added_although_a_text_base_lost_its_record(data):
    with running(
        REDIS_8_8, dir=data, appendonly="yes", appendfsync="always", aof_use_rdb_preamble="no"
    ) as real:
        real("XDEL", "s", id := real("XADD", "s", "IDMP", "p", "i", "*", "f", "v"))
        real("BGREWRITEAOF")
        wait_for_children(real)
        assert real("XADD", "s", "IDMP", "p", "i", "*", "f", "v") == id
    assert len(held_after_loading(REDIS_8_8, data)[0, b"s"]["value"]) == 1
    assert replayed(data)[0, b"s"]["value"] == []


def test_a_deleted_entry_stays_pending_when_redis_6_claims_it_but_not_when_we_do(data):
    settings = {"dir": data, "appendonly": "yes", "appendfsync": "always"}
    with running(REDIS_6_2, **settings) as real:
        real("XADD", "s", 1, "f", "v")
        real("XGROUP", "CREATE", "s", "g", 0)
        real("XREADGROUP", "GROUP", "g", "ann", "STREAMS", "s", ">")
        real("XDEL", "s", 1)
        real("XCLAIM", "s", "g", "bob", 0, 1, "JUSTID")
    with our_process(**settings) as ours:
        assert ours("XPENDING", "s", "g")[3] == [[b"bob", b"1"]]
        ours("XCLAIM", "s", "g", "ann", 0, 1)
    assert replayed(data)[0, b"s"]["groups"][b"g"]["pending"] == {}
