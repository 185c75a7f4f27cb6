import tracemalloc

import pytest

from tests.server.families.bitmaps import bitmaps
from tests.server.families.strings import strings
from tests.support.core import Core
from tests.support.differential import check_family
from tests.support.wire import NULL, is_error


@pytest.mark.parametrize("protocol", [2, 3])
def test_same_as_redis(protocol):
    check_family(bitmaps, strings, protocol=protocol)


@pytest.mark.parametrize(
    ("command", "is_logged"),
    [
        ("SETBIT k 0 1", True),
        ("SETBIT k 1 1", False),
        ("SETBIT k 8 0", True),
        ("SETBIT new 0 0", True),
        ("BITFIELD k INCRBY u8 0 1", True),
        ("BITFIELD k SET u8 0 64 GET u8 100", False),
        ("BITFIELD k OVERFLOW FAIL INCRBY u8 0 200", False),
        ("BITFIELD new GET u8 0", False),
        ("BITOP NOT new k", True),
        ("BITOP OR k missing", True),
        ("BITOP OR new missing", False),
    ],
)
def test_only_changes_are_logged(command, is_logged):
    core = Core()
    core("SET", "k", b"\x40")
    assert not is_error(core(*command.split()))
    assert core.log[1:] == [(0, command.encode().split())] * is_logged


def test_growth_is_logged_even_if_every_operation_fails():
    core = Core()
    assert core("BITFIELD", "k", "OVERFLOW", "FAIL", "SET", "u8", 8, 256) == [NULL]
    assert core("GET", "k") == b"\0\0"
    assert len(core.log) == 1


def test_a_multiplied_offset_does_not_wrap_around():
    assert is_error(Core()("BITFIELD", "k", "SET", "u8", f"#{2**61}", 1))


def test_bits_keep_a_deadline_and_bitop_drops_it():
    core = Core()
    core("SET", "k", "a", "EX", 100)
    core("SETBIT", "k", 0, 1)
    core("BITFIELD", "k", "SET", "u8", 8, 1)
    assert core.session.db.deadline(b"k") is not None
    core("BITOP", "NOT", "k", "k")
    assert core.session.db.deadline(b"k") is None


def test_a_large_string_is_not_copied():
    core, last = Core(), 2**26
    core("SETBIT", "k", last, 1)
    tracemalloc.start()
    try:
        assert core("BITPOS", "k", 1) == last
        assert core("SETBIT", "k", 5, 1) == 0
        assert core("BITFIELD", "k", "INCRBY", "u8", 0, 1) == [5]
        assert core("BITCOUNT", "k") == 3
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()
