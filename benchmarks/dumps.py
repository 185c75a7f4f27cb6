"""Makes the benchmarks' inputs, as AOFs or as dumps saved by Redis 7.4, and keeps them in .bench/."""

import os
import shutil
import subprocess
import sys

from tests.support.servers import REDIS_7_4, ROOT, running

SIZES = {"small": 5_000_000, "mixed": 1_000_000, "big": 1_000_000}
FOLDER = ROOT / ".bench"


def dump_of(workload, count=None):
    count = count or SIZES[workload]
    path = FOLDER / f"{workload}-{count}.rdb"
    if not path.exists():
        command = [sys.executable, ROOT / "benchmarks" / "workloads.py", workload, str(count)]
        with running(REDIS_7_4) as server, subprocess.Popen(command, stdout=subprocess.PIPE) as commands:
            subprocess.run(server.cli("--pipe"), stdin=commands.stdout, stdout=subprocess.DEVNULL, check=True)
            keep(server, path)
    return path


def log_of(count=3_000_000):
    path = FOLDER / f"aof-{count}.aof"
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        command = [sys.executable, ROOT / "benchmarks" / "workloads.py", "aof", str(count)]
        with path.with_suffix(".tmp").open("wb") as file:
            subprocess.run(command, stdout=file, check=True)
        path.with_suffix(".tmp").rename(path)
    return path


def last_position_in(log):
    with log.open("rb") as file:
        start = file.seek(-4096, os.SEEK_END)
        offset = start + file.read().rindex(b"\r\n*") + 2
    return f"{log.name}:{offset}"


def keep(server, path):
    server("SAVE")
    FOLDER.mkdir(exist_ok=True)
    shutil.move(server.directory / "dump.rdb", path.with_suffix(".tmp")).rename(path)
