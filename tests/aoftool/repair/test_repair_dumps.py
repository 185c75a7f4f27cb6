"""Tests `aoftool repair` on a data directory or a tar that holds a damaged dump."""

import os
import tarfile

import pytest

from tests.support.logs import commands, logging_server, values_in
from tests.support.programs import aoftool
from tests.support.servers import REDIS_7_4, running

WRITES = commands(*(f"SET key:{n} {n}" for n in range(200)))


@pytest.fixture
def dump(data):
    """The dump lies beside a sound AOF, which has one more key."""
    with logging_server(REDIS_7_4, data, appendfsync="always") as server:
        server.pipe(WRITES)
        server("SAVE")
        server("SET", "later", 1)
    return data / "dump.rdb"


def overwrite(path, content):
    """Changes the file as a failing disk would, without changing its time."""
    modified = path.stat().st_mtime_ns
    path.write_bytes(content)
    os.utime(path, ns=(modified, modified))


def test_a_sound_dump_beside_the_log_is_left_alone(dump, data, tmp_path):
    report = aoftool("repair", data, "-o", tmp_path / "copy", "--json").json
    assert (report["outcome"], report["dump"], (tmp_path / "copy" / dump.name).exists()) == (
        "healthy",
        None,
        False,
    )


def test_a_changed_byte_in_the_dump_beside_the_log_is_mended(dump, data, tmp_path):
    sound, modified = dump.read_bytes(), dump.stat().st_mtime_ns
    overwrite(dump, damaged := sound.replace(b"key:77", b"key:7g"))
    assert aoftool("repair", data, "--dry-run", "--json").json["outcome"] == "exact"
    assert "dump.rdb" in aoftool("repair", data, "-o", tmp_path / "copy").text
    assert (dump.read_bytes(), (tmp_path / "copy" / dump.name).read_bytes()) == (damaged, sound)
    report = aoftool("repair", data, "--in-place", "--json").json
    assert (report["outcome"], report["dump"]["keys"], len(report["kept_in"])) == ("exact", 200, 1)
    assert (dump.read_bytes(), dump.stat().st_mtime_ns) == (sound, modified)
    assert aoftool("repair", data, "--in-place", "--json").json["outcome"] == "healthy"
    assert len(values_in(data)) == len(values_in(tmp_path / "copy")) == 201


def test_a_repaired_copy_keeps_the_times_that_say_which_file_is_current(dump, data, tmp_path):
    overwrite(dump, dump.read_bytes().replace(b"key:77", b"key:7g"))
    files = [dump, *data.glob("*/*.rdb"), *data.glob("*/*.aof")]
    times = {path.relative_to(data): (2**30 + number) * 10**9 for number, path in enumerate(files)}
    for name, time_ns in times.items():
        os.utime(data / name, ns=(time_ns, time_ns))
    aoftool("repair", data, "-o", tmp_path / "copy")
    assert len(times) == 3
    assert {name: (tmp_path / "copy" / name).stat().st_mtime_ns for name in times} == times


@pytest.mark.parametrize("spoil", [lambda data: data[: len(data) // 2], lambda data: bytes(len(data))])
def test_the_loss_in_a_dump_counts_unless_the_log_is_later(dump, data, spoil):
    overwrite(dump, damaged := spoil(dump.read_bytes()))
    os.utime(dump, (2**32, 2**32))
    aoftool("repair", data, "--in-place", "--max-loss", "64k", expect=6)
    assert dump.read_bytes() == damaged
    os.utime(dump, (2**30, 2**30))
    assert aoftool("repair", data, "--dry-run", "--json", expect=1).json["outcome"] == "salvaged"
    report = aoftool("repair", data, "--in-place", "--max-loss", "0", "--json").json
    with running(REDIS_7_4, dump) as server:
        assert (report["outcome"], server("DBSIZE")) == ("salvaged", report["dump"]["keys"])


def test_a_file_that_is_no_dump_is_named(dump, data):
    overwrite(dump, b"<html>403</html>")
    assert "dump.rdb" in aoftool("repair", data, "--in-place", expect=3).stderr


@pytest.mark.parametrize("form", ["directory", "tar of a directory", "tar of the file", "tar with the log"])
def test_where_a_repaired_dump_ends_up(dump, data, tmp_path, form):
    sound, source, out = dump.read_bytes(), tmp_path / "only", tmp_path / "out"
    overwrite(dump, sound.replace(b"key:77", b"key:7g"))
    source.mkdir()
    (source / dump.name).write_bytes(dump.read_bytes())
    if form != "tar of the file":
        (source / "redis.log").write_text("started\n")
    if form != "directory":
        with tarfile.open(tmp_path / "data.tar", "w") as tar:
            tar.add(data if form == "tar with the log" else source, "var/lib/redis")
        source = tmp_path / "data.tar"
    assert aoftool("repair", source, "-o", out, "--json").json["outcome"] == "exact"
    assert (out if form == "tar of the file" else out / dump.name).read_bytes() == sound
