"""Tests `aoftool repair` on the files of real servers: directories, manifests, limits and init containers."""

import os
import shutil
import stat
import sys

import pytest

from aoftool.repair.logs import locate
from aoftool.repair.publish import sole_writer
from rdbkit.io.locks import Claims, log_claim
from rdbtool.data_directory.contents import contents_of
from tests.support.handmade import sealed, text_key
from tests.support.logs import base, commands, directory_log, logging_server, rewrite, values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import our_process
from tests.support.servers import REDIS_7_4, RefusedToStart

MANIFEST = "appendonly.aof.manifest"
WRITES = commands(*(f"SET k{n} {n}" for n in range(100)))


def contents(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def in_place(path, *flags, expect=0):
    return aoftool("repair", path, "--in-place", "--json", *flags, expect=expect).json


@pytest.fixture
def written(data):
    """Returns a directory of Redis 7.4 after a rewrite. Its base has a=1, and the whole AOF has n=2."""
    with logging_server(REDIS_7_4, data, appendfsync="always") as server:
        server("MSET", "a", 1, "n", 0)
        server("INCR", "n")
        shutil.copytree(data / "appendonlydir", data.with_name("history"))
        rewrite(server)
        server("INCR", "n")
    return data / "appendonlydir"


def test_a_real_log_with_a_hole_and_a_zero_tail(release, data, tmp_path):
    with logging_server(release, data, appendfsync="always") as server:
        server("SET", "in the base", 1)
        rewrite(server)
        server.pipe(WRITES)
        assert "writing" in aoftool("repair", data, "--in-place", expect=6).stderr
    path = next(each for each in data.rglob("*.aof") if WRITES[:500] in each.read_bytes())
    original = path.read_bytes()
    damaged = original.replace(commands("SET k50 50"), bytes(30)) + bytes(4096)
    path.write_bytes(damaged)
    path.chmod(0o640)
    before = contents(data)
    assert in_place(data, "--max-loss", "4k", expect=6)["lost_bytes"] == 4126
    assert in_place(data, "--dry-run", expect=1)["outcome"] == "salvaged"
    aoftool("repair", data, "-o", tmp_path / "copy", expect=1)
    assert contents(data) == before
    (kept,) = in_place(data, "--max-loss", "64k")["kept_in"]
    after = contents(data)
    assert after.pop(os.path.relpath(kept, data)) == damaged
    assert after[name := str(path.relative_to(data))] == contents(tmp_path / "copy")[name]
    assert (after.keys(), stat.S_IMODE(path.stat().st_mode)) == (contents(tmp_path / "copy").keys(), 0o640)
    assert in_place(data, "--max-loss", "0")["outcome"] == "healthy"
    with logging_server(release, data) as server:
        assert (server("DBSIZE"), server("GET", "k50"), server("GET", "k99")) == (100, None, b"99")


def test_a_trimmed_tail_is_kept_beside_the_log_and_counts(log, out):
    path = log(WRITES + b"*3\r\n$3\r\nSE")
    in_place(path, "--max-loss", 9, expect=6)
    assert aoftool("repair", path, "-o", out, "--json").json["outcome"] == "trimmed"
    report = in_place(path)
    assert (report["outcome"], report["commands"], path.read_bytes(), out.read_bytes()) == (
        "trimmed",
        100,
        WRITES,
        WRITES,
    )
    assert list(contents(path.parent).values()).count(b"*3\r\n$3\r\nSE") == 1


def test_a_log_that_does_not_exist_yet(tmp_path, out):
    (tmp_path / "empty").mkdir()
    for path in (tmp_path / "absent" / "appendonlydir", tmp_path / "empty", tmp_path / "empty" / MANIFEST):
        assert in_place(path, "--max-loss", "64k")["outcome"] == "healthy"
    aoftool("repair", tmp_path / "absent", "-o", out, expect=5)
    assert aoftool("repair", tmp_path / "empty", "--in-place", "-q").stdout == b""
    for flags in ([], ["--in-place", "-o", out]):
        aoftool("repair", tmp_path, *flags, expect=2)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: None,
        lambda text: b"",
        lambda text: bytes(len(text)),
        lambda text: text[:60],
        lambda text: text.splitlines(keepends=True)[0],
        lambda text: text.splitlines(keepends=True)[1],
        lambda text: text.replace(b"incr", b"imcr"),
        lambda text: text + b"\n",
        lambda text: text.replace(b"type i", b"type h"),
        lambda text: text.replace(b"type b", b"type h"),
    ],
    ids=range(10),
)
@pytest.mark.parametrize("has_history", [False, True])
def test_a_manifest_is_rebuilt(written, data, edit, has_history):
    for path in data.with_name("history").glob("*.1.*") if has_history else ():
        shutil.copy(path, written)
    manifest = written / MANIFEST
    edited = edit(manifest.read_bytes())
    manifest.unlink() if edited is None else manifest.write_bytes(edited)
    report = in_place(data, "--max-loss", 0)
    assert (report["outcome"], bool(report["manifest_problem"]), report["missing_parts"]) == (
        "exact",
        True,
        [],
    )
    assert manifest.stat().st_mode == next(written.glob("*.2.base.rdb")).stat().st_mode
    with logging_server(REDIS_7_4, data) as server:
        assert server("MGET", "a", "n") == [b"1", b"2"]


