"""Tests each command on data directories as real servers leave them."""

import os
import shutil
import subprocess
import tarfile
import time

import pytest

from tests.support.handmade import rdb, text_key
from tests.support.live import fill
from tests.support.logs import base, commands, directory_log, logging_server, rewrite, values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_6_2, REDIS_7_4, VALKEY_9_1, running

SOME_RELEASES = pytest.mark.parametrize("release", [REDIS_6_2, REDIS_7_4, VALKEY_9_1], ids=str)


@pytest.fixture
def data(tmp_path):
    (path := tmp_path / "data").mkdir()
    return path


@pytest.fixture
def backups(tmp_path, saved):
    rdbtool("backup", saved(rdb(text_key(b"from a backup")), "old.rdb"), path := tmp_path / "backups")
    return path


def keys_at_start(release, data, **settings):
    with running(release, dir=data, **settings) as server:
        return server("DBSIZE")


def init_containers(data, backups):
    aoftool("repair", data, "--in-place", "--max-loss", "64k")
    return rdbtool("restore", backups, "--dir", data, "--appendonly", "--if-empty", "--json").json


def next_second():
    second = int(time.time())
    wait_for(lambda: time.time() > second + 1.02)


def leave_only_a_dump(release, data):
    with running(release, dir=data) as server:
        fill(server, 200)
        server("SAVE")


def leave_an_old_log(release, data):
    with logging_server(release, data, appendfsync="always") as server:
        fill(server, 5, "early")
        server("CONFIG", "SET", "appendonly", "no")
        fill(server, 500)
        wait_for(lambda: time.time() > max(each.stat().st_mtime for each in data.rglob("*.aof")) + 0.02)
        server("SAVE")


def set_times(directory, seconds):
    for path in directory.rglob("*"):
        os.utime(path, (seconds, seconds))


def test_the_init_containers_make_a_log_of_a_lone_dump(release, data, backups):
    leave_only_a_dump(release, data)
    dump = (data / "dump.rdb").read_bytes()
    assert init_containers(data, backups)["keys"] == 200
    assert init_containers(data, backups)["restored"] is False
    assert (data / "dump.rdb").read_bytes() == dump
    assert keys_at_start(release, data, appendonly="yes") == 200


@SOME_RELEASES
def test_the_empty_log_of_a_first_start_is_not_data(release, data, backups):
    leave_only_a_dump(release, data)
    assert keys_at_start(release, data, appendonly="yes") == 0
    assert rdbtool("verify", data, "--json").json["keys"] == 200
    init_containers(data, backups)
    assert keys_at_start(release, data, appendonly="yes") == 200


def test_a_log_that_was_flushed_and_rewritten_is_data(data, backups):
    with logging_server(REDIS_7_4, data) as server:
        fill(server, 5), server("SAVE"), next_second(), server("FLUSHDB"), rewrite(server)
    assert init_containers(data, backups)["restored"] is False
    assert values_in(data) == {}


def test_a_zero_byte_dump_is_not_data(data, backups):
    (data / "dump.rdb").touch()
    rdbtool("verify", data, expect=3)
    assert init_containers(data, backups)["restored"] is True
    assert keys_at_start(REDIS_7_4, data, appendonly="yes") == 1


def test_a_server_without_a_log_gets_a_dump_of_a_lone_log(data, backups, saved):
    with logging_server(REDIS_7_4, data, appendfsync="always") as server:
        fill(server, 30)
    config = saved(f"dir {data}\nappendonly no\n".encode(), "redis.conf")
    assert "would ignore" in rdbtool("verify", data, "--config", config, expect=1).stderr
    rdbtool("restore", backups, "--config", config, "--if-empty")
    assert keys_at_start(REDIS_7_4, data) == 30


def test_a_log_that_was_turned_off_does_not_hide_the_dump(release, data, backups, tmp_path, saved):
    leave_an_old_log(release, data)
    done = rdbtool("backup", data, tmp_path / "new", "--json")
    assert (done.json["keys"], "and not the AOF" in done.stderr) == (505, True)
    assert rdbtool("convert", data, "-o", tmp_path / "out.rdb", "--json").json["keys"] == 505
    for setting, keys in (("yes", 5), ("no", 505)):
        config = saved(b"appendonly " + setting.encode(), "redis.conf")
        assert rdbtool("verify", data, "--config", config, "--json").json["keys"] == keys
    for command in ("replay", "rewrite", "backup"):
        assert "dump.rdb" in aoftool(command, data, "-o", tmp_path / command, expect=6).stderr
    aoftool("inspect", data)
    report = init_containers(data, backups)
    assert keys_at_start(release, data, appendonly="yes") == 505
    assert len(values_in(report["moved_to"])) == 5


