"""Checks the packed layouts of values against plain Python models, and their limits against Redis."""

import math
import random
import tracemalloc
from bisect import bisect_left, insort

import pytest

from benchmarks import workloads
from server.core.types._stream_node import Node
from server.core.types.hash import Hash
from server.core.types.list import List
from server.core.types.set import Set
from server.core.types.sorted_set import SortedSet
from server.core.types.stream_ids import LAST_ID
from server.dataset import Dataset
from tests.server.dataset.test_dataset import rdb_of
from tests.support.core import Core
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import Wire

PHASES = (0.9, 0.1, 0.7, 0.0)  # Each is the share of steps that add.
SIZES = (0, 1, 7, 63, 64, 65, 127, 128, 254, 255, 256, 1024, 1025, 2046, 2047, 9000, 17_000)


def test_a_key_takes_values_of_every_size_in_turn():
    chance, core, model = random.Random(20), Core(), {}
    db, names = core.session.db, [bytes(size) for size in SIZES]
    for _ in range(3000):
        key, text = chance.choice(names), chance.randbytes(chance.choice(SIZES))
        if chance.random() < 0.2:
            assert db.remove(key) == model.pop(key, None)
        else:
            model[key] = chance.choice([text, text, bytearray(text), List.from_value([text])])
            db.put(key, model[key])
        assert [(db.peek(name), type(db.peek(name))) for name in model] == [
            (value, type(value)) for value in model.values()
        ]
    core("DEL", *names)
    assert (len(db.keys), core.engine.shared.weight) == (0, Core().engine.shared.weight)


