"""Tests the figures of LATENCY and MEMORY, which no two servers share."""

import time

import pytest
import redis

from server.persistence import appender
from tests.support.rdbserver import info, our_process, our_thread, wait_for, wait_for_children
from tests.support.servers import REDIS_7_4, running


@pytest.fixture
def client():
    with our_process() as server, redis.Redis(unix_socket_path=str(server.socket), protocol=3) as client:
        yield client


def test_a_slow_command_is_a_spike_only_while_the_monitor_is_on(client):
    client.config_set("slowlog-log-slower-than", -1)
    client.execute_command("DEBUG", "SLEEP", 0.03)
    assert client.latency_latest() == []
    assert "is off" in str(client.execute_command("LATENCY", "DOCTOR"))
    started = int(time.time())
    client.config_set("latency-monitor-threshold", 20)
    for seconds in (0.06, 0.02):
        client.execute_command("DEBUG", "SLEEP", seconds)
    client.config_set("latency-monitor-threshold", 10**6)  # On a busy machine any command can be a spike.
    history = client.latency_history("command")
    highest = max(milliseconds for _, milliseconds in history)
    assert highest >= 60
    assert started <= history[0][0] <= history[-1][0] <= time.time()
    assert len(dict(history)) == len(history)
    assert [b"command", *history[-1], highest] in client.latency_latest()
    assert f"command - high {highest} ms" in str(client.execute_command("LATENCY", "GRAPH", "command"))
    assert f"{highest} ms at worst" in str(client.execute_command("LATENCY", "DOCTOR"))
    assert client.slowlog_len() == 0


def test_a_slow_disk_and_a_slow_expiry_are_spikes(monkeypatch):
    def slowed(function):
        return lambda *arguments, **options: (time.sleep(0.003), function(*arguments, **options))[1]

    monkeypatch.setattr(appender, "sync_file", slowed(appender.sync_file))
    monkeypatch.setattr(appender.Appender, "_write", slowed(appender.Appender._write))
    with our_thread(latency_monitor_threshold=2, appendfsync="always") as ours:
        db = ours.inside.engine.databases[0]
        db.expire = slowed(db.expire)
        ours("CONFIG", "SET", "appendonly", "yes")
        wait_for_children(ours)
        ours("SET", "k", 1, "PX", 1)
        wanted = {b"aof-write", b"aof-fsync-always", b"expire-cycle"}
        wait_for(lambda: wanted <= {event for event, *_ in ours("LATENCY", "LATEST")})
        assert b"The disk is slow" in ours("LATENCY", "DOCTOR")


def test_the_histogram_counts_every_call_until_the_statistics_are_reset(client):
    for _ in range(5):
        client.set("k", 1)
    client.client_id(), client.execute_command("DEBUG", "SLEEP", 0.005)
    found = client.execute_command("LATENCY", "HISTOGRAM", "SET", "client", "debug", "get")
    assert {b"set", b"client|id", b"debug"} <= found.keys() - {b"get"} == found.keys()
    assert found[b"set"][b"calls"] == max(found[b"set"][b"histogram_usec"].values()) == 5
    assert min(found[b"debug"][b"histogram_usec"]) >= 8192
    client.config_resetstat()
    assert list(client.execute_command("LATENCY", "HISTOGRAM")) == [b"config|resetstat"]


def test_memory_stats_add_up_and_are_named_as_in_redis(client):
    client.set("k", "x" * 100_000), client.eval("return 1", 0)
    stats = client.memory_stats()
    assert 100_000 < stats["dataset.bytes"] == client.info()["used_memory"]
    assert stats["total.allocated"] == stats["dataset.bytes"] + stats["overhead.total"]
    assert (stats["keys.count"], stats["lua.caches"] > 10_000) == (1, True)
    with running(REDIS_7_4) as real:
        assert stats.keys() <= {name.decode() for name in real("MEMORY", "STATS")[::2]}
    assert b"Resident bytes" in client.memory_malloc_stats()
    assert b"Redis ver. 7.4" in client.lolwut()


def test_the_memory_doctor_notices_that_the_data_has_shrunk():
    with our_thread() as ours:
        ours.inside.statistics.resident_at_start = 40 << 20  # The tests' own process can have any size.
        ours("SETRANGE", "k", 100 << 20, "x")
        wait_for(lambda: ours.inside.statistics.peak_weight > 100 << 20)
        assert b"was once" not in ours("MEMORY", "DOCTOR")
        ours("DEL", "k")
        assert b"was once" in ours("MEMORY", "DOCTOR")


def test_debug_logs_the_keys_that_it_makes_and_can_change_the_replication_id():
    with our_thread() as ours:
        before = info(ours, "master_replid")
        ours("DEBUG", "POPULATE", 1), ours("DEBUG", "CHANGE-REPL-ID")
        assert ours.effects == [[(0, [b"SET", b"key:0", b"value:0"])]]
        assert before not in (info(ours, "master_replid"), info(ours, "master_replid2"))


def test_debug_loads_an_aof_that_was_written_while_the_aof_is_off():
    with our_thread() as ours:
        ours("SET", "k", 1)
        with pytest.raises(redis.ResponseError, match="no complete log"):
            ours("DEBUG", "LOADAOF")
        ours("BGREWRITEAOF")
        wait_for_children(ours)
        ours("SET", "k", 2), ours("DEBUG", "LOADAOF")
        assert ours("GET", "k") == b"1"