def test_a_log_that_missed_only_changes_of_its_own_keys(data, tmp_path):
    with logging_server(REDIS_7_4, data, appendfsync="always") as server:
        server("INCR", "n"), server("CONFIG", "SET", "appendonly", "no")
        next_second(), server("INCR", "n"), server("SAVE")
    assert values_in(data) == {"n": "2"}
    aoftool("replay", data, "-o", tmp_path / "out.rdb", expect=6)
    set_times(data, time.time() + 3600)
    rdbtool("dump", data, expect=6)


@SOME_RELEASES
def test_a_copy_that_has_lost_its_times_is_ambiguous(release, data, backups, tmp_path):
    leave_an_old_log(release, data)
    set_times(data, time.time() + 60)
    error = rdbtool("backup", data, tmp_path / "new", "--json", expect=6).json["error"]
    assert error["kind"] == "ambiguous"
    assert all(str(data / name) in error["message"] for name in ("dump.rdb", "appendonly"))
    assert (
        "move away"
        in rdbtool("restore", backups, "--dir", data, "--appendonly", "--if-empty", expect=6).stderr
    )


@pytest.mark.parametrize("last", ["write", "save", "rewrite"])
@SOME_RELEASES
def test_a_log_that_is_in_use_wins(release, data, backups, last):
    with logging_server(release, data, appendfsync="always") as server:
        fill(server, 20), server("SAVE"), server("DEL", "key:1"), server("SET", "new", 1)
        if last == "save":
            next_second(), server("SAVE")
        elif last == "rewrite":
            rewrite(server)
    done = rdbtool("inspect", data, "--json")
    assert ("appendonly" in done.json["source"], done.stderr) == (True, "")
    assert {"new", "key:1"} & values_in(data).keys() == {"new"}
    assert init_containers(data, backups)["restored"] is False


