"""Tests `revert --to`, `undo --to` and `rollback` against real servers that go on serving."""

import random
import shlex
import shutil
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager

import pytest
import redis

from aoftool.recovery.swaps.run import server_of
from aoftool.recovery.swaps.swap_file import made_swaps
from rdbkit.aof.opening import open_log
from rdbtool.common.endpoints import Options
from rdbtool.live.servers import ServerDestination
from rdbtool.logs.replay.settings import Settings
from tests.support.clusters import cluster_of
from tests.support.following import following, pass_ms
from tests.support.forking import started
from tests.support.handmade import YEAR_2100
from tests.support.live import fill, leave_room, on_loopback, serving
from tests.support.oracle import assert_same, held_by, without
from tests.support.programs import AOFTOOL, aoftool
from tests.support.rdbserver import info, wait_for, wait_for_children
from tests.support.servers import REDIS_7_4, REDIS_8_8, ROOT, VALKEY_9_1

LOGGING = {"appendonly": "yes", "auto_aof_rewrite_percentage": 0}


@pytest.fixture
def server():
    with serving(REDIS_7_4, **LOGGING) as server:
        yield server


def here(server):
    """Returns the position of the server's next write."""
    server("SET", "marker", 1)
    path = max(server.directory.glob("appendonlydir/*.incr.aof"), default=server.directory / "appendonly.aof")
    return f"{path.name}:{path.stat().st_size}"


@pytest.fixture
def revert(tmp_path):
    def run(server, window, *flags, log=None, expect=0):
        bounds = ("--from", window[0], "--before", window[1])
        words = ("revert", log or server.directory, *bounds, "--to", server.url, "--json", *flags)
        return aoftool(*words, expect=expect, cwd=tmp_path).json

    return run


@contextmanager
def incident(server):
    window = [here(server)]
    yield window
    window.append(here(server))


def roll_back(report, expect=0):
    words = shlex.split(report["rollback_command"])[1:]
    return aoftool(*words, "--json", expect=expect, cwd=report["rollback"].rpartition("/")[0]).json


def state(server):
    return without(held_by(server), "seen_at_ms")


def test_every_type_goes_back_and_the_rollback_returns_it(release, revert):
    with serving(release, release.fixture) as server:
        server("CONFIG", "SET", "appendonly", "yes")
        wait_for_children(server)
        server("SET", "marker", 1)
        good = state(server)
        with incident(server) as window:
            for number, (db, key) in enumerate(name for name in good if name[0] is not None):
                server("SELECT", db)
                server(*[("DEL", key), ("SET", key, "bad"), ("PEXPIREAT", key, YEAR_2100 + 5)][number % 3])
            server("SELECT", 0)
            server("SET", "created", 1)
        bad = state(server)
        report = revert(server, window)
        assert_same(state(server), good)
        assert report["reverted"] == roll_back(report)["reverted"] > 20
        assert_same(state(server), bad)


def test_a_bad_deploy_among_good_writes(server, revert):
    server.pipeline([("HSET", f"user:{n}", "name", n, "visits", 0) for n in range(2200)])
    with incident(server) as window:
        server.pipeline([("HSET", f"user:{n}", "name", "broken") for n in range(300)])
    server.pipeline([("HINCRBY", f"user:{n}", "visits", 1) for n in range(280, 350)])
    server.pipeline([("del", f"user:{n}") for n in (0, 1, 1000)])
    report = revert(server, window, "--match", "user:*", "--on-conflict", "merge")
    expected = {n: [b"%d" % n, b"%d" % (280 <= n < 350)] for n in range(2200)}
    expected |= {n: [None, None] for n in (0, 1, 1000)}
    assert server.pipeline([("HMGET", f"user:{n}", "name", "visits") for n in expected]) == [
        *expected.values()
    ]
    assert (report["reverted"], Counter(each["outcome"] for each in report["conflicts"])) == (
        298,
        {"merged": 20},
    )
    again = revert(server, window, "--match", "user:*", "--on-conflict", "merge")
    assert (again["reverted"], again["rollback"]) == (0, None)


