import math
import random
import struct

from rdbkit.kernels._doubles import score_text
from tests.support.handmade import key, length, rdb, string
from tests.support.oracle import as_map, described_by
from tests.support.reading import dumped
from tests.support.servers import REDIS_7_4, running


def doubles():
    chance = random.Random(4)
    found = [struct.unpack("d", chance.randbytes(8))[0] for _ in range(8000)]
    found += [
        round(chance.uniform(-1, 1) * 10 ** chance.randint(-9, 22), chance.randint(0, 12))
        for _ in range(8000)
    ]
    found += [float(f"1e{power}") for power in range(-323, 309)] + [
        2.0**power for power in range(-1074, 1024)
    ]
    return [number for number in found if not math.isnan(number)] + [math.inf, -math.inf, 280.1057190103501]


def sorted_set(numbers):
    members = (string(b"%d" % index) + struct.pack("<d", number) for index, number in enumerate(numbers))
    return rdb(key(5, b"z", length(len(numbers)), *members))


def test_scores_print_as_on_a_server():
    numbers = doubles()
    with running(REDIS_7_4, sorted_set(numbers)) as server:
        printed = as_map(server("ZRANGE", "z", 0, -1, "WITHSCORES"))
    assert {b"%d" % index: score_text(number) for index, number in enumerate(numbers)} == printed


def test_json_keeps_every_bit_of_a_score():
    numbers = doubles()
    scores = described_by(dumped(sorted_set(numbers)))[0, b"z"]["value"]
    assert [score.hex() for score in scores.values()] == [number.hex() for number in numbers]
