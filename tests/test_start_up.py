"""Checks that everyday commands on tiny files import no library that is slow to load and not needed."""

import subprocess
import sys

import pytest

from benchmarks.starting import LINES, write_tiny_files

HEAVY = {"typer", "rich", "ssl", "logging", "subprocess", "asyncio", "pickle", "difflib", "wcwidth"}
HEAVY |= {"obstore", "pyrage", "pyarrow", "server"}


@pytest.mark.parametrize("line", LINES)
def test_nothing_heavy_is_imported(line, tmp_path):
    write_tiny_files(tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", *line.split()]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode == int("diff" in line), ended.stderr
    imported = {each.rpartition("|")[2].strip() for each in ended.stderr.splitlines()}
    assert "rdbkit.errors" in imported
    assert imported & HEAVY == set()
