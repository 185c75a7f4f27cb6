import random
from itertools import accumulate

import pytest

from rdbkit import Damaged, Unsupported
from rdbkit.aof.log import Log, open_parts
from rdbkit.aof.seals import seal
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.kernels.crc64 import crc64
from tests.support.servers import ROOT
from tests.support.wire import request

WRITES = [
    request("SELECT", 0) + request("SET", "a", b"\0binary\r\n#\0"),
    request("multi") + request("INCR", "n") + request("RPUSH", "l", "") + request("EXEC"),
    b"#TS:1700000000\r\n" + request("DEL", "a"),
]


def sealed(*writes):
    return b"".join(data + seal(1_700_000_000_000, len(data), crc64(data, 0)) for data in writes)


@pytest.fixture
def read(saved):
    def run(content):
        with open_parts([saved(content)], Vocabulary()) as parts:
            _, end, _, damage = parts[0].survey
            if damage is not None and not damage.flaw.is_left_by_a_crash:
                raise damage
            return list(Log(parts, "log").commands(0)), end, damage and damage.kind

    return run


def test_version_1_of_the_seal_keeps_opening(read):
    frozen = (ROOT / "fixtures/sealed-v1.aof").read_bytes()
    assert frozen == sealed(*WRITES)
    assert read(frozen) == (read(b"".join(WRITES))[0], len(frozen), None)


@pytest.mark.parametrize("zeros", [0, 1, 5000])
def test_every_cut_goes_back_to_the_last_commit(read, zeros):
    records = [request("SELECT", 0), WRITES[0][23:], sealed(WRITES[0])[len(WRITES[0]) :], WRITES[1]]
    records += [sealed(WRITES[1])[len(WRITES[1]) :], WRITES[2][:16], WRITES[2][16:]]
    log, commits = b"".join(records), [0, *accumulate(map(len, records))]
    for size in range(len(log) + 1):
        _, end, tail = read(log[:size] + bytes(zeros))
        assert end == max(commit for commit in commits if commit <= size)
        assert (tail is None) == (end == size and not zeros)


def test_no_flipped_bit_changes_the_commands_unnoticed(read):
    log = sealed(*WRITES)
    commands, noticed = read(log)[0], 0
    for bit in range(8 * len(log)):
        flipped = bytearray(log)
        flipped[bit // 8] ^= 1 << bit % 8
        try:
            assert read(bytes(flipped))[0] == commands, bit
        except (Damaged, Unsupported):
            noticed += 1
    assert noticed > 8 * len(b"".join(WRITES))


def test_unsealed_stretches_and_large_writes(read):
    large = request("SET", "k", random.Random(1).randbytes(3_000_000))
    log = WRITES[0] + sealed(large, WRITES[1]) + large + sealed(WRITES[2])
    commands, end, _ = read(log)
    assert (b"".join(request(*argv) for argv in commands).count(large), end) == (2, len(log))
    with pytest.raises(Damaged, match=f"offset {len(WRITES[0])}: the 3,000,032 bytes before the seal"):
        read(log[:2000] + bytes([log[2000] ^ 1]) + log[2001:])


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (WRITES[0] + bytes(100) + WRITES[2], "the byte 0x00 where a \\* belongs"),
        (WRITES[0].replace(b"$11", b"$9999") + WRITES[2], "valid records follow"),
        (sealed(WRITES[0]).replace(b"$11", b"$9999"), "valid records follow"),
        (WRITES[0].replace(b"$11", b"$10"), "does not end where its length says"),
        (WRITES[0] + b"junk", "the byte 0x6a"),
        (b"*0\r\n", "no name"),
        (sealed(request("MULTI") + WRITES[0]), "has no EXEC"),
    ],
    ids=range(7),
)
def test_damage_is_no_tail(read, log, cause):
    with pytest.raises(Damaged, match=cause):
        read(log)


def test_a_newer_seal(read):
    with pytest.raises(Unsupported, match="version 2"):
        read(WRITES[0] + b"#SEAL:2:whatever\r\n")