@pytest.mark.parametrize(
    ("pattern", "left"), [("*.base.rdb", {"n": "1"}), ("*.incr.aof", {"a": "1", "n": "1"})]
)
@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_missing_part_is_beyond_every_limit(written, tmp_path, pattern, left, has_manifest):
    next(written.glob(pattern)).unlink()
    if not has_manifest:
        (written / MANIFEST).unlink()
    assert len(in_place(written, "--max-loss", "1gb", expect=6)["missing_parts"]) == 1
    assert "missing: " in aoftool("repair", written, "-o", tmp_path / "copy", expect=1).text
    assert values_in(tmp_path / "copy") == left


def test_an_emptied_base_is_a_missing_one(written):
    next(written.glob("*.base.rdb")).write_bytes(b"")
    assert "without the keys" in aoftool("verify", written, expect=3).stderr
    assert in_place(written, "--max-loss", "1gb", expect=6)["missing_parts"] == ["appendonly.aof.2.base.rdb"]


def test_the_base_is_mended_salvaged_or_left_alone(tmp_path):
    first = base(*(text_key(b"key:%d" % n) for n in range(300)))
    path = directory_log(tmp_path, first[:900] + b"?" + first[901:], WRITES)
    assert (in_place(path, "--max-loss", 0)["outcome"], (path / "base").read_bytes()) == ("exact", first)
    (path / "base").write_bytes(first[:2000])
    in_place(path, "--max-loss", "1gb", expect=6)
    assert in_place(path, expect=1)["base"]["keys"] + 100 == len(values_in(path))
    (path / "base").write_bytes(sealed(b"REDIS0018" + first[9:-8]))
    before = contents(path)
    assert in_place(path)["outcome"] == "healthy"
    assert contents(path) == before
    (path / "base").write_bytes(b"REDIS0018" + bytes(100) + first[109:])
    before = contents(path)
    in_place(path, expect=4)
    assert contents(path) == before


def test_a_torn_part_that_is_not_the_last_is_a_loss(tmp_path):
    path = directory_log(tmp_path, base(), WRITES[:-5], commands("SET later 1"))
    assert in_place(path, expect=1)["lost_bytes"] is None
    assert len(values_in(path)) == 100


@pytest.mark.parametrize("is_single_file", [False, True])
def test_neither_rdbserver_nor_a_restore_begins_during_a_repair(tmp_path, is_single_file):
    if is_single_file:
        (tmp_path / "appendonly.aof").write_bytes(WRITES)
    else:
        directory_log(tmp_path, base(), WRITES)
    before = contents(tmp_path)
    with sole_writer(locate(str(contents_of(tmp_path, {}).log))):
        with pytest.raises(RefusedToStart, match="a repair"), our_process(dir=tmp_path, appendonly="yes"):
            pass
        restore = rdbtool("restore", REDIS_7_4.fixture, "--dir", tmp_path, "--force", expect=6)
        assert "a repair" in restore.stderr
        assert "another repair" in in_place(tmp_path, expect=6)["error"]["message"]
    assert contents(tmp_path) == before
    assert in_place(tmp_path)["outcome"] == "healthy"


def test_a_repair_does_not_begin_while_rdbserver_has_claimed_the_log(tmp_path):
    """The server is in this state while it loads, and has no file open for writing."""
    with our_process(dir=tmp_path, appendonly="yes") as server:
        server("SET", "k", 1)
        server("CONFIG", "SET", "appendonly", "no")
        assert in_place(tmp_path)["outcome"] == "healthy"
        with Claims("", "") as claims:
            claims.claim(log_claim(tmp_path / "appendonlydir", "appendonly.aof"))
            assert "a server" in in_place(tmp_path, expect=6)["error"]["message"]


KILLER = """
import os, sys
left = int(os.environ["STEPS"])
def hook(event, arguments):
    global left
    left -= event in ("os.rename", "os.truncate", "os.remove", "os.chmod", "tempfile.mkstemp")
    if left < 0:
        os._exit(99)
sys.addaudithook(hook)
from aoftool.__main__ import main
main()
"""


def test_a_kill_at_any_step_is_finished_by_the_next_run(tmp_path):
    def damaged(name):
        path = directory_log(tmp_path / name, base(), WRITES[:900] + bytes(99) + WRITES[999:], WRITES + b"*2")
        (path / MANIFEST).write_bytes((path / MANIFEST).read_bytes() + b"\n")
        return path

    in_place(undisturbed := damaged("undisturbed"), "--max-loss", "1k")
    killed = [sys.executable, "-c", KILLER]
    for steps in range(100):
        path = damaged(str(steps))
        code = rdbtool(
            "repair", path, "--in-place", "--max-loss", "1k", program=killed, expect=None, STEPS=str(steps)
        ).code
        in_place(path, "--max-loss", "1k")
        assert contents(path) == contents(undisturbed)
        if code == 0:
            break
    assert 10 < steps < 99