@contextmanager
def hammering(connect, keys):
    """Two clients add to the keys' `visits`. It gives the increments that the server acknowledged."""
    counts, is_over = [Counter(), Counter()], threading.Event()

    def hammer(number):
        chance = random.Random(number)
        with connect() as client:
            while not is_over.is_set():
                client.hincrby(key := chance.choice(keys[: chance.choice([3, len(keys)])]), "visits", 1)
                counts[number][key] += 1

    threads = [threading.Thread(target=hammer, args=[number]) for number in range(2)]
    for thread in threads:
        thread.start()
    try:
        wait_for(lambda: all(counts))
        yield (total := Counter())
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
    total += counts[0] + counts[1]


@pytest.mark.parametrize("policy", ["keep-new", "merge"])
def test_no_acknowledged_write_is_lost(server, revert, policy):
    keys = [f"user:{n}" for n in range(2000)]
    server.pipeline([("HSET", key, "name", "good", "visits", 0) for key in keys])
    with incident(server) as window:
        server.pipeline([("HSET", key, "name", "bad") for key in keys])
    with hammering(lambda: redis.Redis(unix_socket_path=str(server.socket)), keys[:1500]) as acknowledged:
        report = revert(server, window, "--on-conflict", policy, expect=None)
    found = dict(zip(keys, server.pipeline([("HMGET", key, "name", "visits") for key in keys]), strict=True))
    assert {key: int(visits) for key, (_, visits) in found.items() if visits != b"0"} == acknowledged
    left = {each["key"] for each in report["conflicts"] if each["outcome"] == "kept-new"}
    assert {key for key, (name, _) in found.items() if name == b"bad"} == left
    assert report["reverted"] == len(keys) - len(left) > 0
    assert report["ok"] == (not left)


@pytest.mark.parametrize("policy", ["keep-new", "keep-old", "merge"])
def test_a_write_that_the_log_lacks_is_never_replaced(server, revert, policy, tmp_path):
    server("MSET", "a", 1, "b", 1, "c", 1, "d", 1)
    with incident(server) as window:
        server("MSET", "a", 2, "b", 2, "c", 2, "d", 2)
    stale = shutil.copytree(server.directory / "appendonlydir", tmp_path / "copy")
    server.pipeline([("INCR", "a"), ("PEXPIREAT", "b", YEAR_2100), ("DEL", "c")])
    report = revert(server, window, "--on-conflict", policy, log=stale, expect=1)
    assert (server("MGET", *"abcd"), len(report["conflicts"])) == ([b"3", b"2", None, b"1"], 3)
    assert [swap.key for swap in made_swaps(tmp_path / report["rollback"])] == [b"d"]


def test_the_rollback_keeps_later_writes(server, revert):
    with incident(server) as window:
        server("MSET", "a", "bad", "b", "bad")
    report = revert(server, window)
    server("SET", "a", "later")
    assert [each["key"] for each in roll_back(report, expect=1)["conflicts"]] == ["a"]
    assert server("MGET", "a", "b") == [b"later", b"bad"]


@pytest.mark.parametrize("policy", ["keep-new", "merge"])
def test_it_reverts_again_after_a_rollback(server, revert, policy):
    server("MSET", "changed", "good", "deleted", "good", "moved on", "good")
    with incident(server) as window:
        server.pipeline([("MSET", "changed", "bad", "made", "bad", "moved on", "bad"), ("DEL", "deleted")])
    report = revert(server, window, "--on-conflict", policy)
    server("SET", "moved on", "later")
    roll_back(report, expect=1)
    assert revert(server, window, "--on-conflict", policy)["reverted"] == 3
    assert server("MGET", "changed", "deleted", "made", "moved on") == [b"good", b"good", None, b"later"]


def test_a_shared_rollback_file_goes_back_through_every_run(server, revert, tmp_path):
    server("SET", "k", "good")
    with incident(server) as both:
        server("SET", "k", "bad")
        with incident(server) as last:
            server("SET", "k", "worse")
    flags = ("--key", "k", "--on-conflict", "keep-old", "--rollback", tmp_path / "shared")
    revert(server, last, *flags)
    report = revert(server, both, *flags)
    assert (server("GET", "k"), roll_back(report)["reverted"], server("GET", "k")) == (b"good", 2, b"worse")


