"""Times `diff` of one changed element in a huge value, and the commands that copy one huge string."""

import random
import shutil

from benchmarks.dumps import FOLDER, keep
from benchmarks.measure import AOFTOOL, RDBTOOL, process, race, report, report_memory
from tests.support.servers import REDIS_8_8, running

ELEMENTS, STRING_BYTES = 2_000_000, 200_000_000
MIDDLE = ELEMENTS // 2
# Each type has the Lua that adds element `i`, and the command that changes the one in the middle.
TYPES = {
    "list": ("'RPUSH', 'k', 'item:' .. i", ("LSET", "k", MIDDLE, "changed")),
    "set": ("'SADD', 'k', 'member:' .. i", ("SREM", "k", f"member:{MIDDLE}")),
    "zset": ("'ZADD', 'k', i, 'member:' .. i", ("ZADD", "k", 0.5, f"member:{MIDDLE}")),
    "hash": ("'HSET', 'k', 'field:' .. i, 'value:' .. i", ("HSET", "k", f"field:{MIDDLE}", "changed")),
    "stream": ("'XADD', 'k', i .. '-0', 'kind', 'click', 'user', i", ("XDEL", "k", f"{MIDDLE}-0")),
    "array": ("'ARSET', 'k', i, 'item:' .. i", ("ARSET", "k", MIDDLE, "changed")),
}


def dumps_of(kind):
    """Another server process saves the equal and the changed copy, so hash tables have another order."""
    first, equal, changed = (FOLDER / f"huge-{kind}-{name}.rdb" for name in ("first", "equal", "changed"))
    if not changed.exists():
        adding, change = TYPES[kind]
        with running(REDIS_8_8) as server:
            for start in range(0, ELEMENTS, 100_000):
                server("EVAL", f"for i = {start + 1}, {start + 100_000} do redis.call({adding}) end", 0)
            keep(server, first)
        with running(REDIS_8_8, first) as server:
            keep(server, equal)
            server(*change)
            keep(server, changed)
    return first, equal, changed


def dump_of_string():
    if not (path := FOLDER / "huge-string.rdb").exists():
        with running(REDIS_8_8) as server:
            server("SET", "k", random.Random(1).randbytes(STRING_BYTES))
            keep(server, path)
    return path


def compare_diffs():
    for kind in TYPES:
        first, equal, changed = dumps_of(kind)
        costs = race(
            equal=process(RDBTOOL, "diff", first, equal),
            changed=process(RDBTOOL, "diff", first, changed, expect=1),
        )
        ours, peer = costs["changed"].seconds, costs["equal"].seconds
        report(
            f"diff of a huge {kind}: time",
            ours / peer,
            "x",
            at_most=5,
            detail=f"{ours:.2f} s against {peer:.2f} s",
        )
        report_memory(f"diff of a huge {kind}", costs["changed"])


def compare_copies():
    dump, folder = dump_of_string(), FOLDER / "copies"

    def afresh(*command):
        def run():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            return process(*command)()

        return run

    jobs = {
        "backup": afresh(RDBTOOL, "backup", dump, folder),
        "convert": afresh(RDBTOOL, "convert", dump, "-o", folder / "new.rdb"),
        "convert for Redis 6.2": afresh(
            RDBTOOL, "convert", dump, "-o", folder / "new.rdb", "--target", "redis-6.2"
        ),
        "restore": afresh(RDBTOOL, "restore", dump, "--dir", folder),
        "get --raw": afresh(RDBTOOL, "get", dump, "k", "--raw"),
        "dump as RESP": afresh(RDBTOOL, "dump", dump, "-o", folder / "new.resp"),
        "aoftool replay": afresh(AOFTOOL, "replay", dump, "-o", folder / "new.rdb"),
    }
    costs = race(**jobs)
    shutil.rmtree(folder)
    peer = costs.pop("backup").seconds
    for name, cost in costs.items():
        detail = f"{cost.seconds:.2f} s against {peer:.2f} s for backup"
        report(f"huge string, {name}: time", cost.seconds / peer, "x", at_most=1.5, detail=detail)
        report_memory(f"huge string, {name}", cost)


def main():
    compare_diffs()
    compare_copies()
