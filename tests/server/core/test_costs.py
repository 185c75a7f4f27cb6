"""Commands that must not do work in proportion to the value that they look into."""

import tracemalloc

import pytest

from tests.support.core import Core

MANY = 20_000


@pytest.mark.parametrize("command", ["SINTERCARD", "ZINTERCARD"])
def test_counting_an_intersection_stops_at_the_limit(command):
    core = Core()
    core("SADD", "a", *range(MANY))
    core("SADD", "b", *range(10, MANY + 10))
    tracemalloc.start()
    try:
        assert core(command, 2, "a", "b", "LIMIT", 3) == 3
        assert tracemalloc.get_traced_memory()[1] < MANY  # any list of the members takes eight times that
    finally:
        tracemalloc.stop()
    assert core(command, 2, "a", "b", "LIMIT", MANY) == core(command, 2, "a", "b") == MANY - 10


@pytest.mark.parametrize("start", [0, 1, 63, MANY // 2, MANY - 100, MANY - 1])
def test_a_range_of_a_long_list_leaves_it_as_it_was(start):
    core, items = Core(), [b"%d" % number for number in range(MANY)]
    core("RPUSH", "l", *items)
    assert core("LRANGE", "l", start, start + 99) == items[start : start + 100]
    assert core("LRANGE", "l", 0, -1) == items
