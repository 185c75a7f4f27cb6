"""Between ziplists and listpacks, on values that real servers packed."""

import pytest

from tests.support.oracle import held_by
from tests.support.reading import converted, verified
from tests.support.servers import REDIS_6_2, REDIS_7_4, running

NUMBERS = [
    sign * (2**bits + step) for bits in (0, 4, 7, 12, 15, 23, 31, 62) for step in (-1, 0) for sign in (1, -1)
]
SHORT = [*NUMBERS, 12, 13, -(2**63), 2**63, "", "007", "-0", "x" * 63, "y" * 64]
LONG = ["z" * size for size in (250, 251, 252, 253, 254, 4095, 4096)]
SCORES = ["-inf", "inf", 0, 0.1, -1e300, 2**53, 5e-324]


def fill(server):
    server("HSET", "hash", *(word for item in SHORT for word in (item, item)))
    server("SADD", "set", *SHORT)
    server("ZADD", "zset", *(word for at, item in enumerate(SHORT) for word in (SCORES[at % 7], item)))
    server("RPUSH", "list", *(SHORT + LONG) * 20)
    server("RPUSH", "list with a disputed size", "a", "b" * 16378, "c")
    server("HSET", "hash past the usual count", *range(1200))
    server("ZADD", "zset with a long member", 1, "m" * 65)


@pytest.mark.parametrize(("source", "target"), [(REDIS_7_4, REDIS_6_2), (REDIS_6_2, REDIS_7_4)], ids=str)
def test_the_other_server_holds_the_same(source, target):
    with running(source, hash_max_ziplist_entries=1000, zset_max_ziplist_value=100) as server:
        fill(server)
        expected, dump = held_by(server), converted(server.save(), target.target)
    assert verified(dump) == 7
    with running(target, dump) as server:
        assert held_by(server) == expected
        # This walks the listpack backwards.
        assert server("LRANGE", "list", -2, -1) == [item.encode() for item in LONG[-2:]]
        assert server("OBJECT", "ENCODING", "hash") in (b"ziplist", b"listpack")
