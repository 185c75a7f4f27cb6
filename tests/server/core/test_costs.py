"""Commands that must not do work in proportion to the value that they look into."""

import tracemalloc

import pytest

from tests.support.core import Core
from tests.support.wire import NULL

MANY = 20_000


@pytest.mark.parametrize("command", ["SINTERCARD", "ZINTERCARD"])
def test_counting_an_intersection_stops_at_the_limit(command):
    core = Core()
    core("SADD", "a", *range(MANY))
    core("SADD", "b", *range(10, MANY + 10))
    tracemalloc.start()
    try:
        assert core(command, 2, "a", "b", "LIMIT", 3) == 3
        # Any list of the members would take eight times that.
        assert tracemalloc.get_traced_memory()[1] < MANY
    finally:
        tracemalloc.stop()
    assert core(command, 2, "a", "b", "LIMIT", MANY) == core(command, 2, "a", "b") == MANY - 10


@pytest.mark.parametrize("start", [0, 1, 63, MANY // 2, MANY - 100, MANY - 1])
def test_a_range_of_a_long_list_leaves_it_as_it_was(start):
    core, items = Core(), [b"%d" % number for number in range(MANY)]
    core("RPUSH", "l", *items)
    assert core("LRANGE", "l", start, start + 99) == items[start : start + 100]
    assert core("LRANGE", "l", 0, -1) == items


@pytest.mark.parametrize(
    ("command", "reply"),
    [
        ("HGET h 999", NULL),
        ("HMGET h 999 kept 999", [NULL, b"5", NULL]),
        ("HEXISTS h 999", 0),
        ("HSTRLEN h 999", 0),
        ("HDEL h 999", 0),
        ("HSET h 999 v", 1),
        ("HSETNX h 999 v", 1),
        ("HINCRBY h 999 1", 1),
        ("HINCRBYFLOAT h 999 1.5", b"1.5"),
        ("HTTL h FIELDS 1 999", [-2]),
        ("HPERSIST h FIELDS 1 999", [-2]),
        ("HEXPIRE h 100 FIELDS 1 999", [-2]),
        ("SORT l GET *->999 ALPHA", [NULL]),
    ],
)
def test_a_command_on_one_field_leaves_the_other_expired_ones_for_later(command, reply):
    core, replayed = Core(), Core()
    core("RPUSH", "l", "h")
    core("HSET", "h", "kept", 5, *(word for number in range(1000) for word in (number, 5)))
    core("HPEXPIRE", "h", 1, "FIELDS", 1000, *range(1000))
    core.wait(2)
    assert core(*command.split()) == reply
    assert core.engine.counters["expired_subkeys"] < 50
    assert core("HLEN", "h") == 1 + core("HEXISTS", "h", 999)
    replayed.engine.shared.expires = False
    for _, argv in core.log:
        replayed(*argv)
    assert replayed.session.db.keys[b"h"].to_value() == core.session.db.keys[b"h"].to_value()


@pytest.mark.parametrize("start", ["", "+", "-"])
def test_a_cursor_of_thousands_of_digits_is_refused(start):
    assert Core()("SCAN", start + "0" * 5000).value == b"ERR invalid cursor"
