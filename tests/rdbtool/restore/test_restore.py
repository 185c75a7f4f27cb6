"""Tests `restore` by starting servers on its result."""

import os
import sys
from functools import partial

import pytest

from tests.support.handmade import rdb, select, text_key
from tests.support.logs import commands, logging_server
from tests.support.oracle import assert_same, held_by
from tests.support.programs import rdbtool
from tests.support.rdbserver import our_process
from tests.support.servers import REDIS_6_2, REDIS_7_4, VALKEY_9_1, running


@pytest.fixture
def data(tmp_path):
    (path := tmp_path / "data").mkdir()
    return path


@pytest.fixture
def source(saved):
    return saved(rdb(text_key(b"restored")), "backup.rdb")


def keys_at_start(release, data, **settings):
    with running(release, dir=data, **settings) as server:
        return server("KEYS", "*")


def files_in(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("appendonly", ["yes", "no"])
def test_a_server_starts_with_the_restored_data(release, data, appendonly):
    rdbtool("restore", release.fixture, "--dir", data, *["--appendonly"] * (appendonly == "yes"))
    with (
        running(release, release.fixture) as expected,
        running(release, dir=data, appendonly=appendonly) as server,
    ):
        assert_same(held_by(server), held_by(expected))


def test_a_log_that_is_there_would_win_and_so_is_replaced(release, data, source):
    with logging_server(release, data, appendfsync="always") as server:
        server("SET", "old", 1)
        server("SAVE")
    before = files_in(data)
    assert "--force" in rdbtool("restore", source, "--dir", data, expect=6).stderr
    assert rdbtool("restore", source, "--dir", data, "--force", "--dry-run", "--json").json["keys"] == 1
    assert rdbtool("restore", source, "--dir", data, "--if-empty", "--json").json["restored"] is False
    assert files_in(data) == before
    report = rdbtool("restore", source, "--dir", data, "--force", "--target", release.target, "--json").json
    assert files_in(data / report["moved_to"]) == before
    for appendonly in ("no", "yes"):
        assert keys_at_start(release, data, appendonly=appendonly) == [b"restored"]


def test_conversion_and_a_refusal_that_changes_nothing(data):
    (data / "dump.rdb").write_bytes(b"old")
    flags = ["--dir", data, "--force", "--appendonly", "--target", "redis-6.2"]
    rdbtool("restore", REDIS_7_4.fixture, *flags, expect=4)
    rdbtool("restore", "-", *flags, stdin=REDIS_6_2.fixture.read_bytes()[:-20], expect=3)
    rdbtool("restore", data / "dump.rdb", *flags, expect=6)
    assert files_in(data) == {"dump.rdb": b"old"}
    assert rdbtool("restore", REDIS_7_4.fixture, *flags, "--allow-loss", "--json").json["files"] == [
        "appendonly.aof"
    ]
    assert b"string:plain" in keys_at_start(REDIS_6_2, data, appendonly="yes")


def test_names_from_the_configuration_or_the_directory(data, source, saved):
    names = {"appendfilename": "my log.aof", "appenddirname": "logs"}
    saved(b'appendfilename "my log.aof"\r\nAPPENDDIRNAME logs\r\n', "names.conf")
    config = saved(
        f"include names.conf\ncluster-enabled no\nloadmodule x.so\ndir {data}\nappendonly yes\n".encode(),
        "redis.conf",
    )
    for flags in (["--config", config], ["--dir", data, "--force"]):
        rdbtool("restore", source, "--target", "valkey-9.1", *flags)
        with running(VALKEY_9_1, dir=data, appendonly="yes", **names) as server:
            assert server("KEYS", "*") == [b"restored"]
            server("SET", "later", 1)
    rdbtool("restore", source, "--dir", data / "new", "--dbfilename", "x.rdb")
    assert keys_at_start(REDIS_7_4, data / "new", dbfilename="x.rdb") == [b"restored"]
    rdbtool("restore", source, "--dir", data, "--dbfilename", "../x", expect=2)


def test_files_that_a_server_could_take_instead(data, source, saved):
    (data / "appendonly.log").write_bytes(commands("SELECT 0", "SET old 1"))
    rdbtool("restore", source, "--config", saved(f"dir {data}".encode(), "redis.conf"), "--force", expect=2)
    (data / "redis6379.rdb").write_bytes(b"old")
    assert "--dbfilename" in rdbtool("restore", source, "--dir", data, "--force", expect=6).stderr
    rdbtool("restore", source, "--dir", data, "--force", "--dbfilename", "redis6379.rdb")
    assert keys_at_start(REDIS_6_2, data, appendonly="yes", appendfilename="appendonly.log") == [b"restored"]


def test_a_configuration_with_too_few_databases(data, saved):
    config = saved(f"dir {data}\ndatabases 3".encode(), "redis.conf")
    rdbtool("restore", saved(rdb(select(3), text_key(b"k"))), "--config", config, expect=4)
    assert not files_in(data)


@pytest.mark.parametrize("appendonly", ["yes", "no"])
def test_a_running_server_is_refused(data, source, appendonly):
    # A server is recognised by its command line, so ours must not be a fork.
    for start in (
        partial(running, REDIS_7_4),
        partial(our_process, program=[sys.executable, "-P", "-m", "server"]),
    ):
        with start(dir=data, appendonly=appendonly):
            before = files_in(data)
            assert "Stop" in rdbtool("restore", source, "--dir", data, "--force", expect=6).stderr
            assert files_in(data) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_the_directorys_owner_gets_the_files(data, source):
    os.chown(data, 4321, 4322)
    (data / "appendonly.aof").write_bytes(b"old")
    rdbtool("restore", source, "--dir", data, "--force", "--target", "redis-7.4")
    written = [path.stat() for path in data.rglob("*") if path.name != "appendonly.aof"]
    assert (len(written), {(each.st_uid, each.st_gid) for each in written}) == (6, {(4321, 4322)})


@pytest.mark.parametrize("include", ["extra.conf", "conf.d/*.conf"])
@pytest.mark.parametrize("where", ["work", "elsewhere"])
def test_a_relative_include_starts_from_the_servers_working_directory(data, source, tmp_path, include, where):
    for name, content in (
        ("work", "appendonly yes"),
        ("etc", "appendonly no" if include == "extra.conf" else None),
    ):
        (path := tmp_path / name / include.replace("*", "aof")).parent.mkdir(parents=True)
        if content:
            path.write_text(content + "\n")
    (config := tmp_path / "etc" / "redis.conf").write_text(f"include {include}\ndir {data}\n")
    (tmp_path / "elsewhere").mkdir()
    rdbtool("restore", source, "--config", config, cwd=tmp_path / where)
    assert keys_at_start(REDIS_7_4, data, appendonly="yes") == [b"restored"]


def test_includes_that_cannot_be_settled(data, source, tmp_path, saved):
    (tmp_path / "work").mkdir()
    config = saved(f"include names.conf\ndir {data}\n".encode(), "redis.conf")
    assert "working directory" in rdbtool("restore", source, "--config", config, expect=2).stderr
    saved(b"dbfilename a.rdb", "names.conf"), saved(b"dbfilename b.rdb", "work/names.conf")
    assert (
        "dbfilename" in rdbtool("restore", source, "--config", config, cwd=tmp_path / "work", expect=2).stderr
    )
    config = saved(f"dir {data}\nappendonly no\ninclude {tmp_path}/none/*.conf\n".encode(), "redis.conf")
    rdbtool("restore", source, "--config", config)
    assert [keys_at_start(REDIS_7_4, data, appendonly=each) for each in ("no", "yes")] == [[b"restored"]] * 2


@pytest.mark.parametrize(("lines", "db"), [("cluster-enabled yes\ndatabases 16", 1), ("port 0", 16)])
def test_a_database_that_the_server_lacks(data, saved, lines, db):
    config, dump = (
        saved(f"dir {data}\n{lines}".encode(), "redis.conf"),
        saved(rdb(select(db), text_key(b"k"))),
    )
    rdbtool("restore", dump, "--config", config, expect=4)
    rdbtool("verify", dump, "--config", config, "--target", "redis-7.4", expect=1)
    assert not files_in(data)
    rdbtool("restore", dump, "--config", config, "--move-db", f"{db}=0")


def test_another_nodes_shard_is_refused(data, saved):
    (data / "nodes.conf").write_text(
        f"{'a' * 40} :0@0 myself,master - 0 0 1 connected 0-8191\n"
        f"{'b' * 40} :0@0 master - 0 0 2 connected 8192-16383\n"
    )
    own, foreign = text_key(b"b"), text_key(b"a")
    assert "only 1 key in slots" in rdbtool("restore", saved(rdb(foreign)), "--dir", data, expect=6).stderr
    assert not (data / "dump.rdb").exists()
    assert rdbtool("restore", saved(rdb(own)), "--dir", data, "-q", "--dry-run").stderr == ""
    assert "delete or hide" in rdbtool("restore", saved(rdb(own, foreign)), "--dir", data, "-q").stderr
