"""Tests differential backups against real servers."""

import random
import resource
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from rdbkit import Record
from rdbkit.io.stores import LocalStore
from rdbkit.stored.writing import Packing
from rdbtool.backups.cycle import CyclePlan
from rdbtool.backups.run import BackupPlan, back_up
from rdbtool.common.units import HOUR
from rdbtool.sources.backup_catalog import Backup
from rdbtool.sources.files import DumpFile
from tests.support import later_formats
from tests.support.backups import backup, listed, noise, restored, stock
from tests.support.clusters import cluster_of, migrate
from tests.support.datasets import dataset, written
from tests.support.handmade import key, length, rdb, select, strings, text_key
from tests.support.live import fill, serving
from tests.support.oracle import assert_same, held_by
from tests.support.programs import RDBTOOL, rdbtool
from tests.support.servers import REDIS_7_2, REDIS_7_4, REDIS_8_8, running

WEEKLY = ["--full-every", "7d"]


def kinds(folder):
    return [each["kind"] for each in listed(folder)]


def content(taken):
    return subprocess.check_output([stock("lz4"), "-dc", taken["path"]])


def test_a_server_loads_what_it_held(release, folder, tmp_path):
    with serving(release, release.fixture.read_bytes()) as server:
        fill(server, 3000)
        full = backup(server.url, folder, *WEEKLY)
        for command in (
            "SET key:1 changed",
            "DEL key:2",
            "PEXPIREAT key:3 4102444800000",
            "MOVE key:4 5",
            "RENAME key:5 renamed",
            "DEL key:6",
            "RPUSH key:6 a b",
            "SWAPDB 1 2",
            "XADD events 1-1 a b",
        ):
            server(*command.split())
        if release.has_functions:
            server("FUNCTION", "LOAD", "#!lua name=added\nredis.register_function('added', function() end)")
        taken = backup(server.url, folder, *WEEKLY)
        assert (full["kind"], taken["kind"], taken["base"]) == (
            "full",
            "differential",
            Path(full["path"]).name,
        )
        assert taken["bytes"] < full["bytes"] / 10
        rdbtool("verify", folder, "--boot", release.program(f"{release.family}-server"))
        rdbtool("restore", taken["path"], "--dir", tmp_path / "data")
        with running(release, (tmp_path / "data" / "dump.rdb").read_bytes()) as loaded:
            assert loaded("DEBUG", "DIGEST") == server("DEBUG", "DIGEST")
            assert_same(held_by(loaded), held_by(server))
            if release.has_functions:
                assert loaded("FCALL", "added", 0) is None


def test_a_restart_idle_times_and_other_encodings_add_no_key(folder):
    with serving(REDIS_8_8, REDIS_8_8.fixture.read_bytes(), maxmemory_policy="allkeys-lru") as server:
        for number in range(300):
            server("VADD", "own:vectors", "VALUES", 3, number, 1, -number % 7, f"element:{number}")
            server("SADD", "own:set", f"member:{number}")
            server("HSET", "own:hash", number, "x" * 100)
            server("ZADD", f"own:small:{number % 9}", number, number)
        backup(server.url, folder, *WEEKLY)
        dump = content(listed(folder)[0])
    small = {f"{kind}_max_listpack_entries": 2 for kind in ("hash", "set", "zset")}
    with serving(REDIS_8_8, dump, maxmemory_policy="allkeys-lfu", rdbcompression="no", **small) as server:
        taken = backup(server.url, folder, *WEEKLY)
        rdbtool("diff", folder, server.url)
    assert (taken["kind"], b"own:" in content(taken), taken["bytes"] < 2000) == ("differential", False, True)


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_in_many_batches(seed, folder, saved, cache, monkeypatch):
    monkeypatch.setattr("rdbtool.differential.passes._BATCH_KEYS", 50)
    monkeypatch.setattr("rdbtool.differential.backlog._HELD_BYTES", 1_500_000)
    chance, plan = random.Random(seed), BackupPlan({}, None, cycle=CyclePlan(HOUR, cache))
    pool = [dataset(chance, 150) for _ in range(2)]
    filler = [*map(filler_key, range(3000))]
    folder.mkdir()
    for night in range(3):
        chosen = {(getattr(each, "db", 0), getattr(each, "key", None)): each for each in pool[0]}
        chosen |= {
            (getattr(each, "db", 0), getattr(each, "key", None)): each for each in chance.sample(pool[1], 40)
        }
        records = [each for each in (*chosen.values(), *filler) if chance.random() < 0.95]
        chance.shuffle(records)
        path = saved(written(records))
        taken = back_up(DumpFile(str(path), path), LocalStore(folder), "db", plan).taken
        assert taken.kind == ("differential" if night else "full")
        rdbtool("diff", folder, path)


def filler_key(number):
    return Record(b"filler:%d" % number, random.Random(number).randbytes(1000), db=number % 2)


