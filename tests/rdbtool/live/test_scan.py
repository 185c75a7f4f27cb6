"""--scan reads all of a server's data or fails, and leaves the server as it was."""

import random
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.support.clusters import cluster_of
from tests.support.live import fill, leave_room, on_loopback, serving, time_out_others
from tests.support.programs import RDBTOOL, rdbtool
from tests.support.proxy import proxied
from tests.support.rdbserver import info, wait_for
from tests.support.servers import REDIS_6_2, REDIS_7_0, REDIS_7_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1, free_port

LIBRARY = b"#!lua name=lib\nredis.register_function('f', function() return 1 end)"


def scan(url, *flags, expect=0):
    return rdbtool("inspect", url, "--scan", "--json", *flags, expect=expect)


def as_user(server, *rights, url=None):
    server("ACL", "SETUSER", "app", "reset", "on", "nopass", "~*", "+@all", *rights)
    return (url or server.url).replace("://", "://app@")


def renamed(*names):
    return {"rename_command": tuple(w for name in names for w in ("--rename-command", name, f"_{name}"))[1:]}


@contextmanager
def held_up_scan(url):
    """Its output fills the pipe. Calling what this gives lets it finish, and returns its lines and errors."""
    command = [*RDBTOOL, "dump", url, "--scan"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:

        def finish(expect):
            lines, errors = process.stdout.read().splitlines(), process.stderr.read().decode()
            assert process.wait() == expect, errors
            return lines, errors

        try:
            assert process.stdout.peek(1)
            yield finish
        finally:
            process.kill()


@pytest.mark.parametrize("release", [REDIS_7_2, REDIS_8_8, VALKEY_9_1], ids=str)
@pytest.mark.parametrize(("policy", "question"), [("lru", "IDLETIME"), ("lfu", "FREQ")])
def test_idle_times_and_frequencies_stay(release, policy, question):
    with serving(release, maxmemory_policy=f"allkeys-{policy}", lfu_log_factor=0, lfu_decay_time=0) as server:
        server("SET", "model", "v")
        server("RESTORE", "k", 100_000, server("DUMP", "model"), question, 200)
        assert "NO-TOUCH" not in scan(server.url).stderr
        assert 200 <= server("OBJECT", question, "k") <= (200 if policy == "lfu" else 300)


def test_without_no_touch():
    with serving(REDIS_7_4, maxmemory_policy="allkeys-lru") as server:
        url = as_user(server, "-client")
        assert "counts as used" in scan(url).stderr
        server("CONFIG", "SET", "maxmemory", "1gb")
        assert "+client|no-touch" in scan(url, expect=5).json["error"]["message"]
    with serving(REDIS_6_2, maxmemory_policy="allkeys-lru", maxmemory="1gb") as server:
        assert "counts as used" in scan(as_user(server, "-client")).stderr


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_8_8, VALKEY_9_1], ids=str)
def test_every_database_is_found_without_info(release):
    with serving(release, databases=1200) as server:
        for db in (20, 1199):
            server("SELECT", db)
            fill(server, 3)
        found = scan(as_user(server, "-@dangerous")).json
        assert (found["keys"], list(found["databases"])) == (6, ["20", "1199"])
        assert "+select" in scan(as_user(server, "-@dangerous", "-select"), expect=5).json["error"]["message"]


def test_databases_that_cannot_be_reached_fail_the_scan():
    with serving(REDIS_7_4, **renamed("SELECT")) as server:
        fill(server, 3)
        assert scan(server.url).json["keys"] == 3
        server("_SELECT", 2)
        fill(server, 3)
        for url in (server.url, as_user(server, "-info")):
            assert "forbids SELECT" in scan(url, expect=5).json["error"]["message"]


def test_keys_that_the_user_may_not_read_fail_the_scan(release):
    with serving(release) as server:
        server("MSET", "mine", 1, "theirs", 2)
        message = scan(as_user(server, "resetkeys", "~mine"), expect=5).json["error"]["message"]
        assert "access to a key of DUMP" in message


@pytest.mark.parametrize("release", [REDIS_7_0, VALKEY_9_1], ids=str)
def test_libraries_are_never_dropped(release):
    with serving(release, **renamed("FUNCTION")) as server:
        fill(server, 3)
        assert scan(server.url).json["keys"] == 3
        server("_FUNCTION", "LOAD", LIBRARY)
        for url in (server.url, as_user(server, "-info")):
            assert "forbids FUNCTION" in scan(url, expect=5).json["error"]["message"]


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_7_4, VALKEY_9_1], ids=str)
def test_a_replica_is_read_only_while_it_has_its_master(release, tmp_path):
    with on_loopback(release) as master, on_loopback(release, master) as replica:
        fill(master, 10)
        wait_for(lambda: replica("DBSIZE") == 10)
        assert scan(replica.url).json["keys"] == scan(as_user(replica, "-info")).json["keys"] == 10
        assert "+info or +role" in scan(as_user(replica, "-@dangerous"), expect=5).json["error"]["hint"]
        replica("REPLICAOF", "127.0.0.1", free_port())
        for url in (replica.url, as_user(replica, "-info")):
            assert "link" in rdbtool("verify", url, "--scan", "--max-age", "1h", expect=5).stderr
        rdbtool("backup", replica.url, tmp_path, "--scan", expect=5)
    assert list(tmp_path.iterdir()) == []


