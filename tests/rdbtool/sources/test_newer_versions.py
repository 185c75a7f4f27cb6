"""Files of an RDB version that came after this rdbkit, and sound files that are a little odd."""

import json
import random

import pytest

from tests.rdbkit.rdb.test_checks import MISSED_BY_SERVERS, REFUSED_BY_SERVERS
from tests.support.handmade import key, rdb, sealed, stream, string, text_key
from tests.support.logs import commands, directory_log, values_in
from tests.support.programs import aoftool, rdbtool, run_all
from tests.support.servers import REDIS_6_2, REDIS_7_4, REDIS_8_8, ROOT, VALKEY_9_1, loads, running
from tests.support.wire import request

RECORDS = text_key(b"a"), key(30, b"template", string(bytes(range(200)))), text_key(b"z")
UNKNOWN = rdb(RECORDS[0], key(40, b"template", string(bytes(range(200)))), RECORDS[2], header=b"REDIS0018")


def under(header, release):
    return sealed(header + release.fixture.read_bytes()[9:-8])


@pytest.mark.parametrize(
    ("header", "release"),
    [(b"REDIS0018", REDIS_8_8), (b"REDIS0020", REDIS_8_8), (b"VALKEY082", VALKEY_9_1)],
    ids=str,
)
def test_known_records_are_read_under_a_newer_version(header, release, saved, tmp_path):
    path = saved(newer := under(header, release))
    done = rdbtool("diff", path, release.fixture)
    assert "is newer than this rdbkit" in done.stderr
    report = rdbtool("verify", path, "--json").json
    assert (report["rdb_version"], "is newer" in report["warnings"][0]) == (int(header[-3:]), True)
    rdbtool("verify", path, "--target", release.target, expect=1)
    rdbtool("convert", path, "-o", tmp_path / "older.rdb", "--target", release.target)
    assert loads(release, tmp_path / "older.rdb")
    assert rdbtool("backup", path, tmp_path / "backups", "--json").json["keys"] == report["keys"]
    rdbtool("restore", tmp_path / "backups", "--dir", tmp_path / "data")
    assert (tmp_path / "data" / "dump.rdb").read_bytes() == newer
    rdbtool("verify", saved(newer[:-1] + b"?"), expect=3)
    rdbtool("verify", saved(newer[:-8] + bytes(8)), expect=4)
    assert (
        rdbtool("repair", saved(newer[:-1] + b"?"), "-o", tmp_path / "mended.rdb", "--json").json["outcome"]
        == "exact"
    )
    assert (tmp_path / "mended.rdb").read_bytes() == newer


@pytest.mark.parametrize("command", ["inspect", "verify", "dump"])
@pytest.mark.parametrize(
    "dump", [UNKNOWN, rdb(key(11, b"k", string(b"new layout")), header=b"REDIS0019")], ids=range(2)
)
def test_an_unknown_record_is_unsupported_and_not_damage(command, dump):
    assert "not a sign of damage" in rdbtool(command, "-", stdin=dump, expect=4).stderr


def test_a_backup_keeps_what_it_cannot_read(saved, tmp_path):
    folder, flags = tmp_path / "backups", ["--name", "db", "--keep-last", 1, "--json"]
    rdbtool("backup", saved(rdb(text_key(b"a"))), folder, *flags)
    done = rdbtool("backup", saved(UNKNOWN), folder, *flags)
    assert (done.json["keys"], done.json["checked"], len(done.json["pruned"])) == (None, "checksum", 1)
    assert "checksum alone" in done.stderr
    assert "checksum alone" in rdbtool("backups", folder).text
    for damaged in (UNKNOWN[:-1] + b"?", UNKNOWN[:100]):
        rdbtool("backup", saved(damaged), folder, *flags, expect=3)
    rdbtool("backup", saved(rdb()), folder, *flags, expect=1)
    rdbtool("restore", folder, "--dir", tmp_path / "data", "--appendonly", "--target", "redis-8.8", expect=4)
    rdbtool("restore", folder, "--dir", tmp_path / "data", "--appendonly", "--if-empty")
    assert next((tmp_path / "data").glob("*/*.base.rdb")).read_bytes() == UNKNOWN


def test_version_3_of_a_backup_keeps_opening(tmp_path):
    frozen = ROOT / "fixtures" / "backup-v3"
    listed = {each["name"]: each for each in rdbtool("backups", frozen, "--json").json["backups"]}
    assert (listed["newer"]["keys"], listed["newer"]["checked"], len(listed["faulty"]["faults"])) == (
        None,
        "checksum",
        1,
    )
    rdbtool("restore", frozen, "--name", "newer", "--dir", tmp_path / "data")
    assert (tmp_path / "data" / "dump.rdb").read_bytes() == rdb(*RECORDS, header=b"REDIS0015")


