import pytest

from tests.support.handmade import select, text_key
from tests.support.logs import T0, base, commands, directory_log, position_of, values_in
from tests.support.programs import aoftool, rdbtool

LIBRARY = "'#!lua name={}\nredis.register_function(\"{}\", function() return {} end)'"


@pytest.fixture
def undo(out):
    def run(log, *flags, policy="keep-new"):
        done = aoftool(
            "undo", log, *flags, "-o", out, "--force", "--json", "--on-conflict", policy, expect=None
        )
        assert done.code == bool(done.json["conflicts"]), done.stderr
        return values_in(out), done.json

    return run


def conflicts(report):
    return {each["key"]: each["outcome"] for each in report["conflicts"]}


@pytest.mark.parametrize(
    ("policy", "outcome", "settled"),
    [
        ("keep-new", "kept-new", {"list": ["new"], "n": "1", "moved": ["x"]}),
        ("keep-old", "kept-old", {"list": ["old"], "n": "10", "moved": ["x"], "source": ["s"], "gone": "1"}),
        ("merge", "merged", {"list": ["old", "new"], "n": "11", "moved": ["s", "x"]}),
    ],
)
def test_a_flushall_under_each_policy(undo, tmp_path, policy, outcome, settled):
    before = commands("RPUSH list old", "SET n 10", "SET gone 1", "RPUSH source s", "SADD read a", "flushall")
    after = ["RPUSH list new", "INCR n", "SET fresh FLUSHALL", "SET gone 2", "DEL gone", "SUNIONSTORE u read"]
    after += ["RPUSH source x", "RENAME source moved"]
    log = directory_log(tmp_path, base(select(3), text_key(b"n", b"base")), before, commands(*after))
    values, report = undo(log, "--last", "FLUSHALL", policy=policy)
    assert values == {"3/n": "base", "read": ["a"], "fresh": "FLUSHALL", **settled}
    assert conflicts(report) == dict.fromkeys(("list", "n", "gone", "source"), outcome)
    assert (report["restored"], report["conflicts"][2]["writes"]) == (2, 2)
    assert report["conflicts"][0]["first_write"] == "2:0"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("DEL a none", {}),
        ("FLUSHDB", {}),
        ("SET a 2", {}),
        ("HDEL h f", {}),
        ("PEXPIREAT a 5", {}),
        ("APPEND a x", {}),
        ("RENAME a h", {}),
        ("RENAME a c", {"c": "1"}),
        ("MOVE a 2", {"2/a": "1"}),
        ("COPY h a DB 1 REPLACE", {}),
        ("SWAPDB 0 1", {"1/h": {"f": "1", "g": "2"}}),
    ],
)
def test_any_command_even_inside_a_transaction(undo, log, out, line, expected):
    setting = ["SELECT 1", "SET a other", "SELECT 0", "SET a 0", "SETRANGE a 0 1", "HSET h f 1 g 2"]
    path = log(commands(*setting, "MULTI", line, "SET beside 1", "EXEC", "SET later 1"))
    values, report = undo(path, "--at", position_of(path, line))
    assert values == {
        "1/a": "other",
        "a": "1",
        "h": {"f": "1", "g": "2"},
        "beside": "1",
        "later": "1",
        **expected,
    }
    assert not report["conflicts"]
    assert rdbtool("inspect", out, "--json").json["expires"] == 0


@pytest.mark.parametrize("name", ["MULTI", "DEL", "FLUSHDB", "INCR", "EXEC"])
def test_any_command_of_a_transaction_undoes_all_of_it(undo, log, name):
    before = ["SET a 1", "SET b 2", "RPUSH c x", "SELECT 1", "SET n 5", "SET same 1", "SELECT 0"]
    accident = [
        "DEL a",
        "APPEND b x",
        "SET brief 1",
        "FLUSHDB",
        "SET c y",
        "SELECT 1",
        "INCR n",
        "SET same 1",
    ]
    values, report = undo(log(commands(*before, "MULTI", *accident, "EXEC", "SET later 1")), "--last", name)
    assert values == {"a": "1", "b": "2", "c": ["x"], "1/n": "5", "1/same": "1", "1/later": "1"}
    assert (report["restored"], report["undone"]["writes"], report["conflicts"]) == (4, 7, [])


def test_a_script_that_is_logged_as_its_source(undo, log):
    def script(*calls):
        return f"""EVAL "{" ".join(f"redis.call({call})" for call in calls)}" 0"""

    accident, later = script("'DEL', 'a'", "'INCR', 'b'"), script("'INCR', 'b'")
    path = log(commands("MSET a 1 b 10 c 3", accident, later))
    values, report = undo(path, "--at", position_of(path, accident), policy="merge")
    assert (values, conflicts(report)) == ({"a": "1", "b": "12", "c": "3"}, {"b": "kept-new"})


