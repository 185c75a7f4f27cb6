"""Tests `replay --to` into real servers."""

import random
import threading
import time

import pytest

from tests.support.handmade import YEAR_2100, aux, function, rdb, select, text_key
from tests.support.live import fill, serving
from tests.support.logs import T0, commands
from tests.support.oracle import assert_same, held_by, without
from tests.support.programs import aoftool, rdbtool
from tests.support.proxy import proxied
from tests.support.servers import REDIS_6_2, REDIS_7_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1, free_port, running
from tests.support.wire import Wire, request

NO_RESTORE = {"rename_command": ("RESTORE", "hidden")}
LIBRARY = b"#!lua name=lib\nredis.register_function('f', function() return %d end)"


def replay(source, server, *flags, expect=0):
    return rdbtool("replay", source, "--to", server.url, "--json", *flags, expect=expect).json


def test_a_server_gets_what_it_would_have_loaded(release):
    with serving(release) as server, running(release, release.fixture) as expected:
        report = replay(release.fixture, server)
        assert_same(held_by(server), held_by(expected))
    assert (report["target"], report["conflicts"], report["errors"]) == (release.target, [], [])


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_7_4, VALKEY_9_1], ids=str)
def test_plain_commands_where_restore_is_forbidden(release):
    with serving(release, **NO_RESTORE) as server, running(release, release.fixture) as expected:
        replay(release.fixture, server)
        assert_same(*(without(held_by(each), "seen_at_ms") for each in (server, expected)))


@pytest.mark.parametrize("settings", [{}, NO_RESTORE], ids=["restore", "commands"])
def test_conflicts(saved, settings):
    source = saved(
        rdb(function(LIBRARY % 1), text_key(b"new"), select(3), text_key(b"both"), header=b"REDIS0011")
    )
    with serving(REDIS_7_4, **settings) as server:
        server("FUNCTION", "LOAD", LIBRARY % 2)
        server("SELECT", 3)
        server("RPUSH", "both", "live")
        before = held_by(server)
        assert replay(source, server, expect=6)["conflicts"] == [
            {"db": 3, "key": "both"},
            {"db": None, "key": "lib"},
        ]
        assert replay(source, server, "--on-conflict", "replace", "--dry-run")["keys"] == 2
        assert held_by(server) == before
        assert replay(source, server, "--on-conflict", "skip")["keys"] == 1
        assert (held_by(server)[3, b"both"]["value"], server("FCALL", "f", 0)) == ([b"live"], 2)
        assert replay(source, server, "--on-conflict", "replace")["keys"] == 2
        after = held_by(server)
        assert (after[3, b"both"]["value"], server("FCALL", "f", 0), len(after)) == (b"v", 1, 3)


def test_nothing_is_written_before_the_whole_source_is_known_to_fit(saved):
    many = [text_key(b"%d" % n) for n in range(50_000)]
    with serving(REDIS_7_2) as server:
        replay(saved(rdb(*many)[:-1]), server, expect=3)
        assert (
            "database 99"
            in replay(saved(rdb(*many, select(99), text_key(b"k"))), server, expect=4)["error"]["message"]
        )
        assert replay(REDIS_7_4.fixture, server, expect=4)["losses"][0]["kind"] == "field_ttls"
        rdbtool("replay", saved(rdb(*many)), "--to", f"{server.url}?db=2", expect=2)
        assert server("DBSIZE") == 0
        server("REPLICAOF", "127.0.0.1", free_port())
        replay(saved(rdb(*many)), server, expect=6)


def test_a_deadline_that_has_passed_deletes_no_live_key(saved):
    source = saved(rdb(aux(b"ctime", b"%d" % T0), text_key(b"k", expires_at_ms=1000 * (T0 + 3600))))
    with serving(REDIS_8_8) as server:
        server("SET", "k", "live")
        server("HSET", "h", "f", "live")
        report = replay(source, server, "--on-conflict", "replace")
        assert (report["keys"], report["expired"], server("GET", "k")) == (0, 1, b"live")
        log = saved(commands("HSET h f old", "HPEXPIREAT h 5000 FIELDS 1 f"), "log.aof")
        assert (replay(log, server, "--on-conflict", "replace")["expired"], server("HGET", "h", "f")) == (
            1,
            b"live",
        )
        replay(source, server, "--on-conflict", "replace", "--ttl", "shift")
        assert 3500 < server("TTL", "k") <= 3600


@pytest.mark.parametrize("settings", [{}, {"rename_command": ("CONFIG", "hidden")}], ids=["known", "unknown"])
def test_keys_past_the_bulk_limit(saved, settings):
    r = random.Random(1)
    with running(REDIS_7_4) as origin:
        origin("SET", "string", r.randbytes(3 << 20), "PXAT", YEAR_2100)
        origin("RPUSH", "list", *(r.randbytes(1000) for _ in range(3000)))
        origin("HSET", "long field", "f", r.randbytes(2 << 20), "g", 1)
        source, digest = saved(origin.save()), origin("DEBUG", "DIGEST")
    with serving(REDIS_7_4, proto_max_bulk_len="1mb", **settings) as server:
        server("RPUSH", "list", "never appended to")
        assert replay(source, server, "--on-conflict", "replace")["keys"] == 3
        assert (server("DEBUG", "DIGEST"), server("PEXPIRETIME", "string"), server("TTL", "list")) == (
            digest,
            YEAR_2100,
            -1,
        )


