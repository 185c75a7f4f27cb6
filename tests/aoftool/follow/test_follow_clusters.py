"""Tests `aoftool follow --cluster` against real clusters."""

import random
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest
import redis

from rdbkit.errors import OutOfRange
from rdbtool.common.endpoints import Options
from rdbtool.sources.identify import open_source
from tests.support.clusters import cluster_of, migrate
from tests.support.following import following, gauges_in, now_ms, pass_ms, reached_offset
from tests.support.live import serving
from tests.support.logs import values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import info, wait_for
from tests.support.servers import REDIS_6_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1, free_port


def caught_up(follower, masters, *, is_encrypted=False):
    """Returns a moment at which the cluster held what it holds now.

    It waits until the archive confirms the moment, which slots that move before the next poll would prevent.
    """

    def has_all():
        assert follower.process.poll() is None, follower.messages
        reached = [reached_offset(each) for each in follower.archive.glob("shard-*")]
        for offset in (int(info(each, "master_repl_offset")) for each in masters):
            if offset not in reached:
                return False
            reached.remove(offset)
        return True

    wait_for(has_all)
    moment = pass_ms(150)
    pass_ms(5)
    wait_for(lambda: is_encrypted or strings_at(follower.archive, moment) is not None)
    return moment


def strings_at(archive, moment):
    """Returns None if the moment is refused. No key may be there twice."""
    try:
        with open_source(str(archive), Options({"--as-of": moment}), None) as reader:
            pairs = [(each.key.decode(), each.value.decode()) for batch in reader.batches() for each in batch]
    except OutOfRange:
        return None
    assert len(pairs) == len(dict(pairs))
    return dict(pairs)


def hand_over(slot, target, nodes):
    for node in (target, *(each for each in nodes if each is not target)):
        with suppress(redis.ResponseError):  # A master that has lost its last slot becomes a replica.
            node("CLUSTER", "SETSLOT", slot, "NODE", target.id)


def test_one_moment_restores_all_shards_from_an_encrypted_bucket(archive, bucket, keys, tmp_path, out):
    url, metrics, environment = f"{bucket.url}/cluster", tmp_path / "follow.prom", bucket.environment
    flags = "--cluster", "--copy-to", url, "--encrypt-to", keys.public, "--metrics", metrics
    with (
        cluster_of(REDIS_7_4, 3) as cluster,
        following(cluster.url, archive, *flags, **environment) as follower,
    ):
        caught_up(follower, cluster.masters, is_encrypted=True)
        for number in range(30):
            cluster("SET", f"key:{number}", number)
        moment = caught_up(follower, cluster.masters, is_encrypted=True)
        for master in cluster.masters:
            master("FLUSHALL")
        cluster("SET", "last", 1)
        wait_for(lambda: all(gauges_in(metrics, archive / f"shard-00{n}").get("copy_up") for n in (1, 2, 3)))
        follower.stop()
        shutil.rmtree(archive)
        reading, expected = (url, "--identity", keys.file), {f"key:{n}": str(n) for n in range(30)}
        assert values_in(*reading, "--as-of", moment, **environment) == expected
        assert values_in(*reading, **environment) == {"last": "1"}
        done = aoftool("replay", *reading, "--until", moment, "-o", out, "--json", **environment).json
        assert (done["keys"], done["commands"] >= 30, values_in(out)) == (30, True, expected)
        aoftool("replay", *reading, "--until", moment, "--to", cluster.url, "--cluster", **environment)
        assert sum(each("DBSIZE") for each in cluster.masters) == 31
    assert len(aoftool("verify", *reading, "--max-age", "5m", "--json", **environment).json["shards"]) == 3
    shards = aoftool("inspect", *reading, "--json", **environment).json["shards"]
    assert [each["destructive_count"] for each in shards.values()] == [1, 1, 1]
    assert (
        "shard-001"
        in aoftool(
            "undo", *reading, "--last", "FLUSHALL", "-o", out, "--force", expect=2, **environment
        ).stderr
    )
    shard = f"{url}/shard-001", "--identity", keys.file
    assert aoftool("undo", *shard, "--last", "FLUSHALL", "-o", out, "--force", "--json", **environment).json[
        "keys"
    ]


@contextmanager
def counting(cluster, names):
    """Keeps adding to the keys. Gives each write's key and count, and the times between which it ran."""
    done, writes = threading.Event(), []

    def write():
        rng, node, is_asking = random.Random(1), clients[cluster.masters[0].port], False
        while not done.wait(0.001):
            name = rng.choice(names)
            while True:
                try:
                    began = now_ms()
                    node.execute_command("ASKING" if is_asking else "PING")
                    writes.append((name, node.incr(name), began, now_ms()))
                    is_asking = False
                    break
                except redis.exceptions.AskError as error:
                    node, is_asking = clients[error.port], not isinstance(error, redis.exceptions.MovedError)

    clients = {
        each.port: redis.Redis("127.0.0.1", each.port, single_connection_client=True)
        for each in cluster.nodes
    }
    (thread := threading.Thread(target=write)).start()
    try:
        yield writes
    finally:
        done.set()
        thread.join()
        for each in clients.values():
            each.close()


