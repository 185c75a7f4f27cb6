"""Compares the simulated power cut with a real one, and runs our own commands under it."""

import fcntl
import os
import shutil
import struct
import subprocess
import sys
from contextlib import contextmanager

import pytest

from aoftool.drill.disk import lay_out
from rdbkit.aof.archive.reading import open_archive
from rdbkit.aof.locate import archive_at
from rdbkit.aof.opening import open_log
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.io.encryption import new_key_pair
from rdbkit.io.inputs import open_input
from rdbkit.io.stores import LocalStore
from rdbkit.rdb.read.reader import Reader
from rdbtool.backups.locking import locked
from rdbtool.data_directory.contents import contents_of
from rdbtool.logs.datasets import replayed
from rdbtool.sources.backup_catalog import list_backups
from tests.support.following import Follower, following, now_ms, segments_of
from tests.support.handmade import rdb, text_key
from tests.support.live import serving
from tests.support.logs import base, commands, directory_log, values_in
from tests.support.power import PAUSING, Crashes, crashes_of, on_disk, tree_of
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_7_4, ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs seccomp")

SHUT_DOWN, WITHOUT_FLUSHING = 0x8004587D, struct.pack("I", 2)
HELPERS = """
import os
os.chdir("data")
def write(name, text, mode="a"):
    with open(name, mode) as file:
        file.write(text)
def sync(name):
    os.fsync(os.open(name, os.O_RDONLY))
"""
SCRIPTS = {
    "a synced append": ("write('old', '1'); sync('old'); write('old', '2')", {"old": b"old1"}),
    "a sync of everything": ("write('new', '1'); os.sync(); write('new', '2')", {"old": b"old", "new": b"1"}),
    "no sync": ("write('old', '1'); write('new', '2')", {"old": b"old"}),
    "a replacement": ("write('t', 'new'); sync('t'); os.rename('t', 'old'); sync('.')", {"old": b"new"}),
    "a name without its data": ("write('new', '1'); sync('.')", {"old": b"old", "new": b""}),
    "a rename without its sync": (
        "write('t', '1'); sync('t'); sync('.'); os.rename('t', 'old')",
        {"old": b"old", "t": b"1"},
    ),
    "a deletion without its sync": ("os.unlink('old')", {"old": b"old"}),
    "a synced cut": ("os.truncate('old', 1); sync('old')", {"old": b"o"}),
    "a child's sync": (
        "os.fork() or (write('old', '1'), sync('old'), os._exit(0)); os.wait()",
        {"old": b"old1"},
    ),
    "a new directory": (
        "os.mkdir('d'); write('d/f', '1'); sync('d/f'); sync('d'); sync('.')",
        {"old": b"old", "d": {"f": b"1"}},
    ),
}
# ext4 also saves names at any sync, so here it keeps more than it has to.
BEYOND_POSIX = {"data without its name": ("write('new', '1'); sync('new')", {"old": b"old"})}


@contextmanager
def mounted(image, place):
    subprocess.run(["mount", "-o", "loop,commit=600", image, place], check=True)
    try:
        yield place / "data"
    finally:
        subprocess.run(["umount", place], check=True)


@pytest.mark.parametrize("case", SCRIPTS | BEYOND_POSIX)
def test_the_simulation_keeps_what_ext4_keeps_when_it_is_cut_off(case, tmp_path):
    if os.geteuid() or not (shutil.which("mkfs.ext4") and os.path.exists("/dev/loop-control")):
        pytest.skip("it needs root, mkfs.ext4 and a loop device")
    (script, expected), image, place = (
        (SCRIPTS | BEYOND_POSIX)[case],
        tmp_path / "image",
        tmp_path / "mounted",
    )
    subprocess.run(["mkfs.ext4", "-q", image, "16M"], check=True, capture_output=True)
    place.mkdir()
    with mounted(image, place) as data:
        lay_out({"old": b"old"}, data)
        subprocess.run(["sync", "-f", data], check=True)
        with on_disk(data, [sys.executable, "-c", HELPERS + script]) as (disk, process):
            assert process.wait(60) == 0, process.stdout.read()
            simulated = disk.survivors()
            fcntl.ioctl(descriptor := os.open(data, os.O_RDONLY), SHUT_DOWN, WITHOUT_FLUSHING)
            os.close(descriptor)
    with mounted(image, place) as data:
        real = tree_of(data)
    assert simulated == expected
    assert real == simulated if case in SCRIPTS else real.items() > simulated.items()


def test_it_needs_neither_root_nor_a_dynamic_binary(data, tmp_path):
    source = """#include <fcntl.h>
    #include <unistd.h>
    int main() {
        int file = open("data/f", O_WRONLY);
        return write(file, "1", 1) + fdatasync(file) + write(file, "2", 1) != 2;
    }"""
    built = subprocess.run(
        ["cc", "-static", "-xc", "-", "-o", tmp_path / "static"], input=source.encode(), capture_output=True
    )
    if built.returncode:
        pytest.skip("there is no static C library")
    lay_out({"f": b""}, data)
    script = """if True:
        import pathlib, sys
        from tests.support.power import on_disk
        with on_disk(pathlib.Path(sys.argv[1]), [sys.argv[2]]) as (disk, process):
            print(process.wait(), disk.survivors())"""
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (not os.geteuid())
    done = subprocess.run(
        [*powerless, sys.executable, "-c", script, data, tmp_path / "static"], cwd=ROOT, capture_output=True
    )
    assert done.stdout == b"0 {'f': b'1'}\n", done.stderr


