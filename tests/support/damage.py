"""Applies seeded damage, and compares the repaired file with the original."""

import io
import random
import re
import tempfile
from collections import Counter
from itertools import islice
from typing import NamedTuple

import lz4.frame

import rdbkit
from aoftool.repair.logs import locate, repaired_log
from benchmarks import workloads
from rdbkit.aof.seals import seal
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.ranges import read_range
from rdbkit.io.lz4_writer import FrameWriter
from rdbkit.kernels.crc64 import crc64
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._walk import Walker
from rdbkit.rdb.read._records import Collector
from rdbkit.rdb.read.diagnosis import parse_header
from rdbkit.rdb.read.facts import Facts
from rdbtool.repair.dumps import repair_dump
from rdbtool.repair.opening import open_damaged
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import request

BLOCK = 4096


def _overwritten(data, r, fill, count=1):
    data = bytearray(data)
    for _ in range(count):
        at = r.randrange(len(data) - BLOCK)
        data[at : at + BLOCK] = fill(r)
    return bytes(data)


def _changed(data, r, flips):
    at = r.randrange(len(data))
    return data[:at] + bytes([data[at] ^ flips]) + data[at + 1 :]


def _misdirected(data, r):
    source, target = (BLOCK * each for each in r.sample(range(len(data) // BLOCK), 2))
    return data[:target] + data[source : source + BLOCK] + data[target + BLOCK :]


def _either(r):
    return r.choice([bytes(BLOCK), r.randbytes(BLOCK)])


# How each is done, and how many holes it makes.
DAMAGES = {
    "a bit": (lambda data, r: _changed(data, r, 1 << r.randrange(8)), 1),
    "a byte": (lambda data, r: _changed(data, r, r.randrange(1, 256)), 1),
    "zeros": (lambda data, r: _overwritten(data, r, lambda _: bytes(BLOCK)), 1),
    "garbage": (lambda data, r: _overwritten(data, r, lambda r: r.randbytes(BLOCK)), 1),
    "a stray block": (_misdirected, 1),
    "five holes": (lambda data, r: _overwritten(data, r, _either, 5), 5),
    "a cut": (lambda data, r: data[: r.randrange(BLOCK, len(data))], 1),
    "a zero tail": (lambda data, r: data[: r.randrange(BLOCK, len(data))].ljust(len(data), b"\0"), 1),
}


class Score(NamedTuple):
    untouched: int
    missed: int  # of the untouched
    invented: int
    altered: int  # These changed only inside a value, where no checksum locates the damage.


def _is_untouched(original, damaged, span):
    return original[span.start : span.stop] == damaged[span.start : span.stop]


class DumpJudge:
    def __init__(self, original):
        self.original, self.keys, self.spans = original, _keys_of(original), dict(spans_in(original))
        self.size = len(self.keys)

    def score(self, damaged, output):
        found = _keys_of(output)
        untouched = {name for name, span in self.spans.items() if _is_untouched(self.original, damaged, span)}
        wrong = [name for name, each in found.items() if self.keys.get(name) != each]
        altered = sum(self._is_altered(name, found[name]) for name in wrong if name not in untouched)
        return Score(len(untouched), len(untouched - found.keys()), len(wrong) - altered, altered)

    def lost_and_wrong(self, output):
        """The numbers of keys that are missing, and of those that differ in any way from the original's."""
        found = _keys_of(output)
        return len(self.keys.keys() - found.keys()), len(found.items() - self.keys.items())

    def _is_altered(self, name, found):
        deadline, body = self.keys.get(name, (0, b""))
        return found[0] == deadline and len(found[1]) == len(body)


def _keys_of(dump):
    with rdbkit.open_rdb(io.BytesIO(dump)) as records:
        return {(each.db, each.key): (each.expires_at_ms, each._packed.body) for each in records}


def commands_in(log):
    """Yields each command with its range, and skips annotations."""
    at, header = 0, re.compile(rb"[*$](\d+)\r\n")
    while at < len(log):
        if log[at] == ord("#"):
            at = log.index(b"\n", at) + 1
            continue
        start, found = at, header.match(log, at)
        at = found.end()
        for _ in range(int(found[1])):
            argument = header.match(log, at)
            at = argument.end() + int(argument[1]) + 2
        yield log[start:at], range(start, at)


class LogJudge:
    def __init__(self, original):
        self.original, self.commands = original, list(commands_in(original))
        self.counts = Counter(command for command, _ in self.commands)
        self.size = len(self.commands)

    def lost_and_wrong(self, output):
        found = Counter(command for command, _ in commands_in(output))
        return (self.counts - found).total(), (found - self.counts).total()

    def score(self, damaged, output):
        found, untouched, touched = Counter(command for command, _ in commands_in(output)), Counter(), set()
        for command, span in self.commands:
            if (present := damaged[span.start : span.stop]) == command:
                untouched[command] += 1
            elif _lengths(present) == _lengths(command) and sum(map(int.__ne__, present, command)) <= 2:
                touched.add(present)
        wrong = found - self.counts
        altered = sum(count for command, count in wrong.items() if command in touched)
        return Score(untouched.total(), (untouched - found).total(), wrong.total() - altered, altered)


def _lengths(command):
    return re.findall(rb"(?:^|\r\n)[*$]\d+\r\n", command)


def spans_in(dump):
    """Gives the database, name and range of each key of a sound dump."""
    cursor, collector, (dialect, version) = Cursor.over_bytes(dump), Collector(), parse_header(dump)
    walker, start = Walker(cursor, dialect, Facts(dialect, version), collector), len(cursor.read_up_to(9))
    while walker.advance(1):
        if collector.batch and isinstance(record := collector.batch.pop(), rdbkit.Record):
            yield (record.db, record.key), range(start, cursor.offset)
        start = cursor.offset


def workload(name, count):
    return [request(*argv) for argv in getattr(workloads, name)(count, random.Random(1))]


def dump_of(commands, release=REDIS_7_4, **settings):
    with running(release, **settings) as server:
        server.pipe(b"".join(commands))
        server("SAVE")
        return (server.directory / "dump.rdb").read_bytes()


def sealed_log(commands):
    """Seals the commands in writes of 1 to 100."""
    r, rest, writes = random.Random(1), iter(commands), []
    while data := b"".join(islice(rest, r.choice([1, 1, 5, 100]))):
        writes += (data, seal(1_700_000_000_000 + len(writes), len(data), crc64(data, 0)))
    return b"".join(writes)


def released_lz4(data, *, is_backup=True):
    """Compresses as the released version does, in 64 KiB blocks without checksums."""
    packer = lz4.frame.LZ4FrameCompressor(content_checksum=True, block_linked=not is_backup)
    return packer.begin() + packer.compress(data) + packer.flush()


def current_lz4(data):
    chunks = []
    (frame := FrameWriter(chunks.append)).add(data)
    frame.finish()
    return b"".join(chunks)


def repaired_dump(data):
    """Returns the output and the report of a repair in this process."""
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        with open_damaged(file.name, None) as (source, recovery):
            output, report, _ = repair_dump(source, recovery)
            return read_range(output, 0, output.size), report


def repaired_file(data):
    """Returns the output and the report for an AOF in one file."""
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        with repaired_log(locate(file.name), Vocabulary(), None) as (_, (only,), report, _):
            return read_range(only.output, 0, only.output.size), report


SUBJECTS = ("small", "mixed", "aof", "sealed aof")


class Subject:
    """A workload as Redis 7.4 saves 20,000 keys of it, or as a log of 50,000 commands."""

    def __init__(self, name):
        self.is_log, self.has_checksums = name.endswith("aof"), name != "aof"
        if self.is_log:
            self.original = (sealed_log if self.has_checksums else b"".join)(workload("aof", 50_000))
        else:
            self.original = dump_of(workload(name, 20_000))
        self.judge = (LogJudge if self.is_log else DumpJudge)(self.original)
        self.repair = repaired_file if self.is_log else repaired_dump

    def settings(self, data):
        """Returns the settings with which a server loads that data."""
        return (
            {"log": data, "appendonly": "yes", "aof_load_truncated": "no"} if self.is_log else {"dump": data}
        )
