"""A value can hold a dump or a log. After damage, its keys and commands must not pass for true ones."""

import random
from contextlib import suppress
from itertools import combinations

import pytest

from rdbkit.errors import WrongFormat
from tests.support.damage import DumpJudge, LogJudge, current_lz4, dump_of, repaired_dump, repaired_file
from tests.support.handmade import key, length, rdb, select, strings, text_key
from tests.support.logs import base, commands, sealed_at, values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import request


def writes(prefix, count, first=0):
    return [request("SET", f"{prefix}:{n}", f"value {n}") for n in range(first, first + count)]


def records(prefix, count, first=0):
    return [text_key(b"%b:%d" % (prefix, n), b"value %d" % n) for n in range(first, first + count)]


def hinted(*keys):
    return base(select(0), b"\xfb" + length(len(keys)) + length(0), *keys)


def holed(data, *middles, fill=bytes):
    for middle in middles:
        start, stop = max(middle - 300, 0), min(middle + 300, len(data))
        data = data[:start] + fill(stop - start) + data[stop:]
    return data


def damages(data, value):
    """Every pair of holes, and every hole with a later cut, at the places that matter to that value."""
    start = data.index(value)
    end, middle = start + len(value), start + len(value) // 2
    places = [start - 320, start, start + 320, middle, end - 320, end, end + 330]
    for fill in (bytes, random.Random(1).randbytes):
        for first, second in combinations(places, 2):
            yield (first - start, second - start, "hole"), holed(data, first, second, fill=fill)
            # With its length lost, a value that is cut at the end of a record reads as the file's true end.
            cut = second - 3 if first < start + 300 else second
            yield (first - start, cut - start, "cut"), holed(data, first, fill=fill)[:cut]
        yield "three holes", holed(data, start, middle, end, fill=fill)


def assert_nothing_nested(judge, repair, value, least):
    for case, damaged in damages(judge.original, value):
        output, _ = repair(damaged)
        # A hole wholly inside the value leaves that one key or command, with zeros or garbage in it.
        lost, wrong = judge.lost_and_wrong(output)
        assert wrong <= (value[:12] in output or value[-30:] in output), case
        assert judge.size - lost >= least, case


STORED = {
    "a dump": rdb(select(0), *records(b"inner", 400)),
    "a dump with hints": hinted(*records(b"inner", 400)),
    "part of a dump": b"".join(records(b"inner", 400)),
    "a log": b"".join(writes("inner", 400)),
    "a stripped log": b"".join(writes("inner", 400)).strip(),
    "a log with a preamble": base(*records(b"inner", 200)) + b"".join(writes("inner", 200)),
    "a sealed log": b"".join(sealed_at(n, f"SET inner:{n} 1") for n in range(200)),
}


@pytest.mark.parametrize("value", STORED.values(), ids=STORED)
@pytest.mark.parametrize("has_hints", [True, False])
def test_a_value_in_a_dump(value, has_hints):
    keys = [*records(b"key", 1000), text_key(b"stored", value), *records(b"key", 1000, 1000)]
    assert_nothing_nested(DumpJudge(hinted(*keys) if has_hints else base(*keys)), repaired_dump, value, 940)


@pytest.mark.parametrize("value", STORED.values(), ids=STORED)
def test_a_value_in_a_log(value):
    log = b"".join([*writes("key", 1000), request("SET", "stored", value), *writes("key", 1000, 1000)])
    assert_nothing_nested(LogJudge(log), repaired_file, value, 970)


WHOLE = {name: value for name, value in STORED.items() if name not in ("part of a dump", "a stripped log")}


@pytest.mark.parametrize("value", WHOLE.values(), ids=WHOLE)
@pytest.mark.parametrize("place", ["the first command", "the first key", "the last key"])
def test_a_value_at_an_edge_of_a_log(value, place):
    keys, later, stored = records(b"key", 300), b"".join(writes("later", 300)), text_key(b"stored", value)
    log = {
        "the first command": request("SET", "stored", value) + later,
        "the first key": base(stored, *keys) + later,
        "the last key": base(*keys, stored) + later,
    }[place]
    for case, damaged in damages(log, value):
        with suppress(WrongFormat):  # This happens when none of the AOF's own commands are left.
            output, _ = repaired_file(damaged)
            assert b"inner" not in output or b"stored" in output, case


def test_a_real_dump_in_a_real_dump(saved, tmp_path):
    """Its keys are named as the true ones are, so only the size hint tells them apart."""
    inner = dump_of(writes("key", 2000, 50_000))
    outer = dump_of([*writes("key", 10_000), request("SET", "stored", inner)], rdbcompression="no")
    start = outer.index(inner)
    path, out = saved(holed(outer, start, start + len(inner))), tmp_path / "out.rdb"
    report = rdbtool("repair", path, "-o", out, "--json", expect=1).json
    with running(REDIS_7_4, out) as server:
        assert (server("KEYS", "key:5????"), server("DBSIZE") > 9900) == ([], True)
    assert len(report["suspects"]) > 1900


