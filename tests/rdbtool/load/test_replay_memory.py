"""Tests `replay --to` into servers that have a `maxmemory`."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clusters import cluster_of
from tests.support.handmade import rdb, text_key
from tests.support.live import fill, leave_room, serving
from tests.support.logs import commands
from tests.support.programs import aoftool, rdbtool
from tests.support.proxy import proxied
from tests.support.rdbserver import info, wait_for
from tests.support.servers import REDIS_6_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1, running

LRU = {"maxmemory_policy": "allkeys-lru"}


def replay(source, url, *flags, expect=0):
    return rdbtool("replay", source, "--to", url, "--json", *flags, expect=expect).json


@pytest.fixture
def source(saved):
    return saved(rdb(*(text_key(b"new:%d" % n, b"value %20d" % n) for n in range(100_000))))


@pytest.mark.parametrize("policy", ["allkeys-lru", "noeviction"])
def test_room_for_the_file_is_not_room_for_its_keys(source, policy):
    with serving(REDIS_7_4, maxmemory_policy=policy) as server:
        fill(server, 20_000, "live")
        leave_room(server, 1.3 * source.stat().st_size)
        for flags in (["--dry-run"], []):
            assert "need about" in replay(source, server.url, *flags, expect=6)["error"]["message"]
        aoftool("replay", source, "--to", server.url, expect=6)
        assert server("DBSIZE") == 20_000


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1], ids=str)
def test_the_estimate_is_close_to_what_the_load_takes(source, release):
    with serving(release, **LRU) as server:
        before = int(info(server, "used_memory"))
        replay(source, server.url)
        taken = int(info(server, "used_memory")) - before
        server("FLUSHALL", "SYNC")
        leave_room(server, 0.95 * taken)
        replay(source, server.url, "--dry-run", expect=6)
        leave_room(server, 1.3 * taken)
        assert (replay(source, server.url)["evicted"], server("DBSIZE")) == (0, 100_000)


def test_keys_that_are_skipped_or_replaced_need_no_new_room(source):
    with serving(REDIS_7_4, **LRU) as server:
        replay(source, server.url)
        server("DEL", "new:7")
        leave_room(server, 3 << 20)
        assert replay(source, server.url, "--on-conflict", "skip")["keys"] == 1
        assert replay(source, server.url, "--on-conflict", "replace")["keys"] == server("DBSIZE") == 100_000


def test_memory_that_is_freed_later_in_the_load_is_no_room():
    def write(server, first, second):
        for db, value in enumerate((first, second)):
            server("SELECT", db), server("MSET", *(word for key in range(100) for word in (key, value)))

    with running(REDIS_7_4) as origin, serving(REDIS_7_4, **LRU) as server:
        write(origin, "x" * 100_000, "x"), origin("SAVE")
        write(server, "x", "x" * 100_000)
        leave_room(server, 2 << 20)
        replay(origin.directory / "dump.rdb", server.url, "--on-conflict", "replace", expect=6)
        assert info(server, "evicted_keys") == "0"


def test_keys_whose_deadline_has_passed_need_no_room(saved):
    old = (text_key(b"%d" % n, expires_at_ms=1000) for n in range(100_000))
    with serving(REDIS_7_4, **LRU) as server:
        leave_room(server, 1 << 20)
        assert replay(saved(rdb(*old, text_key(b"k"))), server.url)["keys"] == 1


@pytest.mark.parametrize("settings", [{}, {"rename_command": ("RESTORE", "_")}], ids=["restore", "commands"])
def test_a_load_that_outgrows_its_estimate_stops_before_the_first_eviction(saved, settings):
    with running(REDIS_7_4) as origin:
        script = "for n = 1, 30000 do redis.call('HSET', n, 'a', n, 'b', n, 'c', n, 'd', n, 'e', n) end"
        origin("EVAL", script, 0)
        source = saved(origin.save())
    with serving(REDIS_7_4, hash_max_listpack_entries=0, **LRU, **settings) as server:
        fill(server, 20_000, "live")
        leave_room(server, 8 << 20)
        report = replay(source, server.url, expect=1)
        assert (report["error"]["kind"], info(server, "evicted_keys")) == ("full", "0")
        assert 20_000 < server("DBSIZE") == 20_000 + report["keys"]
        server("CONFIG", "SET", "maxmemory", 0)
        assert replay(source, server.url, "--on-conflict", "skip")["keys"] == 30_000 - report["keys"]


def test_a_load_stops_at_an_eviction_that_it_could_not_foresee(source):
    with (
        serving(REDIS_7_4, **LRU) as server,
        proxied(server, rate=2_000_000) as proxy,
        ThreadPoolExecutor() as pool,
    ):
        leave_room(server, 20 << 20)
        loading = pool.submit(replay, source, proxy.url, expect=1)
        wait_for(lambda: server("DBSIZE") > 5000)
        # The limit is low only for an instant, since a full server would go on evicting after the report.
        server.pipeline([("CONFIG", "SET", "maxmemory", limit) for limit in (1, info(server, "maxmemory"))])
        report = loading.result()
        assert (report["error"]["kind"], report["keys"] < 50_000) == ("evicted", True)
        assert report["evicted"] == report["keys"] - server("DBSIZE")


def test_large_values_have_room_for_their_buffers(saved):
    r = random.Random(1)
    source = saved(rdb(*(text_key(b"%d" % n, r.randbytes(4 << 20)) for n in range(3))))
    with serving(REDIS_7_4, **LRU) as server:
        fill(server, 1000, "live")
        codes = set()
        for megabytes in range(14, 30, 3):
            leave_room(server, megabytes << 20)
            codes.add(rdbtool("replay", source, "--to", server.url, expect=None).code)
            server("DEL", 0, 1, 2)
            assert server("DBSIZE") == 1000
        assert codes == {0, 6}


def test_a_server_that_is_out_of_memory_ends_the_load_in_a_few_lines(source):
    with serving(REDIS_7_4) as server:
        leave_room(server, 1 << 20)
        lines = rdbtool("replay", source, "--to", server.url, "--allow-loss", expect=1).stderr.splitlines()
        assert (len(lines) < 10, "out of memory" in lines[-2]) == (True, True)
        assert "more with OOM" in lines[5]


def test_many_refusals_are_summed_up(saved):
    log = saved(commands(*(f"SET no:{n} 1" for n in range(300)), "SET ok 1"), "log.aof")
    with serving(REDIS_7_4) as server:
        server("ACL", "SETUSER", "app", "on", "nopass", "+@all", "%R~*", "~ok*")
        url = server.url.replace("://", "://app@")
        assert "295 more with NOPERM" in aoftool("replay", log, "--to", url, expect=1).stderr
        assert len(replay(log, url, "--on-conflict", "skip", expect=1)["errors"]) == 300


def test_a_user_who_cannot_see_the_memory(source):
    with serving(REDIS_7_4, **LRU) as server:
        server("ACL", "SETUSER", "app", "on", "nopass", "+@all", "~*", "-info", "-config")
        url = server.url.replace("://", "://app@")
        leave_room(server, 3 << 20)
        server("SELECT", 5)
        server("SET", "live", 1)
        assert "+info" in replay(source, url, expect=6)["error"]["hint"]
        assert server("DEL", "live") == 1
        assert replay(source, url, expect=1)["evicted"] == int(info(server, "evicted_keys")) > 0
        server("FLUSHALL")
        assert "The server evicted" in rdbtool("replay", source, "--to", url, expect=1).text


def test_one_full_master_keeps_all_from_being_written(source):
    with cluster_of(REDIS_7_4, 2, **LRU) as cluster:
        leave_room(cluster.masters[1], 0.7 * source.stat().st_size)
        replay(source, cluster.url, "--cluster", expect=6)
        assert [each("DBSIZE") for each in cluster.masters] == [0, 0]
