"""Tests `aoftool rewrite` and `aoftool backup`."""

import gzip
import itertools
import threading

import pytest

from fixtures.generate import populate
from tests.support.handmade import text_key
from tests.support.logs import base, commands, directory_log, logging_server, rewrite, values_in
from tests.support.oracle import assert_same, held_by, without
from tests.support.programs import aoftool
from tests.support.servers import REDIS_6_2, REDIS_7_2, REDIS_8_8, VALKEY_9_1
from tests.support.wire import Wire

BOOKKEEPING = ("seen_at_ms", "counters", "idempotency")


def home_for(release, parent):
    parent.mkdir()
    return parent if release is REDIS_6_2 else parent / "appendonlydir"


@pytest.mark.parametrize("form", ["rdb", "text"])
def test_a_rewritten_log_loads_in_its_target(release, data, tmp_path, form):
    source = REDIS_6_2 if release is REDIS_6_2 else REDIS_7_2
    with logging_server(source, data) as server:
        populate(server, disputed=False)
        server("SELECT", 0)
        server("XACK", "stream:groups", "workers", "3-1")
    with logging_server(source, data) as server:
        expected = without(held_by(server), *BOOKKEEPING)
    new = home_for(release, tmp_path / "new")
    report = aoftool("rewrite", data, "-o", new, "--target", release.target, "--base", form, "--json").json
    assert sorted(report["files"]) == sorted(path.name for path in new.iterdir())
    assert (
        (new / report["files"][0]).read_bytes().startswith(b"*" if form == "text" else (b"REDIS", b"VALKEY"))
    )
    aoftool("verify", new)
    with logging_server(release, tmp_path / "new") as server:
        assert_same(without(held_by(server), *BOOKKEEPING), expected)


@pytest.mark.parametrize("command", ["rewrite", "backup"])
def test_an_existing_directory(tmp_path, command):
    old = directory_log(tmp_path / "old", base(text_key(b"old")), b"", b"")
    log = directory_log(tmp_path / "log", base(), commands("SET new 1"))
    (old / "notes.txt").write_text("mine")
    aoftool(command, log, "-o", old, expect=6)
    assert "data directory" in aoftool(command, log, "-o", old.parent, "--force", expect=6).stderr
    assert "create it first" in aoftool(command, log, "-o", tmp_path / "a" / "b", expect=5).stderr
    with (old / "2").open("ab"):
        assert "writing to the file" in aoftool(command, log, "-o", old, "--force", expect=6).stderr
    aoftool(command, log, "-o", old, "--force")
    assert (values_in(old), len(list(old.iterdir())), (old / "notes.txt").read_text()) == (
        {"new": "1"},
        4,
        "mine",
    )


def test_a_refused_rewrite_leaves_nothing(log, out):
    path = log(commands("HSET h f v", "HPEXPIREAT h 9999999999999 FIELDS 1 f"))
    assert aoftool("rewrite", path, "-o", out, "--target", "redis-7.2", "--json", expect=4).json["losses"]
    assert not out.exists()


def test_a_backup_of_a_single_file_with_a_modules_commands(saved, out):
    content = commands("SET a 1", "JSON.SET k $ 1")
    aoftool("backup", saved(gzip.compress(content), "x.aof.gz"), "-o", out)
    assert [(path.name, path.read_bytes(), path.stat().st_mode & 0o777) for path in out.iterdir()] == [
        ("x.aof", content, 0o600)
    ]


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_8_8, VALKEY_9_1], ids=str)
def test_backups_under_writes_and_constant_rewrites_are_all_whole(release, data, tmp_path):
    stop, acknowledged = threading.Event(), [0]

    def write(socket):
        with Wire(socket) as client:
            for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count(1)):
                for argv in (["MULTI"], ["INCR", "a"], ["SET", "pad", "x" * 20_000], ["INCR", "b"], ["EXEC"]):
                    client(*argv)
                acknowledged[0] = number
                client("BGREWRITEAOF")

    with logging_server(release, data, hz=200) as server:
        server("MSET", "a", 0, "b", 0)
        rewrite(server)
        writer = threading.Thread(target=write, args=(server.socket,))
        writer.start()
        try:
            floors = {}
            for number in range(10):
                floors[copy := tmp_path / str(number)] = acknowledged[0]
                aoftool("backup", data, "-o", home_for(release, copy))
        finally:
            stop.set()
            writer.join()
    for copy, floor in floors.items():
        with logging_server(release, copy, aof_load_truncated="no") as restored:
            assert int(restored("GET", "a")) == int(restored("GET", "b")) >= floor
