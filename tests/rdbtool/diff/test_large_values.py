"""Skipping the equal elements of a large value must not change what `diff` reports."""

import copy
import io
import random

import pytest

from rdbkit import (
    Array,
    Consumer,
    Entry,
    ExpiringSet,
    Group,
    Hash,
    Pending,
    Record,
    SortedSet,
    Stream,
    StreamId,
    open_rdb,
)
from rdbtool.diff import changes, lists
from rdbtool.diff._sieve import Sieve
from rdbtool.diff.facets import Rules
from tests.support.datasets import written

LATER = 4_000_000_000_000
RULES = [
    Rules(max_changes=1000),
    Rules(max_changes=2, bookkeeping=True),
    Rules(tolerance_ms=None),
    Rules(tolerance_ms=None, expired_by_ms=LATER + 1),
    Rules(tolerance_ms=1, expired_by_ms=LATER),
]


def stored(value):
    target = "redis-8.12" if isinstance(value, ExpiringSet) else "redis-8.8"
    with open_rdb(io.BytesIO(written([Record(b"k", value)], target))) as dump:
        (record,) = dump.keys()
    return record


def value_of(kind, rows):
    """Each row has three small numbers, of which each type uses some."""
    names = {number: b"%d" % number if number % 2 else b"name:%d" % number for number in rows}
    texts = {names[number]: b"%d" % row[0] for number, row in rows.items()}
    deadlines = {names[number]: LATER + row[1] for number, row in rows.items() if row[1]}
    match kind:
        case "set":
            return set(texts)
        case "expiring set":
            return ExpiringSet(texts, deadlines)
        case "zset":
            return SortedSet({name: int(text) / 2 for name, text in texts.items()})
        case "hash":
            return Hash(texts, deadlines)
        case "array":
            return Array({number: texts[names[number]] for number in sorted(rows)}, len(rows))
    ids = {StreamId(number + 1, 0): rows[number] for number in sorted(rows)}
    held = [[id for id, row in ids.items() if row[2] == holder] for holder in range(3)]
    pending = [Pending(id, row[1], 1) for id, row in ids.items() if row[2] < 3]
    consumers = [Consumer(b"ann", 1, 1, held[0]), Consumer(b"bob", 1, 1, held[1])]
    group = Group(b"g", max(ids), None, pending, consumers, held[2])
    return Stream([Entry(id, [(b"n", b"%d" % row[0])]) for id, row in ids.items()], max(ids), groups=[group])


@pytest.mark.parametrize("kind", ["set", "expiring set", "zset", "hash", "array", "stream"])
def test_sifting_finds_what_decoding_all_finds(kind, monkeypatch):
    for seed in range(25):
        chance = random.Random(seed)
        before = {number: chance.choices(range(4), k=3) for number in range(chance.choice([70, 700]))}
        after = dict(chance.sample(sorted(copy.deepcopy(before).items()), len(before) - seed % 3))
        for number in chance.sample(range(len(before) + 5), chance.choice([1, 3, 60])):
            after.setdefault(number, [0, 0, 0])[chance.randrange(3)] = chance.randrange(4)
        a, b = stored(value_of(kind, before)), stored(value_of(kind, after))
        for rules in RULES:
            sifted = changes.key_changes(a, b, rules)
            with monkeypatch.context() as patch:
                patch.setattr(changes, "_SIFTED_TYPES", ())
                whole = changes.key_changes(a, b, rules)
            assert (sifted.count, sifted.shown, sifted.kinds) == (whole.count, whole.shown, whole.kinds), seed


def test_only_a_few_elements_are_decoded():
    fields = {b"field:%d" % number: b"old" for number in range(50_000)}
    a = stored(Hash(fields))._packed
    b = stored(Hash(dict(reversed(fields.items())) | {b"field:7": b"new"}))._packed
    (part,) = Sieve(a, b, len(fields), with_deadlines=True).parts_of(b)
    assert part[b"field:7"] == b"new"
    assert len(part) < 30


@pytest.mark.parametrize("length", [3000, 600_000])
def test_edits_of_a_long_list(length, monkeypatch):
    monkeypatch.setattr(lists, "_READ_AT_ONCE", length // 7)
    items, middle, last = [b"%d" % number for number in range(length)], length // 2, length - 1
    a = stored(items)
    for edited, expected in [
        ([*items[:middle], b"x", *items[middle + 1 :]], [(middle, items[middle], b"x")]),
        ([*items[:middle], *items[middle + 1 :]], [(middle, items[middle], None)]),
        ([b"x", *items], [(0, None, b"x")]),
        ([b"x", *items[1:-1], b"y"], [(0, b"0", b"x"), (last, items[last], b"y")]),
        ([*items[2:], b"x"], [(0, b"0", None), (1, b"1", None), (last - 1, None, b"x")]),
        ([b"x", *items[:-1]], [(0, None, b"x"), (last, items[last], None)]),
    ][:: 1 if length < 10_000 else 4]:
        found = changes.key_changes(a, stored(edited), Rules())
        assert [(each.name[1], each.a, each.b) for each in found.shown] == expected
        assert found.count == len(expected)
    assert changes.key_changes(a, stored(items[::-1]), Rules()).count == length
