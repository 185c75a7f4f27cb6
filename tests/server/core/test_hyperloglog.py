import random

import pytest

from tests.server.families.hyperloglog import STALE_COUNT, hyperloglog
from tests.server.families.strings import strings
from tests.support.core import Core
from tests.support.differential import check_family
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import OK, Typed, Wire, is_error

SPARSE_HEADER, DENSE_HEADER = b"HYLL\1\0\0\0" + STALE_COUNT, b"HYLL\0\0\0\0" + STALE_COUNT
CORRUPT = Typed("-", b"INVALIDOBJ Corrupted HLL object detected")


@pytest.mark.parametrize("protocol", [2, 3])
def test_same_as_redis(protocol):
    check_family(hyperloglog, strings, protocol=protocol)


def test_same_bytes_all_the_way_from_empty_to_large():
    core = Core()
    batches = [[number] for number in range(2000)] + [range(at, at + 5000) for at in range(0, 200_000, 5000)]
    with running(REDIS_7_4) as server, Wire(server.socket) as real:
        for batch in batches:
            for argv in (("PFADD", "k", *batch), ("GET", "k"), ("PFCOUNT", "k")):
                assert core(*argv) == real(*argv)


def test_only_changes_are_logged():
    core = Core()
    for command, is_logged in [
        ("PFCOUNT k", False),
        ("PFADD k", True),
        ("PFADD k", False),
        ("PFADD k a", True),
        ("PFADD k a", False),
        ("PFCOUNT k k", False),
        ("PFCOUNT k", True),
        ("PFCOUNT k", False),
        ("PFMERGE k", True),
        ("PFMERGE other k", True),
        ("PFDEBUG DECODE k", False),
        ("PFDEBUG TODENSE k", True),
        ("PFDEBUG TODENSE k", False),
        ("PFDEBUG GETREG k", False),
        ("PFDEBUG GETREG other", True),
    ]:
        core.log.clear()
        assert not is_error(core(*command.split()))
        assert core.log == [(0, command.encode().split())] * is_logged, command


def test_what_was_added_before_meeting_corruption_is_logged():
    core, replica = Core(), Core()
    half = SPARSE_HEADER + b"\x5f\xff"
    for first in range(20):
        core("SET", "k", half)
        assert core("PFADD", "k", *range(first, 100)) == CORRUPT
        assert not any(is_error(replica(*effect)) for _, effect in core.log)
        assert replica("GET", "k") == core("GET", "k")
    assert any(effect[0] == b"PFADD" for _, effect in core.log)


def test_damage_is_never_an_internal_error():
    core, chance = Core(), random.Random(0)
    core("PFADD", "sound", *range(40))
    sound = core("GET", "sound")
    for _ in range(1000):
        damaged = bytearray(sound[: chance.choice([None, chance.randrange(17, len(sound))])])
        damaged[chance.randrange(16, len(damaged))] = chance.randrange(256)
        for command in (
            "PFADD k a b c",
            "PFCOUNT k",
            "PFMERGE k sound",
            "PFDEBUG TODENSE k",
            "PFDEBUG DECODE k",
        ):
            core("SET", "k", bytes(damaged))
            reply = core(*command.split())
            assert reply == CORRUPT or not is_error(reply)


def test_runs_that_overflow_32_bits_are_corrupt():
    core = Core()
    core("SET", "k", SPARSE_HEADER + b"\x7f\xff" * (2**18 + 1))
    assert core("PFCOUNT", "k") == core("PFMERGE", "other", "k") == CORRUPT


def test_full_registers_give_the_largest_count():
    core = Core()
    core("SET", "k", DENSE_HEADER + b"\xff" * 12288)
    assert core("PFCOUNT", "k") == 2**63 - 1


def test_self_test():
    assert Core()("PFSELFTEST") == OK