def test_what_a_server_does_not_log_of_a_stream_is_no_conflict(release, revert):
    with serving(release, **LOGGING) as server:
        server.pipeline([("XADD", "s", "1-1", "a", 1), ("XGROUP", "CREATE", "s", "g", 0)])
        server.pipeline([("XREADGROUP", "GROUP", "g", "c", "STREAMS", "s", start) for start in (">", 0)])
        server("XCLAIM", "s", "g", "idle", 10**9, "1-1")
        with incident(server) as window:
            server("XADD", "s", "2-1", "bad", 1)
        assert (revert(server, window)["reverted"], server("XLEN", "s")) == (1, 1)
        assert revert(server, window)["reverted"] == 0


def test_a_filter_needs_no_server_for_other_keys(revert, tmp_path):
    with serving(REDIS_8_8, **LOGGING) as server:
        with incident(server) as window:
            server.pipeline([("VADD", "v", "VALUES", 1, 1, "a"), ("SET", "plain", 1)])
        copy = shutil.copytree(server.directory / "appendonlydir", tmp_path / "copy")
        server("SET", "later", 1)
        assert revert(server, window, "--key", "plain", log=copy)["reverted"] == 1


def test_a_vector_set_goes_back_through_a_scratch_server(revert):
    with serving(REDIS_8_8, **LOGGING) as server:
        server("VADD", "v", "VALUES", 2, 1, 2, "good")
        with incident(server) as window:
            server.pipeline([("VADD", "v", "VALUES", 2, 3, 1, "bad"), ("VREM", "v", "good")])
        flags = ("--server", REDIS_8_8.program("redis-server"))
        assert [revert(server, window, *flags)["reverted"] for _ in range(2)] == [1, 0]
        assert server("VRANDMEMBER", "v", 5) == [b"good"]


def test_a_server_whose_keys_have_all_moved_on_is_still_the_log_s_own(server):
    fill(server, 100)
    with open_log(server.directory / "appendonlydir" / "appendonly.aof.manifest") as log:
        server("FLUSHALL"), fill(server, 100, "other")
        with server_of(
            log, ServerDestination.at(server.url, Options({})), None, Settings(), is_trusted=False
        ) as live:
            assert live.name == server.url


def test_a_flush_is_not_undone_on_an_empty_stranger(server, tmp_path):
    server("SET", "a", 1), server("FLUSHALL")
    with serving(REDIS_7_4) as stranger:
        aoftool("undo", server.directory, "--last", "FLUSHALL", "--to", stranger.url, expect=6, cwd=tmp_path)


def test_a_rollback_on_another_server_is_refused(server, revert):
    fill(server, 10)
    with incident(server) as window:
        server.pipeline([("SET", "made", 1), ("DEL", *(f"key:{n}" for n in range(10)))])
    report = revert(server, window)
    with serving(REDIS_7_4) as stranger:
        report["rollback_command"] = report["rollback_command"].replace(server.url, stranger.url)
        assert (roll_back(report, expect=6)["error"]["kind"], stranger("DBSIZE")) == ("wrong_server", 0)


def test_an_interrupted_run_is_finished_by_the_next(server, revert, tmp_path):
    fill(server, 8000)
    server("SET", "marker", 1)
    good, path = held_by(server), tmp_path / "shared.rollback"
    with incident(server) as window:
        server("EVAL", "for n = 1, 8000 do redis.call('SET', 'key:' .. n, 'bad') end", 0)
    bad = held_by(server)
    words = ("--from", window[0], "--before", window[1], "--to", server.url, "--rollback", path)
    with started([*AOFTOOL, "revert", server.directory, *words], stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: any(each != b"bad" for each in server("MGET", *(f"key:{n}" for n in range(1, 200)))))
        process.kill()
    report = revert(server, window, "--rollback", path)
    assert held_by(server) == good
    aoftool("rollback", path, "--to", server.url, cwd=tmp_path)
    assert (held_by(server), report["conflicts"]) == (bad, [])


