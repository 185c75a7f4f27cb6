"""Every command on the files of Redis 8.10 and 8.12, Valkey 9.2 and KeyDB, and for Redis 5.0 and 6.0."""

import random

import pytest

from rdbkit.io.stores import LocalStore
from rdbkit.rdb.read.reader import Reader
from rdbtool.cluster.shard_sets import SetFolder, Shard, ShardSet, open_set
from tests.support import later_formats as later
from tests.support.core import Core
from tests.support.handmade import YEAR_2100, aux, key, length, listpack, string, text_key
from tests.support.later_formats import database, redis_8_10, template
from tests.support.logs import commands, directory_log, values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.servers import REDIS_6_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1, running
from tests.support.wire import request

HASHES = {
    name.decode(): {field.decode(): value.decode() for field, value in fields.items()}
    for name, fields in later.TEMPLATE_HASHES.items()
}


def hashes_on(server):
    replies = {name: server("HGETALL", name) for name in server("KEYS", "*")}
    return {name: dict(zip(each[::2], each[1::2], strict=True)) for name, each in replies.items()}


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_8_8, VALKEY_9_1], ids=str)
def test_hashes_of_templates_reach_older_servers(release, saved, tmp_path):
    path, out = saved(later.TEMPLATES), tmp_path / "out.rdb"
    rdbtool("convert", path, "-o", out, "--target", release.target)
    rdbtool("diff", path, out)
    with running(release, out) as server:
        assert hashes_on(server) == later.TEMPLATE_HASHES
        server("FLUSHALL")
        rdbtool("replay", path, "--to", f"unix://{server.socket}")
        assert hashes_on(server) == later.TEMPLATE_HASHES
        server("FLUSHALL")
        server.pipe(rdbtool("dump", path, "--format", "resp").stdout)
        assert hashes_on(server) == later.TEMPLATE_HASHES


def test_diff_rereads_hashes_with_their_templates(saved):
    other = saved(later.TEMPLATES[:-8].replace(b"name", b"nick") + bytes(8), "other.rdb")
    text = rdbtool("diff", "-", other, stdin=later.TEMPLATES, expect=1).text
    assert ("2 changed" in text, "nick" in text) == (True, True)


@pytest.mark.parametrize("name", ["TEMPLATES", "LATEST", "PATH_HASHES"])
def test_json_lines_give_the_same_data_back(name, saved, tmp_path):
    path, lines, out = saved(getattr(later, name)), tmp_path / "lines.jsonl", tmp_path / "out.rdb"
    rdbtool("dump", path, "-o", lines)
    rdbtool("convert", lines, "-o", out)
    rdbtool("diff", path, out)
    assert out.read_bytes()[:9] == (b"REDIS0009" if name == "TEMPLATES" else path.read_bytes()[:9])
    rdbtool("backup", lines, tmp_path / "backups", expect=0 if name == "TEMPLATES" else 4)