def test_every_error_is_reported_and_leaves_the_old_key(saved):
    log = saved(commands("SET no:a 1", "SET ok:a 1", "XADD ok:s 1 f v", "SET no:b 1"), "log.aof")
    with serving(REDIS_7_4) as server:
        server("ACL", "SETUSER", "app", "on", "nopass", "+@all", "%R~*", "~ok:*", "-restore", "-xsetid")
        server("SET", "ok:s", "live")
        url = server.url.replace("://", "://app@")
        done = rdbtool("replay", log, "--to", url, "--on-conflict", "replace", expect=1)
        assert sorted(line.split('"')[1] for line in done.stderr.splitlines() if "NOPERM" in line) == [
            "no:a",
            "no:b",
            "ok:s",
        ]
        assert (sorted(server("KEYS", "*")), server("GET", "ok:s")) == ([b"ok:a", b"ok:s"], b"live")


def test_a_key_whose_deadline_is_refused_stays_as_it_was(saved):
    with serving(REDIS_7_4) as server:
        server("ACL", "SETUSER", "app", "on", "nopass", "+@all", "~*", "-restore", "-persist")
        server("SET", "k", "live")
        url = server.url.replace("://", "://app@")
        rdbtool("replay", saved(rdb(text_key(b"k"))), "--to", url, "--on-conflict", "replace", expect=1)
        assert (server("GET", "k"), server("TTL", "k"), server("DBSIZE")) == (b"live", -1, 1)


def test_a_long_field_for_a_user_without_dangerous_commands(saved):
    value = random.Random(1).randbytes(1_500_000)
    with serving(REDIS_8_8) as server:
        server("ACL", "SETUSER", "app", "on", "nopass", "+@all", "~*", "-@dangerous")
        rdbtool(
            "replay", saved(request("HSET", "h", "f", value)), "--to", server.url.replace("://", "://app@")
        )
        assert server("HGET", "h", "f") == value


def test_a_server_that_evicts(saved):
    r = random.Random(1)
    source = saved(rdb(*(text_key(b"%d" % n, r.randbytes(100)) for n in range(20_000))))
    with serving(REDIS_7_4, maxmemory="2mb", maxmemory_policy="allkeys-lru") as server:
        replay(source, server, expect=6)
        assert server("DBSIZE") == 0
        assert replay(source, server, "--allow-loss", expect=1)["evicted"] == 20_000 - server("DBSIZE")


def test_a_cut_connection_leaves_no_half_written_key(saved):
    log = saved(commands(*(f"RPUSH list {' '.join(map(str, range(1000)))}" for _ in range(100))), "log.aof")
    with serving(REDIS_7_4, **NO_RESTORE) as server, proxied(server, requests=300_000) as proxy:
        assert "run it again" in rdbtool("replay", log, "--to", proxy.url, expect=5).stderr
        (left,) = server("KEYS", "*")
        assert (left.startswith(b"list:rdbkit-tmp:"), 0 < server("TTL", left) <= 3600) == (True, True)


def test_one_prefix_from_last_nights_backup_into_a_busy_server_of_another_version(tmp_path):
    with serving(REDIS_8_8) as old:
        fill(old, 5000, "user")
        fill(old, 5000, "cart")
        old("HSET", "user:hash", "f", "v")
        old("HPEXPIREAT", "user:hash", YEAR_2100, "FIELDS", 1, "f")
        old("FUNCTION", "LOAD", LIBRARY % 1)
        rdbtool("backup", old.url, tmp_path)
        expected = {name: each for name, each in held_by(old).items() if name[1].startswith(b"user:")}
    with serving(VALKEY_9_1) as server, Wire(server.socket) as client:
        server("MSET", "user:7", "rubbish", "cart:7", "today's")
        is_done, counts = threading.Event(), []

        def keep_busy():
            while not is_done.is_set():
                counts.append(client("INCR", "visits"))

        (busy := threading.Thread(target=keep_busy)).start()
        try:
            report = replay(tmp_path, server, "--match", "user:*", "--on-conflict", "replace")
        finally:
            is_done.set()
            busy.join()
        held = held_by(server)
    assert (report["keys"], counts) == (5001, list(range(1, len(counts) + 1)))
    assert (held.pop((0, b"cart:7"))["value"], held.pop((0, b"visits"))["value"]) == (
        b"today's",
        b"%d" % len(counts),
    )
    assert_same(held, expected)


def test_a_log_is_built_first_and_then_loaded(saved):
    log = saved(commands(0, "SET n 1 PXAT 5", "INCR n", "PERSIST n", 5, "FLUSHALL"), "log.aof")
    with serving(REDIS_6_2) as server:
        server("SET", "live", time.time())
        report = aoftool("replay", log, "--to", server.url, "--until", T0 + 1, "--json").json
        assert (report["keys"], report["commands"], server("GET", "n"), server("DBSIZE")) == (1, 3, b"2", 2)
        assert "conflict: db 0" in aoftool("replay", log, "--to", server.url, "--until", T0, expect=6).stderr
        assert "Wrote 0 keys" in aoftool("replay", log, "--to", server.url).text
        aoftool("replay", log, "--to", server.url, "-o", "-", expect=2)