def test_everything_or_nothing_changes(folder, saved):
    for dump in (rdb(), noise(100), rdb(), noise(100, seed=1)):
        backup(saved(dump), folder, *WEEKLY, "--accept-shrink")
        assert restored(folder) == restored(saved(dump))
    other = folder.parent / "other"
    for dump in (noise(100), noise(100), rdb(), noise(100, seed=1), rdb(select(3), text_key(b"key:1"))):
        backup(saved(dump), other, *WEEKLY, "--accept-shrink")
        assert restored(other) == restored(saved(dump))
    assert kinds(other) == ["full", *["differential"] * 4]


def test_a_repeated_key_is_refused_in_either_kind(folder, saved):
    a, b = text_key(b"a"), text_key(b"b")
    assert "twice" in backup(saved(rdb(a, b, a)), folder, *WEEKLY, expect=3)["error"]["message"]
    backup(saved(rdb(a)), folder, *WEEKLY)
    for dump in (rdb(a, b, a), rdb(b, a, b), rdb(a, text_key(b"a", b"other"))):
        assert "twice" in backup(saved(dump), folder, *WEEKLY, expect=3)["error"]["message"]
    assert len([*folder.iterdir()]) == 2


@pytest.mark.parametrize("name", ["KEYDB", "TEMPLATED"])
def test_values_that_lean_on_their_file(name, folder, saved):
    def dump(number):
        if name == "KEYDB":
            members = key(2, b"set", length(2), strings(b"a", b"b"))
            return later_formats.keydb(members, later_formats.member_ttl(b"a"), text_key(b"%d" % number))
        templates = [later_formats.template(number, b"x", b"y"), later_formats.template(1 - number, b"z")]
        return later_formats.redis_8_10(*templates, key(32, b"hash", length(number), strings(b"1", b"2")))

    for number in range(2):
        backup(saved(dump(number)), folder, *WEEKLY)
        assert restored(folder) == restored(saved(dump(number)))
    assert kinds(folder) == ["full", "differential"]


def test_retention_keeps_the_full_backup_that_is_needed(folder, saved):
    source = saved(noise(100))
    full, _, last = (backup(source, folder, *WEEKLY, "--keep-last", 1) for _ in range(3))
    assert [each["reasons"] for each in last["backups"]] == [["a differential backup needs it"], ["last"]]
    assert backup(source, folder, *WEEKLY, "--keep-last", 1, "--dry-run")["pruned"] == [last["path"]]
    described = Path(last["path"].replace(".diff.lz4", ".json"))
    text = described.read_text()
    described.write_text("{")
    assert backup(source, folder, "--keep-last", 1)["pruned"] == []
    assert restored(last["path"]) == restored(source)
    described.write_text(text)
    assert backup(source, folder, "--keep-last", 1)["pruned"][:2] == [full["path"], last["path"]]
    assert len([*folder.iterdir()]) == 2


@pytest.mark.parametrize("harm", ["missing", "one bit", "replaced"])
def test_a_bad_full_backup_makes_the_next_one_full(harm, folder, saved):
    older = backup(source := saved(noise(1000)), folder)
    full, taken = Path(backup(source, folder)["path"]), backup(source, folder, *WEEKLY)
    data = full.read_bytes()
    full.unlink()
    if harm == "one bit":
        full.write_bytes(data[:500] + bytes([data[500] ^ 1]) + data[501:])
        assert restored(folder) == restored(source)
    else:
        if harm == "replaced":
            full.write_bytes(
                Path(backup(saved(noise(1000, seed=1), "b.rdb"), folder.parent / "b")["path"]).read_bytes()
            )
        for name in (folder, taken["path"]):
            assert full.name in rdbtool("dump", name, expect=3).stderr
        assert Path(older["path"]).name in rdbtool("dump", folder, expect=3).stderr
        scrubbed = rdbtool("verify", folder, "--all", "--json", expect=3).json["backups"]
        assert [each["state"] for each in scrubbed] == ["sound", "damaged", "damaged"]
    assert rdbtool("prune", folder, "--keep-last", 1, "--json").json["pruned"] == []
    assert backup(source, folder, *WEEKLY)["kind"] == "full"


def test_when_a_full_backup_is_due(cache):
    plan, full = CyclePlan(168 * HOUR, cache), replace(Backup.planned("db", 0), keys=1)
    earlier = [full, replace(full, taken_at_ms=24 * HOUR, base=full.file)]
    assert plan.due_base(earlier, Packing(), 144 * HOUR) == full
    assert plan.due_base([replace(full, producer="Dragonfly 1.30")], Packing(), HOUR) is None
    assert plan.due_base(earlier, Packing(), 168 * HOUR - 5000) is None
    assert plan.due_base(earlier, Packing(recipients=("age1",)), 25 * HOUR) is None


def test_an_upgrade_makes_a_full_backup(folder):
    for release in (REDIS_7_2, REDIS_7_4, REDIS_7_4):
        backup(release.fixture, folder, *WEEKLY)
    assert kinds(folder) == ["full", "full", "differential"]


