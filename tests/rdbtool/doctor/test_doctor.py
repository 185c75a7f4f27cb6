"""Covers what `doctor` assumes and prints, and the limits of a machine."""

import os
import socket
import subprocess

import pytest

from rdbtool.common.shell import shell_line
from rdbtool.data_directory.config import read_config
from rdbtool.doctor import machine
from rdbtool.doctor.run import Request, diagnose
from tests.support.clusters import cluster_of, migrate
from tests.support.handmade import rdb, select, text_key
from tests.support.logs import commands, logging_server
from tests.support.modules import real_modules
from tests.support.patients import Patient
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_6_2, REDIS_7_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1, running


@pytest.fixture
def it(tmp_path):
    return Patient(tmp_path / "home", REDIS_7_4)


def kinds(found):
    return [each["kind"] for each in found["findings"]]


def in_this_process(it):
    return diagnose(Request(it.dir, read_config(str(it.config))))


def test_it_says_what_it_assumed(it):
    it.log(is_on=False)
    found = it.doctor("-q", with_config=False)
    assert (found["server"], found["loads"], kinds(found)) == ("redis-7.4", None, ["starts_empty"])
    assert "`appendonly no`" in found["assumptions"][0]
    assert "the release that wrote appendonly.aof.manifest" in found["assumptions"][1]
    assert it.doctor("--appendonly", with_config=False)["findings"] == []


def test_the_text_has_whole_commands_and_no_control_characters(it):
    it.dump("a\x1b[2J.rdb")
    text = rdbtool("doctor", it.dir, expect=1, COLUMNS="40").text
    assert ("would start empty" in text, "\x1b" in text) == (True, False)
    assert it.doctor("-q", with_config=False)["findings"][0]["fix"] in text
    it.dump()
    assert rdbtool("doctor", it.dir, "-q").text == ""


def test_the_gravest_finding_comes_first(it):
    it.dump()
    it.put("nodes.conf", b"junk\n")
    it.set("appendonly yes", "cluster-enabled yes", "maxmemory 1kb")
    assert kinds(it.doctor()) == ["starts_empty", "cluster_config", "maxmemory"]


def test_a_conversion_keeps_the_numbers_of_the_databases(it):
    it.put("dump.rdb", rdb(text_key(b"a"), select(9), text_key(b"b"), header=b"REDIS0013"))
    it.set("databases 4")
    found = it.doctor()
    assert kinds(found) == ["version", "databases"]
    it.cure(found["findings"][0]["fix"])
    assert (it.doctor()["findings"], it.real_keys()) == ([], 2)
    assert rdbtool("get", it.dir / "dump.rdb", "b", "--db", 9).code == 0


def test_an_aof_that_ends_empty_gets_a_note(it):
    it.put("appendonly.aof", commands("SET a 1", "FLUSHALL"))
    it.set("appendonly yes")
    assert "aoftool inspect" in it.doctor()["notes"][0]


def test_our_own_server_can_be_named(it):
    it.dump()
    found = it.doctor("--server", "rdbserver")
    assert (found["server"].split()[0], found["keys"]) == ("rdbserver", 100)


def test_wrong_usage(it):
    it.log()
    for arguments, code, words in (
        ([it.dir, "--server", "rdbserver", "--target", "redis-7.4"], 2, "has no effect"),
        ([it.dir, "--with-module", "json"], 2, "has no effect"),
        ([it.dir, "--user", "no such user"], 2, "no user"),
        ([it.dir, "--server", "/bin/false"], 2, "does not start"),
        ([it.dir / "appendonlydir"], 2, "the one above it"),
        ([it.config], 2, "this is a file"),
        ([it.dir / "missing"], 5, "No such file"),
    ):
        assert words in rdbtool("doctor", *arguments, expect=code).stderr


def test_a_running_server_has_a_healthy_directory(tmp_path):
    with logging_server(VALKEY_9_1, tmp_path / "data", appendfsync="always") as server:
        server("SET", "a", 1)
        server("SAVE")
        server("SET", "b", 1)
        found = rdbtool("doctor", tmp_path / "data", "--appendonly", "--json").json
    assert (found["keys"], found["server"]) == (2, "valkey-9.1")


@pytest.mark.parametrize("server", [REDIS_6_2, REDIS_7_2, REDIS_8_8, VALKEY_9_1], ids=str)
def test_the_nodes_of_a_real_cluster_are_healthy(server):
    with cluster_of(server, 2, replicas=1, repl_diskless_sync_delay=0) as cluster:
        for number in range(50):
            cluster("SET", number, 1)
        target = next(each for each in cluster.masters if each is not cluster.owner(7))
        migrate(cluster.open_migration(7, target)[1], target, 7)
        for node in cluster.nodes:
            keys, *_ = node.pipeline([("DBSIZE",), ("SAVE",), ("CLUSTER", "SAVECONFIG")])
            found = rdbtool("doctor", node.directory, "--json").json
            assert (found["keys"], "cluster-enabled yes" in found["assumptions"][0]) == (keys, True)


def test_the_binary_counts_the_keys_that_a_replay_cannot(tmp_path):
    it = Patient(tmp_path, REDIS_8_8)
    it.put("appendonly.aof", commands("VADD v VALUES 1 1 a", "SET k 1", "SET gone 1 PXAT 5"))
    it.set("appendonly yes")
    assert (it.doctor()["keys"], it.doctor()["would_start"]) in [(None, True), (2, True)]
    assert it.doctor("--server", REDIS_8_8.program("redis-server"))["keys"] == it.real_keys() == 2


