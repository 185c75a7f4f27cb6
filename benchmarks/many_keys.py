"""Measures the memory of a full and a differential backup of 50 million keys, and of reading the latter."""

import tempfile
from pathlib import Path

from benchmarks.dumps import FOLDER
from benchmarks.measure import MIB, RDBTOOL, process, report
from rdbkit.kernels.crc64 import with_checksum

BLOCKS, KEYS_IN_BLOCK = 500, 100_000


def chunks(changed_value):
    """One key in a hundred has that value."""
    block = b"".join(
        b"\0\x0e?????:%08d\x08%s" % (number, b"the-same" if number % 100 else changed_value)
        for number in range(KEYS_IN_BLOCK)
    )
    yield b"REDIS0011\xfe\0"
    yield from (block.replace(b"?????", b"%05d" % number) for number in range(BLOCKS))
    yield b"\xff"


def main():
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as name:
        dump, store, cache = (Path(name, each) for each in ("dump.rdb", "store", "cache"))
        for kind, value in (("full", b"original"), ("differential", b"replaced")):
            with dump.open("wb") as file:
                file.writelines(with_checksum(chunks(value)))
            show(f"{kind} backup", "backup", dump, store, "--full-every", "7d", "--cache-dir", cache)
        show("inspect of that", "inspect", store)


def show(what, *arguments):
    cost = process(RDBTOOL, *arguments, "--quiet")()
    report(
        f"50M keys, {what}: memory", cost.peak_bytes / MIB, "MiB", at_most=256, detail=f"{cost.seconds:.0f} s"
    )
