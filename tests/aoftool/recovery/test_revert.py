"""Tests what `aoftool revert` plans, with a dump as its output. SEED chooses other random logs."""

import os
import random

import pytest

from tests.support.handmade import YEAR_2100, text_key
from tests.support.logs import T0, base, commands, directory_log, position_of, sealed_at, values_in
from tests.support.oracle import assert_same, described_by, held_by
from tests.support.programs import aoftool, rdbtool
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import request

SEED = int(os.environ.get("SEED", "0"))
WINDOW = ("--since", T0 + 10, "--until", T0 + 19)


@pytest.fixture
def revert(log, out):
    """Takes the lines before, in and after the window. Returns the values and the report."""

    def run(before, during, after=(), *flags, expect=0):
        path = log(commands(0, *before, 10, *during, 20, "PING", *after))
        report = aoftool("revert", path, *WINDOW, "-o", out, "--force", "--json", *flags, expect=expect).json
        return values_in(out) if expect < 2 else None, report

    return run


def outcomes(report):
    return {each["key"]: each["outcome"] for each in report["conflicts"]}


def test_keys_get_their_earlier_values_and_deadlines(revert, out):
    before = [f"SET a old PXAT {YEAR_2100}", "HSET h f 1", "RPUSH l 1 2", "SET same 1"]
    during = ["SET a bad", "SET h bad", "DEL l", "SET new bad", "SET same 2", "SET same 1"]
    values, report = revert(before, during, ["SET later 1"])
    assert values == {"a": "old", "h": {"f": "1"}, "l": ["1", "2"], "same": "1", "later": "1"}
    assert rdbtool("dump", out, "--key", "a").json["expires_at_ms"] == YEAR_2100
    assert (report["reverted"], report["writes"]) == (4, {"SET": 5, "DEL": 1})


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--match", "a*"], {"a1": "1", "a2": ["1"], "b": "2", "1/a1": "1"}),
        (["--db", 1], {"a1": "2", "b": "2", "1/a1": "1"}),
        (["--command", "del"], {"a1": "2", "a2": ["1"], "b": "2", "1/a1": "2"}),
        (["--type", "list"], {"a1": "2", "a2": ["1"], "b": "2", "1/a1": "2"}),
        (["--exclude", "a*"], {"a1": "2", "b": "1", "1/a1": "2"}),
        (["--key", "none"], {"a1": "2", "b": "2", "1/a1": "2"}),
    ],
)
def test_filters_choose_writes_and_the_output_keeps_every_key(revert, flags, expected):
    before = ["MSET a1 1 b 1", "RPUSH a2 1", "SELECT 1", "SET a1 1"]
    assert revert(before, ["SET a1 2", "SELECT 0", "MSET a1 2 b 2", "DEL a2"], [], *flags)[0] == expected


@pytest.mark.parametrize(
    ("policy", "values", "ends"),
    [
        ("keep-new", {"n": "105", "s": "good", "made": "8"}, ["kept-new"] * 3),
        ("keep-old", {"n": "1", "s": "old"}, ["kept-old"] * 3),
        ("merge", {"n": "6", "s": "good", "made": "1"}, ["merged", "kept-new", "merged"]),
    ],
)
def test_a_key_that_was_written_again(revert, policy, values, ends):
    story = ["MSET n 1 s old"], ["MSET n 100 s bad made 7"], ["INCRBY n 5", "SET s good", "INCR made"]
    found, report = revert(*story, "--on-conflict", policy, expect=int("kept-new" in ends))
    assert (found, outcomes(report)) == (values, dict(zip(("n", "s", "made"), ends, strict=True)))


def test_a_merge_keeps_the_good_writes_inside_the_window(revert):
    during = ["HINCRBY h n 1", "HSET h name bad", "HINCRBY h n 1", "HSET h n 99", "HINCRBY h n 1"]
    flags = ("--command", "hset", "--on-conflict", "merge")
    assert revert(["HSET h name ann n 0"], during, [], *flags)[0] == {"h": {"name": "ann", "n": "3"}}


