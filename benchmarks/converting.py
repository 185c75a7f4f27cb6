"""Compares convert with a server that loads and saves, and diff with redis-check-rdb reading both files."""

import random
import time

from benchmarks.dumps import FOLDER, SIZES, dump_of, keep
from benchmarks.measure import RDBTOOL, Cost, process, race, report, report_memory, report_speed
from tests.support.servers import REDIS_7_4, REDIS_8_8, running


def load_and_save(dump):
    start = time.perf_counter()
    with running(REDIS_7_4, dump, sanitize_dump_payload="no") as server:
        server("SAVE")
        return Cost(time.perf_counter() - start)


def changed_copy(dump):
    """One key in a hundred is changed, and another server process saves them in another order."""
    path = dump.with_name(f"{dump.stem}-changed.rdb")
    if path.exists():
        return path
    changes = {
        b"string": ("APPEND", "!"),
        b"hash": ("HSET", "name", "changed"),
        b"list": ("LPUSH", "changed"),
        b"set": ("SADD", 1),
        b"zset": ("ZADD", 1, "changed"),
        b"stream": ("XADD", "*", "kind", "changed"),
    }
    with running(REDIS_7_4, dump) as server:
        keys = sorted(server("KEYS", "*"))
        for key in random.Random(1).sample(keys, len(keys) // 100):
            name, *arguments = changes[server("TYPE", key)]
            server(name, key, *arguments)
        keep(server, path)
    return path


def main():
    dump, output = dump_of("mixed"), FOLDER / "converted.rdb"
    convert = process(RDBTOOL, "convert", dump, "-o", output, "--target", "valkey-9.1", "--force", "--quiet")
    costs = race(ours=convert, peer=lambda: load_and_save(dump))
    report_speed("convert mixed", costs["ours"], costs["peer"], 3)
    report_memory("convert mixed", costs["ours"])
    report("convert mixed: size", output.stat().st_size / dump.stat().st_size, "x", at_most=1.1)
    older = process(RDBTOOL, "convert", dump, "-o", output, "--target", "redis-6.2", "--force", "--quiet")
    report_speed("convert mixed for Redis 6.2", race(ours=older)["ours"], costs["peer"], 1)
    output.unlink()

    changed, check = changed_copy(dump), REDIS_8_8.program("redis-check-rdb")
    costs = race(
        ours=process(RDBTOOL, "diff", dump, changed, expect=1),
        first=process(check, dump),
        second=process(check, changed),
    )
    report_speed("diff mixed", costs["ours"], Cost(costs["first"].seconds + costs["second"].seconds), 1)
    report_memory("diff mixed", costs["ours"], allowance=64 * SIZES["mixed"])
