import random
import sys

from server.core.algorithms._table import Table
from tests.support.core import START_MS, Core


def test_it_behaves_as_a_dict_while_growing_and_shrinking():
    chance, table, model = random.Random(12), Table(), {}
    for adding in (0.9, 0.02, 0.7, 0.0):
        for _ in range(60_000):
            key = b"%d" % chance.randrange(20_000)
            if chance.random() < adding:
                table[key] = model[key] = chance.random()
            else:
                assert table.pop(key, None) == model.pop(key, None)
        assert dict(table.items()) == model
        assert all(table[key] == value for key, value in model.items())


def test_it_keeps_no_references():
    value = object()
    before = sys.getrefcount(value)
    table = Table((b"%d" % (number % 7000), value) for number in range(10_000))
    table.discard_some(3000)
    assert sys.getrefcount(value) == before + 4000
    del table
    assert sys.getrefcount(value) == before


def test_a_scan_misses_nothing_that_stays():
    chance = random.Random(13)
    for adding in (0, 3, 30):
        staying = {b"stays %d" % number for number in range(2000)}
        passing = [b"goes %d" % number for number in range(9000)]
        table = Table((key, 0) for key in chance.sample([*sorted(staying), *passing], 11_000))
        cursor, seen = None, set()
        while cursor != 0:
            cursor, keys = table.scan(cursor or 0, 10)
            seen.update(keys)
            for _ in range(min(20, len(passing))):
                del table[passing.pop()]
            for _ in range(adding):
                table[chance.randbytes(8)] = 0
        assert seen >= staying


def test_the_soonest_deadline_is_always_known():
    chance, core, deadlines = random.Random(14), Core(), {}
    db = core.session.db
    for _ in range(30_000):
        key, deadline = (
            b"%d" % chance.randrange(300),
            chance.choice([None, START_MS + chance.getrandbits(40)]),
        )
        if chance.random() < 0.3:
            db.remove(key)
            deadline = None
        else:
            db.put(key, b"v", deadline)
        deadlines[key] = deadline
        timed = [(key, deadline) for key, deadline in deadlines.items() if deadline]
        assert (db.keys.timed, db.keys.soonest()) == (
            len(timed),
            min(timed, key=lambda pair: pair[1], default=None),
        )