def test_the_index_is_only_a_cache(folder, saved, cache, keys):
    def spoil():
        (index,) = cache.iterdir()
        index.write_bytes(bytes(100) + index.read_bytes()[100:])

    backup(source := saved(noise(500)), folder, *WEEKLY)
    spoil()
    for flags in ([], ["--cache-dir", "/dev/null/none"]):
        assert backup(source, folder, *WEEKLY, *flags)["bytes"] < 2000
    hidden = [*WEEKLY, "--encrypt-to", keys.public]
    assert [backup(source, folder, *hidden)["kind"] for _ in range(2)] == ["full", "differential"]
    spoil()
    assert backup(source, folder, *hidden, "--identity", keys.file)["kind"] == "differential"
    spoil()
    assert "--cache-dir" in rdbtool("backup", source, folder, "--name", "db", "-q", *hidden).stderr
    assert kinds(folder)[-1] == "full"
    assert {path.stat().st_mode & 0o777 for path in cache.iterdir()} == {0o600}


def test_no_room_for_the_index_does_not_fail_the_backup(folder, saved):
    source = saved(rdb(*(text_key(b"%d" % number) for number in range(50_000))))
    done = subprocess.run(
        [*RDBTOOL, "backup", source, folder, *WEEKLY],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000)),
    )
    assert (done.returncode, b"no index" in done.stderr, kinds(folder)) == (0, True, ["full"])


def test_the_file_is_no_dump_and_heals_like_any_other(folder, saved, tmp_path):
    backup(saved(noise(2000)), folder, *WEEKLY)
    taken = backup(source := saved(noise(4000)), folder, *WEEKLY)
    assert content(taken).startswith(b"RDBKIT-DIFF")
    data = (file := Path(taken["path"])).read_bytes()
    assert "piping" in rdbtool("dump", "-", stdin=data, expect=2).stderr
    file.write_bytes(bytes(1000) + data[1000:])
    assert rdbtool("repair", file, "-o", tmp_path / "out.rdb", "--json").json["outcome"] == "exact"
    assert restored(tmp_path / "out.rdb") == restored(source)
    file.write_bytes(data[:20_000] + bytes(20_000) + data[40_000:])
    rdbtool("repair", file, "-o", tmp_path / "none.rdb", expect=3)


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_cluster_through_resharding(folder, keys, is_encrypted):
    flags, reading = ["--cluster", *WEEKLY], ["--identity", keys.file] * is_encrypted
    flags += ["--encrypt-to", keys.public] * is_encrypted
    with cluster_of(REDIS_7_4, 2) as cluster:
        for number in range(300):
            cluster("SET", f"{{{number % 5}}}:{number}", random.Random(number).randbytes(300))
        full = backup(cluster.url, folder, *flags)
        target = next(each for each in cluster.masters if each is not cluster.owner("{1}"))
        slot, source = cluster.open_migration("{1}", target)
        migrate(source, target, *source("CLUSTER", "GETKEYSINSLOT", slot, 1000))
        for node in (target, source):
            node("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        cluster("DEL", "{2}:2"), cluster("SET", "{3}:3", "changed")
        taken = backup(cluster.url, folder, *flags, "--keep-last", 1)
        assert (taken["kind"], taken["keys"], len(taken["nodes"])) == ("differential", 299, 2)
        assert taken["bytes"] < full["bytes"] / 20
        assert restored(folder, *reading) == restored(cluster.url, "--cluster")


@pytest.mark.parametrize("harm", ["cut", "away", "undescribed"])
def test_a_chain_that_can_come_back_stays_while_a_rule_covers_it(harm, folder, saved):
    source, flags = saved(noise(1000)), (*WEEKLY, "--keep-last", 4)
    full, *_ = (Path(backup(source, folder, *flags)["path"]) for _ in range(3))
    if harm == "cut":
        full.write_bytes(full.read_bytes()[:-1])
    else:
        (full if harm == "away" else Path(str(full).replace(".rdb.lz4", ".json"))).unlink()
    assert backup(source, folder, *flags)["pruned"] == []
    for _ in range(3):
        backup(source, folder, *flags)
    assert kinds(folder) == ["full", *["differential"] * 3]


def test_a_chain_that_the_run_found_damaged_displaces_no_good_backup(folder, saved):
    older = backup(source := saved(noise(1000)), folder)
    full = Path(backup(source, folder)["path"])
    backup(source, folder, *WEEKLY)
    full.write_bytes(bytes(full.stat().st_size))
    assert older["path"] not in backup(source, folder, *WEEKLY, "--keep-last", 2)["pruned"]


def test_a_full_backup_that_nothing_can_check_is_a_finding(folder, saved, keys):
    flags = *WEEKLY, "--encrypt-to", keys.public, "--no-parity"
    full, _ = (backup(saved(noise(100)), folder, *flags) for _ in range(2))
    Path(full["path"].replace(".rdb.lz4.age", ".json")).unlink()
    assert "to be checked by" in rdbtool("verify", folder, "--all", expect=1).stderr
    rdbtool("verify", folder, "--all", "--identity", keys.file)


def test_the_index_of_an_encrypted_backup_stays_out_of_the_store(folder, saved, keys):
    words = "backup", saved(noise(100)), folder, *WEEKLY, "--cache-dir", folder / "cache", "--encrypt-to"
    assert "inside the store" in rdbtool(*words, keys.public, expect=2).stderr
    assert "is empty" in rdbtool(*words, "", expect=2).stderr
