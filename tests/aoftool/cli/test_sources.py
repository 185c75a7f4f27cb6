"""Tests that both tools read every form of AOF."""

import gzip
import subprocess
import sys

import pytest

from tests.support.handmade import rdb, select, text_key
from tests.support.logs import T0, base, commands, directory_log, logging_server, rewrite, values_in
from tests.support.programs import aoftool, rdbtool

WRITES = commands("SELECT 0", "set b 2", "INCR a")
BOTH = {"a": "2", "b": "2"}


def test_every_way_to_name_a_directory(tmp_path):
    log = directory_log(tmp_path, base(text_key(b"a", b"1")), WRITES)
    (tmp_path / "appendonly.aof").write_bytes(commands("SET stray 1"))
    (log / "temp-appendonly.aof.manifest").write_text("file other seq 1 type b\n")
    for name in (tmp_path, log, f"{log}/", log / "appendonly.aof.manifest"):
        assert values_in(name) == BOTH
        assert aoftool("verify", name, "--json").json["commands"] == 3


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "first",
    [commands("SET a 1"), rdb(b"\xfa\x0caof-preamble\xc0\x01", text_key(b"a", b"1"))],
    ids=["text", "preamble"],
)
def test_a_single_file_whatever_its_name(saved, tmp_path, pack, first):
    content = pack(first + WRITES)
    assert values_in(saved(content, "x.rdb")) == values_in("-", stdin=content) == BOTH
    assert aoftool("dump", "-", "--command", "incr", stdin=content).text.startswith("-:")
    saved(content, "appendonly.aof")
    assert values_in(tmp_path) == BOTH


def test_a_preamble_needs_no_flag(log):
    assert values_in(log(base(text_key(b"a", b"1")) + WRITES)) == BOTH


def test_each_file_begins_in_database_0_and_there_are_as_many_as_needed(tmp_path):
    first = commands("SELECT 20", "SET x 1", "SET m 1", "MOVE m 40", "COPY x 99999 DB 41")
    log = directory_log(
        tmp_path, base(select(30), text_key(b"k", b"v")), first, commands("SET y 1", "SWAPDB 20 50")
    )
    assert values_in(log) == {"30/k": "v", "50/x": "1", "40/m": "1", "41/99999": "1", "y": "1"}
    assert "databases 21" in aoftool("verify", log).stderr


def test_one_part_points_to_the_manifest(tmp_path, out):
    log = directory_log(tmp_path, base(text_key(b"a", b"1")), WRITES, b"")
    for run, arguments in (
        (aoftool, ("replay", log / "1", "-o", out)),
        (aoftool, ("verify", log / "base")),
        (rdbtool, ("inspect", log / "1")),
        (rdbtool, ("inspect", log / "2")),
    ):
        assert str(log / "appendonly.aof.manifest") in run(*arguments, expect=2).stderr
    only_base = rdbtool("verify", log / "base", "--json")
    assert (only_base.json["keys"], "appendonly.aof.manifest" in only_base.stderr) == (1, True)


def test_a_part_that_was_copied_away_is_read_with_a_warning(saved):
    assert "one part of" in aoftool("dump", saved(WRITES, "appendonly.aof.7.incr.aof")).stderr


def test_directories_that_do_not_say_which_log(tmp_path):
    assert "no AOF in it" in aoftool("verify", tmp_path, expect=3).stderr
    first = directory_log(tmp_path, base(), WRITES)
    (first / "1").rename(first / "appendonly.aof.1.incr.aof")
    assert "names 1, which is missing" in aoftool("verify", tmp_path, expect=3).stderr
    (first / "other.manifest").write_text("file base seq 1 type b\n")
    assert "holds 2 AOFs" in aoftool("verify", tmp_path, expect=2).stderr
    (config := tmp_path / "redis.conf").write_text("appendonly yes\n")
    assert "names 1, which is missing" in aoftool("verify", tmp_path, "--config", config, expect=3).stderr
    for manifest in first.glob("*.manifest"):
        manifest.unlink()
    assert "the manifest is lost" in aoftool("verify", tmp_path, expect=3).stderr


