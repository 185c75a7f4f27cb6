"""Cut and mutated fixtures end in a diagnosis, never a crash. `make sanitize` adds ASan and UBSan."""

import io
import json
import random

import pytest

import rdbkit
from rdbkit import Damaged, Truncated, Unsupported
from rdbkit.io import inputs
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._walk import Walker
from rdbkit.rdb.read._records import Collector
from rdbkit.rdb.read.diagnosis import parse_header
from rdbkit.rdb.read.facts import Facts
from rdbtool.dump._tables import ElementTable
from rdbtool.dump.formats import dump_csv, dump_resp
from rdbtool.report._patterns import PrefixRules
from tests.support.handmade import text_key
from tests.support.reading import converted, dumped, summary, verified, with_reader


@pytest.fixture(autouse=True)
def small_read_ahead(monkeypatch):
    """Clearing a mebibyte for each of 100,000 small files takes longer than reading them."""
    monkeypatch.setattr(inputs, "_HEAD_BYTES", 16 << 10)


def decoded(dump):
    with rdbkit.open_rdb(io.BytesIO(dump) if isinstance(dump, bytes) else dump) as file:
        return [(each.db, each.key, each.value) for each in file if isinstance(each, rdbkit.Record)]


def as_json(dump):
    return [json.loads(line) for line in dumped(dump).splitlines()]


def as_converted(dump):
    for target in ("redis-6.2", "redis-8.8"):
        verified(converted(dump, target))


def as_element_rows(dump):
    with_reader(dump, lambda reader: reader.visit(ElementTable(len, PrefixRules(), reader.facts.uncarried)))


READERS = (
    as_converted,
    verified,
    summary,
    decoded,
    as_json,
    as_element_rows,
    lambda dump: dumped(dump, dump_csv),
    lambda dump: dumped(dump, dump_resp),
)


def mutated(dump, chance):
    data = bytearray(dump)
    for _ in range(chance.choice([1, 1, 1, 2, 8])):
        at, other, size = chance.randrange(9, len(data)), chance.randrange(len(data)), chance.randint(1, 12)
        data[at : at + chance.choice([0, 1, size])] = chance.choice(
            [
                bytes([data[at] ^ 1 << chance.randrange(8)]),
                chance.randbytes(size),
                data[other : other + size],
                chance.choice(
                    [b"", b"\0" * size, b"\xff" * size, b"\x80\x7f\xff\xff\xff", b"\x81" + b"\xff" * 8]
                ),
            ]
        )
    return bytes(data)


def read_mutants(dump, rounds):
    """Without a checksum, so that the damage reaches past the walk. Returns how many were refused."""
    chance, refused = random.Random(len(dump)), 0
    for _ in range(rounds):
        mutant = mutated(dump[:-8], chance) + bytes(8)
        failures = []
        for read in READERS:
            try:
                read(mutant)
            except (Damaged, Unsupported):
                failures.append(read)
        assert not failures or verified in failures, "verify passed a file that another command refuses"
        refused += bool(failures)
    return refused


def test_mutated_fixture(release):
    assert read_mutants(release.fixture.read_bytes(), 250) > 125


def test_mutated_sample(sample):
    dump = sample.read_bytes()
    padding = text_key(b"so that even an empty sample has bytes to mutate")
    dump = b"REDIS0009" + padding + dump[9:] + bytes(8 * (int(dump[5:9]) < 5))
    assert read_mutants(dump, 200 if len(dump) < 2000 else 10) > 0


def test_every_cut_is_truncation(release):
    dump = release.fixture.read_bytes()
    for size in range(len(dump)):
        with pytest.raises(Damaged) as caught:
            verified(dump[:size])
        assert caught.type is Truncated, (size, caught.value)


def test_every_flipped_bit_is_noticed(release):
    dump = release.fixture.read_bytes()
    chance = random.Random(2)
    for bit in [*range(8 * 9), *chance.sample(range(8 * 9, 8 * len(dump)), 300)]:
        flipped = bytearray(dump)
        flipped[bit // 8] ^= 1 << bit % 8
        with pytest.raises((Damaged, Unsupported)):
            summary(bytes(flipped))


class Dribble(io.RawIOBase):
    def __init__(self, data, chance):
        self.data, self.chance = io.BytesIO(data), chance

    def readinto(self, buffer):
        return self.data.readinto(buffer[: self.chance.choice([1, 2, 7, 300])])


def test_where_the_input_is_split_makes_no_difference(release):
    dump = release.fixture.read_bytes()
    dialect, version = parse_header(dump)
    for seed in range(10):
        collector = Collector()
        cursor = Cursor.over_stream(Dribble(dump[9:], random.Random(seed)), window_bytes=256 + seed)
        assert not Walker(cursor, dialect, Facts(dialect, version), collector).advance(len(dump))
        keys = [record for record in collector.batch if isinstance(record, rdbkit.Record)]
        assert [(record.db, record.key, record.value) for record in keys] == decoded(dump)
