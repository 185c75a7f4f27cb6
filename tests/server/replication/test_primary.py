"""Tests rdbserver as the primary of real servers and of our own tools."""

import os
import signal
import subprocess

import pytest
import redis

from tests.support.following import following
from tests.support.live import fill
from tests.support.logs import values_in
from tests.support.programs import rdbtool
from tests.support.rdbserver import info, wait_for
from tests.support.real_logs import run_workload
from tests.support.replicating import OURS, assert_same_data, catch_up, log_of, node
from tests.support.servers import REDIS_6_2, REDIS_7_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1
from tests.support.wire import OK, Wire, request


def test_every_real_server_syncs_and_then_follows(release):
    with node(OURS) as primary:
        primary("SELECT", 2)
        fill(primary, 100)
        primary("HSET", "hash", "a", 1)
        with node(release, primary) as replica:
            primary(
                "EVAL",
                "redis.call('sadd', 's', 1, 2) redis.call('spop', 's') redis.call('setex', 'k', 999, 1)",
                0,
            )
            primary("RESTORE", "copy", 0, primary("DUMP", "hash"))
            primary("MSETEX", 1, "later", 1, "EX", 999)
            assert primary("WAIT", 1, 0) == 1
            assert_same_data(primary, replica, release)
            assert f"port={replica.port},state=online" in info(primary, "slave0")
            assert primary("ROLE")[2][0][:2] == [b"127.0.0.1", b"%d" % replica.port]


@pytest.mark.parametrize("release", [REDIS_7_4, VALKEY_9_1], ids=str)
def test_every_write_reaches_a_real_server_and_another_rdbserver(release):
    with (
        node(OURS, rdb_target=release.target) as primary,
        node(release, primary) as real,
        node(OURS, primary) as own,
    ):
        run_workload(primary, 3000, leaves_out=[None])
        primary("KEYS", "*")
        catch_up(primary, real, own)
        for replica in (real, own):
            assert_same_data(replica, primary)
        assert info(primary, "sync_full") == "2"


def test_a_dump_that_no_format_brings_to_both_families_costs_one_of_them_a_full_sync():
    with node(OURS) as primary, node(REDIS_7_4, primary) as old, node(VALKEY_9_1, primary) as other:
        primary("HSET", "h", "f", 1), primary("HEXPIRE", "h", 10**6, "FIELDS", 1, "f")
        catch_up(primary, old, other)
        primary("RESTORE", "copy", 0, primary("DUMP", "h"))
        catch_up(primary, old, other)
        assert all(each("HTTL", "copy", "FIELDS", 1, "f")[0] > 0 for each in (old, other))
        assert "cannot hold what was written by RESTORE" in log_of(primary)


def test_a_dropped_replica_resumes_from_the_backlog_while_that_reaches():
    with node(OURS, repl_backlog_size="16kb") as primary, node(REDIS_8_8, primary) as replica:
        for size, syncs in ((10, ("1", "1")), (100_000, ("2", "1"))):
            primary("MULTI"), primary("CLIENT", "KILL", "TYPE", "replica"), primary("SET", "k", "x" * size)
            assert primary("EXEC")[0] == 1
            wait_for(lambda: info(primary, "connected_slaves") == "1" and primary("WAIT", 1, 50))
            assert replica("STRLEN", "k") == size
            assert (info(primary, "sync_full"), info(primary, "sync_partial_ok")) == syncs


def test_wait_min_replicas_pings_and_messages():
    settings = {"appendonly": "yes", "appendfsync": "always"}
    with node(OURS, min_replicas_to_write=1, min_replicas_max_lag=1, repl_ping_replica_period=1) as primary:
        with pytest.raises(redis.ResponseError, match="NOREPLICAS"):
            primary("EVAL", "redis.call('set', 'a', 1)", 0)
        with node(OURS, primary, **settings) as replica, Wire(replica.socket) as ear:
            ear("SUBSCRIBE", "news")
            wait_for(lambda: info(primary, "min_slaves_good_slaves") == "1")
            primary("SET", "a", 1), primary("PUBLISH", "news", "hello")
            assert (primary("WAIT", 2, 200), primary("WAITAOF", 0, 1, 0)) == (1, [0, 1])
            assert ear.receive() == [b"message", b"news", b"hello"]
            offset = info(replica, "master_repl_offset")
            wait_for(lambda: info(replica, "master_repl_offset") != offset)
            replica.process.send_signal(signal.SIGSTOP)
            wait_for(lambda: info(primary, "min_slaves_good_slaves") == "0")
            with pytest.raises(redis.ResponseError, match="NOREPLICAS"):
                primary("SET", "a", 2)


def test_a_replica_that_does_not_read_is_dropped_at_its_limit():
    with node(OURS, client_output_buffer_limit="replica 2mb 0 0") as primary, Wire(primary.socket) as slow:
        slow.send("PSYNC", "?", -1)
        wait_for(lambda: b"state=online" in primary("INFO"))
        for _ in range(40):
            primary("SET", "k", "x" * 200_000)
        assert (
            info(primary, "connected_slaves"),
            info(primary, "client_output_buffer_limit_disconnections"),
        ) == ("0", "1")