def test_an_interrupted_upgrade(tmp_path):
    (tmp_path / "appendonly.aof").write_bytes(WRITES)
    (tmp_path / "appendonlydir").mkdir()
    (tmp_path / "appendonlydir/appendonly.aof.manifest").write_text("file appendonly.aof seq 1 type b\n")
    assert values_in(tmp_path) == {"a": "1", "b": "2"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<html>", "not an AOF: it looks like an HTML page"),
        (b'{"db":0}\n', "not an AOF: it looks like JSON"),
        (WRITES.replace(b"\r\n", b"\n"), "each CR LF became LF"),
        (WRITES.replace(b"\n", b"\r\n"), "each LF byte became CR LF"),
        (b"\xef\xbb\xbf" + WRITES, "byte order mark"),
        (WRITES.decode().encode("utf-16"), "UTF-16"),
        (WRITES + b"\r\n" + WRITES, "a blank line"),
    ],
    ids=range(7),
)
def test_what_is_not_a_log_is_named(log, content, cause):
    assert cause in aoftool("verify", log(content), expect=3).stderr


def test_an_empty_file_is_an_empty_log(log, out):
    assert aoftool("replay", log(b""), "-o", out, "--json").json["keys"] == 0


def test_every_rdbtool_command_takes_a_real_log(release, data, out):
    with logging_server(release, data) as server:
        server("RPUSH", "list", "a", "b")
        rewrite(server)
        server("SET", "k", "v", "EX", 100_000)
        dump = out.with_name("real.rdb")
        dump.write_bytes(server("SAVE") and (data / "dump.rdb").read_bytes())
    summary = rdbtool("inspect", data, "--json").json
    assert (summary["format"], summary["keys"], summary["producer"]) == (
        "aof",
        2,
        str(release).replace("-", " ").title(),
    )
    assert release.target in summary["loads_on"]
    rdbtool("verify", data, "--target", release.target, "--min-keys", 2)
    rdbtool("diff", data, dump)
    assert rdbtool("convert", data, "-o", out, "--json").json["target"] == release.target
    aoftool("diff", out, dump)


def test_the_time_of_a_log_is_that_of_its_last_write(log):
    assert rdbtool("inspect", log(commands(0, "SET a 1", 9, "SET b 1")), "--json").json[
        "created_at_ms"
    ] == 1000 * (T0 + 9)
    assert "does not record" in rdbtool("verify", log(base() + WRITES), "--max-age", "9999d", expect=1).stderr


def test_no_output_touches_a_log(tmp_path):
    log = directory_log(tmp_path, base(), WRITES)
    manifest = log / "appendonly.aof.manifest"
    for source, output in ((tmp_path, tmp_path / "new.rdb"), (manifest, log / "1"), (manifest, manifest)):
        aoftool("replay", source, "-o", output, "--force", expect=6)
        rdbtool("convert", source, "-o", output, "--force", expect=6)
    for command in ("backup", "rewrite"):
        for source, output in ((manifest, log), (log, log / "inside"), (log, tmp_path)):
            aoftool(command, source, "-o", output, "--force", expect=6)
    assert sorted(path.name for path in log.iterdir()) == ["1", manifest.name, "base"]
    assert (log / "1").read_bytes() == WRITES


def test_scanning_does_not_import_the_server(log):
    command = [sys.executable, "-X", "importtime", "-m", "aoftool", "verify", log(WRITES)]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "rdbkit.aof" in imported
    assert "server.core" not in imported


def test_where_two_logs_part(tmp_path):
    def parting(first, second, first_base=None):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        a = directory_log(folder / "a", first_base or base(text_key(b"k")), *first)
        b = directory_log(folder / "b", base(text_key(b"k"), seconds=5), *second)
        return list(aoftool("diff", a, b, "--json", expect=None).json["logs"].values())

    one, two = commands("SET a 1"), commands("SET b 1")
    assert parting([one + two], [commands(7, "SELECT 0", "set a 1"), two]) == [True, 2, None, None]
    assert parting([one + two], [one, one]) == [True, 1, f"1:{len(one)}", "2:0"]
    assert parting([one], [one + two]) == [True, 1, None, f"1:{len(one)}"]
    assert parting([one], [commands("SELECT 1") + one]) == [True, 0, "1:0", "1:23"]
    assert parting([one], [one], base()) == [False, 0, None, None]