def test_a_replica_is_as_old_as_the_last_word_from_its_master():
    with (
        on_loopback(REDIS_7_4, repl_ping_replica_period=1000) as master,
        on_loopback(REDIS_7_4, master) as replica,
    ):
        wait_for(lambda: int(info(replica, "master_last_io_seconds_ago")) >= 3)
        rdbtool("verify", replica.url, "--scan", "--max-age", "2s", expect=1)
        blind = as_user(replica, "-info")
        rdbtool("verify", blind, "--scan", "--max-age", "2s", expect=1)
        rdbtool("verify", blind, "--scan", "--max-age", "5m")


def test_a_link_that_goes_down_during_the_scan():
    with on_loopback(REDIS_7_4) as master:
        fill(master, 100_000)
        with on_loopback(REDIS_7_4, master) as replica, held_up_scan(replica.url) as finish:
            replica("REPLICAOF", "127.0.0.1", free_port())
            assert "link to its master is down" in finish(expect=5)[1]


@pytest.mark.parametrize("rights", [(), ("-@dangerous",)])
@pytest.mark.parametrize("other", [1, 2])
def test_databases_that_are_swapped_during_the_scan(rights, other):
    with serving(REDIS_7_4) as server:
        fill(server, 100_000)
        server("SELECT", 2), server("SET", "other", 1)
        with held_up_scan(as_user(server, *rights)) as finish:
            server("SWAPDB", 0, other)
            assert "swapped" in finish(expect=5)[1]


def test_keys_that_come_and_go_are_no_swap():
    with serving(REDIS_7_4) as server:
        fill(server, 100_000)
        server("SELECT", 2), server("SET", "lock", 1)
        with held_up_scan(as_user(server, "-@dangerous")) as finish:
            server("RENAME", "lock", "another")
            assert len(finish(expect=0)[0]) == 100_001


@pytest.mark.parametrize("rights", [(), ("-@dangerous",), ("-memory",)])
@pytest.mark.parametrize(
    ("release", "count", "size"),
    [(REDIS_6_2, 500, 20_000), (REDIS_8_8, 40, 500_000), (VALKEY_9_1, 200, 100_000)],
)
def test_its_replies_make_the_server_evict_nothing(release, count, size, rights):
    with serving(release, maxmemory_policy="allkeys-lru") as server:
        for number in range(count):
            server("SET", number, random.Random(number).randbytes(size))
        leave_room(server, 2 << 20)
        assert len(rdbtool("dump", as_user(server, *rights), "--scan").stdout.splitlines()) == count
        assert (server("DBSIZE"), info(server, "evicted_keys")) == (count, "0")


def test_a_value_that_the_server_has_no_room_to_send():
    with serving(REDIS_7_4, maxmemory_policy="allkeys-lru") as server:
        server("SETRANGE", "a", 3 << 20, "x"), server("SETRANGE", "b", 3 << 20, "x")
        leave_room(server, 1 << 20)
        assert "would have to evict" in scan(server.url, expect=6).json["error"]["message"]
        assert server("DBSIZE") == 2
        server("CONFIG", "SET", "maxmemory-policy", "noeviction")
        assert len(rdbtool("dump", server.url, "--scan").stdout.splitlines()) == 2


def test_the_first_evictions_fail_a_scan_but_a_full_cache_is_read():
    with serving(REDIS_7_4, maxmemory_policy="allkeys-lru", maxmemory="1gb") as server:
        fill(server, 100_000)
        with held_up_scan(server.url) as finish:
            leave_room(server, -1 << 20)
            wait_for(
                lambda: info(server, "current_eviction_exceeded_time") == "0" != info(server, "evicted_keys")
            )
            assert "began to evict" in finish(expect=6)[1]
        held = server("DBSIZE")
        assert (
            len(rdbtool("dump", server.url, "--scan").stdout.splitlines()) >= server("DBSIZE") > held * 0.98
        )


def test_a_slow_reader_outlasts_the_servers_timeout_but_not_a_restart():
    with serving(REDIS_7_4) as server:
        server("SELECT", 3)
        fill(server, 100_000)
        with held_up_scan(server.url) as finish:
            time_out_others(server)
            assert sum(b'"key:' in line for line in finish(expect=0)[0]) == 100_000
    with serving(REDIS_7_4) as first, serving(REDIS_7_4) as second, proxied(first) as proxy:
        fill(first, 100_000), fill(second, 100_000)
        with held_up_scan(proxy.url) as finish:
            time_out_others(first)
            proxy.server = second
            assert "restarted or replaced" in finish(expect=5)[1]


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_8_8, VALKEY_9_1], ids=str)
def test_a_clusters_replica(release, tmp_path):
    with cluster_of(release, 1, replicas=1) as cluster:
        (master,), (replica,) = cluster.masters, cluster.replicas
        for number in range(50):
            master("SET", number, number, "PXAT", 1000 * int(time.time() + 1000))
        wait_for(lambda: replica("DBSIZE") == 50)
        assert scan(replica.url).json["keys"] == scan(as_user(replica, "-info", "-config")).json["keys"] == 50
        assert "+readonly" in scan(as_user(replica, "-readonly"), expect=5).json["error"]["message"]
        done = rdbtool("backup", cluster.url, tmp_path, "--cluster", "--scan", "--from-replicas", "--json")
        assert (done.json["keys"], "cmdstat_dump" in master("INFO", "commandstats").decode()) == (50, False)
