from random import Random

from rdbkit.protocol._slots import slot_of
from server.core.engine import Engine


def test_the_index_of_slots_follows_every_change():
    db, chance, held = Engine().databases[0], Random(1), set()
    for step in range(30_000):
        key = b"{%d}%d" % (chance.randrange(8), chance.randrange(1500))
        if chance.random() < (0.8 if step < 15_000 else 0.1):
            db.put(key, b"v" * chance.randrange(2000), chance.choice([None, 10**15 + step]))
            held.add(key)
        else:
            db.remove(key)
            held.discard(key)
        if step % 3000 == 2999:
            for slot in {slot_of(b"%d" % tag) for tag in range(8)}:
                expected = sorted(key for key in held if slot_of(key) == slot)
                assert (sorted(db.by_slot().keys_in(slot)), db.by_slot().count_in(slot)) == (
                    expected,
                    len(expected),
                )
    db.detach()
    assert db.by_slot().count_in(slot) == 0