def test_nothing_changes_without_a_match_or_in_a_dry_run(server, revert, tmp_path):
    with incident(server) as window:
        server("SET", "a", 1)
    changes = info(server, "rdb_changes_since_last_save")
    assert revert(server, window, "--match", "b*")["reverted"] == 0
    assert revert(server, window, "--dry-run")["reverted"] == 1
    assert (info(server, "rdb_changes_since_last_save"), [*tmp_path.iterdir()]) == (changes, [])


@pytest.mark.parametrize("other", ["empty", "other names", "other values"])
def test_another_server_is_refused(server, revert, other):
    fill(server, 200)
    with incident(server) as window:
        server("DEL", "key:1")
    with serving(REDIS_7_4) as stranger:
        prefix = "key" if other == "other values" else "other"
        stranger.pipeline([("SET", f"{prefix}:{n}", n) for n in range(2, 200) if other != "empty"])
        assert revert(stranger, window, log=server.directory, expect=6)["error"]["kind"] == "wrong_server"
        assert stranger("EXISTS", "key:1") == 0
        assert revert(stranger, window, "--insist", log=server.directory)["reverted"] == 1


def test_a_replica_is_refused(revert):
    with on_loopback(REDIS_7_4, **LOGGING) as master, on_loopback(REDIS_7_4, master) as replica:
        with incident(master) as window:
            master("SET", "a", 1)
        assert "replica" in revert(replica, window, log=master.directory, expect=6)["error"]["message"]


@pytest.mark.parametrize("denied", ["-multi", "-exec", "-watch", "-dump", "-restore"])
def test_a_user_who_may_not_guard_the_change_changes_nothing(server, revert, denied):
    with incident(server) as window:
        server("SET", "a", 1)
    server("ACL", "SETUSER", "limited", "on", ">secret", "~*", "+@all", denied)
    server.url = f"unix://limited:secret@{server.socket}"
    assert ("secret" not in str(revert(server, window, expect=5)), server("GET", "a")) == (True, b"1")


def test_the_rollback_command_has_the_login_but_no_password(server, revert, tmp_path):
    with incident(server) as window:
        server("SET", "a", 1)
    server("ACL", "SETUSER", "ann", "on", ">secret", "~*", "+@all", "-eval", "-evalsha")
    (tmp_path / "password").write_text("secret\n")
    server.url = f"unix://ann:@{server.socket}"
    report = revert(server, window, "--password-file", tmp_path / "password")
    assert (roll_back(report)["reverted"], "secret" in report["rollback_command"]) == (1, False)
    assert (tmp_path / report["rollback"]).stat().st_mode & 0o777 == 0o600