@pytest.mark.parametrize(
    ("dump", "old", "new", "kind"),
    [
        (later.LATEST, later.NO_EVICT + b"\x00\x04kept", b"\x00\x04kept", "no_evict"),
        (later.LATEST, b"\x02\x06\x01a", b"\x02\x07\x01a", "member_ttl"),
        (later.LATEST, b"\x09\x00\xff\xff", b"\x0a\x00\xff\xff", "bits"),
        (later.PATH_HASHES, b"\x02/a\x02", b"\x02/b\x02", "path_field"),
        (later.KEYDB, b"return 1", b"return 2", "foreign_data"),
        (later.keydb(later.KEYDB_HASH), b"4102444800000", b"4102444900000", "field_ttl"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_diff_sees_each_new_fact(dump, old, new, kind, saved):
    sides = saved(dump), saved(dump[:-8].replace(old, new) + bytes(8), "other.rdb")
    assert kind in rdbtool("diff", *sides, "--json", expect=1).text
    assert "1 changed" in rdbtool("diff", *sides, expect=1).text


def test_bitmaps_are_compared_by_their_bits(saved):
    forms = ({0: [3, 4, 5]}, {0: [range(3, 6)]})
    rdbtool("diff", *(saved(later.redis_8_12(later.bitmap(b"k", 1, (0, form))), str(form)) for form in forms))


def test_redis_8_12_is_downgraded(saved, tmp_path):
    command = ["convert", saved(later.LATEST), "-o", tmp_path / "out.rdb", "--target", "redis-7.4", "--json"]
    assert [each["kind"] for each in rdbtool(*command, expect=4).json["losses"]] == [
        "no_evict",
        "member_ttls",
    ]
    rdbtool(*command, "--allow-loss")
    with running(REDIS_7_4, tmp_path / "out.rdb") as server:
        assert (server("STRLEN", "bits"), server("BITCOUNT", "bits")) == (20000, 3 + 19 + 5000)
        assert [server("GETBIT", "bits", bit) for bit in (8, 9, 65536 + 20, 65536 + 21)] == [0, 1, 1, 0]
        assert sorted(server("SMEMBERS", "small")) == [b"7", b"a"]


def test_ttls_of_members_are_edited_like_the_others(saved, tmp_path):
    rdbtool("convert", saved(later.LATEST), "-o", tmp_path / "out.rdb", "--ttl", "drop")
    assert "member_expires_at_ms" not in rdbtool("dump", tmp_path / "out.rdb").text


def test_commands_rebuild_the_new_values(saved):
    written = rdbtool("dump", saved(later.LATEST), "--format", "resp").stdout
    assert request("BLESS", "SET", "kept", "NO-EVICT") in written
    assert request("SPEXPIREAT", "small", YEAR_2100, "MEMBERS", 1, "a") in written
    log = saved(rdbtool("dump", saved(later.PATH_HASHES), "--format", "resp").stdout, "appendonly.aof")
    rdbtool("diff", log, saved(later.PATH_HASHES))


def test_the_aof_of_redis_8_10(tmp_path):
    payload = b"\x1d\x01\x01" + string(b"f") + listpack(3, b"v") + b"\x0f\x00" + bytes(8)
    writes = commands("HSET user:1 age 43", "RPUSH a 1 2 3", "LMOVEM a b LEFT LEFT COUNT 2 OBO")
    log = directory_log(tmp_path, later.TEMPLATES, writes + request("RESTORE", "new", "0", payload))
    changed = {"user:1": {"age": "43", "name": "Ann"}, "new": {"f": "v"}, "a": ["3"], "b": ["2", "1"]}
    assert values_in(log) == HASHES | changed
    assert "LMOVEM" in aoftool("dump", log, "--key", "b").text


@pytest.mark.parametrize(
    "line", ["SADDEX k PXAT 5 MEMBERS 1 a", "ZMOVE a k MIN", "BLESS SET k NO-EVICT", "BITROAROP OR k a"]
)
def test_a_command_that_cannot_be_run_is_declared_and_refused(line, tmp_path):
    log = directory_log(tmp_path, later.redis_8_12(), commands("SET other 1", line))
    assert line in aoftool("dump", log, "--key", "k").text
    assert line.split()[0] in rdbtool("dump", log, expect=4).stderr


@pytest.mark.parametrize(
    ("ends", "order", "moved", "destination"),
    [
        ("LEFT LEFT", "OBO", b"21", b"21x"),
        ("LEFT LEFT", "BULK", b"12", b"12x"),
        ("LEFT RIGHT", "OBO", b"12", b"x12"),
        ("RIGHT LEFT", "OBO", b"23", b"23x"),
        ("RIGHT RIGHT", "OBO", b"32", b"x32"),
        ("RIGHT RIGHT", "BULK", b"23", b"x23"),
    ],
)
def test_lmovem(ends, order, moved, destination):
    core = Core()
    core("RPUSH", "a", 1, 2, 3), core("RPUSH", "b", "x")
    assert core("LMOVEM", "a", "b", *ends.split(), "EXACTLY", 4, order).value is None
    assert b"".join(core("BLMOVEM", "a", "b", *ends.split(), 0, "COUNT", 2, order)) == moved
    assert b"".join(core("LRANGE", "b", 0, -1)) == destination


def test_the_aof_of_valkey_9_2(tmp_path):
    writes = commands(
        "PHSET tree /a FNX FIELDS 1 f ignored",
        "PHMSET tree /b/1 FIELDS 1 f 1 /b/2 FIELDS 2 f 2 g 3 /c FIELDS 1 f 4",
        "PHDEL tree /a /a",
        "PHDEL tree ''",
        "PHDELPREFIX tree /b",
    )
    log = directory_log(tmp_path, later.wrapped(later.PATH_HASHES), writes + b"*3\r\n$3")
    assert aoftool("repair", log, "--in-place", "--json").json["outcome"] == "trimmed"
    expected = {"tree": {"/a": {"f": "1"}, "/c": {"f": "4"}}, "plain": "v"}
    assert values_in(log) == expected
    aoftool("verify", log)
    assert aoftool("repair", log, "--in-place", "--json").json["outcome"] == "healthy"
    aoftool("replay", log, "-o", tmp_path / "out.rdb")
    aoftool("backup", log, "-o", tmp_path / "copy")
    aoftool("rewrite", log, "-o", tmp_path / "rewritten")
    for each in ("out.rdb", "copy", "rewritten"):
        assert values_in(tmp_path / each) == expected


def test_valkeys_wrapper_is_an_input_everywhere(saved, tmp_path):
    keys = [text_key(b"key:%d" % number, random.Random(number).randbytes(99)) for number in range(3000)]
    plain = saved(later.valkey_9_2(database(0, 3000), *keys), "plain")
    path = saved(dump := later.wrapped(plain.read_bytes()))
    assert rdbtool("verify", "-", "--json", stdin=dump).json["warnings"] == []
    rdbtool("backup", path, tmp_path / "backups")
    rdbtool("diff", tmp_path / "backups", plain)
    assert rdbtool("repair", path, "-o", tmp_path / "same.rdb", "--json").json["outcome"] == "healthy"
    report = rdbtool("repair", saved(dump[:200_000]), "-o", tmp_path / "part.rdb", "--json", expect=None).json
    assert (report["outcome"], 1000 < report["keys"] < 3000) == ("salvaged", True)
    assert values_in(tmp_path / "part.rdb").items() <= values_in(plain).items()


def many_hashes():
    opening = [template(number, b"field:%d" % number) for number in range(40)]
    hashes = [key(30, b"key:%d" % number, listpack(number % 40, b"v%d" % number)) for number in range(4000)]
    return redis_8_10(aux(b"filler", bytes(600)), *opening, database(0, 4000), *hashes)


@pytest.mark.parametrize(
    ("start", "size", "least"),
    [(30_000, 512, 3950), (0, 512, 3990), (800, 60, 3200)],
    ids=["keys", "header", "templates"],
)
def test_a_salvage_keeps_the_templates(start, size, least, saved, tmp_path):
    dump = many_hashes()
    path = saved(dump[:start] + bytes(size) + dump[start + size :], "damaged.rdb")
    report = rdbtool("repair", path, "-o", tmp_path / "out.rdb", "--json", expect=None).json
    kept = values_in(tmp_path / "out.rdb")
    assert (report["outcome"], least <= len(kept) == report["keys"]) == ("salvaged", True)
    assert kept.items() <= values_in(saved(dump)).items()
    assert len(report["malformed"]) == (600 if start == 800 else 0)
    assert len(kept) + len(report["malformed"]) + len(report["suspects"]) >= (3970 if start > 800 else 4000)


@pytest.mark.parametrize("checksum", ["right", "absent"])
def test_a_record_of_unknown_layout_is_kept_and_never_salvaged(checksum, saved, tmp_path):
    keys = [text_key(b"key:%d" % number) for number in range(100)]
    dump = redis_8_10(*keys[:50], key(33, b"limiter", length(5)), *keys[50:])
    path = saved(dump := dump if checksum == "right" else dump[:-8] + bytes(8))
    for command in (["verify", path], ["repair", path, "-o", tmp_path / "out.rdb"]):
        message = rdbtool(*command, expect=4).stderr
        assert ("GCRA" in message, "limiter" in message) == (True, True)
    rdbtool("backup", path, tmp_path / "backups")
    rdbtool("restore", tmp_path / "backups", "--dir", tmp_path / "data")
    assert (tmp_path / "data" / "dump.rdb").read_bytes() == dump


def test_the_shards_of_a_cluster_each_have_their_own_templates(tmp_path):
    shards = []
    for name in (b"a", b"b"):
        record = key(30, name, listpack(0, b"v"))
        (tmp_path / name.decode()).write_bytes(dump := redis_8_10(template(0, name), database(0, 1), record))
        ranges = [(dump.index(record), dump.index(record) + len(record))]
        shards.append(Shard(name.decode(), "", "", False, 0, 1, 0, len(dump), "", 0, ranges))
    found = ShardSet(None, True, shards, "UkVESVMwMDE1", "")
    with open_set(found, SetFolder(LocalStore(tmp_path)).shard_files(found, ()), "the set", None) as joined:
        values = {each.key: each.value.fields for batch in Reader(joined).batches() for each in batch}
    assert values == {b"a": {b"a": b"v"}, b"b": {b"b": b"v"}}


@pytest.mark.parametrize("release", [REDIS_7_4, VALKEY_9_1], ids=str)
def test_keydbs_ttls_become_field_ttls(release, saved, tmp_path):
    dump, out = later.keydb(later.KEYDB_HASH), tmp_path / "out.rdb"
    assert rdbtool("dump", "-", stdin=dump).lines[-1]["field_expires_at_ms"] == {"a": YEAR_2100}
    rdbtool("convert", "-", "-o", out, "--target", release.target, stdin=dump)
    rdbtool("diff", saved(dump), out)
    with running(release, out) as server:
        assert server("HPEXPIRETIME", "hash", "FIELDS", 2, "a", "b") == [YEAR_2100, -1]


@pytest.mark.parametrize("target", ["redis-5.0", "redis-6.0"])
def test_commands_for_servers_that_cannot_create_a_consumer(target, tmp_path):
    rdbtool("convert", REDIS_6_2.fixture, "-o", tmp_path / "old.rdb", "--target", target)
    written = rdbtool("dump", tmp_path / "old.rdb", "--format", "resp").stdout
    assert (b"CREATECONSUMER" in written, b"XREADGROUP" in written) == (False, True)
    with running(REDIS_6_2) as rebuilt, running(REDIS_6_2, tmp_path / "old.rdb") as loaded:
        rebuilt.pipe(written)
        rebuilt.save(), loaded.save()
        rdbtool("diff", rebuilt.directory / "dump.rdb", loaded.directory / "dump.rdb")


@pytest.mark.parametrize(
    ("line", "oldest"),
    [
        ("SET k v PX 5", "redis-5.0"),
        ("ZADD z 1 gt", "redis-5.0"),
        ("SET k v KEEPTTL", "redis-6.0"),
        *((line, "redis-6.2") for line in ("SET k v PXAT 5", "LPOP l 2", "ZADD z GT 1 a", "COPY a b")),
        ("XTRIM s MINID 1", "redis-6.2"),
        ("LMOVEM a b LEFT LEFT", "redis-8.10"),
    ],
)
def test_the_oldest_release_that_loads_a_command(line, oldest, saved):
    report = rdbtool("inspect", saved(commands(line), "appendonly.aof"), "--json").json
    assert report["loads_on"][0] == oldest
