import random
import tracemalloc

import pytest

from tests.server.families.sort import sort
from tests.server.families.strings import strings
from tests.support.core import Core
from tests.support.differential import check_family
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import NULL, Wire, is_error


@pytest.mark.parametrize("protocol", [2, 3])
def test_same_as_redis(protocol):
    check_family(sort, sort, sort, sort, strings, protocol=protocol)


def test_ties_under_a_limit_fall_as_in_redis():
    core, chance = Core(), random.Random(0)
    with running(REDIS_7_4) as server, Wire(server.socket) as real:
        for length in [*range(1, 60), 300, 2000]:
            weights = [word for at in range(length) for word in (f"w{at}", chance.randrange(length // 4 + 1))]
            limit = ("LIMIT", chance.randrange(length), chance.randrange(length))
            for argv in (
                ("RPUSH", length, *range(length)),
                ("MSET", *weights),
                ("SORT", length, "BY", "w*", "ALPHA", *limit),
                ("SORT", length, "BY", "w*", "ALPHA", "DESC", *limit),
            ):
                assert core(*argv) == real(*argv)


@pytest.mark.parametrize(
    ("command", "logged"),
    [
        ("SORT s", []),
        ("SORT missing STORE d", []),
        ("SORT missing STORE s", ["DEL s"]),
        ("SORT s BY w* STORE d", ["DEL d", "RPUSH d 1 2"]),
        ("SORT s BY nosort STORE d", ["DEL d", "RPUSH d 1 2"]),
        ("SORT s BY w* ALPHA STORE d", ["DEL d", "RPUSH d 1 2"]),
    ],
)
def test_logging(command, logged):
    core = Core()
    core("SADD", "s", 2, 1)
    assert not is_error(core(*command.split()))
    assert core.log[1:] == [(0, line.encode().split()) for line in logged]


@pytest.mark.parametrize("options", ["BY w* ALPHA", "BY w* ALPHA LIMIT 5 1500", "BY w*", "BY nosort DESC"])
def test_a_large_set_is_stored_in_the_same_order_on_replay(options):
    core = Core()
    core("SADD", "s", *(f"m{number}" for number in range(3000)))
    core("SORT", "s", *options.split(), "STORE", "d")
    with running(REDIS_7_4) as server, Wire(server.socket) as real:
        for _, effect in core.log:
            real(*effect)
        assert real("LRANGE", "d", 0, -1) == core("LRANGE", "d", 0, -1)


def test_what_has_expired_is_missing():
    core = Core()
    core("RPUSH", "l", "a")
    core("SET", "sa", 1, "PX", 5)
    core("HSET", "ha", "f", 1, "g", 2)
    core("HPEXPIRE", "ha", 5, "FIELDS", 1, "f")
    core.wait(10)
    assert core("SORT", "l", "ALPHA", "GET", "s*", "GET", "h*->f", "GET", "h*->g") == [NULL, NULL, b"2"]
    assert [effect for _, effect in core.log[-2:]] == [[b"DEL", b"sa"], [b"HDEL", b"ha", b"f"]]


@pytest.mark.parametrize("number", ["1e400", "1e-400", "1e-310"])
def test_a_score_out_of_range_is_refused(number):
    core = Core()
    core("RPUSH", "l", number)
    assert core("SORT", "l").value == b"ERR One or more scores can't be converted into double"


def test_a_weight_is_not_copied_for_each_element():
    core = Core()
    core("SETRANGE", "wa", 0, b"1\0".rjust(100_000, b"0"))
    core("RPUSH", "l", *["a"] * 1000)
    tracemalloc.start()
    try:
        assert core("SORT", "l", "BY", "w*", "LIMIT", 0, 1) == [b"a"]
        assert core("SORT", "l", "BY", "w*", "ALPHA", "LIMIT", 0, 1) == [b"a"]
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
