"""Following a server changes nothing that its owner relies on."""

import subprocess

import pytest
import redis

from tests.support.clusters import cluster_of
from tests.support.following import following, recovered
from tests.support.live import fill, on_loopback, serving
from tests.support.logs import values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import info, wait_for
from tests.support.sentinels import watching
from tests.support.servers import REDIS_6_2, REDIS_7_4, REDIS_8_8, VALKEY_9_0, VALKEY_9_1

SOME_RELEASES = pytest.mark.parametrize("release", [REDIS_7_4, REDIS_8_8, VALKEY_9_1], ids=str)


@pytest.mark.parametrize("has_field_ttls", [False, True])
@pytest.mark.parametrize("release", [VALKEY_9_0, VALKEY_9_1], ids=str)
def test_a_valkey_cluster_reshards(release, has_field_ttls, archive):
    with cluster_of(release, 2, replicas=2) as cluster:
        source, target = cluster.masters
        cluster("HSETEX", "{b}hash", *["EX", 1000] * has_field_ttls, "FIELDS", 1, "f", "v")
        with following(source.url, archive) as follower:
            follower.catch_up(source)
            ends = [
                "--cluster-from",
                source.id,
                "--cluster-to",
                target.id,
                "--cluster-slots",
                "3",
                "--cluster-yes",
            ]
            command = [
                release.program("redis-cli"),
                "--cluster",
                "reshard",
                f"127.0.0.1:{source.port}",
                *ends,
            ]
            done = subprocess.run(command, capture_output=True, text=True)
            assert (done.returncode, "NOREPLICAS" in done.stdout + done.stderr) == (0, False)
            follower.catch_up(source)
        assert b"0-2 " in target("CLUSTER", "NODES")
    (line,) = rdbtool("dump", archive).lines
    assert ("field_expires_at_ms" in line) == has_field_ttls


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_8_8, VALKEY_9_1], ids=str)
def test_it_never_counts_toward_min_replicas(release, archive):
    with on_loopback(release, min_replicas_to_write=1) as master:
        assert "min-replicas-to-write" in aoftool("follow", master.url, archive, expect=6).stderr
        with on_loopback(release, master) as replica, following(master.url, archive) as follower:
            follower.catch_up(master)
            wait_for(lambda: info(master, "min_slaves_good_slaves") == "1")
            master("SET", "a", 1)
            moment = follower.catch_up(master)
            assert (info(master, "connected_slaves"), info(replica, "connected_slaves")) == ("1", "1")
            replica.process.kill()
            wait_for(lambda: "no replica to follow" in follower.messages)
            with pytest.raises(redis.ResponseError, match="NOREPLICAS"):
                master("SET", "a", 2)
    assert values_in(archive) == {"a": "1"}
    assert recovered(archive, moment) in (None, {"a": "1"})


def test_it_moves_to_a_replica_when_min_replicas_is_set(archive):
    with (
        on_loopback(REDIS_7_4) as master,
        on_loopback(REDIS_7_4, master) as replica,
        following(master.url, archive) as follower,
    ):
        follower.catch_up(master)
        master("CONFIG", "SET", "min-replicas-to-write", 1)
        wait_for(lambda: (info(master, "connected_slaves"), info(replica, "connected_slaves")) == ("1", "1"))
        master("SET", "a", 1)
        follower.catch_up(master)
        assert info(replica, "sync_full") == "0"
    assert values_in(archive) == {"a": "1"}


@pytest.mark.parametrize("whom", ["master", "replica", "master that sends a base"])
@SOME_RELEASES
def test_it_holds_up_no_shutdown(release, whom, archive):
    """The server would wait an hour for it, which is longer than the test does."""
    settings = {"shutdown_timeout": 3600, "rdb_key_save_delay": 10**6 * ("base" in whom)}
    with on_loopback(release, **settings) as master, on_loopback(release, **settings) as replica:
        server = replica if whom == "replica" else master
        if server is replica:
            replica("REPLICAOF", "127.0.0.1", master.port)
            wait_for(lambda: info(replica, "master_link_status") == "up")
        fill(master, 1000)
        with following(server.url, archive) as follower:
            if "base" in whom:
                wait_for(lambda: info(server, "rdb_bgsave_in_progress") == "1")
            else:
                follower.catch_up(server)
            master("SET", "last", 1)
            wait_for(lambda: server("GET", "last"))
            server.process.terminate()
            assert server.process.wait(60) == 0
    assert "base" in whom or values_in(archive)["last"] == "1"


@SOME_RELEASES
def test_sentinel_sees_neither_a_backup_nor_a_follower(release, archive, tmp_path):
    with (
        on_loopback(release, repl_diskless_sync_delay=2) as master,
        watching(release, master.port) as sentinel,
        following(f"redis://127.0.0.1:{master.port}", archive) as follower,
    ):
        rdbtool("backup", sentinel.url, tmp_path / "backups", "--sentinel", "main")
        follower.catch_up(master)
        assert sentinel.replicas() == {}


def test_a_base_does_not_overwrite_the_last_good_dump(archive):
    with serving(REDIS_6_2, repl_diskless_sync="no", save=(3600, 1)) as server:
        fill(server, 100)
        with following(server.url, archive) as follower:
            follower.catch_up(server)
        last_good = server.save()
        server("FLUSHDB")
        with following(server.url, archive) as follower:  # The follower resumes, which needs no dump.
            follower.catch_up(server)
        assert "against 100 before" in aoftool("follow", server.url, archive, "--resync", expect=6).stderr
        assert (server.directory / "dump.rdb").read_bytes() == last_good
