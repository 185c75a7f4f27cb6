"""Checks that everyday commands on tiny files import no library that is slow to load and not needed."""

import subprocess
import sys

import pytest

from benchmarks.starting import LINES, write_tiny_files

HEAVY = {
    "typer",
    "rich",
    "inspect",
    "dataclasses",
    "anycrc",
    "msgspec",
    "ssl",
    "tempfile",
    "shutil",
    "random",
}
HEAVY |= {"subprocess", "asyncio", "pickle", "difflib", "wcwidth", "obstore", "pyrage", "pyarrow", "server"}
# A backup checks the descriptions of its store with msgspec, and shares the code for servers.
OF_BACKUPS = {"msgspec", "inspect", "dataclasses", "tempfile", "shutil", "random"}


@pytest.mark.parametrize("line", LINES)
def test_nothing_heavy_is_imported(line, tmp_path):
    write_tiny_files(tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", *line.split()]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode == int("diff" in line), ended.stderr
    imported = {each.rpartition("|")[2].strip() for each in ended.stderr.splitlines()}
    assert "rdbkit.errors" in imported
    assert imported & HEAVY <= (OF_BACKUPS if "backup" in line else set())