def assert_right(found, names, writes, moment):
    assert found.keys() == set(names)
    for name in names:
        least = max((n for key, n, _, ended in writes if key == name and ended < moment - 100), default=0)
        most = max((n for key, n, began, _ in writes if key == name and began <= moment), default=0)
        assert least <= int(found[name]) <= most


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_8_8, VALKEY_9_1], ids=str)
def test_each_key_is_there_once_at_every_moment_of_a_resharding(release, archive):
    names = [f"{{{tag}}}{number}" for tag in "abcdefgh" for number in range(12)]
    with cluster_of(release, 2) as cluster, following(cluster.url, archive, "--cluster") as follower:
        for name in names:
            cluster("SET", name, 0)
        first = caught_up(follower, cluster.masters)
        with counting(cluster, names) as writes:
            for tag in "abcdefgh":
                (target,) = (each for each in cluster.masters if each is not cluster.owner(tag))
                slot, source = cluster.open_migration(tag, target)
                while found := source("CLUSTER", "GETKEYSINSLOT", slot, 1):
                    migrate(source, target, *found)
                    pass_ms(3)
                hand_over(slot, target, cluster.masters)
        last = caught_up(follower, cluster.masters)
        follower.stop()
    arrivals = (
        line["time_ms"]
        for shard in archive.glob("shard-*")
        for line in aoftool("dump", shard, "--command", "del", "--format", "jsonl").lines
    )
    moments = [first, last, *(each + step for each in sorted(arrivals)[::6] for step in (-1, 0))]
    results = {moment: strings_at(archive, moment) for moment in moments}
    for moment, found in results.items():
        if found is not None:
            assert_right(found, names, writes, moment)
    assert sum(each is not None for each in results.values()) > len(results) * 0.7
    versions = rdbtool("history", archive, "{a}1", "--json").json["versions"]
    assert "deleted" not in [each["event"] for each in versions]
    assert versions[-1]["value"] == results[last]["{a}1"]


def test_a_key_that_two_shards_hold_is_its_owners(archive):
    with cluster_of(REDIS_7_4, 2) as cluster, following(cluster.url, archive, "--cluster") as follower:
        cluster("MSET", "{a}copied", "old", "{a}moved", "moved")
        (target,) = (each for each in cluster.masters if each is not cluster.owner("a"))
        _, source = cluster.open_migration("a", target)
        migrate(source, target, "{a}copied", copy=True)
        migrate(source, target, "{a}moved")
        source("SET", "{a}copied", "new")
        moment = caught_up(follower, cluster.masters)
        assert strings_at(archive, moment) == {"{a}copied": "new", "{a}moved": "moved"}
        follower.stop()
    for shard in sorted(archive.glob("shard-*")):
        shutil.move(shard, archive.with_name("aside"))
        assert "no shard's archive has slots" in rdbtool("dump", archive, "--as-of", moment, expect=2).stderr
        aoftool("verify", archive, expect=3)
        shutil.move(archive.with_name("aside"), shard)


@pytest.mark.parametrize("release", [REDIS_8_8, VALKEY_9_1], ids=str)
def test_slots_that_move_all_at_once(release, archive):
    names = [f"{{b}}{number}" for number in range(40)]
    with cluster_of(release, 2) as cluster, following(cluster.url, archive, "--cluster") as follower:
        source, target = cluster.masters
        for name in names:
            cluster("SET", name, 0)
        first = caught_up(follower, cluster.masters)
        with counting(cluster, names) as writes:
            if release is VALKEY_9_1:
                source("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", 3000, 4000, "NODE", target.id)
            else:
                target("CLUSTER", "MIGRATION", "IMPORT", 3000, 4000)
            wait_for(lambda: cluster.owner("b") is target)
            moved = now_ms()
            pass_ms(300)
        last = caught_up(follower, cluster.masters)
        follower.stop()
    for moment in (first, last, *range(moved - 200, moved + 300, 35)):
        if (found := strings_at(archive, moment)) is not None or moment in (first, last):
            assert_right(found, names, writes, moment)


