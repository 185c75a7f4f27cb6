"""Tests `aoftool follow --encrypt-to`, whose follower never has the private key."""

import json
import shlex
import subprocess
import threading
from contextlib import contextmanager

import lz4.frame
import pytest

from aoftool import api
from rdbtool.api import Source
from tests.support.backups import key_pair, stock
from tests.support.following import following, pass_ms, segments_of
from tests.support.live import fill, on_loopback, serving
from tests.support.logs import values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import info, wait_for
from tests.support.servers import REDIS_7_4, ROOT


def gaps_of(archive, keys):
    return [
        each["kind"] for each in aoftool("inspect", archive, "--identity", keys.file, "--json").json["gaps"]
    ]


def test_nothing_clear_is_written_and_stock_tools_give_it_back(server, archive, keys, tmp_path, out):
    (scratch := tmp_path / "scratch").mkdir()
    flags = "--encrypt-to", keys.public, "--copy-to", (copy := tmp_path / "copy"), "--segment-size", "1kb"
    server("SET", "secret-in-base", "secret-value")
    with following(server.url, archive, *flags, TMPDIR=str(scratch)) as follower:
        follower.catch_up(server)
        server("SET", "secret-closed", "secret" * 200)
        follower.settle(server)
        server("SET", "secret-open", "secret-value")
        moment = follower.settle(server)
        expected = values_in(copy, "--identity", keys.file, "--as-of", moment)
        follower.kill()
    assert expected.keys() == {"secret-in-base", "secret-closed", "secret-open"}
    for path in filter(
        lambda each: each.is_file(), (*archive.rglob("*"), *copy.rglob("*"), *scratch.rglob("*"))
    ):
        data = path.read_bytes()
        assert not any(each in data for each in (b"secret", b"#SEAL", lz4.frame.compress(b"")[:4]))
    stock("lz4")
    guide = (ROOT / "docs" / "reference" / "formats.md").read_text()
    recipe = guide.partition("### By hand")[2].partition("```sh\n")[2].partition("```")[0]
    for directory in (archive, copy):
        script = f"KEY={keys.file}\n{recipe}".replace("all.aof", str(tmp_path / "all.aof"))
        subprocess.run(["bash", "-e", "-c", script], cwd=directory, check=True, timeout=60)
        assert values_in(tmp_path / "all.aof") == expected
    assert "--identity" in aoftool("inspect", archive, expect=2).stderr
    other = key_pair(tmp_path / "other.txt").file
    assert "private keys" in rdbtool("dump", copy, "--identity", other, expect=5).stderr
    aoftool("replay", archive, "--identity", keys.file, "--until", moment, "-o", out)
    assert values_in(out) == expected


@pytest.mark.parametrize("tail", [b"", b"PIECE 300 1 2", bytes(500)], ids=["whole", "torn", "zeros"])
def test_it_resumes_after_a_crash_in_the_database_that_was_selected(server, archive, keys, tail):
    with following(server.url, archive, "--encrypt-to", keys.public) as follower:
        follower.catch_up(server)
        server("SELECT", 3)
        server("RPUSH", "list", "a")
        first = follower.settle(server)
        follower.kill()
    with max(archive.glob("*.pieces")).open("ab") as file:
        file.write(tail)
    server("RPUSH", "list", "b")
    with following(server.url, archive, "--encrypt-to", keys.public) as follower:
        follower.catch_up(server)
        follower.stop()
    assert info(server, "sync_full") == "1"
    assert values_in(archive, "--identity", keys.file) == {"3/list": ["a", "b"]}
    assert values_in(archive, "--identity", keys.file, "--as-of", first) == {"3/list": ["a"]}
    assert not any(archive.glob(".*.tmp"))


def test_a_damaged_piece_is_named_and_fetched_again(server, archive, keys):
    with following(server.url, archive, "--encrypt-to", keys.public) as follower:
        for number in range(3):
            follower.catch_up(server)
            server("SET", number, 1)
        follower.settle(server)
        follower.kill()
    data = (path := max(archive.glob("*.pieces"))).read_bytes()
    path.write_bytes(data[:200] + bytes(5) + data[205:])
    assert "a piece" in aoftool("verify", archive, "--identity", keys.file, expect=3).stderr
    with following(server.url, archive, "--encrypt-to", keys.public) as follower:
        follower.catch_up(server)
        follower.stop()
    assert len(values_in(archive, "--identity", keys.file)) == 3


