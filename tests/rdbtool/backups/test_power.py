"""Cuts the power after each step of a differential, encrypted backup, of its pruning and of a healing."""

from pathlib import Path

from aoftool.drill.disk import lay_out
from tests.support.backups import backup, listed, noise, restored
from tests.support.power import crashes_of
from tests.support.programs import rdbtool


def test_each_listed_backup_restores_and_the_next_run_cleans_up(saved, keys, tmp_path):
    (data := tmp_path / "data").mkdir()
    folder, reading = data / "backups", ["--identity", keys.file]
    flags = ["--name", "db", "--encrypt-to", keys.public, "--keep-last", 1]
    dumps = {count: saved(noise(count), f"{count}.rdb") for count in (10, 11, 12)}
    expected = {count: restored(dump) for count, dump in dumps.items()}
    for count in (10, 11):
        backup(dumps[count], folder, *flags, "--full-every", "1d")
    seen = set()
    for period in ("1d", "1ms"):
        crashes, last = crashes_of(
            data, "rdbtool", "backup", dumps[12], folder, *flags, "--full-every", period
        )
        for state in crashes:
            lay_out(state, data)
            found = listed(folder)
            seen.add(tuple((each["kind"][0], each["keys"]) for each in found))
            assert all(restored(each["path"], *reading) == expected[each["keys"]] for each in found)
            backup(dumps[10], folder, *flags)
            assert len([*folder.iterdir()]) == 3
        lay_out(last, data)
    assert {(("f", 10), ("d", 11), ("d", 12)), (("f", 10), ("f", 12)), (("f", 12),)} < seen


def test_a_healing_never_makes_a_backup_worse(saved, keys, tmp_path):
    (data := tmp_path / "data").mkdir()
    source, folder = saved(noise(100)), data / "backups"
    file = Path(backup(source, folder, "--encrypt-to", keys.public)["path"])
    file.write_bytes(file.read_bytes()[:-20])
    crashes, last = crashes_of(data, "rdbtool", "verify", folder, "--all", "--heal")
    for state in (*crashes, last):
        lay_out(state, data)
        assert restored(folder, "--identity", keys.file) == restored(source)
    rdbtool("verify", folder, "--all")
