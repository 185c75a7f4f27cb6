"""Tests backups of whole clusters, reading them, and loading clusters."""

import json
import shutil
import subprocess
import threading
from contextlib import contextmanager

import pytest

from rdbtool.backups.shrinking import ShrinkCheck
from rdbtool.sources.backup_catalog import Backup
from tests.support.clusters import cluster_of, migrate
from tests.support.live import serving
from tests.support.logs import values_in
from tests.support.oracle import assert_same, described_by, held_by, without
from tests.support.programs import RDBTOOL, rdbtool
from tests.support.rdbserver import info, wait_for
from tests.support.servers import REDIS_6_2, REDIS_7_2, REDIS_7_4, REDIS_8_8, ROOT, VALKEY_9_1

FROZEN = ROOT / "fixtures" / "cluster-v1"
LIBRARY = "#!lua name=lib\nredis.register_function('f', function() return 1 end)"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backups"


def populate(cluster, count=300):
    for number in range(count):
        cluster("SET", f"key:{number}", number, *["EX", 10**6] * (number % 2))
    for number in range(10):
        cluster("HSET", f"{{tag}}hash:{number}", "field", number)
        cluster("RPUSH", f"list:{number}", *range(200))
        cluster("ZADD", f"zset:{number}", number, "member")
        cluster("XADD", f"stream:{number}", "1-1", "a", "b")
    for master in cluster.masters if cluster.masters[0].release.has_functions else ():
        master("FUNCTION", "LOAD", LIBRARY)


def dataset(source, *flags):
    return described_by(rdbtool("dump", source, *flags).stdout)


@pytest.mark.parametrize("flags", [(), ("--full-every", "7d")], ids=["full", "differential"])
def test_the_loss_of_one_shard_is_flagged_and_prunes_nothing(flags, folder, tmp_path):
    flags = (*flags, "--cache-dir", tmp_path / "cache") if flags else ()
    with cluster_of(REDIS_7_4, 3) as cluster:
        populate(cluster, 600)
        rdbtool(*(line := ("backup", cluster.url, folder, "--cluster", "--keep-last", 1, *flags)))
        cluster.masters[1]("FLUSHALL")
        assert f"{cluster.masters[1].port} has 0 keys" in rdbtool(*line, expect=1).stderr
    assert [each["shrunk"] for each in rdbtool("backups", folder, "--json").json["backups"]] == [False, True]


@pytest.mark.parametrize(
    ("now", "is_shrunk"),
    [
        ({"a": 0, "b": 450, "c": 450}, False),
        ({"b": 440, "c": 440}, False),
        ({"a's replica": 290, "b": 300, "c": 300}, False),
        ({"a's replica": 0, "b": 300, "c": 300}, True),
    ],
)
def test_resharding_and_failovers_are_no_shrinkage(now, is_shrunk):
    plain = Backup.planned("db", 0)
    check = ShrinkCheck(plain, 0.5, dict.fromkeys("abc", (0, 300)))
    assert check.applied_to(plain, {node: (0, keys) for node, keys in now.items()}).shrunk == is_shrunk


