import random

import pytest

from rdbkit import Unsupported
from rdbkit.kernels._filter import glob_filter
from tests.support.servers import REDIS_7_4, running


def test_globs_match_as_on_a_server():
    chance = random.Random(3)

    def text(alphabet, longest):
        return bytes(chance.choices(alphabet, k=chance.randint(1, longest)))

    keys = {text(b"abc-]^[\\*", 4) for _ in range(400)}
    with running(REDIS_7_4) as server:
        server("MSET", *(item for key in keys for item in (key, 1)))
        for pattern in {text(b"abc**??[[]]^-\\", 7) for _ in range(4000)}:
            assert set(glob_filter(pattern, keys)) == set(server("KEYS", pattern)), pattern


def test_a_pathological_glob_ends():
    assert glob_filter(b"a*" * 200 + b"b", [b"a" * 10_000]) == []
    for pattern in (b"*" + b"a" * 500_000 + b"b", b"*[" + b"b" * 500_000 + b"]"):
        with pytest.raises(Unsupported, match="too long to match"):
            glob_filter(pattern, [b"a" * 1_000_000])
