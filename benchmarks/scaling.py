"""Measures the share of a command that only its main thread can do, and predicts the speed on more cores.

The command runs with all runs walked on the main thread, so that no time is lost to waiting. The processor
time of those walks is the part that can be shared.
"""

import subprocess
import sys
import time

from benchmarks.dumps import SIZES, dump_of
from benchmarks.measure import RDBTOOL, Cost, process, race
from rdbkit.rdb.read.pipeline import MOST_THREADS
from tests.support.servers import REDIS_8_8

COMMANDS = ("inspect", "verify", "dump")
TIMED = """
import atexit, sys, time
from rdbkit.io import crew
from rdbtool.__main__ import main

def timed(task, run=crew.Task.run):
    global shared
    shared -= time.thread_time()
    run(task)
    shared += time.thread_time()

shared, crew.Task.run, crew.Crew._hire = 0, timed, lambda crew: None
atexit.register(lambda: print(shared, file=sys.stderr))
main()
"""


def parts_of(*arguments):
    """Returns the seconds of the serial part and of the shared part."""
    start = time.perf_counter()
    command = [sys.executable, "-c", TIMED, *arguments, "--jobs", "2"]
    ended = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    shared = float(ended.stderr.split()[-1])
    return time.perf_counter() - start - shared, shared


def predicted(serial, shared, start_up, cores):
    """After its start, the main thread's work overlaps with that of the others."""
    leading = serial - start_up
    return start_up + max(leading, (leading + shared) / min(cores, MOST_THREADS))


def main():
    for workload in SIZES:
        dump, parts = dump_of(workload), {command: [] for command in COMMANDS}

        def job(command, dump=dump, parts=parts):
            return lambda: parts[command].append(parts_of(command, dump)) or Cost(0)

        costs = race(
            peer=process(REDIS_8_8.program("redis-check-rdb"), dump),
            start_up=process(RDBTOOL, "verify", dump_of("small", 10)),
            **{command: job(command) for command in COMMANDS},
        )
        peer, start_up = costs["peer"].seconds, costs["start_up"].seconds
        for command in COMMANDS:
            serial, shared = min(parts[command], key=sum)
            speeds = (f"{peer / predicted(serial, shared, start_up, n):.1f}x on {n}" for n in (2, 8, 32))
            whole = serial + shared
            share = f"{serial / whole:.0%} serial, with {start_up / whole:.0%} for the start"
            print(f"{command + ' ' + workload:<20}{share}; expected {', '.join(speeds)} cores", flush=True)
