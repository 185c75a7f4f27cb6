import math
import random
import re
import struct

from rdbkit.kernels._doubles import score_text
from tests.support.handmade import key, length, listpack, rdb, string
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


def everyday_doubles():
    chance = random.Random(5)
    found = [chance.uniform(-1, 1) * 10 ** chance.randint(-4, 15) for _ in range(30_000)]
    found += [float(f"{number:.{chance.randint(7, 16)}g}") for number in found[:10_000]]
    near = [
        base**power for base, powers in ((2.0, range(-12, 50)), (10.0, range(-4, 16))) for power in powers
    ]
    return found + [math.nextafter(number, side) for number in near for side in (0, math.inf)]


def test_json_has_the_shortest_digits_of_a_fraction():
    numbers = [number for number in everyday_doubles() if number % 1 and abs(number) >= 1e-4]
    assert re.findall(rb'"\d+":([^,}]+)', dumped(sorted_set(numbers))) == [b"%r" % each for each in numbers]


def test_json_spells_very_large_and_very_small_scores_as_python_does():
    chance = random.Random(7)
    numbers = [number for number in doubles() if 0 < abs(number) < 1e-7 or 1e14 < abs(number) < math.inf]
    numbers += [chance.getrandbits(bits) / 4 for bits in range(52, 72) for _ in range(500)]
    spelt = [(b"%r" % each).removesuffix(b".0") for each in numbers]
    assert re.findall(rb'"\d+":([^,}]+)', dumped(sorted_set(numbers))) == spelt


def test_a_score_in_text_is_rounded_correctly():
    chance = random.Random(6)
    texts = [b"%.*f" % (chance.randint(0, 18), number) for number in everyday_doubles()[::2]]
    texts += [b"9007199254740993", b"9007199254740993.001", b"9999999999999999999", b".0000000000000000001"]
    texts += [b"%.17g" % number for number in doubles()[::3]] + [*map(score_text, doubles()[1::3])]
    texts += [b"inf", b"-inf", b"1e+23", b"2e+308", b"1e-400", b"0e+10", b"1.e-5", b"1E5", b"0." + b"0" * 30]
    entries = (entry for index, text in enumerate(texts) for entry in (b"m%d" % index, text))
    scores = described_by(dumped(rdb(key(17, b"z", listpack(*entries)), header=b"REDIS0011")))[0, b"z"][
        "value"
    ]
    assert [*scores.values()] == [*map(float, texts)]
