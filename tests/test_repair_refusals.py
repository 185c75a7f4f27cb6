"""A repair must not take a newer version's records, or a string past the limit, for damage."""

import random

import pytest

from rdbkit.errors import Unsupported
from rdbkit.io.limits import StringTooLong
from rdbkit.rdb.grammar import _cursor
from tests.support.damage import repaired_dump, repaired_file
from tests.support.handmade import aux, key, length, rdb, sealed, string, text_key
from tests.support.logs import commands
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_7_4, loads
from tests.support.wire import request

MIB = 1 << 20
KEYS = [text_key(b"key:%d" % n, b"value %d" % n) for n in range(1000)]
NEW_RECORD = key(40, b"template", string(bytes(range(200))))
WRITES = commands("SELECT 0", *(f"SET k{n} {n}" for n in range(50)))


def newer(server=b"9.2.0"):
    return rdb(aux(b"redis-ver", server), *KEYS[:500], NEW_RECORD, *KEYS[500:], header=b"REDIS0018")


def zeroed(data, start, count=600):
    return data[:start] + bytes(count) + data[start + count :]


@pytest.mark.parametrize("padding", [b"", bytes(4096)])
def test_a_newer_dump_with_a_right_checksum_is_healthy(saved, tmp_path, padding):
    report = rdbtool("repair", saved(newer() + padding), "-o", tmp_path / "out.rdb", "--json").json
    assert (report["outcome"], report["keys"], "checksum alone" in report["warnings"][0]) == (
        "healthy",
        None,
        True,
    )
    assert (tmp_path / "out.rdb").read_bytes() == newer() + padding
    report = repaired_dump(sealed(b"REDIS0018" + rdb(*KEYS)[9:-8]) + padding)[1]
    assert (report.outcome, report.keys, "is newer" in report.warnings[0]) == ("healthy", 1000, True)


@pytest.mark.parametrize("later", [b"", WRITES], ids=["a dump", "a preamble"])
def test_a_flipped_bit_in_a_newer_snapshot_is_mended(later):
    original, size = newer() + later, len(newer())
    for at in (*range(12), *range(50, size, 1500), *range(size - 8, size)):
        damaged = original[:at] + bytes([original[at] ^ 1 << at % 8]) + original[at + 1 :]
        for repair in (repaired_file,) if later else (repaired_dump, repaired_file):
            output, report = repair(damaged)
            assert (output == original, report.outcome) == (True, "exact"), at


def test_the_commands_after_a_newer_preamble_are_salvaged():
    output, report = repaired_file(newer() + WRITES + bytes(600) + WRITES + WRITES[:30])
    assert (output, report.outcome) == (newer() + WRITES * 2 + WRITES[:23], "salvaged")


@pytest.mark.parametrize(
    "server", [b"9.2.0", b"7.2.0"], ids=["a new server", "a fork that gives an old name"]
)
@pytest.mark.parametrize("repair", [repaired_dump, repaired_file])
def test_new_records_are_never_stripped(server, repair):
    original = newer(server)
    for damaged in (zeroed(original, 3000), original[:-1000], original[:-8] + bytes(8)):
        with pytest.raises(Unsupported, match="is newer"):
            repair(damaged)


@pytest.mark.parametrize("digits", [b"0016", b"0019", b"0032", b"0812"])
@pytest.mark.parametrize("fill", [bytes, random.Random(1).randbytes])
def test_changed_version_digits_beside_a_hole_are_salvaged(digits, fill):
    original = rdb(aux(b"redis-ver", b"7.4.7"), *KEYS, header=b"REDIS" + digits)[:-8] + b"checksum"
    damaged = original[:5000] + fill(1000) + original[6000:]
    for data, least in ((damaged, 930), (original[:-1000], 930)):
        output, report = repaired_dump(data)
        assert (report.outcome, report.keys > least) == ("salvaged", True)
    assert loads(REDIS_7_4, output)


LONG = {
    "a string": text_key(b"long", b"x" * (MIB + 1)),
    "an element": key(1, b"long", length(2), string(b"x" * (MIB + 1)), string(b"last")),
    "compressed": key(0, b"long", b"\xc3", length(12_002), length(1_056_001), b"\0x" + b"\xe0\xff\0" * 4000),
}


@pytest.mark.parametrize("record", LONG.values(), ids=LONG)
@pytest.mark.parametrize("repair", [repaired_dump, repaired_file])
def test_a_string_past_the_limit_is_refused(monkeypatch, record, repair):
    monkeypatch.setattr(_cursor, "MAX_STRING_BYTES", MIB)
    original = rdb(*KEYS[:500], record, *KEYS[500:])
    at = original.index(record)
    holes = (zeroed(original, start) for start in (2000, at - 640, at + len(record) + 40))
    for data in (original, original[:-8] + bytes(8), original[:-1] + b"?", original[:-500], *holes):
        with pytest.raises(StringTooLong, match="past the limit of 1,048,576 bytes") as caught:
            repair(data)
        assert (caught.value.offset, caught.value.key) == (at, b"long")


@pytest.fixture(scope="module")
def long_dump():
    later = [text_key(b"key:%d" % n, b"value") for n in range(1000, 71_000)]
    return rdb(*KEYS, text_key(b"bad", b"x" * 20), *later)


@pytest.mark.parametrize("claimed", [5 << 30, *range(MIB + 1, MIB + 40)])
def test_a_damaged_length_past_the_limit_is_salvaged(monkeypatch, long_dump, claimed):
    monkeypatch.setattr(_cursor, "MAX_STRING_BYTES", MIB)
    damaged = long_dump.replace(string(b"x" * 20), length(claimed).ljust(21, b"x"))
    assert repaired_dump(damaged)[1].keys >= 70_994


@pytest.mark.parametrize("before", [b"", bytes(600), bytes(600) + WRITES, b"*3\r\n$3\r\nSE"], ids=range(4))
@pytest.mark.parametrize("after", [b"", bytes(600) + WRITES, WRITES[:30]], ids=range(3))
def test_a_command_past_the_limit_is_never_cut_away(monkeypatch, before, after):
    monkeypatch.setattr(_cursor, "MAX_STRING_BYTES", MIB)
    with pytest.raises(StringTooLong) as caught:
        repaired_file(WRITES + before + request("SET", "long", b"x" * (MIB + 1)) + after)
    assert (caught.value.offset, caught.value.path is not None) == (len(WRITES + before), True)
