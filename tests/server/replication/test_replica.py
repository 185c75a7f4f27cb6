"""Tests rdbserver as the replica of real servers, and as a bridge between them."""

import socket
from contextlib import contextmanager

import pytest
import redis

from tests.server.families.arrays import arrays
from tests.server.families.later_streams import later_streams
from tests.support.handmade import rdb, text_key
from tests.support.logs import commands, values_in
from tests.support.oracle import held_by
from tests.support.rdbserver import HUGE_WRITE, info, short_of_memory, wait_for
from tests.support.real_logs import run_workload
from tests.support.replicating import OURS, assert_same_data, catch_up, follow, log_of, node
from tests.support.servers import REDIS_7_4, REDIS_8_8, VALKEY_9_1, free_port
from tests.support.wire import Wire, read_reply


@pytest.mark.parametrize("diskless", ["yes", "no"])
def test_it_loads_each_servers_snapshot_in_both_framings(release, diskless):
    with (
        node(release, dump=release.fixture, repl_diskless_sync=diskless) as primary,
        node(OURS, primary) as replica,
    ):
        primary("SELECT", 3), primary("RPUSH", "list", 1, 2)
        assert primary("WAIT", 1, 0) == 1
        ours, theirs = held_by(replica), held_by(primary)
        assert ours.keys() == theirs.keys()
        assert all(ours[name]["value"] == theirs[name]["value"] for name in ours)
        assert (replica("ROLE")[3], info(replica, "master_replid")) == (
            b"connected",
            info(primary, "master_replid"),
        )


@pytest.mark.parametrize("release", [REDIS_7_4, REDIS_8_8, VALKEY_9_1], ids=str)
def test_every_write_gives_what_a_real_replica_behind_it_has(release):
    with (
        node(release, hz=200) as primary,
        node(OURS, primary, rdb_target=release.target) as ours,
        node(release, ours) as chained,
    ):
        run_workload(primary, 3000)
        held_by(primary)
        catch_up(primary, ours, chained)
        assert_same_data(ours, chained, release)
        assert info(chained, "master_replid") == info(primary, "master_replid")


@pytest.mark.parametrize("release", [REDIS_7_4, REDIS_8_8], ids=str)
def test_it_bridges_a_live_migration_to_valkey(release):
    with node(release, hz=200) as primary, node(OURS, primary) as bridge:
        primary("HSET", "before", "f", 1), primary("HEXPIRE", "before", 10**6, "FIELDS", 1, "f")
        catch_up(primary, bridge)
        with node(VALKEY_9_1, bridge) as valkey:
            assert valkey("HTTL", "before", "FIELDS", 1, "f")[0] > 0
            run_workload(primary, 3000, leaves_out=[arrays, later_streams])
            if release is REDIS_8_8:
                primary("XADD", "x", "1-1", "a", "b"), primary("XDELEX", "x", "IDS", 1, "1-1")
            held_by(primary)
            catch_up(primary, valkey)
            assert_same_data(valkey, bridge)
            assert info(bridge, "sync_full") == "1"


def test_it_is_read_only_and_expires_nothing_itself():
    with (
        node(REDIS_7_4) as primary,
        node(OURS, primary, maxmemory=1, maxmemory_policy="allkeys-lru") as replica,
    ):
        primary("DEBUG", "SET-ACTIVE-EXPIRE", 0)
        primary("SET", "brief", 1, "PX", 50), primary("HSET", "h", "brief", 1, "lasting", 2)
        primary("HPEXPIRE", "h", 50, "FIELDS", 1, "brief")
        primary("WAIT", 1, 0)
        wait_for(lambda: replica("GET", "brief") is None and replica("HKEYS", "h") == [b"lasting"])
        assert (replica("KEYS", "*"), replica("DBSIZE"), replica("DEBUG", "DIGEST")) == (
            [b"h"],
            2,
            primary("DEBUG", "DIGEST"),
        )
        for command in (("SET", "a", 1), ("EVAL", "redis.call('del', 'h')", 0), ("BLPOP", "l", 1)):
            with pytest.raises(redis.ReadOnlyError):
                replica(*command)
        primary("GET", "brief"), primary("WAIT", 1, 0)
        assert replica("DBSIZE") == 1


def test_it_logs_in_resumes_and_keeps_its_own_files(tmp_path):
    settings = {
        "dir": tmp_path,
        "appendonly": "yes",
        "save": "3600 1",
        "masteruser": "repl",
        "masterauth": "wrong",
    }
    with node(REDIS_8_8) as primary, node(OURS, **settings) as replica:
        primary("ACL", "SETUSER", "repl", "on", ">right", "+psync", "+replconf")
        primary("SET", "new", 1), replica("SET", "old", 1)
        replica("REPLICAOF", "127.0.0.1", primary.port)
        wait_for(lambda: "password is wrong" in log_of(replica))
        replica("CONFIG", "SET", "masterauth", "right")
        wait_for(lambda: info(replica, "master_link_status") == "up")
        primary("SELECT", 5), primary("SET", "a", 1), primary("WAIT", 1, 0)
        assert replica("CLIENT", "KILL", "TYPE", "master") == 1
        primary("SET", "b", 2)
        wait_for(lambda: info(primary, "sync_partial_ok") == "1" and primary("WAIT", 1, 50))
        wait_for((tmp_path / "dump.rdb").exists)  # The save follows the rewrite.
    assert values_in(tmp_path / "appendonlydir") == {"new": "1", "5/a": "1", "5/b": "2"}
    assert "old" not in values_in(tmp_path / "dump.rdb")