def test_a_merge_never_changes_another_key(revert):
    story = ["RPUSH l 1 2"], ["LPUSH l bad"], ["lmove l other LEFT LEFT"]
    values, report = revert(*story, "--on-conflict", "merge", expect=1)
    assert (values, outcomes(report)) == ({"l": ["1", "2"], "other": ["bad"]}, {"l": "kept-new"})


def test_a_later_deletion_or_flush_is_a_conflict(revert):
    assert revert(["SET a 1"], ["SET a 2"], ["DEL a"], expect=1)[0] == {}
    assert revert(["SET a 1"], ["DEL a"], ["FLUSHDB"], expect=1)[0] == {}


def test_the_expiry_of_a_bad_ttl_is_no_conflict(revert):
    soon = 1000 * (T0 + 15)
    before = ["SET a 1", f"SET dying 1 PXAT {soon}", f"SET dead 1 PXAT {1000 * T0}"]
    during = [f"PEXPIREAT a {soon}", "INCR dying", "DEL dead"]
    values, _ = revert(before, during, ["DEL a", "DEL dying", "SET dying new", "SET dead new"])
    assert values == {"a": "1", "dying": "new", "dead": "new"}


def test_flushes_and_swaps_reach_the_keys_of_the_base(tmp_path, out):
    first = base(text_key(b"a", b"1"), text_key(b"b", b"1"))
    for number, (line, expected) in enumerate(
        [("FLUSHALL", {"a": "1"}), ("SWAPDB 0 1", {"a": "1", "1/b": "1"})]
    ):
        path = directory_log(tmp_path / str(number), first, commands(10, line))
        aoftool("revert", path, *WINDOW, "--key", "a", "-o", out, "--force")
        assert values_in(out) == expected


def test_a_transaction_that_is_partly_chosen_is_reported(revert, tmp_path):
    during = ["MULTI", "SET a1 1", "SET a2 1", "EXEC", "MULTI", "SET a3 1", "SET b 1", "EXEC", "RENAME b a4"]
    _, report = revert([], during, [], "--match", "a*")
    dumped = aoftool("dump", tmp_path / "log.aof", "--format", "jsonl").lines
    starts = [each["position"] for each in dumped if each["argv"][0] in ("MULTI", "RENAME")]
    assert report["partial_transactions"] == starts[1:]
    assert "Only a part" in report["warnings"][0]


def test_a_conflict_never_splits_a_rename_and_a_split_transaction_is_reported(revert):
    during = ["RENAME a b", "RENAME b c", "MULTI", "DECRBY x 50", "INCRBY y 50", "EXEC"]
    values, report = revert(["MSET a only x 100 y 100"], during, ["SET a newer", "INCR x"], expect=1)
    assert values == {"a": "newer", "c": "only", "x": "51", "y": "100"}
    assert (outcomes(report).keys(), len(report["partial_transactions"])) == ({*"abcx"}, 1)


@pytest.mark.parametrize("policy", ["keep-new", "merge"])
@pytest.mark.parametrize(
    ("before", "during", "kept"),
    [
        (["SET user only"], ["RENAME user old"], "only"),
        (["SET user only"], ["APPEND user !", "RENAME user tmp", "RENAME tmp old"], "only!"),
        (["RPUSH queue job"], ["LMOVE queue old LEFT RIGHT"], ["job"]),
    ],
)
def test_a_filter_never_loses_the_data_that_was_moved(revert, before, during, kept, policy):
    values, report = revert(before, during, [], "--match", "old", "--on-conflict", policy, expect=1)
    assert (values, outcomes(report)) == ({"old": kept}, {"old": "kept-new"})
    assert "which the filters leave out" in report["conflicts"][0]["problem"]
    assert revert(before, during, [], "--match", "old", "--on-conflict", "keep-old")[0] == {}


def test_a_key_that_was_built_only_to_be_renamed_has_nothing_to_lose(revert):
    during = ["SET tmp bad", "RENAME tmp user1", "SET tmp bad", "RENAME tmp user2"]
    assert revert(["SET user1 good"], during, [], "--match", "user*")[0] == {"user1": "good"}


