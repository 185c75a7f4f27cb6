import time

import pytest

from tests.support.handmade import (
    YEAR_2100,
    aux,
    function,
    key,
    length,
    listpack,
    milliseconds,
    module_aux,
    module_id,
    rdb,
    select,
    strings,
    text_key,
)
from tests.support.programs import rdbtool
from tests.support.reading import summary
from tests.support.servers import REDIS_7_4, REDIS_8_8, VALKEY_9_1, loads

HOUR = 3_600_000
WEEK_AGO = (int(time.time()) - 7 * 86400) * 1000
OLD_BACKUP = rdb(
    aux(b"ctime", b"%d" % (WEEK_AGO // 1000)),
    text_key(b"hour", expires_at_ms=WEEK_AGO + HOUR),
    text_key(b"gone", expires_at_ms=WEEK_AGO - 1000),
    text_key(b"never"),
    key(25, b"hash", milliseconds(0), listpack(b"a", 1, WEEK_AGO + 2 * HOUR, b"b", 2, 0)),
    header=b"REDIS0012",
)


def library(name, body=b"1"):
    return function(
        b"#!lua name=%s\nredis.register_function('%s', function() return %s end)" % (name, name, body)
    )


@pytest.fixture
def convert(saved, tmp_path):
    """Returns the outcome, with the output's lines in `data`."""

    def run(*dumps, flags="", expect=0):
        output = tmp_path / "out.rdb"
        output.unlink(missing_ok=True)
        sources = [saved(dump, f"{number}.rdb") for number, dump in enumerate(dumps)]
        outcome = rdbtool("convert", *sources, "-o", output, *flags.split(), expect=expect)
        assert sorted(tmp_path.glob("*out*")) == [output] * (expect == 0)
        if expect == 0:
            outcome.dump, outcome.data = output.read_bytes(), rdbtool("dump", output).lines
            outcome.keys = {(line["db"], line["key"]): line for line in outcome.data if "key" in line}
        return outcome

    return run


def test_the_default_target_is_the_sources_own(convert, release):
    outcome = convert(release.fixture.read_bytes(), flags="--json")
    assert (outcome.json["target"], outcome.json["losses"]) == (release.target, [])
    assert summary(outcome.dump)["created_at_ms"] == summary(release.fixture)["created_at_ms"]
    rdbtool("diff", release.fixture, "-", "--bookkeeping", stdin=outcome.dump)


def test_losses_are_listed_by_kind(convert):
    message = convert(REDIS_8_8.fixture.read_bytes(), flags="--target redis-7.2", expect=4).stderr
    assert 'would lose: 2 hashes with field TTLs ("hash:ttl-' in message
    assert 'would lose: module vectorset: 1 key ("vectors"): left out' in message
    assert "--allow-loss" in message


def test_bookkeeping_is_dropped_with_a_note(convert):
    flags = "--target redis-6.2 --type stream --drop-functions"
    assert "note: Stream counters" in convert(REDIS_7_4.fixture.read_bytes(), flags=flags).stderr
    outcome = convert(
        rdb(b"\xf4\x01\x01\x00", text_key(b"k"), header=b"REDIS0012"), flags="--target redis-7.2"
    )
    assert "note: Cluster slot info" in outcome.stderr


def test_a_loss_on_standard_output_leaves_no_valid_file():
    outcome = rdbtool("convert", REDIS_8_8.fixture, "-o", "-", "--target", "valkey-9.1", expect=4)
    rdbtool("verify", "-", stdin=outcome.stdout, expect=3)


@pytest.mark.parametrize(
    "damaged",
    [
        rdb(text_key(b"k"))[:-1] + b"?",
        rdb(text_key(b"k") * 2),
        rdb(key(16, b"k", listpack(b"a", 1, count=9))),
    ],
)
def test_damage_is_not_copied(convert, damaged):
    assert "0.rdb" in convert(damaged, expect=3).stderr


def test_modules(convert):
    value = key(7, b"doc", module_id("ReJSON-RL", 3), b"\x05\x011\x00")
    dump = rdb(module_aux("scdtype00"), value, text_key(b"k"), module_aux("scdtype00", after_keys=True))
    assert [line["type"] for line in convert(dump).data] == ["module_aux", "module", "string", "module_aux"]
    losses = convert(dump, flags="--target valkey-9.1 --json", expect=4).json["losses"]
    assert [(loss["module"], loss["count"]) for loss in losses] == [("scdtype00", 2), ("ReJSON-RL", 1)]
    kept = convert(dump, flags="--target valkey-9.1 --with-module ReJSON-RL --drop-module scdtype00")
    assert [line["type"] for line in kept.data] == ["module", "string"]
    assert "needs module ReJSON-RL" in kept.stderr
    clean = convert(dump, flags="--drop-module rejson-rl --drop-module scdtype00 --drop-module typo")
    assert "Nothing belongs to a module named typo" in clean.stderr
    assert (loads(VALKEY_9_1, dump), loads(VALKEY_9_1, clean.dump)) == (False, True)


def test_key_metadata(convert):
    dump = rdb(bytes.fromhex("f3 01 09 42 10 00 02 05 00"), text_key(b"k"), header=b"REDIS0013")
    kept = convert(dump, flags="--target redis-8.8")
    assert kept.data == rdbtool("dump", "-", stdin=dump).lines
    assert loads(REDIS_8_8, kept.dump)
    assert "metadata" in convert(dump, flags="--target redis-7.4", expect=4).stderr
    assert "metadata" not in convert(dump, flags="--target redis-7.4 --drop-module ABBC").data[0]


def deadlines(outcome):
    found = {name: line["expires_at_ms"] for (_, name), line in outcome.keys.items()}
    return found | outcome.keys[0, "hash"].get("field_expires_at_ms", {})


def test_deadlines_are_kept_or_dropped(convert):
    assert deadlines(convert(OLD_BACKUP))["gone"] == WEEK_AGO - 1000
    assert deadlines(convert(OLD_BACKUP, flags="--ttl drop --target redis-6.2")) == dict.fromkeys(
        ["hour", "gone", "never", "hash"]
    )


def test_shift_gives_back_the_time_that_was_left(convert):
    before = int(time.time() * 1000)
    found = deadlines(convert(OLD_BACKUP, flags="--ttl shift"))
    now = found["hour"] - HOUR
    assert before <= now <= time.time() * 1000
    assert found == {"hour": now + HOUR, "gone": now - 1000, "never": None, "hash": None, "a": now + 2 * HOUR}


def test_shift_needs_the_snapshots_time(convert):
    dump = rdb(text_key(b"k", expires_at_ms=1_700_000_000_000 + HOUR))
    assert "--snapshot-time" in convert(dump, flags="--ttl shift", expect=2).stderr
    (line,) = convert(dump, flags="--ttl shift --snapshot-time 2023-11-14T22:13:20Z").data
    assert 0 < line["expires_at_ms"] - time.time() * 1000 <= HOUR


def test_jitter_spreads_deadlines_and_revives_nothing(convert):
    keys = [text_key(b"%d" % number, expires_at_ms=YEAR_2100) for number in range(1000)]
    dump = rdb(*keys, text_key(b"gone", expires_at_ms=WEEK_AGO), text_key(b"never"))
    *spread, gone, never = [
        line["expires_at_ms"] for line in convert(dump, flags="--ttl-jitter 30d --seed 1").data
    ]
    assert (gone, never) == (WEEK_AGO, None)
    assert {(deadline - YEAR_2100) // (24 * HOUR) for deadline in spread} == set(range(30))
    assert [
        line["expires_at_ms"] for line in convert(dump, flags="--ttl-jitter 30d --seed 1").data[:-2]
    ] == spread


def test_moving_and_renaming(convert):
    dump = rdb(*map(text_key, [b"old:1", b"old:x:1", b"a=b", b"skip"]), select(1), text_key(b"old:1"))
    flags = "--move-db 0=1 --move-db 1=20 --exclude skip --rename-prefix old:=new: --rename-prefix old:x:="
    outcome = convert(dump, flags=flags + " --rename-prefix base64:YT0==c")
    assert list(outcome.keys) == [(1, "new:1"), (1, "1"), (1, "cb"), (20, "new:1")]
    assert "`databases 21`" in outcome.stderr
    assert '"old:1"' in convert(dump, rdb(), flags="--move-db 1=0 --on-conflict last", expect=6).stderr


def test_merging(convert):
    first = rdb(library(b"same"), text_key(b"a"), text_key(b"both", b"1"), header=b"REDIS0010")
    second = rdb(
        library(b"same"),
        module_aux("scdtype00"),
        text_key(b"both", b"2"),
        select(1),
        text_key(b"a"),
        header=b"REDIS0011",
    )
    refusal = convert(first, second, expect=6).stderr
    assert '1.rdb, key "both"' in refusal
    assert "--on-conflict" in refusal
    for winner, value in (("first", "1"), ("last", "2")):
        outcome = convert(first, second, flags=f"--on-conflict {winner} --json")
        assert [outcome.json[field] for field in ("keys", "conflicts", "target")] == [3, 1, "redis-7.2"]
        assert outcome.keys[0, "both"]["value"] == value
        assert [line["type"] for line in outcome.data[:2]] == ["function", "module_aux"]


def test_merging_different_libraries_of_one_name(convert):
    dumps = [rdb(library(b"lib", body), header=b"REDIS0010") for body in (b"1", b"2")]
    assert 'different function library "lib"' in convert(*dumps, expect=6).stderr
    assert "return 2" in convert(*dumps, flags="--on-conflict last").data[0]["source"]


def test_a_library_that_only_valkey_loads(convert):
    source = b"#!lua name=lib\n%s.register_function('f', function() return server.call('PING') end)"
    dump = rdb(
        aux(b"valkey-ver", b"8.1.0"), function(source % b"server"), text_key(b"k"), header=b"REDIS0011"
    )
    assert (loads(VALKEY_9_1, dump), loads(REDIS_7_4, dump)) == (True, False)
    loads_on = rdbtool("inspect", "-", "--json", stdin=dump).json["loads_on"]
    assert loads_on == ["valkey-8", "valkey-9.0", "valkey-9.1", "valkey-9.2"]
    (loss,) = convert(dump, flags="--target redis-7.4 --json", expect=4).json["losses"]
    assert (loss["kind"], loss["samples"]) == ("valkey_functions", ["lib"])
    assert loads(REDIS_7_4, convert(dump, flags="--target redis-7.4 --allow-loss").dump)
    again = convert(rdbtool("dump", "-", stdin=dump).stdout, flags="--json")
    assert (again.json["target"], again.data[0]["library"]) == ("valkey-8", "lib")
    calls_only = convert(rdb(function(source % b"redis"), header=b"VALKEY080"), flags="--target redis-7.4")
    assert "`server.call` fails on Redis" in calls_only.stderr
    assert loads(REDIS_7_4, calls_only.dump)


def test_merging_libraries_that_share_a_function(convert):
    source = b"#!lua name=%s\nredis.register_function('f', function() end)"
    dumps = [rdb(function(source % name), header=b"REDIS0010") for name in (b"v1", b"v2")]
    assert 'libraries "v1" and "v2" both have a function "f"' in convert(*dumps, expect=6).stderr
    merged = convert(*dumps, flags="--on-conflict last")
    assert [line["library"] for line in merged.data] == ["v2"]
    assert loads(REDIS_7_4, merged.dump)


def test_merging_across_families_needs_a_target(convert):
    dumps = [
        rdb(text_key(b"a"), header=b"REDIS0012"),
        rdb(key(2, b"b", length(1), strings(b"x")), header=b"VALKEY080"),
    ]
    assert "--target" in convert(*dumps, expect=2).stderr
    assert len(convert(*dumps, flags="--target valkey-8").keys) == 2


def test_explicit_slot_ranges(convert, saved, tmp_path):
    # These keys are in the slots 12182, 5061, 5061 and 866.
    dump = rdb(*map(text_key, [b"foo", b"bar", b"{bar}x", b"hello"]))
    outcome = convert(dump, flags="--slots 5061,12000-13000")
    assert [name for _, name in outcome.keys] == ["foo", "bar", "{bar}x"]
    assert "1 key in slots that were not named" in outcome.stderr
    command = ["convert", saved(dump), "-o", tmp_path / "n.rdb.gz", "--json", "--split"]
    outputs = rdbtool(*command, "0-999+12000-16383,1000-11999").json["outputs"]
    assert [(summary(output["path"])["keys"], output["path"].rpartition("/")[2]) for output in outputs] == [
        (2, "n.0-999+12000-16383.rdb.gz"),
        (2, "n.1000-11999.rdb.gz"),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--split 0", "from 1 to 500"),
        ("--split 0-10,5-20", "slot 5 is in two ranges"),
        ("--slots 0-16384", "not a range of slots"),
        ("--move-db 1", "one = between"),
        ("--move-db a=1", "not a database number"),
        ("--move-db 1=2 --move-db 1=3", "two different replacements"),
        ("--rename-prefix a=b=c", "base64:"),
        ("--ttl drop --ttl-jitter 1h", "cannot go with"),
        ("--target redis-4", "unknown target"),
    ],
)
def test_wrong_usage(convert, flags, message):
    assert message in convert(OLD_BACKUP, flags=flags, expect=2).stderr


def test_no_source_is_overwritten(saved):
    first, second = saved(rdb(), "a.rdb"), saved(OLD_BACKUP, "b.rdb")
    rdbtool("convert", first, second, "-o", second, "--force", expect=6)
    assert second.read_bytes() == OLD_BACKUP