@contextmanager
def counting(server):
    done = threading.Event()

    def write():
        while not done.wait(0.001):
            server("INCR", "n")

    (thread := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("diskless", ["yes", "no"])
def test_retention_goes_on_with_bases_from_the_server_that_leave_no_gap(archive, keys, diskless):
    flags = "--encrypt-to", keys.public, "--retain", "2s", "--base-every", "500ms", "--allow-disk-sync"
    with (
        serving(REDIS_7_4, repl_diskless_sync=diskless) as server,
        following(server.url, archive, *flags) as follower,
    ):
        fill(server, 1000)
        follower.catch_up(server)
        with counting(server):
            wait_for(lambda: segments_of(archive)[0]["number"] > 1)
        follower.catch_up(server)
        follower.stop()
        count = server("GET", "n").decode()
    assert "lost" not in gaps_of(archive, keys)
    index = json.loads((archive / "archive.json").read_text())
    bases = [each["number"] for each in index["segments"] if each["base"]]
    assert len(bases) > 1
    assert not any(archive.glob("0000000001.*"))
    # Each base is exactly what the commands before it leave, so the count is the same from every one.
    for last in reversed(bases):
        kept = [
            each | {"base": each["base"] if each["number"] <= last else None} for each in index["segments"]
        ]
        (archive / "archive.json").write_text(json.dumps(index | {"segments": kept}))
        assert values_in(archive, "--identity", keys.file, "--key", "n") == {"n": count}


def test_it_goes_on_without_a_new_base_from_a_promoted_replica(archive, keys):
    with on_loopback(REDIS_7_4) as master, on_loopback(REDIS_7_4, master) as replica:
        with following(master.url, archive, "--encrypt-to", keys.public) as follower:
            follower.catch_up(master)
            master("SET", "a", 1)
            master("WAIT", 1, 5000)
            pass_ms(2100)
            replica("REPLICAOF", "NO", "ONE")
            replica("SET", "b", 1)
            master("PUBLISH", "channel", "this reaches only the archive")
            replaced = follower.settle(master)
            follower.stop()
        with following(replica.url, archive, "--encrypt-to", keys.public) as follower:
            follower.catch_up(replica)
            follower.stop()
        assert info(replica, "sync_full") == "0"
    assert values_in(archive, "--identity", keys.file) == {"a": "1", "b": "1"}
    rdbtool("dump", archive, "--identity", keys.file, "--as-of", replaced, expect=2)


def test_clear_and_encrypted_data_are_never_mixed(server, archive, keys, tmp_path):
    encrypting, copy, clear = ("--encrypt-to", keys.public), tmp_path / "copy", tmp_path / "clear"
    for place, flags in ((archive, (*encrypting, "--copy-to", copy)), (clear, ())):
        with following(server.url, place, *flags) as follower:
            follower.catch_up(server)
            follower.stop()
    held = sorted(copy.rglob("*"))
    for arguments in ([archive], [tmp_path / "new", "--copy-to", copy], [clear, "--copy-to", copy]):
        assert "takes no clear data" in aoftool("follow", server.url, *arguments, expect=6).stderr
    assert sorted(copy.rglob("*")) == held
    assert "not encrypted" in aoftool("follow", server.url, clear, *encrypting, expect=6).stderr
    assert "no effect" in aoftool("inspect", clear, "--identity", keys.file, expect=2).stderr


def test_the_suggested_revert_and_the_library_read_it(server, archive, keys, tmp_path, out):
    fill(server, 2000)
    with following(server.url, archive, "--encrypt-to", keys.public) as follower:
        before = follower.settle(server)
        server("EVAL", "for n = 1, 2000 do redis.call('DEL', 'key:' .. n) end", 0)
        follower.settle(server)
        follower.stop()
    (incident,) = aoftool("inspect", archive, "--identity", keys.file, "--json").json["incidents"]
    aoftool(*shlex.split(incident["revert"])[1:])
    api.replay(Source(archive, identity=keys.file), out, until=before)
    assert len(values_in(out)) == 2000
