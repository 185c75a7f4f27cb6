"""Times every text output on binary keys and values, and on plain text of the same size."""

import pickle
import random
import tempfile
from pathlib import Path

from benchmarks.measure import AOFTOOL, RDBTOOL, process, race, report, report_memory
from tests.support.handmade import rdb, text_key
from tests.support.wire import request

KEYS = 20_000
VALUE_BYTES = 5000  # With shorter values, start-up would hide the cost of escaping.
LONG_KEY_BYTES = 1000
SHORT_BYTES = 16
HUGE_BYTES = 20_000_000
MOST_TIME = 3


def plain(chance, size):
    return chance.randbytes(size // 2).hex().encode()


def binary(chance, size):
    return chance.randbytes(size)


def pickled(chance, size):
    """Returns short runs of text between binary marks."""
    fields = {f"field{number}": chance.random() for number in range(size // 16 + 1)}
    return pickle.dumps([chance.randbytes(8), fields])[-size:]


def recoded(chance, size):
    """Some clients store binary data as UTF-8, with one character for each byte."""
    return chance.randbytes(size).decode("latin-1").encode()[:size].decode(errors="ignore").encode()


def write_inputs(directory, make, key_bytes, value_bytes, count=KEYS):
    """Writes an AOF and a dump of the same keys, and a second dump in which every value has changed."""
    chance = random.Random(1)
    keys = [make(chance, key_bytes) for _ in range(count)]
    directory.mkdir()
    for name in ("a.rdb", "b.rdb"):
        pairs = [(key, make(chance, value_bytes)) for key in keys]
        (directory / name).write_bytes(rdb(*(text_key(*pair) for pair in pairs)))
    (directory / "log.aof").write_bytes(b"".join(request("SET", *pair) for pair in pairs))


def jobs(directory):
    log, a, b, page = (directory / name for name in ("log.aof", "a.rdb", "b.rdb", "page.html"))
    return {
        "aoftool dump": process(AOFTOOL, "dump", log),
        "aoftool dump jsonl": process(AOFTOOL, "dump", log, "--format", "jsonl"),
        "aoftool inspect": process(AOFTOOL, "inspect", log),
        "aoftool inspect json": process(AOFTOOL, "inspect", log, "--json"),
        "rdbtool dump": process(RDBTOOL, "dump", a),
        "rdbtool dump csv": process(RDBTOOL, "dump", a, "--format", "csv"),
        "rdbtool inspect": process(RDBTOOL, "inspect", a),
        "rdbtool inspect json": process(RDBTOOL, "inspect", a, "--json"),
        "rdbtool inspect html": process(RDBTOOL, "inspect", a, "--html", page, "--force"),
        "rdbtool diff": process(RDBTOOL, "diff", a, b, expect=1),
        "rdbtool diff json": process(RDBTOOL, "diff", a, b, "--json", expect=1),
    }


def compare(what, key_bytes, value_bytes):
    with tempfile.TemporaryDirectory() as name:
        by_kind = {}
        for make in (plain, binary, pickled, recoded):
            write_inputs(directory := Path(name, make.__name__), make, key_bytes, value_bytes)
            by_kind[make.__name__] = jobs(directory)
        for job in by_kind["plain"]:
            costs = race(**{kind: each[job] for kind, each in by_kind.items()})
            peer = costs.pop("plain").seconds
            for kind, cost in costs.items():
                detail = f"{cost.seconds:.2f} s against {peer:.2f} s"
                report(f"{job}: {kind} {what}", cost.seconds / peer, "x", at_most=MOST_TIME, detail=detail)


def weigh_a_huge_value():
    with tempfile.TemporaryDirectory() as name:
        write_inputs(directory := Path(name, "huge"), binary, SHORT_BYTES, HUGE_BYTES, count=1)
        for job, run in jobs(directory).items():
            report_memory(f"{job}: 20 MB", run(), allowance=HUGE_BYTES)


def main():
    compare("values", SHORT_BYTES, VALUE_BYTES)
    compare("keys", LONG_KEY_BYTES, SHORT_BYTES)
    weigh_a_huge_value()
