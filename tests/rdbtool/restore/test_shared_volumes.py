"""Data directories that several users may write, such as a Kubernetes volume with an fsGroup."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.handmade import rdb, text_key
from tests.support.logs import commands
from tests.support.programs import run
from tests.support.servers import ROOT

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

GROUP, OPERATOR, SERVER = 1001, 1001, 999
# The interpreter can lie where only root may look, so everything is imported before the user changes.
AS_USER = """
import importlib, os, pkgutil, sys
user, group, tool, *arguments = sys.argv[1:]
for package in map(importlib.import_module, ("rdbkit", "server", "rdbtool", "aoftool")):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
from rdbtool.cli.framework.exits import run
os.setgroups([int(group)]), os.setgid(int(user)), os.setuid(int(user))
sys.argv = [tool, *arguments]
run(sys.modules[tool + ".cli.app"].app, tool)
"""


def run_as(user, *line):
    command = [sys.executable, "-c", AS_USER, str(user), str(GROUP), *map(str, line)]
    done = run(command, cwd=ROOT)
    assert done.code == 0, done.stderr


def server_can_use(directory):
    """A server reads and appends to each file, and makes new files in each folder."""
    script = 'find . -name "before-restore-*" -prune -o ! \\( -readable -writable \\) -print'
    done = subprocess.run(
        script,
        shell=True,
        cwd=directory,
        user=SERVER,
        group=SERVER,
        extra_groups=[GROUP],
        capture_output=True,
    )
    return (done.returncode, done.stdout) == (0, b"")


@pytest.fixture
def volume():
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        Path(name, "backup.rdb").write_bytes(rdb(text_key(b"k"), header=b"REDIS0011"))
        (path := Path(name, "data")).mkdir()
        os.chown(path, 0, GROUP), path.chmod(0o2775)
        yield path


@pytest.mark.parametrize("flags", [[], ["--appendonly"]], ids=["dump", "log"])
@pytest.mark.parametrize("user", [0, OPERATOR])
def test_a_restore_into_a_volume_that_is_shared_through_its_group(volume, user, flags):
    run_as(user, "rdbtool", "restore", volume.with_name("backup.rdb"), "--dir", volume, *flags)
    assert list(volume.iterdir())
    assert server_can_use(volume)
    assert not any(each.stat().st_mode & stat.S_IRWXO for each in volume.rglob("*"))


def test_a_volume_that_is_open_to_all(volume):
    os.chown(volume, 0, 0), volume.chmod(0o777)
    run_as(0, "aoftool", "rewrite", volume.with_name("backup.rdb"), "-o", volume / "appendonlydir")
    assert server_can_use(volume)
    shutil.rmtree(volume / "appendonlydir"), volume.chmod(0o1777)
    run_as(0, "rdbtool", "restore", volume.with_name("backup.rdb"), "--dir", volume)
    assert stat.S_IMODE((volume / "dump.rdb").stat().st_mode) == 0o600


@pytest.mark.parametrize("mode", [0o644, 0o600])
def test_another_users_files_are_replaced(volume, mode):
    def leave(name, content):
        (
            (volume / name).write_bytes(content),
            os.chown(volume / name, SERVER, GROUP),
            (volume / name).chmod(mode),
        )

    source = volume.with_name("backup.rdb")
    leave("dump.rdb", b"old")
    run_as(OPERATOR, "rdbtool", "convert", source, "-o", volume / "dump.rdb", "--force")
    assert server_can_use(volume)
    leave("dump.rdb", b"old")
    (
        (volume / "appendonlydir").mkdir(mode | mode >> 2 & 0o111),
        os.chown(volume / "appendonlydir", SERVER, GROUP),
    )
    leave("appendonlydir/appendonly.aof.manifest", b"old manifest")
    run_as(OPERATOR, "rdbtool", "restore", source, "--dir", volume, "--force")
    assert server_can_use(volume)
    assert {each.read_bytes() for each in volume.glob("before-restore-*/*")} == {b"old", b"old manifest"}


def test_another_users_log_is_repaired_in_place(volume):
    (log := volume / "appendonly.aof").write_bytes(commands("SET a 1") + b"*3\r\n")
    os.chown(log, SERVER, GROUP), log.chmod(0o644)
    run_as(OPERATOR, "aoftool", "repair", volume, "--in-place")
    assert log.read_bytes() == commands("SET a 1")
    next(volume.glob("*.cut-*")).unlink()
    assert server_can_use(volume)
