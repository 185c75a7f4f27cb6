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