def test_valkeys_deletion_of_a_hash_whose_fields_expired_is_no_conflict(revert):
    during = [f"HPEXPIREAT h {1000 * (T0 + 15)} FIELDS 1 a"]
    assert revert(["HSET h a 1"], during, ["MULTI", "HDEL h a", "UNLINK h", "EXEC"])[0] == {"h": {"a": "1"}}


def test_a_ttl_that_has_run_out_makes_a_deletion_of_the_key(revert):
    _, report = revert([f"SET session 1 PXAT {1000 * (T0 + 99)}"], ["PERSIST session"])
    assert (report["prefixes"][0]["deleted"], report["samples"][0]["after"]) == (1, "absent")


def test_conflicts_with_the_incidents_other_commands_are_explained(revert):
    during = ["SET cart bad", f"PEXPIREAT cart {YEAR_2100}"]
    _, report = revert(["SET cart good"], during, [], "--command", "set", expect=1)
    assert "leave --command out" in report["warnings"][0]


def test_a_time_in_the_future_gets_a_warning_even_in_a_quiet_run(log, tmp_path):
    path, later = log(commands(0, "SET a 1")), YEAR_2100
    for tool, *words in (
        (aoftool, "revert", path, "--since", later, "--dry-run"),
        (aoftool, "replay", path, "--until", later, "-o", tmp_path / "new.rdb"),
        (aoftool, "cut", path, "--until", later, "-o", tmp_path / "cut"),
        (rdbtool, "verify", path, "--as-of", later),
    ):
        assert "in the future. Check its time zone." in tool(*words, "-q").stderr


def test_a_command_that_the_window_lacks_is_named(revert):
    _, report = revert(["SET a 1"], [f"PEXPIREAT a {YEAR_2100}"], [], "--command", "expire")
    assert report["warnings"] == [
        "The window has no command named EXPIRE. Servers mostly log it as PEXPIREAT, or DEL."
    ]


def test_positions_bound_a_log_without_times(log, out):
    path = log(commands("SET a 1", "SET a 2", "SET b 2", "SET c 3"))
    assert "no timestamps" in aoftool("revert", path, *WINDOW, "-o", out, expect=2).stderr
    bounds = ("--from", position_of(path, "SET a 2"), "--before", position_of(path, "SET c 3"))
    aoftool("revert", path, *bounds, "-o", out)
    assert values_in(out) == {"a": "1", "c": "3"}


def test_exact_times_bound_the_window_to_the_millisecond(log, out):
    path = log(b"".join(sealed_at(moment, f"SET k{moment} 1") for moment in (100, 200, 300, 400)))
    aoftool("revert", path, "--since", 1000 * T0 + 200, "--until", 1000 * T0 + 300, "-o", out)
    assert values_in(out).keys() == {"k100", "k400"}


def test_a_window_that_begins_before_a_rewrite_is_refused(tmp_path, out):
    path = directory_log(tmp_path, base(text_key(b"a"), seconds=15), commands(16, "SET a 2"))
    assert "too early" in aoftool("revert", path, *WINDOW, "-o", out, expect=2).stderr


def test_keys_that_a_migration_brought_are_not_deleted(log, out):
    with running(REDIS_7_4) as server:
        payload = server("SET", "k", 1) and server("DUMP", "k")
    path = log(commands(10) + request("RESTORE-ASKING", "k", 0, payload))
    aoftool("revert", path, *WINDOW, "-o", out)
    assert values_in(out) == {"k": "1"}
    path = log(commands(10) + request("RESTORE", "k", 0, payload[:-8] + bytes(8)))
    assert "slots moved" in aoftool("revert", path, *WINDOW, "--dry-run", expect=6).stderr


def test_scripts_that_were_logged_as_sent(revert):
    script = "EVAL \"redis.call('SET', 'a', 3)\" 0"
    assert outcomes(revert(["SET a 1"], ["SET a 2"], [script], expect=1)[1]) == {"a": "kept-new"}
    assert "without its effects" in revert([], [script], expect=4)[1]["error"]["message"]


