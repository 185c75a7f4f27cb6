"""Compares aoftool with redis-check-aof 8.8."""

import shutil

from benchmarks.dumps import FOLDER, last_position_in, log_of
from benchmarks.measure import AOFTOOL, MIB, Cost, process, race, report, report_memory, report_speed
from tests.support.servers import REDIS_8_8

TARGETS = {"verify": 4, "inspect": 2, "dump --key": 2, "dump --match": 2, "dump --command": 2}
OPERANDS = {"dump --key": ["user:7"], "dump --match": ["board:1*"], "dump --command": ["del"]}


def main():
    log = log_of()
    ours = {job: process(AOFTOOL, *job.split(), *OPERANDS.get(job, ()), log, "--quiet") for job in TARGETS}
    costs = race(peer=process(REDIS_8_8.program("redis-check-aof"), log), **ours)
    for job, target in TARGETS.items():
        report_speed(job, costs[job], costs["peer"], target)
        report_memory(job, costs[job])
    cutting(log)
    repairing(log)


def cutting(log):
    """With a position, all but the last command is kept. A cut is synced, so the copy is synced too."""
    output, copy = FOLDER / "cut", FOLDER / "copied.aof"

    def cut(*flags):
        cost = process(AOFTOOL, "cut", log, "-o", output, "--quiet", *flags)()
        shutil.rmtree(output)
        return cost

    def verify_and_copy():
        steps = (
            [AOFTOOL, "verify", log, "--quiet"],
            [shutil.which("cp"), log, copy],
            [shutil.which("sync"), copy],
        )
        cost = Cost(sum(process(*step)().seconds for step in steps))
        copy.unlink()
        return cost

    costs = race(whole=cut, before=lambda: cut("--before", last_position_in(log)), peer=verify_and_copy)
    for name, job in (("cut", "whole"), ("cut --before", "before")):
        report_speed(name, costs[job], costs["peer"], 1)
        report(f"{name}: memory", costs[job].peak_bytes / MIB, "MiB", at_most=64)


def repairing(log):
    costs = race(
        ours=process(AOFTOOL, "repair", log, "--dry-run", "--quiet"),
        peer=process(AOFTOOL, "verify", log, "--quiet"),
    )
    report_speed("repair of a healthy AOF", costs["ours"], costs["peer"], 0.8)
    report_memory("repair of a healthy AOF", costs["ours"])
