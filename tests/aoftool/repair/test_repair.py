"""Tests how `aoftool repair` treats the commands in one file."""

import random

import pytest

from tests.support.damage import commands_in, repaired_file, sealed_log, workload
from tests.support.handmade import text_key
from tests.support.logs import base, commands, sealed_at
from tests.support.wire import request


def writes(prefix, count=20):
    return commands(*(f"SET {prefix}{n} {n}" for n in range(count)))


BEFORE, AFTER = commands("SELECT 0") + writes("a"), writes("z")
HOLE = bytes(600)
INNER = writes("inner", 30) + commands("FLUSHALL")


@pytest.mark.parametrize(
    ("tail", "look"),
    [
        (AFTER[:15], "cut"),
        (b"#TS:17", "cut"),
        (commands("MULTI", "SET b 1"), "cut"),
        (commands("MULTI", "SET b 1") + AFTER[:15], "cut"),
        (HOLE, "zeros"),
        (AFTER[:15] + HOLE, "zeros"),
        (random.Random(1).randbytes(5000), "garbage"),
        (b"#junk\nmore junk", "garbage"),
        (request("SET", "k", INNER)[:-2], "cut"),
        (request("SET", "k", INNER)[:-100], "cut"),
        (request("SET", "k", b"text " + INNER)[:-100], "cut"),
        (request("SET", "k", (b"text " + commands("FLUSHALL") + b"\r\n") * 9)[:-7], "cut"),
    ],
    ids=range(12),
)
@pytest.mark.parametrize(
    "sound", [BEFORE, base(text_key(b"k")), b""], ids=["commands", "preamble", "nothing"]
)
def test_a_tail_is_trimmed(sound, tail, look):
    if not sound and look == "garbage":
        sound = commands("SELECT 0")  # Without one sound command, the file would be no AOF at all.
    output, report = repaired_file(sound + tail)
    assert (output, report.outcome, report.lost_bytes) == (sound, "trimmed", len(tail))
    assert [each[1:] for each in report.damage] == [(len(sound), len(tail), look)]


@pytest.mark.parametrize(
    "damaged",
    [
        HOLE,
        b"\r\n",
        commands("SET lost 1").replace(b"$1", b"$99999"),
        commands("SET lost 1").replace(b"$1", b"$9"),
        commands("SET lost 1 PXAT 5").replace(b"*5", b"*3"),
        commands("SET lost 1").replace(b"*3", b"*7"),
        commands("SET lost 1").replace(b"*3", b"#3"),
        commands("SEU lost 1"),
        commands("SET lost"),
        commands("MULTI", "SET lost 1") + HOLE + commands("SET lost 2", "EXEC"),
        commands("MULTI", "SET lost 1") + HOLE + writes("lost") + HOLE + commands("EXEC"),
        commands("MULTI", "SET lost 1") + HOLE,
        HOLE + writes("lost") + commands("EXEC"),
        commands("MULTI", "SET lost 1", "SEU lost 2", "SET lost 3", "EXEC"),
        commands("MULTJ", "SET lost 1", "EXEC"),
        commands("MULTI", "SET lost 1", "EXED"),
    ],
    ids=range(16),
)
def test_damage_in_the_middle_takes_only_its_command_or_transaction(damaged):
    output, report = repaired_file(BEFORE + damaged + AFTER)
    assert (output, report.outcome, report.lost_bytes) == (BEFORE + AFTER, "salvaged", len(damaged))
    assert (b"lost" in damaged) == any(key.startswith(b"lost") for key in report.dropped_keys)
    assert "may have depended" in report.warnings[0]
    assert "may remain" in report.warnings[1]


@pytest.mark.parametrize("value", [INNER, b"text " + INNER + b" more", INNER[:-9], INNER * 200], ids=range(4))
@pytest.mark.parametrize("last", [[], ["PXAT", 5]])
def test_commands_inside_a_value_are_not_run(value, last):
    command = request("SET", "k", value, *last)
    header = command.index(value[:50])
    for damaged in (
        b"?" + command[1:],
        command.replace(b"$%d" % len(value), b"$9%d" % len(value)),
        HOLE + command[header:],
        HOLE + command[header + 100 :],
        command[: header + 100] + bytes(len(command) - header - 100),
    ):
        assert repaired_file(BEFORE + damaged + AFTER)[0] == BEFORE + AFTER


def test_a_healthy_log_is_left_as_it_is():
    for content in (
        BEFORE + commands("JSON.SET k . 1", "a1b2c3 k", "EXEC") + b"#note\r\n" + request("SET", "k", INNER),
        sealed_at(0, "SEU k 1") + BEFORE + sealed_at(5, "SET b 1"),
        base(text_key(b"k", INNER)) + commands("INCR n") * 1000,
    ):
        output, report = repaired_file(content)
        assert (output, report.outcome, report.damage) == (content, "healthy", [])


