"""Tests backups on a disk that answers with errors, as ZFS and Btrfs do for any damage."""

import errno
import os
from pathlib import Path

import pytest

from rdbkit.errors import Mended
from rdbkit.io.encryption import identities_in
from rdbkit.io.stores import LocalStore
from rdbkit.stored.reading import StoredFile
from rdbtool.backups.cycle import CyclePlan
from rdbtool.backups.run import BackupPlan, back_up
from rdbtool.backups.scrub import scrub
from rdbtool.common.notices import Notice
from rdbtool.common.units import HOUR
from rdbtool.sources.backup_files import BackupFiles
from rdbtool.sources.files import DumpFile
from tests.support.backups import backup, noise

DUMP = noise(2000, 1000)


@pytest.fixture
def spoil(monkeypatch):
    """Gives a function that makes a range of a file unreadable, and returns the list of the failed reads."""

    def spoil(path, start, end, code=errno.EIO):
        held, failed, pread, read = Path(path).stat(), [], os.pread, LocalStore.read

        def failing(descriptor, size, offset):
            if os.path.samestat(os.fstat(descriptor), held) and offset < end and start < offset + size:
                failed.append(offset)
                raise OSError(code, os.strerror(code))
            return pread(descriptor, size, offset)

        def opening(store, name):
            if name.endswith(".json") and store.locate(name) == str(path):
                raise OSError(code, os.strerror(code))
            return read(store, name)

        os.link(path, Path(path).parent.parent / f"held-{held.st_ino}")  # No new file gets its inode.
        monkeypatch.setattr(os, "pread", failing)
        monkeypatch.setattr(LocalStore, "read", opening)
        return failed

    return spoil


def states(folder, heals=False):
    return [
        each.state for each in scrub(BackupFiles(LocalStore(folder), ()), None, None, heals=heals).backups
    ]


@pytest.mark.parametrize("start", [0, 1 << 20])
@pytest.mark.parametrize("is_encrypted", [False, True])
def test_parity_mends_them(folder, saved, keys, spoil, is_encrypted, start):
    file = Path(backup(saved(DUMP), folder, *["--encrypt-to", keys.public] * is_encrypted)["path"])
    sound, failed = file.read_bytes(), spoil(file, start, start + 16384)
    stored = StoredFile(LocalStore(folder), file.name, identities_in(str(keys.file)))
    with pytest.warns(Mended), stored.open() as opened:
        assert opened.read() == DUMP
    assert 4 <= len(failed) <= 6
    assert [states(folder), states(folder, True), states(folder)] == [["mendable"], ["healed"], ["sound"]]
    assert file.read_bytes() == sound


@pytest.mark.parametrize("end", [200_000, 3_000_000])
def test_a_scrub_goes_on_after_a_file_that_is_lost(folder, saved, spoil, end):
    first, _ = (backup(saved(DUMP), folder) for _ in range(2))
    failed = spoil(first["path"], 0, end)
    assert states(folder, True) == ["damaged", "sound"]
    assert len(failed) < 300


@pytest.mark.parametrize(
    ("ending", "code"), [(".lz4", errno.EIO), (".lz4", errno.EACCES), (".json", errno.EIO)]
)
def test_an_unreadable_full_backup_makes_the_next_one_full(folder, saved, cache, spoil, ending, code):
    backup(path := saved(noise(10)), folder)
    spoil(next(folder.glob(f"*{ending}")), 0, 1, code)
    plan = BackupPlan({}, None, cycle=CyclePlan(HOUR, cache))
    with pytest.warns(Notice, match="unreadable|cannot read"):
        assert back_up(DumpFile(str(path), path), LocalStore(folder), "db", plan).taken.kind == "full"
