import random

from rdbkit._filter import glob_match
from tests.support.servers import REDIS_7_4, running


def test_globs_match_as_on_a_server():
    chance = random.Random(3)

    def text(alphabet, longest):
        return bytes(chance.choices(alphabet, k=chance.randint(1, longest)))

    keys = {text(b"abc-]^[\\*", 4) for _ in range(400)}
    with running(REDIS_7_4) as server:
        server("MSET", *(item for key in keys for item in (key, 1)))
        for pattern in {text(b"abc**??[[]]^-\\", 7) for _ in range(4000)}:
            assert {key for key in keys if glob_match(pattern, key)} == set(server("KEYS", pattern)), pattern


def test_a_pathological_glob_ends():
    assert not glob_match(b"a*" * 200 + b"b", b"a" * 10_000)
