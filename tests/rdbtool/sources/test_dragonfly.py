"""Dragonfly's dumps and its sets of `.dfs` files, built from the layout."""

import random

import pytest

from tests.support import later_formats as later
from tests.support.handmade import key, length, milliseconds, select, string, strings, text_key
from tests.support.logs import values_in
from tests.support.modules import running_with
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_6_2, REDIS_7_4, VALKEY_9_1, loads, running

KEYS = [text_key(b"key:%d" % number, random.Random(number).randbytes(40)) for number in range(2000)]
OWN_TYPES = (later.DRAGONFLY_JSON, later.STICKY + later.DRAGONFLY_HASH, later.DRAGONFLY_SET, *later.SKETCHES)
MIXED = later.dragonfly(select(0), *KEYS[:1000], *OWN_TYPES, *later.PLAIN_KEYS, *KEYS[1000:])
AS_VALKEYS = key(22, b"hash", length(1), strings(b"f", b"v"), milliseconds(later.DRAGONFLY_DEADLINE))


def test_a_sound_dump_is_healthy(saved, tmp_path):
    path = saved(MIXED)
    assert rdbtool("verify", path, "--json").json["keys"] == 2013
    assert rdbtool("inspect", "-", "--json", stdin=MIXED).json["producer"] == "Dragonfly 1.34.0"
    assert rdbtool("repair", path, "-o", tmp_path / "out.rdb", "--json").json["outcome"] == "healthy"
    assert (tmp_path / "out.rdb").read_bytes() == MIXED
    rdbtool("backup", path, tmp_path / "backups")
    rdbtool("dump", path, "-o", tmp_path / "lines.jsonl")
    for other in ("backups", "lines.jsonl"):
        rdbtool("diff", path, tmp_path / other)
    rdbtool("restore", path, "--dir", tmp_path / "data", expect=4)


def test_padding_that_looks_like_commands(saved):
    assert rdbtool("verify", saved(MIXED[:-2] + b"\r\n"), "--json").json["keys"] == 2013


@pytest.mark.parametrize(
    "records",
    [
        [text_key(b"k")],
        later.PLAIN_KEYS,
        [AS_VALKEYS],
        [later.DRAGONFLY_HASH],
        [later.STICKY + text_key(b"k")],
    ],
    ids=range(5),
)
def test_loads_on_is_what_real_servers_do(records, saved):
    path = saved(later.dragonfly(*records))
    loads_on = rdbtool("inspect", path, "--json").json["loads_on"]
    for release in (REDIS_6_2, REDIS_7_4, VALKEY_9_1):
        assert (release.target in loads_on) == loads(release, path), release


@pytest.mark.parametrize("release", [REDIS_7_4, VALKEY_9_1], ids=str)
def test_real_servers_load_the_converted_dump(release, saved, tmp_path):
    command = ["convert", saved(MIXED), "-o", tmp_path / "out.rdb", "--target", release.target, "--json"]
    losses = {each["kind"]: each["count"] for each in rdbtool(*command, expect=4).json["losses"]}
    assert losses == {"module_keys": 1, "no_evict": 1, "member_ttls": 1, "foreign_keys": 5}
    rdbtool(*command, "--allow-loss")
    with running(release, tmp_path / "out.rdb") as server:
        assert server("DBSIZE") == 2007
        assert server("HPEXPIRETIME", "ttl-hash", "FIELDS", 2, "a", "b") == [later.DRAGONFLY_DEADLINE, -1]


def test_json_is_decoded_and_checked_like_that_of_redis(saved):
    line = rdbtool("dump", saved(MIXED), "--match", "doc").json
    assert (line["value"]["module"], line["decoded"]) == ("ReJSON-RL", {"a": [1, 2]})
    broken = saved(later.dragonfly(key(30, b"doc", string(b'{"a":'))))
    assert rdbtool("verify", broken, "--json", expect=3).json["error"]["key"] == "doc"


def test_the_real_module_loads_the_converted_json(saved, tmp_path):
    source = saved(later.dragonfly(later.DRAGONFLY_JSON))
    flags = ["--target", REDIS_7_4.target, "--with-module", "ReJSON-RL"]
    rdbtool("convert", source, "-o", tmp_path / "out.rdb", *flags)
    with running_with("redisjson", tmp_path / "out.rdb") as server:
        assert server("JSON.GET", "doc") == later.DOCUMENT


def test_commands_lose_what_only_dragonfly_can_be_told(saved):
    command = ["dump", saved(MIXED), "--format", "resp", "--exclude", "doc"]
    assert rdbtool(*command, expect=4).stdout == b""
    with running(REDIS_7_4) as server:
        server.pipe(rdbtool(*command, "--allow-loss").stdout)
        assert server("DBSIZE") == 2007


