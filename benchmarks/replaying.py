"""Compares `aoftool replay` with Redis 8.8 loading the same AOF and saving it.

The runs at ten times the size need about 10 GB of disk, and have no peer.
"""

import random
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.dumps import FOLDER, dump_of, last_position_in, log_of
from benchmarks.measure import AOFTOOL, MIB, Cost, race, report, report_speed
from benchmarks.persisting import directory_with, redis
from rdbkit.io.inputs import open_input
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import TARGETS
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.rdb.write.writer import Writer
from tests.support.wire import request

BUDGET_MIB = 512
OUTPUT = FOLDER / "replayed.rdb"


def memory_of(pid):
    """Returns the bytes of a process and all its descendants. A shared page is counted once."""
    with suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("\nPss:")[2].split()[0]) * 1024
        children = (path.read_text().split() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        return own + sum(memory_of(child) for each in children for child in each)
    return 0


def all_processes(*command):
    """Runs the command, and samples the memory of all its processes together."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, memory_of(process.pid))
            time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{command} ended with {process.returncode}")
    return Cost(time.perf_counter() - start, peak)


def replay(log, *flags):
    def run():
        cost = all_processes(AOFTOOL, "replay", log, "-o", OUTPUT, "--quiet", *flags)
        OUTPUT.unlink()
        return cost

    return run


def load_and_save(log):
    with directory_with("appendonly.aof", log) as directory:
        start = time.perf_counter()
        with redis(dir=directory, appendonly="yes") as server:
            server("SAVE")
            return Cost(time.perf_counter() - start)


def touched_base(copies):
    """Returns an AOF whose base has the keys of `small` that many times, and which overwrites 1% of them."""
    path = FOLDER / f"touched-{copies}.aof"
    if path.exists():
        return path
    chance, touched = random.Random(1), []
    with path.with_suffix(".tmp").open("wb") as file:
        writer = Writer(file.write, Adapter(TARGETS["redis-7.4"], Ledger()), created_at_ms=1_700_000_000_000)
        for copy in range(copies):
            with open_input(dump_of("small")) as source:
                for batch in Reader(source).batches():
                    for record in batch:
                        record.key += b"" if copy == 0 else b":%d" % copy
                    touched += (record.key for record in batch if chance.random() < 0.01)
                    writer.add_all(batch)
        writer.finish()
        chance.shuffle(touched)
        file.writelines(request("SET", key, "changed") for key in touched)
    return shutil.move(path.with_suffix(".tmp"), path)


def compare(name, log, large, flags_for, speed, most_mib):
    costs = race(ours=replay(log, *flags_for(log)), peer=lambda: load_and_save(log))
    report_speed(name, costs["ours"], costs["peer"], speed)
    report(f"{name}: memory", costs["ours"].peak_bytes / MIB, "MiB", at_most=most_mib)
    cost = min(replay(large(), *flags_for(large()))() for _ in range(2))  # The first run fills the cache.
    report(f"{name} x10: time", cost.seconds / costs["ours"].seconds, "x", at_most=12)
    report(f"{name} x10: memory", cost.peak_bytes / MIB, "MiB", at_most=1.25 * BUDGET_MIB)


def whole(_):
    return ()


def one_key(log):
    """The workload has no timestamps, so a position stands for the moment."""
    return "--key", "user:7", "--before", last_position_in(log)


def main():
    compare("replay", log_of(), lambda: log_of(30_000_000), whole, 1.2, 1.25 * BUDGET_MIB)
    compare("replay of 1% of a base", touched_base(1), lambda: touched_base(10), whole, 3, 150)
    compare("replay of one key", log_of(), lambda: log_of(30_000_000), one_key, 5, 100)
