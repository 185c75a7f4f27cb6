"""Compares grep and get with redis-check-rdb 8.8."""

import base64
import json
import pickle
import zlib

from benchmarks.dumps import FOLDER, SIZES, dump_of, keep
from benchmarks.measure import RDBTOOL, process, race, report, report_memory, report_speed
from tests.support.servers import REDIS_7_4, REDIS_8_8, running

ADDRESS = "ada@example.com"  # No key has it, so every string is searched to its end.
SESSIONS = 50_000
JOBS = {
    "grep -F --no-decode": (1, lambda dump: ("grep", "-F", "--no-decode", ADDRESS, dump)),
    "grep -F": (0.5, lambda dump: ("grep", "-F", ADDRESS, dump)),
    "grep -i": (0.5, lambda dump: ("grep", "-i", r"ada\w*@example\.com|max@example", dump)),
    "get": (3, lambda dump: ("get", dump, "user:0:none")),
}


def costs_on(dump, **others):
    return race(
        **others, **{name: process(RDBTOOL, *line(dump), expect=1) for name, (_, line) in JOBS.items()}
    )


def session(number):
    """It is a signed session in a cache: a pickle of Base64 of zlib."""
    text = json.dumps({"user": number, "email": f"user{number}@example.org", "cart": [*range(number % 40)]})
    return pickle.dumps(
        f".{base64.urlsafe_b64encode(zlib.compress(text.encode())).decode()}:1tQx2a:{number:043x}"
    )


def sessions():
    if not (path := FOLDER / f"sessions-{SESSIONS}.rdb").exists():
        with running(REDIS_7_4) as server:
            server.pipeline([("SET", f"session:{number}", session(number)) for number in range(SESSIONS)])
            keep(server, path)
    return path


def main():
    dump = dump_of("mixed")
    costs = costs_on(dump, peer=process(REDIS_8_8.program("redis-check-rdb"), dump))
    smaller = costs_on(dump_of("mixed", SIZES["mixed"] // 10))
    for name, (target, _) in JOBS.items():
        report_speed(name, costs[name], costs["peer"], target)
        report_memory(name, costs[name])
        report(f"{name}: 10x, memory", costs[name].peak_bytes / smaller[name].peak_bytes, "x", at_most=1.2)
    slow = race(
        encoded=process(RDBTOOL, "grep", "-F", ADDRESS, sessions(), expect=1),
        classes=process(RDBTOOL, "grep", "[@#][0-9]", dump, expect=1),
    )
    for name, keys, least in (("encoded", SESSIONS, 10), ("classes", SIZES["mixed"], 100)):
        report(f"grep, {name}: keys", keys / slow[name].seconds / 1000, "k/s", at_least=least)
