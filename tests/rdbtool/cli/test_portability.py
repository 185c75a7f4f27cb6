"""Lock files as the tools meet them, and a Python that lacks what macOS lacks."""

import fcntl
import os
import tarfile

import pytest

from rdbtool.scratch.server import DidNotStart, scratch_server
from tests.support.following import following
from tests.support.handmade import rdb, text_key
from tests.support.live import serving
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_7_4

DUMP = rdb(text_key(b"k"), header=b"REDIS0011")


def test_a_lock_that_another_host_holds_on_the_file_is_obeyed(saved, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    line = ("backup", saved(DUMP), folder, "--name", "db", "--keep-last", 1)
    with (folder / ".db.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another backup" in rdbtool(*line, expect=6).stderr
    rdbtool(*line)
    (folder / ".other.lock").touch()
    rdbtool(*line)
    assert rdbtool("verify", folder, "--json").json["keys"] == 1
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".lock", ".lz4"]


def test_lock_files_that_a_crash_has_left_are_no_data(saved, tmp_path):
    source = saved(DUMP)
    for name in ("data/appendonlydir", "log", "archive", "packed"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / ".appendonly.aof.manifest.lock").touch()
    rdbtool("restore", source, "--dir", tmp_path / "data", "--appendonly")
    aoftool("rewrite", source, "-o", tmp_path / "log")
    with serving(REDIS_7_4, DUMP) as server, following(server.url, tmp_path / "archive"):
        wait_for(lambda: rdbtool("diff", source, tmp_path / "archive", expect=None).code == 0)
    rdbtool("dump", source, "-o", tmp_path / "packed" / "keys.jsonl")
    with tarfile.open(tmp_path / "packed.tar", "w") as tar:
        tar.add(tmp_path / "packed", "packed")
    for name in ("data", "log", "packed.tar"):
        rdbtool("diff", source, tmp_path / name)


def test_a_scratch_server_is_watched_without_waitid(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "waitid", raising=False)
    command = [REDIS_7_4.program("redis-server")]
    with scratch_server(command, tmp_path, []) as server:
        server.wait_until_loaded(30)
        assert not server.has_ended
    with scratch_server(command, tmp_path, [["no-such", "setting"]]) as server:
        with pytest.raises(DidNotStart, match="Bad directive"):
            server.wait_until_loaded(30)
        assert server.has_ended
