"""`diff` reports any single change to a random dataset, and nothing for a re-encoding of it."""

import random
import tempfile
from contextlib import ExitStack

import pytest

from rdbkit import Array, Consumer, Entry, Group, Hash, Idempotency, Record, SortedSet, Stream, StreamId
from rdbkit.io.inputs import Input
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.read.reader import Reader
from rdbtool.diff.compare import Comparison
from rdbtool.diff.facets import Rules
from tests.support.datasets import dataset, deadline, library, value, written
from tests.support.servers import running

NEW = b"never generated"


def differences(a, b):
    with ExitStack() as stack:
        readers = []
        for dump in (a, b):
            file = stack.enter_context(tempfile.TemporaryFile())
            file.write(dump)
            file.seek(0)
            readers.append(Reader(Input(file, "dump")))
        return [
            (each.change, each.db, each.name, each.changes and sorted(each.changes.kinds))
            for each in Comparison(*readers, KeyFilter(), Rules()).differences()
        ]


def value_changes(value, chance):
    """Pairs of the kinds of change that must be reported, and a function that makes it in place."""

    def any_of(things):
        return chance.choice(sorted(things))

    def put(container, place, item):
        return lambda: container.__setitem__(place, item)

    def assign(owner, name, item):
        return lambda: setattr(owner, name, item)

    match value:
        case list():
            at = chance.randrange(len(value))
            yield "position", put(value, at, NEW)
            yield "position", lambda: value.insert(at, value[at])
            if len(value) > 1:
                yield "position", lambda: value.pop(at)
            if value[0] != value[-1]:
                yield "position", value.reverse
        case set():
            yield "member", lambda: value.add(NEW)
            if len(value) > 1:
                yield "member", lambda: value.remove(any_of(value))
        case SortedSet():
            yield "member", put(value.scores, any_of(value.scores), -5e-324)
            yield "member", put(value.scores, NEW, 0.0)
        case Hash():
            yield "field", put(value.fields, any_of(value.fields), NEW)
            yield "field", put(value.fields, NEW, b"")
            yield "field_ttl", put(value.expires_at_ms, any_of(value.fields), deadline(chance))
            if value.expires_at_ms:
                yield "field_ttl", value.expires_at_ms.popitem
        case Array():
            yield "index", put(value.items, any_of(value.items), NEW)
            yield "index", lambda: value.items.update({5000: value.items.pop(any_of(value.items))})
            yield "next_index", assign(value, "next_index", 9)
        case Stream():
            at = chance.randrange(len(value.entries))
            yield "entry", lambda: value.entries.pop(at)
            yield "entry", lambda: value.entries[at].fields.append(value.entries[at].fields[0])
            yield "entry", put(value.entries, 0, Entry(StreamId(0, 1), value.entries[0].fields))
            yield "last_id", assign(value, "last_id", StreamId(2**63, 0))
            yield "group", lambda: value.groups.append(Group(NEW, StreamId(0, 0)))
            yield "idempotency", assign(value, "idempotency", Idempotency(max_size=7))
            yield (
                "idempotent_id",
                assign(value, "idempotency", Idempotency(producers={b"p": [(b"i", value.last_id)]})),
            )
            for group in value.groups[:1]:
                ann, bob = group.consumers
                yield "group", assign(group, "last_id", StreamId(0, 7))
                yield "consumer", lambda group=group: group.consumers.append(Consumer(NEW))
                yield "pending", put(group.pending, 0, group.pending[0]._replace(delivery_count=99))
                yield "pending", put(group.pending, 0, group.pending[0]._replace(delivered_at_ms=-5))
                yield "pending", lambda ann=ann, bob=bob: bob.pending.insert(0, ann.pending.pop(0))
                yield "pending", lambda group=group, ann=ann: setattr(group, "nacked", [ann.pending.pop(0)])


def change_one_thing(records, chance):
    """Returns the differences to expect."""
    record = chance.choice(records[1:])
    place = (record.db, record.key)
    match chance.randrange(16):
        case 0:
            records.remove(record)
            return [("removed", *place, None)]
        case 1:
            records.append(Record(record.key, b"", db=9))
            return [("added", 9, record.key, None)]
        case 2:
            record.expires_at_ms = (
                chance.choice([None, record.expires_at_ms + 1]) if record.expires_at_ms else 1
            )
            return [("changed", *place, ["ttl"])]
        case 3:
            record.value = value(chance, "list" if record.type == "set" else "set")
            return [("changed", *place, ["type"])]
        case 4:
            records[0] = library(2)
            return [("changed", None, b"lib", ["line"])]
    if record.type == "string":
        kind = "value" if len(record.value) < 100 else "from_byte"
        record.value = record.value[:-1] + bytes([sum(record.value[-1:]) ^ 1])
    else:
        kind, make_change = chance.choice(list(value_changes(record.value, chance)))
        make_change()
    return [("changed", *place, [kind])]


@pytest.mark.parametrize("seeds", [range(start, start + 150) for start in range(0, 600, 150)], ids=str)
def test_any_single_change_is_reported(seeds):
    for seed in seeds:
        chance = random.Random(seed)
        records = [library(1), *dataset(chance, 7)]
        before = written(records)
        expected = change_one_thing(records, chance)
        chance.shuffle(records)
        assert differences(before, written(records)) == expected, seed


def test_a_servers_re_encoding_is_no_difference(release):
    records = dataset(random.Random(10), 150, arrays=release.has_arrays, field_ttls=release.has_field_ttls)
    ours = written(records)
    small = "ziplist" if release.version < (7, 0) else "listpack"
    never_compact = {f"{kind}_max_{small}_entries": 0 for kind in ("hash", "zset")} | {
        "set_max_intset_entries": 0
    }
    for settings in ({}, {"rdbcompression": "no", "maxmemory_policy": "allkeys-lfu", **never_compact}):
        with running(release, written(records, release.target), **settings) as server:
            assert differences(ours, server.save()) == []