def test_the_log_behind_a_base_that_cannot_be_read(tmp_path):
    writes = commands("SELECT 0", "SET b 1")
    log = directory_log(tmp_path / "data", UNKNOWN, writes + b"*3\r\n$3\r\nSE")
    assert aoftool("repair", tmp_path / "data", "--in-place", "--json").json["outcome"] == "trimmed"
    assert ((log / "base").read_bytes(), (log / "1").read_bytes()) == (UNKNOWN, writes)
    assert aoftool("repair", tmp_path / "data", "--in-place", "--json").json["outcome"] == "healthy"
    assert aoftool("backup", log, "-o", tmp_path / "copy", "--json").json["checked"] == "checksum"
    assert "SET b 1" in aoftool("dump", log).text
    aoftool("verify", log, expect=4)
    rdbtool("dump", log, expect=4)
    rdbtool("restore", REDIS_7_4.fixture, "--dir", tmp_path / "data", "--appendonly", "--if-empty")
    (log / "base").write_bytes(UNKNOWN.replace(b"template", b"tempxate"))
    assert aoftool("repair", log, "--in-place", "--json").json["outcome"] == "exact"
    assert (log / "base").read_bytes() == UNKNOWN
    (log / "base").write_bytes(UNKNOWN.replace(b"template", b"12345678"))
    aoftool("repair", log, "--in-place", expect=4)


def test_a_logged_payload_of_a_newer_version(tmp_path):
    writes = request("RESTORE", "k", "0", sealed(b"\x00\x01v\x12\x00"))
    assert values_in(directory_log(tmp_path, rdb(text_key(b"a"), header=b"REDIS0018"), writes)) == {
        "a": "v",
        "k": "v",
    }


def test_zeros_after_a_right_checksum(saved, tmp_path):
    dump = REDIS_7_4.fixture.read_bytes()
    padded = saved(dump + bytes((1 << 20) + 5))
    assert loads(REDIS_7_4, padded)
    rdbtool("diff", padded, REDIS_7_4.fixture)
    rdbtool("backup", padded, tmp_path / "backups")
    rdbtool("restore", tmp_path / "backups", "--dir", tmp_path, "--appendonly", "--if-empty")
    with running(REDIS_7_4, dir=tmp_path, appendonly="yes") as server:
        assert server("GET", "session:1") == b"expires"
    for odd in (dump + bytes(1 << 20) + b"x", dump[:-8] + bytes(4096)):
        rdbtool("verify", "-", stdin=odd, expect=3)


def test_a_backup_keeps_only_the_faults_that_its_server_loads(tmp_path):
    cases = {name: each[0] for name, each in (REFUSED_BY_SERVERS | MISSED_BY_SERVERS).items()}
    del cases["zipmap count 255"], cases["field twice"]  # No server here would save these in that encoding.
    servers = {name: REDIS_6_2 if "ziplist" in name else REDIS_7_4 for name in cases}
    dumps = {
        name: rdb(record, header=b"REDIS0009" if servers[name] is REDIS_6_2 else b"REDIS0012")
        for name, record in cases.items()
    }
    (tmp_path / "runs").mkdir()
    for name, dump in dumps.items():
        (tmp_path / name).write_bytes(dump)
    outcomes = run_all(
        [["rdbtool", None, "backup", tmp_path / name, "x", "--json"] for name in dumps], tmp_path / "runs"
    )
    kept = {
        name for name, each in zip(dumps, outcomes, strict=True) if each.code == 0 and each.json["faults"]
    }
    assert {each.code for each in outcomes} == {0, 3}
    loaded = {name for name, dump in dumps.items() if loads(servers[name], dump, sanitize_dump_payload="no")}
    # The server loads these two, but then they cannot be read at all.
    assert kept == loaded - {"field without value", "score that is a word"}


def test_a_backup_with_a_fault_is_restored(saved, tmp_path):
    record = MISSED_BY_SERVERS["zset out of order"][0] + stream(claimed_length=2)
    done = rdbtool("backup", saved(dump := rdb(record, header=b"REDIS0012")), tmp_path / "backups", "-q")
    assert "length is not its number of entries" in done.stderr
    assert len(json.loads(next((tmp_path / "backups").glob("*.json")).read_text())["faults"]) == 2
    rdbtool("restore", tmp_path / "backups", "--dir", tmp_path / "data")
    assert (tmp_path / "data" / "dump.rdb").read_bytes() == dump
    rdbtool("backup", saved(rdb(stream(claimed_length=2), header=b"REDIS0014")), tmp_path / "other", expect=3)


@pytest.mark.parametrize("size", [5, 3 << 20])
@pytest.mark.parametrize("ending", [b"", b"\n"])
def test_a_saved_payload_is_named(saved, tmp_path, size, ending):
    with running(REDIS_7_4) as server:
        server("RPUSH", "k", random.Random(1).randbytes(size))
        path = saved(server("DUMP", "k") + ending)
    for tool in (rdbtool, aoftool):
        assert "a saved DUMP payload" in tool("inspect", path, expect=3).stderr


@pytest.mark.parametrize("start", [b"", bytes(512), b"\xa5" * 512], ids=["cut", "zeros", "garbage"])
def test_a_dump_that_lost_its_header_points_to_repair(saved, start):
    dump = rdb(*(text_key(b"key:%d" % number) for number in range(500)))
    assert "`rdbtool repair`" in rdbtool("inspect", saved(start + dump[512:]), expect=3).stderr