def test_a_dry_run_shows_the_plan(log, out):
    users = [f"HSET user:{number} name ann" for number in range(30)]
    path = log(commands(0, *users, 10, *(line.replace("ann", "\x1b[2J") for line in users), "SET new 1"))
    text = aoftool("revert", path, *WINDOW, "-o", out, "--dry-run").text
    assert all(part in text for part in ("30 HSET, 1 SET", "user:*", '"\\x1b[2J" -> "ann"', '"1" -> absent'))
    assert not out.exists()


@pytest.mark.parametrize("seed", range(SEED, SEED + 3))
def test_a_merge_equals_a_server_that_never_got_the_writes(seed, log, out):
    """Each key gets commands of one type, which a server logs as they are sent."""
    forms = {
        "n": ["incrby K N", "decr K", "del K"],
        "l": ["rpush K N", "lpop K", "ltrim K 0 2", "lrem K 0 N"],
        "h": ["hincrby K N N", "hdel K N", "hset K N N"],
        "z": ["zincrby K N N", "zrem K N", "zpopmin K"],
    }
    chance, logged, good = random.Random(seed), [], []
    for step in range(3000):
        kind = chance.choice([*forms])
        line = chance.choice(forms[kind]).replace("K", f"{kind}:{chance.randrange(60)}")
        argv = [each.replace("N", str(chance.randrange(1, 5))) for each in line.split()]
        logged += [commands(step // 100), request(*argv)]
        if not (1000 <= step < 2000 and argv[0] in ("del", "rpush", "hset", "zincrby")):
            good.append(request(*argv))
    chosen = [word for name in ("del", "rpush", "hset", "zincrby") for word in ("--command", name)]
    flags = ("--on-conflict", "merge", "--max-memory", "16kb", "-o", out, "--json")
    report = aoftool("revert", log(b"".join(logged)), *WINDOW, *chosen, *flags).json
    assert {each["outcome"] for each in report["conflicts"]} == {"merged"}
    with running(REDIS_7_4, log=b"".join(good), appendonly="yes") as server:
        assert_same(described_by(rdbtool("dump", out).stdout), held_by(server))


def test_a_swapped_key_is_never_lost_from_both_databases(revert):
    before = ["SET a zero", "SELECT 1", "SET b one", "SELECT 0"]
    values, report = revert(before, ["SWAPDB 0 1"], [], "--db", 0, expect=1)
    assert (values, outcomes(report)) == ({"a": "zero", "b": "one", "1/a": "zero"}, {"b": "kept-new"})
    values, report = revert(["RPUSH list 1 2", "SET z 1"], ["SWAPDB 0 1"], ["RPUSH list 3"], expect=1)
    assert values == {"list": ["3"], "1/list": ["1", "2"], "z": "1"}
    assert {each["db"] for each in report["conflicts"]} == {0, 1}


def test_a_position_that_was_the_end_still_bounds_the_window(log, out):
    early = commands(0, "SET a good", 10, "SET a bad")
    path = log(early + commands(20, "SET b later"))
    end = f"{path.name}:{len(early)}"
    aoftool("revert", path, "--since", T0 + 10, "--before", end, "-o", out)
    assert values_in(out) == {"a": "good", "b": "later"}
    aoftool("replay", path, "--before", end, "-o", out, "--force")
    assert values_in(out) == {"a": "bad"}
    aoftool("replay", path, "--before", f"{path.name}:{len(early) + 2}", "-o", out, "--force", expect=2)


def test_a_window_that_begins_in_the_second_of_the_rewrite_gets_a_warning(log):
    path = log(base(text_key(b"a")) + commands(0, "SET b bad", 1, "SET c bad"))
    assert "Earlier writes" in aoftool("revert", path, "--since", T0, "--dry-run").stderr
    assert "Earlier writes" not in aoftool("revert", path, "--since", T0 + 1, "--dry-run").stderr