def test_three_redis_shards_are_restored_into_four_of_valkey(folder):
    with cluster_of(REDIS_8_8, 3) as old, cluster_of(VALKEY_9_1, 4) as new:
        populate(old)
        old("HPEXPIRE", "{tag}hash:0", 10**9, "FIELDS", 1, "field")
        taken = rdbtool("backup", old.url, folder, "--cluster", "--json").json
        assert (taken["keys"], taken["shards"], 0 <= taken["spread_ms"] < 10_000) == (340, 3, True)
        assert "--cluster" in rdbtool("replay", folder, "--to", new.url, expect=4).stderr
        loaded = rdbtool("replay", folder, "--cluster", "--to", new.url, "--json").json
        assert (loaded["keys"], loaded["libraries"], loaded["servers"]) == (340, 1, 4)
        assert_same(without(new.held(), "idempotency"), without(old.held(), "idempotency"))
        assert all(node("DBSIZE") and node("FUNCTION", "LIST") for node in new.masters)
        rdbtool("diff", old.url, new.url, "--cluster")
        again = rdbtool("replay", taken["path"], "--cluster", "--to", new.url, "--json", expect=6).json
        assert len(again["conflicts"]) == 340
        assert "one node of a cluster" in rdbtool("inspect", old.url).stderr


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_7_2, REDIS_7_4, VALKEY_9_1], ids=str)
def test_a_set_is_one_source_for_every_command(release, folder, tmp_path):
    with cluster_of(release, 2, requirepass="secret") as cluster:
        populate(cluster, 50)
        held, login = cluster.held(), {"REDISCLI_AUTH": "secret"}
        assert "2 shards, taken within" in rdbtool("backup", cluster.url, folder, "--cluster", **login).text
        rdbtool("diff", folder, cluster.url, "--cluster", "--scan", "--ttl-tolerance", "5s", **login)
    assert_same(dataset(folder), held)
    assert rdbtool("inspect", folder, "--json").json["keys"] == 90
    assert "The dump is of a cluster: 2 shards" in rdbtool("verify", folder, "--max-age", "1h").stderr
    rdbtool("restore", folder, "--dir", tmp_path / "data")
    with serving(release, tmp_path / "data" / "dump.rdb") as single:
        assert_same(held_by(single), held)
        single("FLUSHALL")
        rdbtool("replay", folder, "--to", single.url, "--cluster")
        assert_same(held_by(single), held)
        assert "not a cluster node" in rdbtool("backup", single.url, folder, "--cluster", expect=2).stderr


def test_a_backup_with_a_shard_down_or_a_slot_uncovered_is_refused(folder):
    with cluster_of(REDIS_8_8, 3, cluster_require_full_coverage="no") as cluster:
        populate(cluster, 10)
        cluster.masters[1]("CLUSTER", "DELSLOTS", 6000, 6001)
        error = rdbtool("backup", cluster.url, folder, "--cluster", "--json", expect=5).json["error"]
        assert (error["kind"], "and not 6000-6001" in error["message"]) == ("incomplete", True)
        cluster.masters[1]("CLUSTER", "ADDSLOTS", 6000, 6001)
        cluster.masters[2].process.kill()
        cluster.masters[2].process.wait()
        assert "10922-16383 is down" in rdbtool("backup", cluster.url, folder, "--cluster", expect=5).stderr
        rdbtool("inspect", cluster.url, "--cluster", expect=5)
    assert not list(folder.iterdir())


def test_replicas_are_read_on_request(folder):
    with cluster_of(REDIS_7_4, 2, replicas=1) as cluster:
        populate(cluster, 20)
        done = rdbtool("backup", cluster.url, folder, "--cluster", "--from-replicas", "--json")
        assert [info(node, "sync_full") for node in cluster.nodes] == ["1", "1", "1"]
        assert f":{cluster.masters[1].port}, so that master is read" in done.stderr
        assert_same(dataset(done.json["path"]), cluster.held())


def test_a_stalled_migration_gives_each_key_once(folder):
    with cluster_of(REDIS_7_4, 2) as cluster:
        cluster("MSET", "{b}stays", 1, "{b}moved", 2, "{b}copied", "old", "{b}last", 3)
        cluster("SET", "{c}abandoned", "old")
        target = cluster.masters[1]
        _, source = cluster.open_migration("b", target)
        migrate(source, target, "{b}moved")
        migrate(source, target, "{b}copied", copy=True)
        source("SET", "{b}copied", "what clients see")
        slot, _ = cluster.open_migration("c", target)
        migrate(source, target, "{c}abandoned", copy=True)
        for node in cluster.masters:
            node("CLUSTER", "SETSLOT", slot, "STABLE")
        source("DEL", "{c}abandoned")
        done = rdbtool("backup", cluster.url, folder, "--cluster", "--json")
    assert "Slots 3300 are in migration" in done.stderr
    assert "has 2 keys that another shard answers for" in done.stderr
    assert (done.json["keys"], rdbtool("verify", folder, "--json").json["keys"]) == (4, 4)
    assert values_in(folder) == {
        "{b}stays": "1",
        "{b}moved": "2",
        "{b}copied": "what clients see",
        "{b}last": "3",
    }