def test_a_command_that_the_server_would_skip(tmp_path):
    it = Patient(tmp_path, REDIS_7_2)
    it.put("appendonly.aof", commands("SET a 1", "BITOP DIFF b a c"))
    it.set("appendonly yes")
    found = it.doctor("--server", REDIS_7_2.program("redis-server"))
    assert (kinds(found), found["keys"], it.real_keys()) == (["version"], 1, 1)
    it.cure(found["findings"][0]["fix"])
    assert it.real_keys() == 2


def test_modules_come_from_the_configuration_or_the_binary(it):
    (module,) = real_modules("rejson")
    it.put("appendonly.aof", commands("JSON.SET doc $ 1", "SET k 1"))
    it.set("appendonly yes", f"loadmodule {module}")
    assert it.doctor()["findings"] == []
    found = it.doctor("--server", REDIS_7_4.program("redis-server"))
    assert (found["findings"], found["keys"], it.real_keys()) == ([], 2, 2)


def test_a_replica_keeps_expired_keys(it):
    it.put("dump.rdb", rdb(text_key(b"a"), text_key(b"b", expires_at_ms=5)))
    with socket.create_server(("127.0.0.1", 0)) as silent_primary:
        it.set(f"replicaof 127.0.0.1 {silent_primary.getsockname()[1]}")
        assert it.doctor()["keys"] == it.real_keys() == 2


def test_eviction_is_foreseen(it):
    it.dump()
    it.set("maxmemory 500kb", "maxmemory-policy allkeys-lru")
    found = it.doctor()
    assert (kinds(found), found["would_start"], found["keys"]) == (["eviction"], True, None)
    assert it.real_keys() < 100
    it.cure(found["findings"][0]["fix"])
    assert it.doctor()["keys"] == it.real_keys() == 100


def test_another_user_than_the_owner(it):
    it.dump().chmod(0o600)
    assert kinds(it.doctor("--user", "4242:4242")) == ["permissions"]


@pytest.mark.parametrize(
    ("line", "file"), [("0::/a/b", "a/memory.max"), ("4:memory:/a", "memory/a/memory.limit_in_bytes")]
)
def test_the_limit_of_a_control_group(line, file, it, tmp_path, monkeypatch):
    it.dump()
    (limit := tmp_path / file).parent.mkdir(parents=True)
    limit.write_text("500000\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    monkeypatch.setattr("rdbkit.io.control_groups._GROUPS", tmp_path)
    monkeypatch.setattr("rdbkit.io.control_groups._OWN_GROUPS", tmp_path / "own")
    found = in_this_process(it)
    assert (found.would_start, [each.kind for each in found.findings]) == (False, ["memory"])
    it.cure(found.findings[0].fixes[0])
    assert in_this_process(it).findings == []


def test_a_machine_that_is_too_small(it, monkeypatch):
    it.dump()
    monkeypatch.setattr(machine, "memory_limit", lambda: machine.Limit(800_000))
    (finding,) = in_this_process(it).findings
    it.cure(finding.fixes[0])
    counts = [rdbtool("verify", each, "--json").json["keys"] for each in it.dir.glob("*/part*")]
    assert (finding.kind, len(counts), sum(counts)) == ("memory", 3, 100)


@pytest.mark.parametrize("has_leftover", [True, False])
def test_a_full_disk(has_leftover, it, monkeypatch):
    size = it.dump().stat().st_size
    if has_leftover:
        it.put("temp-1.rdb", bytes(2 * size))
    (elsewhere := it.dir.parent / "other disk").mkdir()
    full, capacity = it.dir, size * (3 if has_leftover else 1) + 10

    def free_bytes(folder):
        return capacity - sum(each.stat().st_size for each in folder.iterdir()) if folder == full else 1 << 30

    monkeypatch.setattr(machine, "free_bytes", free_bytes)
    monkeypatch.setattr(machine, "other_disk", lambda *_: elsewhere)
    (finding,) = in_this_process(it).findings
    assert (finding.kind, finding.stops_start) == ("disk", False)
    it.cure(finding.fixes[0])
    it.dir = it.dir.parent / read_config(str(it.config)).values.get("dir", it.dir)
    assert (in_this_process(it).findings, it.real_keys()) == ([], 100)


def test_a_shell_reads_every_word_back():
    words = [
        b"",
        b"plain",
        b"-it's $(a) `b` *",
        b"-%s\\n\x1b",
        b"\n",
        b"a\nb\n\n",
        b"\xff\xfe'\"",
        "é\t".encode(),
    ]
    line = shell_line("printf", r"%s\0", *map(os.fsdecode, words))
    assert subprocess.check_output(["sh", "-c", line]).split(b"\0")[:-1] == words


def test_a_fix_that_cannot_restore_leaves_a_link_where_it_was(tmp_path):
    it = Patient(tmp_path, REDIS_7_4)
    (target := tmp_path / "volume.rdb").write_bytes(it.dump().read_bytes()[:-5])
    (link := it.dir / "dump.rdb").unlink()
    link.symlink_to(target)
    found = it.doctor()
    assert any(f"would no longer use {target}" in each for each in found["notes"])
    with (
        running(REDIS_7_4, dir=it.dir, dbfilename="other.rdb"),
        pytest.raises(AssertionError, match="Stop the"),
    ):
        it.cure(found["findings"][0]["fix"])
    assert link.readlink() == target