def test_a_large_snapshot_is_sent_while_writes_go_on():
    with node(OURS, client_output_buffer_limit="replica 4mb 0 0") as primary, node(REDIS_7_4) as replica:
        primary.pipe(b"".join(request("SET", n, os.urandom(1 << 20)) for n in range(40)))
        replica("REPLICAOF", "127.0.0.1", primary.port)
        wait_for(lambda: primary("INCR", "n") and info(replica, "master_link_status") == "up")
        catch_up(primary, replica)
        assert (replica("DEBUG", "DIGEST"), info(primary, "sync_full")) == (primary("DEBUG", "DIGEST"), "1")


def test_the_tools_work_against_it(tmp_path):
    with node(OURS) as primary:
        primary("ARSET", "array", 5, "x")
        subprocess.run(
            [REDIS_8_8.program("redis-cli"), "-p", str(primary.port), "--rdb", tmp_path / "a.rdb"],
            check=True,
            capture_output=True,
        )
        rdbtool("backup", primary.url, tmp_path / "backups")
        rdbtool("diff", tmp_path / "a.rdb", tmp_path / "backups")
        assert info(primary, "repl_backlog_active") == "0"
        with following(primary.url, tmp_path / "archive") as follower:
            follower.catch_up(primary)
            primary("SET", "later", 1)
            follower.catch_up(primary)
            assert primary("WAIT", 1, 100) == 0
            with pytest.raises(redis.ResponseError, match="requires connected replicas"):
                primary("FAILOVER")
        assert values_in(tmp_path / "archive").keys() == {"array", "later"}


def test_a_redis_is_taken_for_newer_once_the_data_needs_that():
    with node(OURS) as primary, node(REDIS_8_8, primary) as replica:
        primary("ARSET", "array", 5, "x")
        catch_up(primary, replica)
        primary("ARSET", "array", 6, "y")
        catch_up(primary, replica)
        assert replica("ARMGET", "array", 5, 6) == [b"x", b"y"]


def test_a_redis_that_is_older_than_the_data_needs_confirms_none_of_it():
    with node(OURS) as primary, node(REDIS_7_2, primary) as replica:
        primary("HSET", "h", "f", 1)
        catch_up(primary, replica)
        primary("HEXPIRE", "h", 999, "FIELDS", 1, "f")
        wait_for(lambda: "Can't handle RDB format version" in log_of(replica))
        assert (primary("WAIT", 1, 50), info(primary, "sync_partial_ok")) == (0, "0")
        primary("HPERSIST", "h", "FIELDS", 1, "f")
        catch_up(primary, replica)
        assert replica("HGET", "h", "f") == b"1"


def test_what_a_replica_cannot_hold_stops_it_loudly():
    with node(OURS) as primary, node(VALKEY_9_1, primary) as replica, Wire(primary.socket) as client:
        catch_up(primary, replica)
        client("ARSET", "array", 5, "x")
        wait_for(lambda: "No sync is possible" in log_of(primary))
        assert "cannot hold what was written by ARSET" in log_of(primary)
        wait_for(lambda: log_of(replica).count("NOMASTERLINK") > 1)
        assert (info(replica, "master_link_status"), replica("DBSIZE")) == ("down", 1)
        assert client("FLUSHALL") == OK


def test_redis_6_gets_groups_without_the_counters_that_it_lacks():
    with node(OURS, rdb_target="redis-6.2") as primary, node(REDIS_6_2, primary) as replica:
        primary("XGROUP", "CREATE", "s", "g", 0, "MKSTREAM", "ENTRIESREAD", 0)
        primary("XADD", "s", "1-1", "a", "b")
        primary("XREADGROUP", "GROUP", "g", "c", "NOACK", "STREAMS", "s", ">")
        primary("XSETID", "s", "5-5", "ENTRIESADDED", 9)
        catch_up(primary, replica)
        assert b"1-1" in replica("XINFO", "GROUPS", "s")[0]
        assert b"5-5" in replica("XINFO", "STREAM", "s")
        assert info(primary, "sync_full") == "1"


def test_a_chained_redis_gets_the_result_of_a_command_that_it_lacks():
    with node(OURS) as primary, node(OURS, primary) as middle, node(REDIS_7_4, middle) as last:
        primary("XADD", "s", "1-1", "a", "b"), primary("XDELEX", "s", "IDS", 1, "1-1")
        primary("SET", "m", 1), primary("BITOP", "DIFF", "diff", "m", "none")
        catch_up(primary, last)
        assert (last("XLEN", "s"), last("GET", "diff")) == (0, b"1")


def test_a_shutdown_waits_for_a_replica_that_is_behind():
    with node(OURS) as primary, node(REDIS_7_4, primary) as replica, Wire(primary.socket) as wire:
        catch_up(primary, replica)
        os.kill(pid := int(info(replica, "process_id")), signal.SIGSTOP)
        try:
            for number in range(200):
                primary("SET", number, "x" * 100_000)
            wire.send("SHUTDOWN", "NOSAVE")
            wait_for(lambda: "Waiting for" in log_of(primary))
        finally:
            os.kill(pid, signal.SIGCONT)
        wait_for(lambda: info(replica, "master_link_status") == "down")
        assert replica("DBSIZE") == 201
