"""Compares grep and get with redis-check-rdb 8.8."""

from benchmarks.dumps import SIZES, dump_of
from benchmarks.measure import RDBTOOL, process, race, report, report_memory, report_speed
from tests.support.servers import REDIS_8_8

ADDRESS = "ada@example.com"  # No key has it, so every string is searched to its end.
JOBS = {
    "grep -F --no-decode": (1, lambda dump: ("grep", "-F", "--no-decode", ADDRESS, dump)),
    "grep -F": (0.5, lambda dump: ("grep", "-F", ADDRESS, dump)),
    "grep -i": (0.5, lambda dump: ("grep", "-i", r"ada\w*@example\.com", dump)),
    "get": (3, lambda dump: ("get", dump, "user:0:none")),
}


def costs_on(dump, **others):
    return race(
        **others, **{name: process(RDBTOOL, *line(dump), expect=1) for name, (_, line) in JOBS.items()}
    )


def main():
    dump = dump_of("mixed")
    costs = costs_on(dump, peer=process(REDIS_8_8.program("redis-check-rdb"), dump))
    smaller = costs_on(dump_of("mixed", SIZES["mixed"] // 10))
    for name, (target, _) in JOBS.items():
        report_speed(name, costs[name], costs["peer"], target)
        report_memory(name, costs[name])
        report(f"{name}: 10x, memory", costs[name].peak_bytes / smaller[name].peak_bytes, "x", at_most=1.2)