@pytest.mark.parametrize(
    "start", [0, 20_000, len(MIXED) - 8192, None], ids=["header", "middle", "late", "cut"]
)
@pytest.mark.parametrize("filler", [bytes(512), random.Random(0).randbytes(512)], ids=["zeros", "garbage"])
def test_a_damaged_dump_is_salvaged(start, filler, saved, tmp_path):
    damaged = MIXED[:-5000] if start is None else MIXED[:start] + filler + MIXED[start + 512 :]
    path, out = saved(damaged, "damaged.rdb"), tmp_path / "out.rdb"
    rdbtool("verify", path, expect=3)
    report = rdbtool("repair", path, "-o", out, "--json", expect=None).json
    assert (report["outcome"], len(report["damage"])) == ("salvaged", 1)
    kept, whole = values_in(out), values_in(saved(MIXED))
    assert len(kept) > (1900 if start is None else 1985)
    assert {"doc", "ttl-hash", "cuckoo"} <= kept.keys()
    assert kept.items() <= whole.items()


def test_a_set_is_one_source_by_any_of_its_names(tmp_path):
    summary = later.dfs_set(tmp_path / "data", *later.SHARDS)
    for name in (summary, summary.with_name("dump-0002.dfs"), summary.parent):
        report = rdbtool("inspect", name, "--json").json
        assert (report["keys"], report["format"], report["loads_on"]) == (len(later.SHARD_KEYS), "dfs", [])
    assert report["producer"] == "Dragonfly 1.34.0"
    assert "Dragonfly" in rdbtool("inspect", summary).text + rdbtool("verify", summary).text
    rdbtool("convert", summary, "-o", tmp_path / "out.rdb")
    rdbtool("backup", summary, tmp_path / "backups")
    rdbtool("restore", summary, "--dir", tmp_path / "restored")
    for other in ("out.rdb", "backups", "restored"):
        rdbtool("diff", summary, tmp_path / other)
    for release in (REDIS_7_4, VALKEY_9_1):
        with running(release, tmp_path / "out.rdb") as server:
            server("SELECT", 2)
            assert sorted(server("SMEMBERS", "large")) == [b"one", b"three", b"two"]
    rdbtool("convert", summary, "-o", summary.with_name("dump-0001.dfs"), "--force", expect=6)
    rdbtool("dump", "-", stdin=summary.read_bytes(), expect=2)
    rdbtool("repair", summary, "-o", tmp_path / "repaired.rdb", expect=2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda folder: (folder / "dump-0002.dfs").unlink(), "lacks the shard file dump-0002.dfs"),
        (lambda folder: (folder / "dump-summary.dfs").unlink(), "has no dump-summary.dfs"),
        (lambda folder: (folder / "dump-0003.dfs").write_bytes(later.dragonfly()), "there is also"),
        (lambda folder: (folder / "dump-0001.dfs").write_bytes(b""), "empty"),
        (
            lambda folder: (folder / "dump-0001.dfs").write_bytes(later.dragonfly(snapshot=b"two")),
            "another snapshot",
        ),
        (
            lambda folder: (folder / "dump-0001.dfs").write_bytes((folder / "dump-0002.dfs").read_bytes()),
            "holds shard 2",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_incomplete_or_mixed_set_is_an_error(change, cause, tmp_path):
    later.dfs_set(folder := tmp_path / "data", *later.SHARDS)
    change(folder)
    for name in (folder, folder / "dump-0000.dfs"):
        assert cause in rdbtool("convert", name, "-o", tmp_path / "out.rdb", "--allow-loss", expect=3).stderr
    assert not (tmp_path / "out.rdb").exists()


def test_a_set_that_does_not_count_its_shards_is_not_trusted(tmp_path):
    summary = later.dfs_set(tmp_path / "data", *later.SHARDS)
    summary.write_bytes(later.dragonfly(snapshot=b"one"))
    command = ["convert", summary, "-o", tmp_path / "out.rdb", "--json"]
    assert [each["kind"] for each in rdbtool(*command, expect=4).json["losses"]] == ["uncounted_shards"]
    rdbtool(*command, "--allow-loss")
    rdbtool("backup", summary, tmp_path / "backups", expect=4)


def test_search_indexes_are_listed_once(tmp_path):
    summary = later.dfs_set(
        tmp_path / "data", [], [], fields=[(b"search-index", b"books ON HASH SCHEMA t TEXT")]
    )
    (loss,) = rdbtool("convert", summary, "-o", tmp_path / "out.rdb", "--json", expect=4).json["losses"]
    assert (loss["kind"], loss["count"], loss["samples"]) == ("search_indexes", 1, ["books"])
    later.dfs_set(tmp_path / "data", [b"\xde" + string(b"books:v") + length(0)], [])
    assert "vector index" in rdbtool("verify", summary, expect=4).stderr


def test_a_directory_with_several_snapshots_is_ambiguous(saved, tmp_path):
    later.dfs_set(tmp_path, [], name="a")
    saved(MIXED)
    assert "both" in rdbtool("verify", tmp_path, expect=2).stderr
    later.dfs_set(tmp_path, [], name="b")
    assert "2 sets" in rdbtool("verify", tmp_path, expect=2).stderr