def keys_of(path, identities=()):
    if identities:
        with open_archive(LocalStore(path), Vocabulary(), None, identities) as log, replayed(log) as reader:
            return sorted(record.key for batch in reader.batches() for record in batch)
    if path.is_file():
        with open_input(path) as source:
            return [record.key for batch in Reader(source).batches() for record in batch]
    with open_log(path if archive_at(path) else contents_of(path, {}).log) as log, replayed(log) as reader:
        return sorted(record.key for batch in reader.batches() for record in batch)


def after_each(crashes, directory):
    assert len(crashes) > 2
    for state in crashes:
        lay_out(state, directory)
        yield


def listed(directory):
    found = list_backups(LocalStore(directory)).backups if directory.exists() else []
    assert all(each.is_intact_in(LocalStore(directory)) for each in found)
    return [keys_of(directory / each.file)[0] for each in found]


def test_backup_and_prune_leave_whole_backups(data, saved, tmp_path):
    data.mkdir()
    folder, flags = data / "new" / "backups", ("--name", "db")
    crashes, last = crashes_of(data, "rdbtool", "backup", saved(rdb(text_key(b"1"))), folder, *flags)
    assert {tuple(listed(folder)) for _ in after_each(crashes, data)} == {(), (b"1",)}
    lay_out(last, data)
    crashes, last = crashes_of(
        data, "rdbtool", "backup", saved(rdb(text_key(b"2"))), folder, *flags, "--keep-last", 1
    )
    assert {tuple(listed(folder)) for _ in after_each(crashes, data)} == {(b"1",), (b"1", b"2"), (b"2",)}
    lay_out(last, data)
    rdbtool("backup", saved(rdb(text_key(b"3"))), folder, *flags)
    crashes, last = crashes_of(data, "rdbtool", "prune", folder, "--keep-last", 1)
    for _ in after_each(crashes, data):
        assert listed(folder) in ([b"2", b"3"], [b"3"])
        with locked(LocalStore(folder), "db"):
            pass
        assert len(list(folder.iterdir())) == 2 * len(listed(folder))
    lay_out(last, data)
    assert listed(folder) == [b"3"]


@pytest.mark.parametrize("flags", [(), ("--appendonly",)], ids=["both", "log"])
def test_restore_leaves_the_old_data_or_the_new(data, saved, flags):
    directory_log(data, base(text_key(b"old")), commands("SET older 1"))
    (data / "dump.rdb").write_bytes(rdb(text_key(b"old")))
    crashes, last = crashes_of(
        data, "rdbtool", "restore", saved(base(text_key(b"new"))), "--dir", data, "--force", *flags
    )
    for _ in after_each(crashes, data):
        assert keys_of(data / "appendonlydir") in ([b"old", b"older"], [b"new"])
        assert flags or keys_of(data / "dump.rdb") in ([b"old"], [b"new"])
    lay_out(last, data)
    assert keys_of(data / "appendonlydir") == [b"new"]
    assert keys_of(next(data.glob("before-restore-*/appendonlydir"))) == [b"old", b"older"]


@pytest.mark.parametrize("middle", [b"", bytes(50)], ids=["trimmed", "salvaged"])
def test_repair_in_place_leaves_the_damaged_log_or_the_repaired_one(data, middle):
    sound = commands("SET a 1"), commands("SET b 2", "SET c 3")
    log = directory_log(data, base(), damaged := middle.join(sound) + b"*3\r\n$3\r\nSET")
    crashes, last = crashes_of(data, "aoftool", "repair", data, "--in-place")
    for _ in after_each(crashes, data):
        if (now := (log / "1").read_bytes()) != damaged:
            assert now.replace(commands("SELECT 0"), b"") == b"".join(sound)
            assert next(log.glob("1.*-*")).read_bytes() in (damaged, b"*3\r\n$3\r\nSET")
    lay_out(last, data)
    aoftool("verify", data)


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_follow_leaves_a_prefix_that_it_goes_on_from(data, saved, is_encrypted):
    public, private = new_key_pair()
    identities, writing = [private] * is_encrypted, ["--encrypt-to", public] * is_encrypted
    reading = ["--identity", saved(str(private).encode(), "key.txt")] * is_encrypted
    data.mkdir()
    crashes, archive, flags = Crashes(data), data / "archive", ("--retain", "600ms", "--segment-size", "1kb")
    with serving(REDIS_7_4) as server:
        command = [sys.executable, "-c", PAUSING, "aoftool", "follow", server.url, archive, *flags, *writing]
        with on_disk(data, command, crashes.look) as (disk, process):
            (follower := Follower(process, archive, None)).catch_up(server)
            count = 0
            while any(archive.glob("0000000001.base.*")) or count < 6:
                count = server("INCR", "n")
                server("SET", f"key {count:04}", "x" * 100)
                moment = follower.catch_up(server)
                wait_for(lambda moment=moment: now_ms() > moment + 40)
            process.terminate()
            assert process.wait(30) == 0
            last = disk.survivors()
        lengths = set()
        for _ in after_each(crashes, data):
            if segments_of(archive):
                keys = [key for key in keys_of(archive, identities) if key != b"n"]
                assert keys == [b"key %04d" % number for number in range(1, len(keys) + 1)]
                lengths.add(len(keys))
        lay_out(last, data)
        assert (len(keys_of(archive, identities)), len(lengths) > 3) == (count + 1, True)
        for _ in after_each(crashes[:: len(crashes) // 6], data):
            with following(server.url, archive, *writing) as again:
                again.catch_up(server)
            assert values_in(archive, *reading)["n"] == str(count)