def test_a_directory_with_only_a_dump(data, tmp_path):
    leave_only_a_dump(REDIS_7_4, data)
    assert (
        rdbtool("verify", data, "--json").json["keys"]
        == aoftool("verify", data, "--json").json["base_keys"]
        == 200
    )
    rdbtool("dump", data, "--as-of", "now", expect=2)
    sound = (data / "dump.rdb").read_bytes()
    (data / "dump.rdb").write_bytes(sound.replace(b"key:77", b"key:7g"))
    for tool in (rdbtool, aoftool):
        tool("verify", data, expect=3)
    rdbtool("repair", data, "-o", tmp_path / "mended.rdb")
    assert aoftool("repair", data, "--in-place", "--json").json["outcome"] == "exact"
    assert (data / "dump.rdb").read_bytes() == (tmp_path / "mended.rdb").read_bytes() == sound
    (data / "dump.rdb").write_bytes(sound[: len(sound) // 2])
    aoftool("repair", data, "--in-place", "--max-loss", "64k", expect=6)


def test_a_damaged_dump_is_not_made_into_a_log(data, backups):
    (data / "dump.rdb").write_bytes(rdb(text_key(b"k"))[:-2])
    rdbtool("restore", backups, "--dir", data, "--appendonly", "--if-empty", expect=3)
    assert [each.name for each in data.iterdir()] == ["dump.rdb"]


def test_a_dump_under_another_name(data, backups):
    (data / "cache.rdb").write_bytes(rdb(text_key(b"k"), text_key(b"l")))
    assert len(values_in(data)) == 2
    flags = ["--dir", data, "--appendonly", "--if-empty"]
    assert "cache.rdb" in rdbtool("restore", backups, *flags, expect=6).stderr
    rdbtool("restore", backups, *flags, "--dbfilename", "cache.rdb")
    assert keys_at_start(REDIS_7_4, data, appendonly="yes") == 2


def test_renamed_commands_come_from_a_flag_or_the_configuration(data, saved):
    with logging_server(REDIS_7_4, data, appendfsync="always", rename_command=("DEL", "zap")) as server:
        fill(server, 3), server("zap", "key:1")
    config = saved(b'rename-command del "ZAP"\nrename-command KEYS ""\n', "redis.conf")
    assert "--map-command" in rdbtool("dump", data, expect=4).stderr
    for flags in (["--map-command", "zap=del"], ["--config", config]):
        assert sorted(values_in(data, *flags)) == ["key:2", "key:3"]
        aoftool("diff", data, data, *flags)
        aoftool("verify", data, *flags)
        rdbtool("verify", data, *flags, "--boot", REDIS_7_4.program("redis-server"))


def tarred(directory, path, mode="w"):
    with tarfile.open(path, mode) as tar:
        tar.add(directory, "var/lib/redis")
    return path


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_a_tar_of_a_data_directory(data, tmp_path, mode):
    with logging_server(REDIS_7_4, data, appendfsync="always") as server:
        fill(server, 100), rewrite(server), fill(server, 100, "later")
    tar = tarred(data, tmp_path / "data.tar", mode)
    assert values_in(tar) == values_in("-", stdin=tar.read_bytes()) == values_in(data)
    assert f"{tar}/var/lib/redis" in aoftool("verify", tar).text
    assert aoftool("repair", tar, "-o", tmp_path / "repaired", "--json").json["outcome"] == "healthy"
    assert len(values_in(tmp_path / "repaired")) == 200
    aoftool("repair", tar, "--in-place", expect=2)
    aoftool("dump", tar, "--follow", expect=2)


def test_a_tar_keeps_the_evidence_and_can_hold_any_source(data, backups, tmp_path):
    with logging_server(REDIS_7_4, data, appendfsync="always") as server:
        (
            fill(server, 5),
            server("CONFIG", "SET", "appendonly", "no"),
            next_second(),
            fill(server, 9),
            server("SAVE"),
        )
    subprocess.run(["tar", "-C", data, "-czf", tar := tmp_path / "data.tgz", "."], check=True)
    assert len(values_in(tar)) == 9
    assert list(values_in(tarred(backups, tmp_path / "backups.tar"))) == ["from a backup"]
    assert len(values_in(tarred(data / "dump.rdb", tmp_path / "dump.tar"))) == 9


def test_a_tar_that_is_cut_anywhere_is_refused(tmp_path, saved):
    directory_log(tmp_path / "data", base(text_key(b"a")), commands("SET b 1"))
    (tmp_path / "data" / "a.rdb").write_bytes(base())
    whole = tarred(tmp_path / "data", tmp_path / "data.tar").read_bytes()
    with tarfile.open(tmp_path / "data.tar") as tar:
        last = tar.getmembers()[-1]
    for end in (last.offset, last.offset + 100, last.offset_data + 5, last.offset_data + 512):
        assert "tar" in rdbtool("dump", saved(whole[:end]), expect=3).stderr
    rdbtool("dump", saved(whole[: last.offset] + b"x" * 512 + whole[last.offset + 512 :]), expect=3)


def test_a_tar_cannot_write_outside_its_temporary_directory(tmp_path, saved):
    dump = saved(base(text_key(b"a")))
    with tarfile.open(tar := tmp_path / "odd.tar", "w") as file, dump.open("rb") as content:
        member = file.gettarinfo(dump)
        member.name = "../../escaped.rdb"
        file.addfile(member, content)
    (scratch := tmp_path / "scratch").mkdir()
    assert values_in(tar, TMPDIR=str(scratch)) == {"a": "v"}
    assert not list(tmp_path.rglob("escaped.rdb"))


def test_a_tar_of_several_servers(tmp_path):
    for node in "ab":
        directory_log(tmp_path / "all" / node, base(), commands("SET b 1"))
    shutil.make_archive(tmp_path / "all", "tar", tmp_path / "all")
    assert "several data directories: a, b" in rdbtool("dump", tmp_path / "all.tar", expect=2).stderr


@pytest.mark.parametrize(
    ("link", "left"),
    [
        ("appendonlydir", "dump.rdb"),
        ("appendonlydir", "appendonly.aof"),
        ("appendonly.aof", "dump.rdb"),
        ("dump.rdb", "copy.rdb"),
    ],
)
def test_an_old_file_does_not_stand_in_for_an_unmounted_volume(link, left, data, tmp_path):
    (data / link).symlink_to(tmp_path / "unmounted")
    (data / left).write_bytes(rdb(text_key(b"old")) if left.endswith(".rdb") else commands("SET old 1"))
    for done in (
        rdbtool("dump", data, expect=5),
        rdbtool("backup", data, tmp_path / "backups", expect=5),
        aoftool("verify", data, expect=5),
    ):
        assert f"link to {tmp_path / 'unmounted'}" in done.stderr
    assert [each["key"] for each in rdbtool("dump", data / left).lines] == ["old"]


@pytest.mark.parametrize(("link", "appendonly"), [("appendonlydir", "no"), ("dump.rdb", "yes")])
def test_a_broken_link_that_the_server_ignores_does_not_matter(link, appendonly, data, tmp_path):
    (data / link).symlink_to(tmp_path / "unmounted")
    if appendonly == "yes":
        (data / "appendonly.aof").write_bytes(commands("SET a 1"))
    else:
        (data / "dump.rdb").write_bytes(rdb(text_key(b"a")))
    (config := tmp_path / "redis.conf").write_text(f"appendonly {appendonly}")
    assert [each["key"] for each in rdbtool("dump", data, "--config", config).lines] == ["a"]
