"""Reads the frozen backups of the formats for encryption, differences and parity."""

import shutil

import pytest

from tests.support.backups import listed
from tests.support.programs import rdbtool
from tests.support.servers import ROOT

FIXTURES = ROOT / "fixtures"
KEY = ["--identity", FIXTURES / "backup-v4" / "key.txt"]
BEFORE = {(0, "kept"): "1", (0, "changed"): "old", (0, "deleted"): "2", (3, "list"): ["a", "b"]}
AFTER = {(0, "kept"): "1", (0, "changed"): "new", (0, "added"): "3", (3, "list"): ["a", "b"]}


def values_in(*source):
    return {
        (each["db"], each["key"]): each["value"] for each in rdbtool("dump", *source).lines if "key" in each
    }


@pytest.mark.parametrize(("name", "flags"), [("clear", []), ("hidden", KEY)])
def test_version_4_keeps_opening_and_healing(name, flags, tmp_path):
    folder = shutil.copytree(FIXTURES / "backup-v4", tmp_path / "copy")
    full, differential = (each for each in listed(folder) if each["name"] == name)
    for is_damaged in (False, True):
        assert values_in(folder, "--name", name, "--as-of", full["taken_at_ms"], *flags) == BEFORE
        assert values_in(folder, "--name", name, *flags) == values_in(differential["path"], *flags) == AFTER
        for each in () if is_damaged else (full, differential):
            with open(each["path"], "r+b") as file:
                file.write(bytes(70))
    rdbtool("verify", folder, "--all", "--heal", *KEY)
    assert all(
        (folder / each.name).read_bytes() == each.read_bytes() for each in (FIXTURES / "backup-v4").iterdir()
    )


def test_version_3_of_a_set_keeps_opening():
    folder = FIXTURES / "cluster-v3"
    full, _ = listed(folder)
    assert values_in(full["path"], *KEY) == {(0, "a"): "1", (0, "b"): "2"}
    assert values_in(folder, *KEY) == {(0, "a"): "1", (0, "b"): "changed"}
    assert b"register_function" in rdbtool("dump", folder, *KEY).stdout
