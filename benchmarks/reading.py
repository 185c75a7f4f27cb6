"""Compares inspect, verify and dump with redis-check-rdb 8.8, on all cores and on one."""

from benchmarks.dumps import SIZES, dump_of
from benchmarks.measure import RDBTOOL, process, race, report, report_memory, report_speed
from tests.support.servers import REDIS_8_8

TARGETS = {
    "inspect": {"small": 2.5, "mixed": 5, "big": 8},
    "verify": {"small": 3, "mixed": 4, "big": 6},
    "dump": {"small": 3, "mixed": 3, "big": 6},
}
TARGETS_ON_ONE_CORE = {
    "inspect": {"small": 1.5, "mixed": 3, "big": 3},
    "verify": {"small": 1.2, "mixed": 2, "big": 2},
    "dump": {"small": 1, "mixed": 1, "big": 1.5},
}


def main():
    start_up = race(version=process(RDBTOOL, "--version"))["version"]
    report("rdbtool --version", 1000 * start_up.seconds, "ms", at_most=150)
    for workload, count in SIZES.items():
        dump, tenth = dump_of(workload), dump_of(workload, count // 10)
        ours = {command: process(RDBTOOL, command, dump) for command in TARGETS}
        ours |= {f"{command} alone": process(RDBTOOL, command, dump, "--jobs", 1) for command in TARGETS}
        costs = race(peer=process(REDIS_8_8.program("redis-check-rdb"), dump), **ours)
        smaller = race(**{command: process(RDBTOOL, command, tenth) for command in TARGETS})
        for command, targets in TARGETS.items():
            what, alone = f"{command} {workload}", costs[f"{command} alone"]
            report_speed(what, costs[command], costs["peer"], targets[workload])
            report_speed(f"{what}, one job", alone, costs["peer"], TARGETS_ON_ONE_CORE[command][workload])
            report_memory(what, costs[command], allowance=24 * count if command == "verify" else 0)
            report(
                f"{what}: 10x the data", costs[command].seconds / smaller[command].seconds, "x", at_most=12
            )
