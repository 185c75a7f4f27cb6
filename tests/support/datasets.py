"""Random datasets, as records, with sizes on both sides of every limit between encodings."""

import io

import rdbkit
from rdbkit import Array, Consumer, Entry, Function, Group, Hash, Pending, Record, SortedSet, Stream, StreamId
from tests.support.handmade import YEAR_2100


def text(chance, *, long=False):
    kind = chance.randrange(6)
    if long and kind == 0:
        return chance.choice([b"ab", chance.randbytes(2)]) * chance.choice([33, 200, 4200, 8189])
    if kind == 1:
        return b"%d" % (
            chance.getrandbits(chance.choice([3, 7, 13, 16, 24, 32, 63, 64])) * chance.choice([1, -1])
        )
    return (
        chance.choice([b"", b"item:", b"\xff", "é".encode()])
        + chance.randbytes(chance.randrange(6)).hex().encode()
    )


def texts(chance):
    long = chance.random() < 0.3
    count = chance.choice([1, 2, 3, 10, 10] if long else [1, 2, 3, 10, 10, 140, 600])
    if chance.random() < 0.2:
        return [b"%d" % chance.randrange(-(10**6), 10**6) for _ in range(count)]
    return [text(chance, long=long) for _ in range(count)]


def deadline(chance):
    return YEAR_2100 + chance.getrandbits(30)


def score(chance):
    return chance.choice(
        [0.0, 1.0, float("inf"), float("-inf"), chance.random(), float(chance.getrandbits(70))]
    )


def stream(chance):
    id, entries = StreamId(1, 1), []
    for value in texts(chance):
        id = chance.choice([StreamId(id.ms, id.seq + 5), StreamId(id.ms + chance.getrandbits(40) + 1, 0)])
        entries.append(Entry(id, [(chance.choice([b"f", b"f", b"7"]), value)] * chance.choice([1, 1, 2])))
    groups = []
    for name in (b"g1", b"g2")[: chance.randrange(3)]:
        ids = sorted({entry.id for entry in entries[:4]})
        consumers = [Consumer(b"ann", 5, 5, ids[::2]), Consumer(b"bob", 6, -1, ids[1::2])]
        pending = [Pending(id, chance.getrandbits(40), chance.randrange(1, 9)) for id in ids]
        groups.append(Group(name, ids[-1], None, pending, consumers))
    return Stream(entries, StreamId(id.ms, id.seq + 9), StreamId(0, 0), len(entries), groups)


def value(chance, kind, *, field_ttls=True):
    match kind:
        case "string":
            return text(chance, long=True)
        case "list":
            return texts(chance)
        case "set":
            return set(texts(chance))
        case "zset":
            return SortedSet({member: score(chance) for member in texts(chance)})
        case "hash":
            fields = {name: text(chance) for name in texts(chance)}
            expiring = list(fields)[::2] if field_ttls and chance.random() < 0.4 else []
            return Hash(fields, {name: deadline(chance) for name in expiring})
        case "array":
            return Array({chance.randrange(2000): item for item in texts(chance)}, chance.randrange(3))
    return stream(chance)


def library(body):
    return Function(b"#!lua name=lib\nredis.register_function('f', function() return %d end)" % body)


def dataset(chance, keys=12, *, arrays=True, field_ttls=True):
    kinds = ["string", "list", "set", "zset", "hash", "stream", *["array"] * arrays]
    return [
        Record(
            b"%d:" % number + text(chance),
            value(chance, kinds[number % len(kinds)], field_ttls=field_ttls),
            db=chance.choice([0, 0, 3]),
            expires_at_ms=chance.choice([None, deadline(chance)]),
        )
        for number in range(keys)
    ]


def written(records, target="redis-8.8", **options):
    output = io.BytesIO()
    rdbkit.write_rdb(output, records, target=target, **options)
    return output.getvalue()