def test_the_suspects_of_a_dump_are_written_with_their_database(saved, tmp_path):
    inner = STORED["a dump"]
    outer = rdb(select(3), *records(b"key", 100), text_key(b"stored", inner), *records(b"key", 100, 100))
    path = saved(holed(outer, outer.index(inner))[: outer.index(inner) + len(inner) - 500])
    flags = ["-o", tmp_path / "out.rdb", "--suspects", tmp_path / "suspects.rdb", "--json"]
    report = rdbtool("repair", path, *flags, expect=1).json
    assert {each["reason"] for each in report["suspects"] if "inner" in each["key"]} == {"island"}
    assert values_in(tmp_path / "suspects.rdb")["3/inner:200"] == "value 200"


def test_the_suspects_of_a_log_load_in_a_server(saved, tmp_path):
    inner = STORED["a log"] + commands("FLUSHALL") + b"".join(writes("inner", 50, 400))
    log = b"".join(
        [commands("SELECT 2"), *writes("key", 99), request("SET", "s", inner), *writes("key", 99, 99)]
    )
    path, start = tmp_path / "appendonly.aof", log.index(inner)
    path.write_bytes(holed(log, start, start + len(inner)))
    aoftool("repair", path, "--in-place", "--suspects", tmp_path / "no.aof", "--max-loss", "4k", expect=6)
    assert not (tmp_path / "no.aof").exists()
    report = aoftool(
        "repair", path, "--in-place", "--suspects", tmp_path / "suspects.aof", "--json", expect=1
    ).json
    assert [(each["reason"], each["commands"] > 400) for each in report["suspects"]] == [("island", True)]
    for name, kept, dropped in (
        (path, "key:0", "inner:410"),
        (tmp_path / "suspects.aof", "inner:410", "key:0"),
    ):
        with running(REDIS_7_4, log=name.read_bytes(), appendonly="yes") as server:
            server("SELECT", 2)
            assert (server("EXISTS", kept), server("EXISTS", dropped)) == (1, 0)


@pytest.mark.parametrize("sign", ["earlier times", "no seals", "a copy of its start"])
@pytest.mark.parametrize("pack", [bytes, current_lz4])
def test_a_stored_log_with_the_same_kind_of_keys(sign, pack):
    def sealed(first, at_ms):
        return b"".join(sealed_at(at_ms + n, f"SET key:{first + n} {n}") for n in range(900))

    before, after = sealed(1000, 10_000), sealed(2000, 20_000)
    if sign == "a copy of its start":
        before, after = b"".join(writes("key", 1500, 1000)), b"".join(writes("key", 900, 3000))
    inner = {
        "earlier times": sealed(5000, 0),
        "no seals": commands(*(f"SET key:{5000 + n} {n}" for n in range(1500))),
        "a copy of its start": before,
    }[sign]
    log = before + request("SET", "stored", inner) + after
    start = log.rindex(inner)
    places = [len(pack(log[:offset])) - 40 for offset in (start, start + len(inner))]
    output, report = repaired_file(holed(pack(log), *places))
    assert (LogJudge(log).lost_and_wrong(output)[1], report.commands > 1200) == (0, True)
    assert [each.reason for each in report.suspects] == ["island"]


def test_a_cut_at_the_end_of_a_stored_command_after_a_length_that_survives():
    before = b"".join(writes("key", 100))
    log = before + bytes(600) + request("SET", "stored", b"".join(writes("key", 400, 100)))[20:]
    output, report = repaired_file(log[: log.index(writes("key", 1, 300)[0])])
    assert (output, [each.commands for each in report.suspects]) == (before, [200])


@pytest.mark.parametrize("form", ["pieces", "a list"])
def test_stored_dumps_do_not_cost_the_true_keys_around_them(form):
    inner, r = hinted(*records(b"inner", 3000)), random.Random(1)
    pieces = [text_key(b"piece%d" % at, inner[at : at + 1500]) for at in range(0, len(inner), 1500)]
    keys = [
        *records(b"key", 6000),
        *(pieces if form == "pieces" else [key(1, b"list", length(2), strings(inner, inner))]),
    ]
    for trial in range(15):
        r.shuffle(keys)
        outer = DumpJudge(hinted(*keys))
        output, _ = repaired_dump(
            holed(outer.original, *r.sample(range(1000, len(outer.original) - 1000), 3))
        )
        kept = DumpJudge(output).keys.keys()
        assert (kept - outer.keys.keys(), len(kept) > 5800) == (set(), True), trial


def test_true_records_between_two_holes_are_kept():
    dump = DumpJudge(hinted(*records(b"a", 500), *records(b"b", 2000), *records(b"c", 500)))
    unlike = holed(dump.original, *(dump.original.index(name) for name in (b"b:0", b"c:0")))
    assert dump.lost_and_wrong(repaired_dump(unlike)[0])[0] < 90  # The size hint needs them.
    log = LogJudge(b"".join(writes("key", 3000)))
    output, report = repaired_file(holed(log.original, 20_000, 60_000)[:-7])
    assert (log.lost_and_wrong(output)[0] < 35, report.suspects) == (True, [])
