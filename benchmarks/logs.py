"""Compares aoftool with redis-check-aof 8.8, and with Redis 8.8 loading the AOF."""

import time

from benchmarks.dumps import FOLDER, log_of
from benchmarks.measure import AOFTOOL, Cost, process, race, report_memory, report_speed
from benchmarks.persisting import directory_with, redis
from tests.support.servers import REDIS_8_8

TARGETS = {"verify": 4, "inspect": 2, "dump --key": 2, "dump --match": 2, "dump --command": 2}
OPERANDS = {"dump --key": ["user:7"], "dump --match": ["board:1*"], "dump --command": ["del"]}


def load(log):
    with directory_with("appendonly.aof", log) as directory:
        start = time.perf_counter()
        with redis(dir=directory, appendonly="yes"):
            return Cost(time.perf_counter() - start)


def main():
    log, output = log_of(), FOLDER / "replayed.rdb"
    ours = {job: process(AOFTOOL, *job.split(), *OPERANDS.get(job, ()), log, "--quiet") for job in TARGETS}
    costs = race(peer=process(REDIS_8_8.program("redis-check-aof"), log), **ours)
    for job, target in TARGETS.items():
        report_speed(job, costs[job], costs["peer"], target)
        report_memory(job, costs[job])
    replay = process(AOFTOOL, "replay", log, "-o", output, "--force", "--quiet")
    costs = race(ours=replay, peer=lambda: load(log))
    report_speed("replay", costs["ours"], costs["peer"], 0.5)
    output.unlink()