def test_a_repetitive_log_loses_no_more_than_its_damage():
    cycle = writes("k", 50)
    for count in (1, 30):
        sound = BEFORE + cycle * count + cycle[:600], cycle[cycle.index(b"*3", 640) :] + AFTER
        output, _ = repaired_file(sound[0] + b"?" + sound[1])
        assert len(sound[0] + sound[1]) - len(output) < 40


@pytest.mark.parametrize(
    ("after", "db", "by_keys"),
    [
        (writes("three"), 3, True),
        (writes("a"), 0, True),
        (writes("new"), 0, False),
        (writes("new") + commands("SELECT 0"), 3, False),
    ],
)
def test_the_database_after_a_hole(after, db, by_keys):
    before = commands("SELECT 3") + writes("three") + BEFORE
    output, report = repaired_file(before + HOLE + after)
    assert output == before + commands("SELECT 3") * bool(db) + after
    assert [each[1:] for each in report.guessed_databases] == [(db, by_keys)]


def test_a_flush_in_a_guessed_database_is_beyond_every_limit():
    _, report = repaired_file(BEFORE + HOLE + writes("a") + commands("FLUSHDB"))
    assert (report.lost_bytes, "FLUSHDB" in report.warnings[0]) == (None, True)
    _, report = repaired_file(BEFORE + commands("SEU a 1") + writes("a") + commands("FLUSHDB"))
    assert (report.lost_bytes, report.guessed_databases) == (27, [])


def test_a_block_from_another_log():
    own, other = writes("own", 1000), writes("other", 1000)[7:]
    assert repaired_file(own + other[:4096])[0] == own
    output, report = repaired_file(own[:8192] + other[:4096] + own[12288:])
    assert (b"other" in output, 4096 <= report.lost_bytes < 4200) == (False, True)


def test_a_select_in_a_dropped_transaction_still_counts():
    output, report = repaired_file(BEFORE + HOLE + commands("SELECT 5", "SET lost 1", "EXEC") + AFTER)
    assert (output, report.guessed_databases) == (BEFORE + commands("SELECT 5") + AFTER, [])


def test_any_two_neighbouring_bytes_of_a_sealed_log_are_mended_exactly():
    original = base(text_key(b"k")) + b"".join(
        sealed_at(n, *lines)
        for n, lines in enumerate([["SELECT 0", "SET a 1"], ["MULTI", "DEL a", "EXEC"], ["INCR n"]])
    )
    r = random.Random(1)
    for at in range(len(original)):
        for flips in ([1 << at % 8], [original[at] or 1], [r.randrange(1, 256), r.randrange(1, 256)]):
            damaged = bytearray(original)
            for place, bits in zip(range(at, len(original)), flips, strict=False):
                damaged[place] ^= bits
            output, report = repaired_file(bytes(damaged))
            assert (output, report.outcome) == (original, "exact"), (at, flips)


def test_a_length_that_swallows_a_seal_is_noticed_and_mended():
    first, second = sealed_at(0, f"SET a {'v' * 10}"), sealed_at(1, f"SET b {'w' * 11}")
    original = first + second + sealed_at(2, "SET c 1")
    swallowed = len(first) - first.index(b"#SEAL") + second.index(b"#SEAL")
    output, report = repaired_file(original.replace(b"$10\r", b"$%d\r" % (10 + swallowed)))
    assert (output, report.outcome) == (original, "exact")


def test_a_stretch_whose_seal_cannot_locate_its_damage_is_dropped():
    first, last = sealed_at(0, "SET a 1"), sealed_at(2, "SET c 1")
    output, report = repaired_file(
        first + sealed_at(1, "SET b 12345", "DEL x").replace(b"12345", b"54321") + last
    )
    assert (output, report.outcome, report.dropped_keys) == (first + last, "salvaged", [b"b", b"x"])


def test_errors_in_several_stretches_and_a_hole():
    original = sealed_log(workload("aof", 3000))
    damaged = bytearray(original)
    for at in (1000, 50_000, 150_000):
        damaged[at] ^= 4
    damaged[100_000:101_000] = bytes(1000)
    output, _ = repaired_file(bytes(damaged))
    expected = [each for each, span in commands_in(original) if span.stop <= 100_000 or span.start >= 101_000]
    assert [each for each, _ in commands_in(output)] == expected


@pytest.mark.parametrize("place", ["header", "middle", "end"])
def test_a_damaged_preamble_is_salvaged_and_the_commands_stay(place):
    preamble = base(*(text_key(b"key:%d" % n, b"value") for n in range(500)))
    start = {"header": 0, "middle": 3000, "end": len(preamble) - 300}[place]
    output, report = repaired_file(preamble[:start] + bytes(300) + preamble[start + 300 :] + BEFORE)
    assert output.endswith(BEFORE)
    assert (report.outcome, report.commands, 470 < report.base.keys < 490) == ("salvaged", 21, True)
