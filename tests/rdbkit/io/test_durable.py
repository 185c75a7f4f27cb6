import errno
import fcntl
import os
import stat

import pytest

from rdbkit import Refused
from rdbkit.io.durable import durable_files, sync_file


def write(path, **options):
    with durable_files([path], **options) as (file,):
        file.write(b"new")


def test_a_new_file_is_private_and_synced_before_it_is_named(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda fd: seen.append((os.path.isdir(fd), (tmp_path / "out").exists())))
    write(tmp_path / "out")
    assert seen == [(False, False), (True, True)]
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == 0o600


def test_a_replacement_keeps_owner_and_mode(saved):
    path = saved(b"old")
    path.chmod(0o640)
    owner = (12, 34) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    with pytest.raises(Refused, match="already exists"):
        write(path)
    write(path, replace=True)
    status = path.stat()
    assert (path.read_bytes(), stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (
        b"new",
        0o640,
        *owner,
    )


def test_a_failure_leaves_the_old_file_and_nothing_else(saved, tmp_path):
    path = saved(b"old")

    def fail_midway():
        with durable_files([path, tmp_path / "second.gz"], replace=True) as files:
            files[0].write(b"partial")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_midway()
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("dump.rdb", b"old")]


def test_an_input_is_never_the_output(saved, tmp_path):
    source = saved(b"input")
    (tmp_path / "soft").symlink_to(source)
    (tmp_path / "hard").hardlink_to(source)
    for output, read in [
        (source, source),
        (tmp_path / "soft", source),
        (tmp_path / "hard", source),
        (source, tmp_path),
    ]:
        with pytest.raises(Refused, match="the input"):
            write(output, replace=True, inputs=[read])
    assert source.read_bytes() == b"input"


@pytest.mark.parametrize(
    ("failure", "calls"),
    [(None, ["full"]), (errno.ENOTSUP, ["full", "fsync"]), (errno.EIO, ["full", "failed"])],
)
def test_on_macos_the_drive_is_flushed_and_only_a_missing_feature_falls_back(monkeypatch, failure, calls):
    seen = []

    def control(descriptor, command):
        assert (descriptor, command) == (7, 51)
        seen.append("full")
        if failure:
            raise OSError(failure, os.strerror(failure))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: seen.append("fsync"))
    try:
        sync_file(7)
    except OSError:
        seen.append("failed")
    assert seen == calls