def test_it_stops_before_the_server_evicts(server, revert):
    server.pipeline([("SET", f"large:{n}", random.Random(n).randbytes(20_000)) for n in range(300)])
    with incident(server) as window:
        server("DEL", *(f"large:{n}" for n in range(300)))
    fill(server, 100)
    server("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    leave_room(server, 2 << 20)
    report = revert(server, window, expect=1)
    assert (info(server, "evicted_keys"), report["reverted"] + len(report["conflicts"])) == ("0", 300)


@pytest.mark.parametrize("release", [REDIS_8_8, VALKEY_9_1], ids=str)
def test_in_a_cluster_any_node_leads_to_the_log_s_own(release, tmp_path):
    with cluster_of(release, 2, **LOGGING) as cluster:
        node = cluster.owner("marker")
        keys = [key for key in map(str, range(300)) if cluster.owner(key) is node]
        node.pipeline([("SET", key, "good") for key in keys])
        with incident(node) as window:
            node.pipeline([("SET", key, "bad") for key in keys])
        other = next(each for each in cluster.masters if each is not node)
        words = ("--from", window[0], "--before", window[1], "--to", f"redis://127.0.0.1:{other.port}")
        report = aoftool("revert", node.directory, *words, "--json", cwd=tmp_path).json
        assert set(node.pipeline([("GET", key) for key in keys])) == {b"good"}
        assert roll_back(report)["reverted"] == len(keys)


def test_an_archive_by_time(tmp_path):
    with serving(REDIS_7_4) as server, following(server.url, tmp_path / "archive") as follower:
        server("MSET", "a", "good", "b", "good")
        since = follower.settle(server)
        pass_ms(5)
        server("MSET", "a", "bad", "b", "bad")
        until = follower.settle(server)
        server("SET", "b", "later")
        follower.catch_up(server)
        words = ("--since", since, "--until", until, "--to", server.url)
        aoftool("revert", tmp_path / "archive", *words, expect=1, cwd=tmp_path)
        assert server("MGET", "a", "b") == [b"good", b"later"]


def test_a_flush_is_undone_on_the_running_server(server, tmp_path):
    fill(server, 500)
    server("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('f', function() return 1 end)")
    good = held_by(server)
    server.pipeline([("MULTI",), ("FLUSHALL",), ("FUNCTION", "FLUSH"), ("EXEC",), ("SET", "key:1", "later")])
    words = ("undo", server.directory, "--last", "FLUSHALL", "--to", server.url, "--json")
    assert aoftool(*words, "--dry-run", expect=1, cwd=tmp_path).json["keys"] == 499
    assert server("DBSIZE") == 1
    report = aoftool(*words, expect=1, cwd=tmp_path).json
    good[0, b"key:1"]["value"] = b"later"
    assert (held_by(server), [each["key"] for each in report["conflicts"]]) == (good, ["key:1"])
    again = aoftool(*words, "--on-conflict", "merge", expect=1, cwd=tmp_path).json
    assert (len(again["conflicts"]), again["keys"]) == (1, 0)
    assert (roll_back(report)["reverted"], server("DBSIZE")) == (499, 1)


def test_the_frozen_rollback_file_still_opens(server, tmp_path):
    server("MSET", "changed", "good", "restored", "good", "kept", "good")
    aoftool("rollback", ROOT / "fixtures" / "rollback-v1.rollback", "--to", server.url, cwd=tmp_path)
    assert server("MGET", "changed", "restored", "deleted", "kept") == [b"bad", None, b"bad", b"good"]
    assert server("PEXPIRETIME", "changed") == YEAR_2100


def test_a_rollback_file_that_is_cut_damaged_or_newer(server, tmp_path):
    whole, path = (ROOT / "fixtures" / "rollback-v1.rollback").read_bytes(), tmp_path / "file"
    swaps = []
    for size in range(whole.index(b"\n") + 1, len(whole)):
        path.write_bytes(whole[:size])
        found = [*made_swaps(path)]
        assert found[len(found) - len(swaps) :] == swaps
        swaps = found
    assert len(swaps) == 4
    for content, code in (
        (whole.replace(b"deleted", b"delated"), 3),
        (whole.replace(b" 1\n", b" 2\n"), 4),
        (b"x", 3),
    ):
        path.write_bytes(content)
        aoftool("rollback", path, "--to", server.url, expect=code, cwd=tmp_path)
    assert server("DBSIZE") == 0


def test_a_renamed_key_stays_if_the_server_has_written_its_old_name_since(server, revert, tmp_path):
    server("RPUSH", "a", 1, 2, 3), server("SET", "other", "good")
    with incident(server) as window:
        server("RENAME", "a", "b"), server("SET", "other", "bad")
    shutil.copytree(server.directory / "appendonlydir", copy := tmp_path / "copy")
    server("RPUSH", "a", 4)
    report = revert(server, window, log=copy, expect=1)
    assert (report["reverted"], {each["key"] for each in report["conflicts"]}) == (1, {"a", "b"})
    assert [server("LRANGE", key, 0, -1) for key in "ab"] == [[b"4"], [b"1", b"2", b"3"]]
    roll_back(report)
    assert (server("LLEN", "b"), server("GET", "other")) == (3, b"bad")


def test_a_rollback_keeps_a_value_whose_new_name_is_taken(server, revert):
    server("RPUSH", "a", 1, 2, 3)
    with incident(server) as window:
        server("RENAME", "a", "b")
    report = revert(server, window)
    server("RPUSH", "b", 4)
    assert {each["key"] for each in roll_back(report, expect=1)["conflicts"]} == {"a", "b"}
    assert [server("LRANGE", key, 0, -1) for key in "ab"] == [[b"1", b"2", b"3"], [b"4"]]