def test_every_accepted_moment_of_a_failover_under_writes_is_right(archive):
    names = ["a", "b", "c"]
    with (
        cluster_of(VALKEY_9_1, 2, replicas=1) as cluster,
        following(cluster.url, archive, "--cluster") as follower,
    ):
        for name in names:
            cluster("SET", name, 0)
        first, (new,) = caught_up(follower, cluster.masters), cluster.replicas
        with counting(cluster, names) as writes:
            began = pass_ms(200)
            new("CLUSTER", "FAILOVER")
            wait_for(lambda: follower.messages.count("Resumed"))
            pass_ms(200)
        last = caught_up(follower, [new, cluster.masters[1]])
        follower.stop()
    for moment in (first, last, *range(began - 50, last, (last - began) // 15)):
        if (found := strings_at(archive, moment)) is not None or moment in (first, last):
            assert_right(found, names, writes, moment)


@pytest.mark.parametrize("is_crash", [False, True], ids=["planned", "crash"])
def test_it_follows_a_failover_without_a_new_base(archive, is_crash):
    with (
        cluster_of(REDIS_7_4, 3, replicas=1, cluster_node_timeout=1000) as cluster,
        following(cluster.url, archive, "--cluster") as follower,
    ):
        (old, *others), (new,) = cluster.masters, cluster.replicas
        old("SET", "b", "before")
        others[1]("SET", "a", "other")
        old("WAIT", 1, 5000)
        before = caught_up(follower, cluster.masters)
        pass_ms(300)
        if is_crash:
            old.process.kill()
            down = pass_ms(200)
        else:
            new("CLUSTER", "FAILOVER")
        wait_for(lambda: info(new, "role") == "master" and b"state:ok" in new("CLUSTER", "INFO"))
        new("SET", "b", "after")
        wait_for(lambda: "has a new master" in follower.messages)
        after = caught_up(follower, [new, *others])
        follower.stop()
    assert sorted(each.name for each in archive.glob("shard-*")) == ["shard-001", "shard-002", "shard-003"]
    assert len([*archive.glob("*/*.base.*")]) == 3
    assert strings_at(archive, before) == {"a": "other", "b": "before"}
    assert strings_at(archive, after) == {"a": "other", "b": "after"}
    if is_crash:
        hint = rdbtool("verify", archive, "--as-of", down, "--json", expect=2).json["error"]["hint"]
        for moment in hint.partition("All shards together reach ")[2].removesuffix(".").split(" and "):
            assert rdbtool("verify", archive, "--as-of", moment, "--json").json["ok"]


def test_shards_come_and_go_and_the_follower_is_killed_in_between(archive, tmp_path):
    def manage(*words):
        command = [REDIS_7_4.program("redis-cli"), "--cluster", *map(str, words), "--cluster-yes"]
        subprocess.run(command, check=True, capture_output=True, timeout=60)

    def move(source, target):
        slot, _ = cluster.open_migration("b", target)
        migrate(source, target, "b")
        hand_over(slot, target, [*cluster.masters, added])

    flags = (
        "--cluster",
        "--copy-to",
        (copy := tmp_path / "copy"),
        "--metrics",
        (metrics := tmp_path / "m.prom"),
    )
    own = {"port": (port := free_port()), "bind": "127.0.0.1", "cluster_enabled": "yes", "hz": 100}
    with cluster_of(REDIS_7_4, 2) as cluster, serving(REDIS_7_4, **own) as added:
        added.port, added.id, source = port, added("CLUSTER", "MYID"), cluster.masters[0]
        cluster.nodes.append(added)
        with following(cluster.url, archive, *flags) as follower:
            source("SET", "b", "first")
            moments = [caught_up(follower, cluster.masters)]
            added("CLUSTER", "MEET", "127.0.0.1", source.port)
            wait_for(lambda: all(added.id in each("CLUSTER", "NODES") for each in cluster.masters))
            wait_for(lambda: b"state:ok" in added("CLUSTER", "INFO"))
            move(source, added)
            added("SET", "b", "second")
            moments.append(caught_up(follower, cluster.nodes))
            follower.kill()
        wait_for(lambda: info(added, "connected_slaves") == "0")
        with following(cluster.url, archive, *flags) as follower:
            wait_for(lambda: follower.messages.count("Resumed") == 3)
            move(added, source)
            manage("del-node", f"127.0.0.1:{source.port}", added.id.decode())
            wait_for(lambda: "shard-003 has left" in follower.messages)
            source("SET", "b", "third")
            moments.append(caught_up(follower, cluster.masters))
            wait_for(lambda: not gauges_in(metrics, archive / "shard-003"))
            follower.stop()
        for place in (archive, copy):
            assert [strings_at(place, each) for each in moments] == [
                {"b": it} for it in ("first", "second", "third")
            ]
        with following(cluster.url, archive, *flags, "--retain", "1s", "--resync") as follower:
            wait_for(lambda: not any(each.joinpath("shard-003").exists() for each in (archive, copy)))
            follower.stop()
    assert values_in(archive) == values_in(copy) == {"b": "third"}


def test_the_wrong_kind_of_server_or_directory_is_refused(archive):
    with serving(REDIS_7_4) as server:
        assert "not a cluster node" in aoftool("follow", server.url, archive, "--cluster", expect=2).stderr
        with following(server.url, archive) as follower:
            follower.catch_up(server)
        assert "neither empty" in aoftool("follow", server.url, archive, "--cluster", expect=6).stderr