def test_after_a_promotion_the_others_go_on_without_a_full_sync():
    with (
        node(OURS) as old,
        node(OURS, old) as promoted,
        node(REDIS_7_4, old) as sibling,
        Wire(old.socket) as waiter,
    ):
        catch_up(old, promoted, sibling)
        name = info(old, "master_replid")
        promoted("REPLICAOF", "NO", "ONE"), promoted("SET", "after", 1)
        waiter.send("BLPOP", "nothing", 0)
        wait_for(lambda: info(old, "blocked_clients") == "1")
        follow(old, promoted), follow(sibling, promoted)
        assert waiter.receive().value.startswith(b"UNBLOCKED")
        catch_up(promoted, old, sibling)
        assert (info(promoted, "master_replid2"), info(promoted, "sync_full"), old("GET", "after")) == (
            name,
            "0",
            b"1",
        )


@contextmanager
def handmade_primary(replica):
    """Gives a function that waits for the replica's PSYNC, answers it, and returns the open link."""

    def answer(data):
        link = listener.accept()[0]
        link.settimeout(30)
        with link.makefile("rb") as file:
            while (command := read_reply(file))[0] != b"PSYNC":
                link.sendall(b"+OK\r\n" if command[0] == b"REPLCONF" else b"-ERR unknown command\r\n")
        link.sendall(b"+FULLRESYNC %b 0\r\n%b" % (b"a" * 40, data))
        return link

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        replica("REPLICAOF", *listener.getsockname())
        yield answer


def test_a_cut_or_corrupt_transfer_leaves_the_old_data():
    dump = rdb(text_key(b"new"))
    with node(OURS) as replica:
        replica("SET", "old", 1)
        with handmade_primary(replica) as answer:
            for bad in (dump[:-3], dump.replace(b"new", b"now"), b"x" * len(dump)):
                answer(b"$%d\r\n%b" % (len(dump), bad)).close()
            answer(b"$EOF:%b\r\n%b" % (b"f" * 40, dump)).close()
            with answer(b"$%d\r\n" % len(dump)):
                assert (replica("KEYS", "*"), info(replica, "master_link_status")) == ([b"old"], "down")
                replica("CONFIG", "SET", "replica-serve-stale-data", "no")
                with pytest.raises(redis.ResponseError, match="MASTER is down"):
                    replica("GET", "old")
                replica("REPLICAOF", "NO", "ONE")
        assert replica("SET", "old", 2) == b"OK"


@pytest.mark.parametrize("bad", ["JSON.SET k $ 1", "SET k 1 SOMEDAY", "CONFIG SET dir /", "SELECT 99"])
def test_an_unknown_command_stops_replication_loudly(bad):
    dump = rdb(text_key(b"base"))
    with node(OURS) as replica, handmade_primary(replica) as answer:
        with answer(
            b"$%d\r\n%b" % (len(dump), dump)
            + commands("SET before 1", "MULTI", bad, "SET beside 1", "EXEC", "SET after 1")
        ):
            wait_for(lambda: "REPLICATION HAS STOPPED" in log_of(replica))
        assert sorted(replica("KEYS", "*")) == [b"base", b"before"]
        assert (info(replica, "master_link_status"), info(replica, "slave_priority")) == ("down", "0")
        assert bad.split()[0].encode() in replica("INFO").partition(b"master_link_stopped_because")[2]


def test_a_primary_that_is_not_there_is_no_reason_to_stop():
    with node(OURS, replicaof=f"127.0.0.1 {free_port()}") as replica:
        wait_for(lambda: "Cannot replicate" in log_of(replica))
        assert info(replica, "master_link_down_since_seconds") == "-1"
        replica.process.terminate()
        assert replica.process.wait(30) == 0


def test_a_reload_keeps_the_keys_that_only_look_expired():
    with node(REDIS_7_4) as primary, node(OURS, primary) as replica:
        primary("DEBUG", "SET-ACTIVE-EXPIRE", 0), primary("SET", "brief", 1, "PX", 1)
        catch_up(primary, replica)
        wait_for(lambda: replica("GET", "brief") is None)
        keys = replica("DBSIZE")
        assert (replica("DEBUG", "RELOAD"), replica("DBSIZE")) == (b"OK", keys)


def test_a_write_that_finds_no_memory_brings_a_full_sync():
    with node(REDIS_7_4, repl_diskless_sync_delay=0) as primary, node(OURS, primary) as replica:
        with short_of_memory(replica):
            primary.pipeline([("MULTI",), ("SET", "before", 1), HUGE_WRITE, ("SET", "after", 1), ("EXEC",)])
            wait_for(lambda: int(info(primary, "sync_full")) > 1)
        catch_up(primary, replica)
        assert replica("MGET", "before", "after") == [b"1", b"1"]
        assert replica("STRLEN", HUGE_WRITE[1]) == primary("STRLEN", HUGE_WRITE[1])
