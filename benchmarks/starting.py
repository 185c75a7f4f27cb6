"""Times the everyday commands on tiny files, beside an interpreter that does nothing."""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import rdbkit
from benchmarks.measure import RDBTOOL, process, race, report

_WITH_A_RESULT = [
    "rdbtool inspect a.rdb",
    "rdbtool verify a.rdb",
    "rdbtool dump a.rdb -o new/a.jsonl",
    "rdbtool convert a.rdb -o new/a.rdb",
    "rdbtool diff a.rdb b.rdb",
    "rdbtool get a.rdb name",
    "rdbtool grep Ada a.rdb",
    "rdbtool backup a.rdb new",
    "aoftool verify a.aof",
    "aoftool inspect a.aof",
    "aoftool dump a.aof -o new/a.txt",
]
LINES = [line + flag for line in _WITH_A_RESULT for flag in ("", " --json")]


def write_tiny_files(folder):
    for file, name in (("a.rdb", "Ada"), ("b.rdb", "Grace")):
        records = [rdbkit.Record("name", name), rdbkit.Record("user", {"name": name})]
        rdbkit.write_rdb(folder / file, records, target="redis-7.4")
    (folder / "a.aof").write_bytes(b"*3\r\n$3\r\nSET\r\n$4\r\nname\r\n$3\r\nAda\r\n")
    (folder / "new").mkdir()


def job_of(line):
    tool, *words = line.split()
    run = process(RDBTOOL.with_name(tool), *words, expect=int("diff" in words))

    def afresh():
        shutil.rmtree("new")
        Path("new").mkdir()
        return run()

    return afresh


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_tiny_files(Path(folder))
        costs = race(peer=process(sys.executable, "-c", ""), **{line: job_of(line) for line in LINES})
    for line in LINES:
        seconds, peer = costs[line].seconds, costs["peer"].seconds
        name = " ".join([*line.split()[:2], *line.partition("--json")[1:2]])
        report(
            name,
            1000 * seconds,
            "ms",
            at_most=100,
            detail=f"{seconds / peer:.1f} times Python's {1000 * peer:.0f} ms",
        )