@contextmanager
def meanwhile(step):
    stopping = threading.Event()

    def run():
        while not stopping.is_set():
            step()

    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def test_keys_that_move_during_a_backup_make_it_fail(folder):
    with cluster_of(REDIS_7_4, 2) as cluster:
        target, numbers = cluster.masters[1], iter(range(200_000))
        cluster.masters[0]("EVAL", "for n = 0, 199999 do redis.call('SET', '{b}' .. n, n) end", 1, "b")
        _, source = cluster.open_migration("b", target)
        with meanwhile(lambda: migrate(source, target, f"{{b}}{next(numbers)}")):
            done = rdbtool("backup", cluster.url, folder, "--cluster", "--json", expect=6)
    assert (done.json["error"]["kind"], list(folder.iterdir())) == ("migrating", [])


def test_a_replay_follows_ask_and_builds_large_keys_in_their_slots(saved):
    lines = [{"key": f"{{b}}{n}", "type": "string", "value": str(n)} for n in range(5)]
    lines += [
        {"key": key, "type": "list", "value": [f"{n}" * 9 for n in range(9)]} for key in ("x", "a{}b", "{t}c")
    ]
    source = saved(
        "".join(json.dumps({"db": 0, "expires_at_ms": None} | each) + "\n" for each in lines).encode()
    )
    with cluster_of(REDIS_7_4, 2) as cluster:
        cluster("SET", "{b}0", "there")
        target = cluster.masters[1]
        migrate(cluster.open_migration("b", target)[1], target, "{b}0")
        asking = ("replay", source, "--cluster", "--to", cluster.url, "--json")
        assert rdbtool(*asking, "--match", "{b}*", expect=6).json["conflicts"] == [{"db": 0, "key": "{b}0"}]
        assert rdbtool(*asking, "--match", "{b}*", "--on-conflict", "replace").json["redirected"] == 5
        assert target("CLUSTER", "COUNTKEYSINSLOT", 3300) == 5
        for node in cluster.masters:
            node("ACL", "SETUSER", "default", "-restore")
        assert rdbtool(*asking, "--type", "list").json["keys"] == 3
        for node in cluster.masters[::-1]:
            node("CLUSTER", "SETSLOT", 3300, "NODE", target.id)
        assert_same(cluster.held(), dataset(source))


def test_a_replay_follows_slots_that_have_moved_since_it_began():
    with cluster_of(REDIS_7_4, 2) as cluster:
        command = [*RDBTOOL, "replay", "-", "--cluster", "--to", cluster.url, "--json"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            line = {"db": 0, "key": "b", "type": "string", "expires_at_ms": None, "value": "1"}
            # This much is enough to show the kind of file.
            process.stdin.write(json.dumps(line).encode() + b"\n" * (1 << 20))
            wait_for(lambda: b"cmdstat_time" in cluster.masters[1]("INFO", "commandstats"))
            for node in cluster.masters[::-1]:
                node("CLUSTER", "SETSLOT", 3300, "NODE", cluster.masters[1].id)
            result = json.loads(process.communicate()[0])
        assert (result["keys"], result["redirected"], cluster.masters[1]("GET", "b")) == (1, 1, b"1")


def test_sets_are_pruned_whole_and_a_damaged_one_is_refused(folder):
    with cluster_of(REDIS_7_4, 2) as cluster:
        populate(cluster, 10)
        paths = [
            rdbtool("backup", cluster.url, folder, "--cluster", "--keep-last", 1, "--json").json for _ in "ab"
        ]
    assert (paths[1]["pruned"], len(list(folder.iterdir()))) == ([paths[0]["path"]], 2)
    shard = next(folder.glob("*/shard-001.rdb.lz4"))
    shard.write_bytes(b"?" + shard.read_bytes()[1:])
    assert "mended" in rdbtool("dump", folder).stderr
    shard.write_bytes(shard.read_bytes()[:100])
    assert "8192-16383 is missing, or is not" in rdbtool("dump", folder, expect=3).stderr


def test_the_first_version_of_a_set_opens(tmp_path):
    assert values_in(FROZEN) == {"{b}moved": "2", "{b}copied": "kept", "a": ["x", "y"]}
    copy = shutil.copytree(FROZEN, tmp_path / "copy")
    description = next(copy.glob("*/cluster.json"))
    description.write_text(description.read_text().replace('"version": 1', '"version": 4'))
    assert "newer rdbkit" in rdbtool("verify", description.parent, expect=4).stderr
