import random

import pytest

from tests.server.families.lcs import lcs
from tests.server.families.strings import strings
from tests.support.core import Core
from tests.support.differential import check_family
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import Wire


@pytest.mark.parametrize("protocol", [2, 3])
def test_same_as_redis(protocol):
    check_family(lcs, strings, protocol=protocol)


@pytest.mark.parametrize("lengths", [(3000, 3000), (10, 500_000), (500_000, 10), (8192, 16383)])
def test_long_strings_and_the_refusal_of_longer_ones(lengths):
    core, chance = Core(), random.Random(0)
    first, second = (bytes(chance.choices(b"acgt", k=length)) for length in lengths)
    with running(REDIS_7_4) as server, Wire(server.socket) as real:
        for argv in (("MSET", "a", first, "b", second), ("LCS", "a", "b"), ("LCS", "a", "b", "IDX")):
            assert core(*argv) == real(*argv)


def test_the_largest_table_is_allowed():
    core = Core()
    core("MSET", "a", "x" * 8191, "b", "x" * 16383)
    assert core("LCS", "a", "b", "LEN") == 8191
