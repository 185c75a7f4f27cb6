"""Tests `rdbtool repair`: exact fixes, reports, exit codes, and the cases that fool a simple salvage."""

import gzip
import random

import pytest

from rdbkit.damage import crc_repair
from tests.support.damage import dump_of, repaired_dump, spans_in, workload
from tests.support.handmade import (
    YEAR_2100,
    aux,
    function,
    key,
    length,
    listpack,
    rdb,
    select,
    stream,
    string,
    strings,
    text_key,
)
from tests.support.logs import commands, values_in
from tests.support.oracle import held_by
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import request

LIBRARY = b"#!lua name=lib\nredis.register_function('f', function() return 1 end)"


def keys(prefix, count):
    return [text_key(b"%b:%d" % (prefix, n), b"value number %d" % n) for n in range(count)]


def database(db, records):
    return select(db) + b"\xfb" + length(len(records)) + length(0) + b"".join(records)


def zeroed(data, start, end):
    return data[:start] + bytes(end - start) + data[end:]


def names_in(dump):
    return {name for name, _ in spans_in(dump)}


DUMP = rdb(aux(b"redis-ver", b"6.2.0"), aux(b"repl-id", b"f" * 40), database(0, keys(b"k", 1000)))
SPANS = [span for _, span in spans_in(DUMP)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.rdb"


@pytest.fixture
def repair(saved, out):
    def run(data, *flags, expect=1):
        report = rdbtool("repair", path := saved(data), "-o", out, "--force", "--json", *flags, expect=expect)
        assert path.read_bytes() == data
        return report.json

    return run


def test_any_two_neighbouring_bytes_are_mended_exactly():
    original, r = (
        rdb(aux(b"redis-ver", b"7.2.0"), database(3, keys(b"k", 5)), header=b"REDIS0011"),
        random.Random(1),
    )
    for at in range(len(original)):
        for flips in ([1 << at % 8], [r.randrange(1, 256)], [r.randrange(1, 256), r.randrange(1, 256)]):
            damaged = bytearray(original)
            for place, bits in zip(range(at, len(original)), flips, strict=False):
                damaged[place] ^= bits
            output, report = repaired_dump(bytes(damaged))
            assert (output, report.outcome, report.damage[0].offset) == (original, "exact", at)


def test_a_real_dump_is_mended_and_salvaged(release, repair, out):
    original = release.fixture.read_bytes()
    assert repair(original, expect=0)["outcome"] == "healthy"
    assert repair(original[:7] + b"9" + original[8:], expect=0)["outcome"] == "exact"
    assert out.read_bytes() == original
    with running(release, original) as server:
        expected = held_by(server)
    middle = [span for _, span in spans_in(original)][12].start
    for damaged in (
        zeroed(original, middle, middle + 40),
        zeroed(original, 0, 40),
        original[: len(original) // 2],
    ):
        report = repair(damaged)
        with running(release, out) as server:
            held = held_by(server)
        assert 0 < sum(db is not None for db, _ in held) <= report["keys"]
        assert {name: expected.get(name) for name in held} == held


def test_a_fix_whose_odds_are_too_high_is_probable(monkeypatch):
    assert crc_repair.Fix(0, b"ab", 280e6 * 2**-48).is_certain
    assert not crc_repair.Fix(0, b"ab", 283e6 * 2**-48).is_certain
    monkeypatch.setattr(crc_repair, "TOLERATED_ODDS", len(DUMP) * 2**-50)
    assert repaired_dump(DUMP[:500] + b"!" + DUMP[501:])[1].outcome == "exact"
    output, report = repaired_dump(DUMP[:500] + b"!!" + DUMP[502:])
    assert (output, report.outcome, report.false_fix_odds) == (DUMP, "probable", len(DUMP) * 2**-48)


def test_the_report_of_a_hole(repair, out, tmp_path):
    report = repair(zeroed(DUMP, SPANS[500].start, SPANS[600].start), "--suspects", tmp_path / "suspects.rdb")
    start, end = SPANS[497].start, SPANS[603].start
    assert report["damage"] == [
        {
            "offset": start,
            "length": end - start,
            "looks_like": "zeros",
            "key_before": "k:496",
            "key_after": "k:603",
        }
    ]
    suspects = [f"k:{n}" for n in (497, 498, 499, 600, 601, 602)]
    assert (
        [each["key"] for each in report["suspects"]] == suspects == list(values_in(tmp_path / "suspects.rdb"))
    )
    assert (report["outcome"], report["keys"], report["expected_keys"]) == ("salvaged", 894, 1000)
    assert (report["unlocated"], report["guessed_databases"], report["lost_bytes"]) == (
        False,
        [],
        end - start,
    )
    assert "may remain" in report["warnings"][0]
    assert list(values_in(out)) == [f"k:{n}" for n in (*range(497), *range(603, 1000))]
    assert b"repl-id" not in out.read_bytes()


def test_max_loss(repair, out):
    damaged = zeroed(DUMP, 5000, 9000)
    lost = repair(damaged, "--max-loss", "5 KiB", expect=0)["lost_bytes"]
    repair(damaged, "--max-loss", lost, expect=0)
    out.unlink()
    for data, limit in (
        (damaged, lost - 1),
        (DUMP[:-100], "1GB"),
        (DUMP.replace(b"number 77", b"NUMBER 77"), "1GB"),
    ):
        assert repair(data, "--max-loss", limit, expect=6)["error"]["kind"] == "max_loss"
        assert not out.exists()
    repair(damaged, "--max-loss", "much", expect=2)


@pytest.mark.parametrize("zeros", [0, 5000])
def test_a_cut_keeps_every_whole_key(zeros):
    for size in (*range(SPANS[700].start, SPANS[701].stop), *range(len(DUMP) - 10, len(DUMP))):
        output, report = repaired_dump(DUMP[:size] + bytes(zeros))
        assert len(names_in(output)) == sum(span.stop <= size for span in SPANS)
        # Eight zeros read as an absent checksum.
        if size < len(DUMP) - 2 and not (zeros and size == len(DUMP) - 8):
            assert (report.damage[-1].looks_like, report.lost_bytes) == ("zeros" if zeros else "cut", None)


def test_the_end_of_a_listpack_is_not_the_end_of_a_cut_file():
    original = rdb(*(key(16, b"hash:%d" % n, listpack(b"f", b"v")) for n in range(20)), header=b"REDIS0011")
    spans = [span for _, span in spans_in(original)]
    for size in range(spans[15].start, spans[17].start):
        _, report = repaired_dump(original[:size])
        assert (report.keys, report.lost_bytes) == (sum(span.stop <= size for span in spans), None), size


def test_damage_inside_a_string_is_unlocated(repair):
    report = repair(DUMP.replace(b"number 777", b"NUMBER 777"))
    assert (report["outcome"], report["unlocated"], report["damage"], report["keys"]) == (
        "salvaged",
        True,
        [],
        1000,
    )


def test_a_destroyed_header_keeps_the_functions_after_it(repair, out):
    original = rdb(
        aux(b"redis-ver", b"7.2.0"), function(LIBRARY), database(2, keys(b"k", 50)), header=b"REDIS0011"
    )
    report = repair(random.Random(1).randbytes(20) + original[20:])
    assert (report["keys"], report["guessed_databases"]) == (47, [])
    with running(REDIS_7_4, out) as server:
        assert (server("FCALL", "f", 0), {db for db, _ in held_by(server)}) == (1, {2, None})


@pytest.mark.parametrize("name", ["hash", "list", "set", "zset", "stream"])
def test_a_hole_inside_a_huge_collection(repair, tmp_path, name):
    huge = b"big:" + name.encode()
    original = dump_of(
        [*workload("small", 2000), *(each for each in workload("big", 30_000) if huge in each[:50])]
    )
    span = dict(spans_in(original))[0, huge]
    middle = span.start + len(span) // 2
    for fill in (bytes(4096), random.Random(1).randbytes(4096)):
        damaged = original[:middle] + fill + original[middle + 4096 :]
        report = repair(damaged, "--suspects", tmp_path / "suspects.rdb")
        assert 1994 <= report["keys"] <= 2000
        assert [each["key"] for each in report["suspects"] if each["reason"] == "torn"] == [huge.decode()]
        readable = values_in(tmp_path / "suspects.rdb")[huge.decode()]
        assert 10_000 < len(readable["entries"] if name == "stream" else readable) < 30_000
        assert "flag:" not in str(readable)


def test_a_hole_filled_with_any_byte_gives_no_keys():
    start, original = SPANS[500].start, names_in(DUMP)
    untouched = sum(span.stop <= start or span.start >= start + 4096 for span in SPANS)
    for byte in range(256):
        kept = names_in(repaired_dump(DUMP[:start] + bytes([byte]) * 4096 + DUMP[start + 4096 :])[0])
        assert (kept <= original, len(kept) >= untouched - 15) == (True, True), byte


def test_a_record_that_swallows_others_and_rejoins_the_chain():
    value = SPANS[300].start + 7
    swallowing = length(SPANS[500].start - value - 2) + b"garbage"
    output, report = repaired_dump(DUMP[:value] + swallowing + DUMP[value + len(swallowing) :])
    assert (0, b"k:300") not in names_in(output)
    assert (report.keys, report.unlocated) == (993, False)


def test_a_swallowing_record_with_a_second_wrong_length_inside():
    damaged = bytearray(DUMP)
    for first, end in ((300, SPANS[500].start), (350, SPANS[600].start + 3)):
        value = SPANS[first].start + 7
        damaged[value : value + 2] = length(end - value - 2)
    output, report = repaired_dump(bytes(damaged))
    assert (0, b"k:300") not in names_in(output)
    assert report.keys > 980


INNER = rdb(aux(b"redis-ver", b"5.0.0"), database(0, keys(b"inner", 2000)))
OUTER = rdb(database(0, [*keys(b"a", 3000), text_key(b"backup", INNER), *keys(b"b", 3000)]))
AT = OUTER.index(INNER)
END = AT + len(INNER)


@pytest.mark.parametrize(
    ("damaged", "least"),
    [
        (zeroed(OUTER, AT - 500, AT + 500), 5970),
        (zeroed(OUTER, AT - 500, AT), 5970),
        (zeroed(OUTER, END - 500, END + 500), 5970),
        (zeroed(OUTER, END + 20, END + 500), 5970),
        (zeroed(zeroed(OUTER, AT - 500, AT + 500), END - 500, END + 500), 5945),
        (zeroed(OUTER, 5000, 5500), 5970),
        (OUTER[: END - 500], 3000),
    ],
    ids=["its start", "its key", "its end", "after it", "both its ends", "elsewhere", "a cut"],
)
def test_a_dump_inside_a_value_gives_no_keys(damaged, least):
    output, _ = repaired_dump(damaged)
    assert names_in(output) <= names_in(OUTER)
    assert len(names_in(output)) >= least


def test_a_dump_of_several_databases_inside_a_value():
    inner = rdb(*(database(db, keys(b"inner", 1000)) for db in range(3)))
    outer = rdb(database(0, [*keys(b"a", 250), text_key(b"backup", inner), *keys(b"b", 1750)]))
    start, end = outer.index(inner), outer.index(inner) + len(inner)
    output, _ = repaired_dump(zeroed(zeroed(outer, start - 300, start + 300), end - 300, end + 300))
    assert (names_in(output) <= names_in(outer), len(names_in(output)) > 1960) == (True, True)


def test_a_version_far_off_under_a_wrong_checksum_is_damage(repair):
    report = repair(b"REDIS9999" + DUMP[9:])
    assert (report["keys"], "Function libraries" in report["warnings"][1]) == (997, True)


@pytest.mark.parametrize(("later", "is_guess"), [((1, 2), False), ((1,), True), ((1, 9), True)])
@pytest.mark.parametrize("prefix", [b"a", b"b"])
def test_a_swallowed_switch_is_placed_by_the_hints(later, is_guess, prefix):
    original = rdb(database(0, keys(b"a", 1000)), *(database(db, keys(prefix, 900)) for db in later))
    switch = original.index(b"\xfe\x01\xfb")
    output, report = repaired_dump(zeroed(original, switch - 500, switch + 500))
    assert names_in(output) <= names_in(original)
    assert len(names_in(original) - names_in(output)) < 55
    assert [each.db for each in report.guessed_databases] == [1] * is_guess


def test_a_stray_block_from_another_database():
    original = rdb(database(0, keys(b"a", 2000)), database(1, keys(b"b", 2000)))
    for source in (0, 8192, 20480, 45056):
        damaged = original[:81920] + original[source : source + 4096] + original[86016:]
        output, _ = repaired_dump(damaged)
        assert names_in(output) <= names_in(original)
        # That block happens to parse without a break.
        assert len(names_in(output)) > (3650 if source == 45056 else 3800)


MALFORMED = {
    "field": (key(16, b"bad", listpack(b"f", b"1", b"g", b"2", b"f", b"1")), {"f": "1", "g": "2"}),
    "member": (key(2, b"bad", length(2), strings(b"m", b"m")), ["m"]),
    "order": (key(17, b"bad", listpack(b"y", 2, b"x", 1)), {"x": 1, "y": 2}),
    "same key": (text_key(b"bad") * 2, "v"),
    "other key": (text_key(b"bad") + text_key(b"bad", expires_at_ms=YEAR_2100), None),
    "listpack": (key(16, b"bad", string(b"no listpack")), None),
}


@pytest.mark.parametrize(("record", "value"), MALFORMED.values(), ids=MALFORMED)
def test_a_bad_value_under_a_good_checksum(repair, out, record, value):
    report = repair(rdb(select(0), text_key(b"before"), record, text_key(b"after"), header=b"REDIS0011"))
    assert values_in(out) == {"before": "v", "after": "v"} | ({"bad": value} if value else {})
    assert {(each["key"], each["action"]) for each in report["malformed"]} == {
        ("bad", "mended" if value else "dropped")
    }
    with running(REDIS_7_4, out) as server:
        assert server("DBSIZE") == report["keys"]


def test_a_wrong_stream_length_and_a_repeated_library(repair, out):
    other = function(LIBRARY + b" ")
    report = repair(rdb(function(LIBRARY), other, stream(claimed_length=5), header=b"REDIS0011"))
    assert sorted(each["action"] for each in report["malformed"]) == ["dropped", "mended"]
    with running(REDIS_7_4, out) as server:
        assert (server("XLEN", "s"), server("FCALL", "f", 0)) == (1, 1)


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        (b"REDIS0018" + zeroed(DUMP, 9, 500)[9:], 4, "newer"),
        (b"REDIS0018" + DUMP[9:-8] + bytes(8), 4, "newer"),
        (bytes(10_000), 3, "all zeros"),
        (b"<html>403</html>", 3, "HTML"),
        (DUMP.replace(b"\xfa", "\ufffd".encode()), 3, "mangled"),
        (commands("SET a 1"), 2, "aoftool repair"),
        (DUMP + request("PING"), 2, "aoftool repair"),
        (zeroed(DUMP, 500, 900) + request("PING"), 2, "aoftool repair"),
    ],
    ids=range(8),
)
def test_what_is_never_repaired(saved, out, data, code, words):
    assert words in rdbtool("repair", saved(data), "-o", out, expect=code).stderr
    assert not out.exists()


def test_bytes_after_a_sound_dump(repair, out):
    assert repair(DUMP + b"junk", expect=0)["outcome"] == "exact"
    assert out.read_bytes() == DUMP
    assert repair(DUMP + b"a" * 40, expect=0)["outcome"] == "healthy"
    assert "second dump" in repair(DUMP * 2)["warnings"][0]


@pytest.mark.parametrize("original", [DUMP[:-8] + bytes(8), rdb(*keys(b"k", 1000), header=b"REDIS0003")])
def test_a_file_without_a_checksum(repair, original):
    assert repair(original, expect=0)["outcome"] == "healthy"
    assert repair(original + bytes(4096), expect=0)["outcome"] == "exact"
    assert repair(zeroed(original, 5000, 5100))["keys"] in range(985, 995)


def test_pipes_and_a_cut_compressed_file(repair, saved):
    assert rdbtool("repair", "-", "-o", "-", stdin=b"X" + DUMP[1:]).stdout == DUMP
    report = repair(gzip.compress(DUMP, mtime=0)[:-1000])
    assert (500 < report["keys"] < 1000, "decompresses" in report["warnings"][0]) == (True, True)
    rdbtool("repair", path := saved(DUMP[:-50]), "-o", path, "--force", expect=6)
