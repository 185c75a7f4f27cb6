"""Locks, also under the rules of NFS, where hosts see only each other's locks on files."""

import errno
import fcntl
import os
import stat
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import pytest

from rdbkit import Refused
from rdbkit.io import locks
from rdbkit.io.locks import Claims, file_lock

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux locks bytes of a directory")


def claims():
    return Claims("it is in use", "Wait.")


@pytest.fixture
def nfs(monkeypatch):
    """Each Claims is on a host of its own, and flock is a byte-range lock, which checks the open mode."""

    def flock(descriptor, operation):
        kind = fcntl.F_WRLCK if operation & fcntl.LOCK_EX else fcntl.F_RDLCK
        command = fcntl.F_OFD_SETLK if operation & fcntl.LOCK_NB else fcntl.F_OFD_SETLKW
        fcntl.fcntl(descriptor, command, struct.pack("hhqqi4x", kind, os.SEEK_SET, 0, 0, 0))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "_marked_in_directory", lambda _: nullcontext())


@linux_only
@pytest.mark.parametrize("name", ["dump.rdb", "n" * 255], ids=["usual", "longest"])
def test_hosts_exclude_each_other_by_name_and_leave_nothing(nfs, tmp_path, name):
    with claims() as first, claims() as second:
        first.claim(tmp_path / name)
        first.claim(tmp_path / name)
        second.claim(tmp_path / "other")
        for _ in range(2):
            with pytest.raises(Refused, match="in use"):
                second.claim(tmp_path / name)
        first.release()
        second.claim(tmp_path / name)
    assert list(tmp_path.iterdir()) == []


@linux_only
@pytest.mark.parametrize("waits", [True, False])
def test_deleting_the_file_never_lets_two_in(nfs, tmp_path, waits):
    def count(_):
        done = 0
        while done < 100:
            with suppress(BlockingIOError), file_lock(counter, waits=waits):
                counter.write_text(str(int(counter.read_text()) + 1))
                done += 1

    (counter := tmp_path / "counter").write_text("0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    assert counter.read_text() == "400"


def test_the_file_of_a_killed_holder_is_shared_and_taken_over(tmp_path):
    tmp_path.chmod(0o770)
    script = f"import os, pathlib, sys; from {Claims.__module__} import Claims"
    script += "; claims = Claims('', ''); claims.claim(pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", f"{script}; os._exit(0)", tmp_path / "a"], check=True, umask=0o077)
    assert stat.S_IMODE((tmp_path / ".a.lock").stat().st_mode) == 0o664
    with claims() as held:
        held.claim(tmp_path / "a")
    assert list(tmp_path.iterdir()) == []


@linux_only
@pytest.mark.parametrize("problem", [errno.ENOSPC, errno.EROFS, errno.EACCES], ids=errno.errorcode.get)
def test_a_directory_that_takes_no_file_is_still_claimed_on_this_host(monkeypatch, tmp_path, problem):
    usual = os.open

    def without_creating(path, flags, *mode):
        if flags & os.O_CREAT:
            raise OSError(problem, os.strerror(problem))
        return usual(path, flags, *mode)

    with claims() as first, claims() as second:
        with monkeypatch.context() as patch:
            patch.setattr(os, "open", without_creating)
            first.claim(tmp_path / "a")
        with pytest.raises(Refused):
            second.claim(tmp_path / "a")