def test_a_key_does_not_vanish_when_its_old_deadline_passes_between_two_writes(undo, log, out):
    path = log(commands(0, f"SET n 10 PXAT {1000 * (T0 + 5)}", "DEL n", "INCR n", 9, "INCR n"))
    values, report = undo(path, "--last", "del", policy="merge")
    assert (values, conflicts(report)) == ({"n": "2"}, {"n": "kept-new"})
    assert rdbtool("inspect", out, "--json").json["expires"] == 0


@pytest.mark.parametrize("later", ["FLUSHDB", "FLUSHALL", "SWAPDB 1 0", "COPY x a DB 0", "MOVE a 0"])
def test_later_commands_that_reach_across_databases(undo, log, later):
    lines = ["SET a 1", "DEL a", *(["SELECT 1", "SET x 2", "SET a 2"] * (later != "FLUSHDB")), later]
    assert conflicts(undo(log(commands(*lines)), "--last", "del")[1]) == {"a": "kept-new"}


def test_deadlines_stay_and_an_expired_key_is_no_base_for_a_merge(undo, log, out):
    soon = 1000 * (T0 + 5)
    lines = [
        0,
        f"SET a 5 PXAT {soon}",
        f"SET b 5 PXAT {soon}",
        f"SET c 5 PXAT {soon}",
        "FLUSHALL",
        "INCR b",
        9,
        "INCR c",
    ]
    values, report = undo(log(commands(*lines)), "--last", "flushall", policy="merge")
    assert (values, conflicts(report)) == ({"a": "5", "b": "6", "c": "1"}, {"b": "merged", "c": "kept-new"})
    assert {line["key"]: line["expires_at_ms"] for line in rdbtool("dump", out).lines} == {
        "a": soon,
        "b": soon,
        "c": None,
    }


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (["RPUSH q x", "RENAME q work", "RENAME work done"], {"done": ["a", "b", "x"]}),
        (["RPUSH q x", "LMOVE q work LEFT RIGHT"], {"q": ["b", "x"], "work": ["a"]}),
        (["RPUSH q x", "MOVE q 2"], {"2/q": ["a", "b", "x"]}),
        (["SELECT 1", "SET x 1", "SWAPDB 0 1"], {"x": "1", "1/q": ["a", "b"]}),
    ],
)
def test_a_merge_follows_data_into_other_keys(undo, log, later, expected):
    path = log(commands("RPUSH q a b", "FLUSHALL", *later))
    assert undo(path, "--last", "flushall", policy="merge")[0] == expected


def test_without_times_an_expired_key_is_no_base_for_a_merge(undo, log):
    values, report = undo(
        log(commands("SET n 10 PXAT 5", "FLUSHALL", "INCR n")), "--last", "flushall", policy="merge"
    )
    assert (values, conflicts(report)) == ({"n": "1"}, {"n": "kept-new"})


def test_a_later_write_that_cannot_be_merged_is_named(undo, log):
    _, report = undo(log(commands("SET k 1", "DEL k", "RPUSH k x")), "--last", "del", policy="merge")
    assert "WRONGTYPE" in report["conflicts"][0]["problem"]


@pytest.mark.parametrize(("policy", "returned"), [("keep-new", "2"), ("keep-old", "1")])
def test_function_libraries(undo, log, out, policy, returned):
    loads = [
        f"FUNCTION LOAD {LIBRARY.format(*each)}" for each in (("a", "f", 0), ("b", "g", 1), ("b", "g", 2))
    ]
    _, report = undo(
        log(commands(*loads[:2], "FUNCTION FLUSH", loads[2])), "--last", "function flush", policy=policy
    )
    sources = {line["library"]: line["source"][-6] for line in rdbtool("dump", out).lines}
    assert (sources, list(conflicts(report))) == ({"a": "0", "b": returned}, ["b"])


def test_a_second_flush_points_to_the_first(undo, log):
    values, report = undo(log(commands("SET a 1", "FLUSHALL", "FLUSHALL")), "--last", "flushall")
    assert (values, "destroyed nothing" in report["warnings"][0], "log.aof:27" in report["warnings"][1]) == (
        {},
        True,
        True,
    )


def test_history_that_is_gone(tmp_path, log, out):
    rewritten = directory_log(tmp_path, base(), commands("SET a FLUSHALL"))
    assert (
        "rewrite has dropped" in aoftool("undo", rewritten, "--last", "flushall", "-o", out, expect=2).stderr
    )
    fresh = directory_log(tmp_path / "fresh", base(), commands("PEXPIREAT a 5"), sequence=1)
    message = aoftool("undo", fresh, "--last", "expire", "-o", out, expect=2).stderr
    assert ("rewrite" in message, "as PEXPIREAT" in message) == (False, True)
    assert (
        "no trace" in aoftool("undo", log(commands("SET a 1")), "--last", "del", "-o", out, expect=2).stderr
    )
    assert (
        "changes no data"
        in aoftool("undo", log(commands("SELECT 1")), "--last", "select", "-o", out, expect=2).stderr
    )
    aoftool("undo", rewritten, "-o", out, expect=2)
    assert not out.exists()