@pytest.mark.parametrize(("names", "longest"), [(40, 64), (40, 3000), (2000, 20)])
def test_a_hash_behaves_as_a_dict(names, longest):
    chance, fields, model, deadlines = random.Random(21), Hash(), {}, {}
    for adding in PHASES:
        for _ in range(2500):
            name = b"f" * (number := chance.randrange(names) % 9) + b"%d" % chance.randrange(names // 9)
            if chance.random() < adding:
                text = chance.randbytes(chance.randint(0, longest))
                assert fields.set(name, text) == (name not in model)
                model[name], deadlines[name] = text, chance.getrandbits(40) if number % 2 else None
                fields.set_deadline(name, deadlines[name])
            else:
                assert (fields.get(name), fields.deadline(name)) == (
                    model.get(name),
                    deadlines.pop(name, None),
                )
                assert fields.remove(name) == (model.pop(name, None) is not None)
        assert dict(fields.items()) == model
        assert fields.all_deadlines() == {name: at for name, at in deadlines.items() if at}
        assert fields.soonest_deadline == min(filter(None, deadlines.values()), default=None)
        assert fields.is_compact == ((names, longest) == (40, 64))
        assert [*map(fields.key_at, range(len(fields)))] == list(model if fields.is_compact else fields)


def test_a_small_set_of_integers_stays_sorted_until_text_joins_it():
    chance, members, model = random.Random(22), Set(), set()
    pool = [sign * chance.getrandbits(bits) for sign in (1, -1) for bits in range(64) for _ in range(3)]
    for adding in PHASES[:3]:
        for number in chance.choices([*pool, 2**63 - 1, -(2**63)], k=1500):
            if chance.random() < adding:
                assert members.add(b"%d" % number) == (number not in model)
                model.add(number)
            else:
                assert members.remove(b"%d" % number) == (number in model)
                model.discard(number)
        assert (members.encoding(), members.keys()) == (b"intset", [b"%d" % each for each in sorted(model)])
    assert Set.from_value([b"2", b"-3", b"-0", b"1"]).keys() == [b"-3", b"2", b"-0", b"1"]


@pytest.mark.parametrize("names", [100, 3000])
@pytest.mark.parametrize("scores", [[0.0], [-math.inf, -0.0, 0.0, 1.5, math.inf], range(5000)])
def test_a_sorted_set_behaves_as_a_sorted_list(scores, names):
    chance, zset, model, held = random.Random(23), SortedSet(), [], {}
    pool = list({chance.randbytes(chance.randrange(4)): None for _ in range(names)})
    for adding in PHASES:
        for _ in range(4000):
            score, member = entry = float(chance.choice(scores)), chance.choice(pool)
            rank = bisect_left(model, entry)
            assert zset.count_lower(*entry) == rank
            assert zset.between(rank, rank + 3) == model[rank : rank + 3]
            if chance.random() < adding:
                assert zset.set(member, score) == (member not in held)
                if member in held:
                    del model[bisect_left(model, (held[member], member))]
                insort(model, entry)
                held[member] = score
            elif model:
                _, member = model.pop(chance.choice([0, -1, chance.randrange(len(model))]))
                assert (zset[member], zset.remove(member), zset.remove(member)) == (held.pop(member), 1, 0)
        assert (zset.between(0, len(model) + 1), dict(zset.items())) == (model, held)
        assert zset.is_compact == (names == 100)
    assert not model


@pytest.mark.parametrize("member", [b"new", b"m3"])
@pytest.mark.parametrize("size", [5, 128, 256, 257])
def test_a_sorted_set_is_unchanged_by_an_allocation_that_fails(size, member):
    allocator = pytest.importorskip("_testcapi")
    before = {b"m%d" % number: float(number) for number in range(size)}
    for failing in range(200):
        zset, expected = SortedSet.of(before), before | {member: 1e9}
        allocator.set_nomemory(failing, failing + 1)
        try:
            zset.set(member, 1e9)
        except MemoryError:
            expected = before
        finally:
            allocator.remove_mem_hooks()
        assert zset.to_value().scores == dict(zset.items()) == expected


@pytest.mark.parametrize("sizes", [range(4), range(200, 300), SIZES])
def test_a_list_behaves_as_a_list(sizes):
    chance, items, model = random.Random(24), List(), []
    pool = [chance.randbytes(chance.choice(sizes)) for _ in range(12)]
    for adding in PHASES:
        for _ in range(700):
            item, left, count = chance.choice(pool), chance.random() < 0.5, chance.randrange(12)
            at, choice, step = chance.randint(0, len(model)), chance.random(), 1 if left else -1
            matches = [position for position, each in enumerate(model) if each == item][::step]
            assert items.find(item, left=left, skip=1, most=count) == matches[1:][: count or None]
            if (grows := chance.random() < adding) and choice < 0.6:
                items.push(more := chance.choices(pool, k=count), left=left)
                model = more[::-1] + model if left else model + more
            elif grows:
                items.insert(at, item)
                model.insert(at, item)
            elif choice < 0.2 and at < len(model):
                items.replace(at - len(model), item)
                model[at] = item
            elif choice < 0.5:
                gone = matches[: count or None]
                assert items.remove(item, count, left=left) == len(gone)
                for position in sorted(gone, reverse=True):
                    del model[position]
            else:
                assert items.pop(count, left=left) == model[::step][:count]
                model = model[::step][count:][::step]
            assert items.between(range(at, at + 5)) == model[at : at + 5]
        assert (items.to_value(), items.text_bytes) == (model, sum(map(len, model)))
    with pytest.raises(IndexError):
        items[len(model)]


def test_a_stream_node_keeps_its_entries():
    chance = random.Random(25)
    for _ in range(150):
        names, model = [chance.randbytes(chance.choice(SIZES[:8])) for _ in range(3)], []
        node = None
        for id in sorted({0, LAST_ID, *(chance.getrandbits(chance.randint(1, 128)) for _ in range(20))}):
            chosen = names[: chance.choice([0, 1, 2, 2, 2, 3])]
            fields = tuple(x for name in chosen for x in (name, chance.randbytes(chance.choice(SIZES))))
            node = Node(id, fields) if node is None else node.copy()
            node.append(id, fields)
            model.append((id, fields))
            start = chance.randrange(3 * len(model))
            node.remove(start, start + 2)
            del model[start : start + 2]
        assert [(node.id_at(at), node.fields_at(at)) for at in range(len(node))] == model
        assert [node.count_before(id) for id, _ in model] == list(range(len(model)))
        assert (node.count_before(-1), node.count_before(LAST_ID + 1)) == (0, len(model))


def test_the_compact_encodings_end_where_those_of_redis_do():
    steps = [("HSET", "h", number, number) for number in range(514)]
    steps += [("SADD", "i", number * (-1) ** number) for number in range(514)]
    steps += [
        each for n in range(130) for each in (("SADD", "s", f"m{n}"), ("ZADD", "z", n % 7 * -1.0, f"m{n}"))
    ]
    for size in (64, 65):
        text = "x" * size
        steps += [("HSET", "name", text, 1), ("HSET", "value", 1, text)]
        steps += [("SADD", "member", 1, text), ("ZADD", "scored", 1, text)]
    readers = {"HSET": ("HGETALL",), "SADD": ("SMEMBERS",), "ZADD": ("ZRANGE", 0, -1, "WITHSCORES")}
    core = Core()
    with running(REDIS_7_4, hash_max_listpack_entries=512) as redis, Wire(redis.socket) as real:
        for name, key, *rest in steps:
            assert core(name, key, *rest) == real(name, key, *rest)
            encoding = core("OBJECT", "ENCODING", key)
            assert encoding == real("OBJECT", "ENCODING", key), rest
            if encoding != b"hashtable" and len(core.session.db.peek(key.encode())) % 64 < 2:
                read = (readers[name][0], key, *readers[name][1:])
                assert core(*read) == real(*read)


@pytest.mark.parametrize(("workload", "count"), [("small", 20_000), ("mixed", 4000), ("big", 5000)])
def test_the_weight_is_near_the_memory_taken(workload, count):
    core, commands = Core(), getattr(workloads, workload)(count, random.Random(26))
    core.engine.journal = None
    tracemalloc.start()
    try:
        for argv in commands:
            core.engine.execute(core.session, [word.encode() for word in argv])
        taken = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 0.85 < core.engine.shared.weight / taken < 1.15


def test_values_that_are_loaded_in_parts_come_back_whole():
    dataset, loaded = Dataset(), Dataset()
    rest = ["XGROUP CREATE big:stream group 5", "XDEL big:stream 1700000000007-0", "ZADD big:zset -0 zero"]
    rest += [f"HPEXPIREAT big:hash {9000 + n} FIELDS 1 field:{n}" for n in (0, 11_999)]
    for argv in (*workloads.big(12_000, random.Random(27)), *map(str.split, rest)):
        name = "xgroup|create" if argv[0] == "XGROUP" else argv[0].lower()
        assert dataset.apply(0, name, [word.encode() for word in argv], None) == (True, None)
    loaded.load(rdb_of(dataset))
    assert [loaded.database(0).has_same(key, dataset.database(0)) for key in loaded.database(0)] == [True] * 5
    assert loaded.database(0).soonest_field_deadline(b"big:hash") == 9000
