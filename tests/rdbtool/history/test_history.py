"""Tests `rdbtool history` on AOFs that are written by hand, where the times must be exact."""

import pytest

from tests.support.handmade import text_key
from tests.support.logs import T0, base, commands, directory_log, position_of
from tests.support.programs import rdbtool

MS = 1000 * T0


@pytest.fixture
def log(saved):
    return lambda *lines: saved(commands(*lines), "log.aof")


def versions(source, key, *flags, **options):
    return rdbtool("history", source, key, "--json", *flags, **options).json["versions"]


def picked(found, *fields):
    return [tuple(each[field] for field in fields) for each in found]


def test_each_version_has_its_time_command_and_changes(log):
    path = log(0, "SET k a", "SET k a", 5, "MSET j 1 k b", 9, "MULTI", "DEL j k", "HSET k f 1", "EXEC")
    found = versions(path, "k")
    assert picked(found, "time_ms", "event", "command", "value", "in_transaction") == [
        (MS, "created", "SET", "a", False),
        (MS + 5000, "changed", "MSET", "b", False),
        (MS + 9000, "deleted", "DEL", None, True),
        (MS + 9000, "created", "HSET", {"f": "1"}, True),
    ]
    assert found[1]["position"] == position_of(path, "MSET j 1 k b")
    assert '~ value: "a" -> "b"' in rdbtool("history", path, "k").text
    assert picked(versions(path, "k", "--since", T0 + 1, "--until", T0 + 5), "value") == [("b",)]
    assert picked(versions(path, "k", "--since", T0 + 1)[0]["changes"], "a", "b") == [("a", "b")]
    assert versions(path, "k", "--since", T0 + 10) == []


def test_only_the_values_that_reach_the_key_are_followed_back(log):
    dead_ends = "SET a gone", "DEL a", "SET a elsewhere", "RENAME a z"
    path = log(
        *dead_ends, "SET a 1", "RENAME a b", "SET a later", "INCR b", "SET c old", "RENAME b c", "SET b x"
    )
    assert picked(versions(path, "c"), "key", "value") == [
        *(("a", "1"), ("b", "1"), ("b", "2")),
        *(("c", "old"), ("c", "2")),
    ]
    left = [each["to"] for each in versions(path, "a") if each["event"] == "renamed"]
    assert left == [{"db": 0, "key": "z"}, {"db": 0, "key": "b"}]
    assert 'renamed from db 0 "b"' in rdbtool("history", path, "c").text


def test_a_key_is_followed_through_databases(log):
    path = log("SET k 1", "MOVE k 1", "SWAPDB 1 2", "SET k 2", "SELECT 2", "FLUSHDB", "FLUSHALL")
    assert picked(versions(path, "k", "--db", 2), "db", "event", "value") == [
        *((0, "created", "1"), (1, "moved", "1")),
        *((2, "swapped", "1"), (2, "flushed", None)),
    ]
    assert picked(versions(path, "k", "--db", 0), "event", "command") == [
        *(("created", "SET"), ("moved", "MOVE")),
        *(("created", "SET"), ("flushed", "FLUSHALL")),
    ]


@pytest.mark.parametrize(
    "first", [base(text_key(b"k", b"old")), commands("SET k o", "APPEND k ld")], ids=["rdb", "text"]
)
@pytest.mark.parametrize("budget", ["512mb", "64kb"])
def test_the_base_is_the_first_version_even_if_no_command_lists_the_key(first, budget, tmp_path):
    path = directory_log(tmp_path, first, commands(*(f"SET other:{n} 1" for n in range(500)), "FLUSHALL"))
    name = f"appendonly.aof.2.base.{'rdb' if first.startswith(b'REDIS') else 'aof'}"
    (path / "base").rename(path / name)
    manifest = path / "appendonly.aof.manifest"
    manifest.write_text(manifest.read_text().replace("file base", f"file {name}"))
    assert picked(versions(path, "k", "--max-memory", budget), "event", "base", "value") == [
        ("present", name, "old"),
        ("flushed", None, None),
    ]


@pytest.mark.parametrize("later", [[], ["FLUSHALL"], ["SET k new"]])
def test_a_deadline_that_passed_unlogged_takes_its_place_in_time(later, log):
    path = log(0, f"SET k 1 PXAT {MS + 2500}", "SELECT 1", 1, "SET k a", 5, "SET k b", "SELECT 0", *later)
    assert picked(versions(path, "k"), "time_ms", "db", "origin", "value")[:4] == [
        *((MS, 0, "command", "1"), (MS + 1000, 1, "command", "a")),
        *((MS + 2500, 0, "deadline", None), (MS + 5000, 1, "command", "b")),
    ]


def test_fields_that_expired_unlogged(log):
    deadlines = (f"HPEXPIREAT h {MS + at} FIELDS 1 {field}" for at, field in ((20, "b"), (10, "a")))
    found = versions(log(0, "HSET h a 1 b 2", *deadlines), "h")
    assert found[2]["field_expires_at_ms"] == {"a": MS + 10, "b": MS + 20}
    assert picked(found[3:], "time_ms", "event", "value") == [
        (MS + 10, "expired", {"b": "2"}),
        (MS + 20, "expired", None),
    ]


def test_without_timestamps(log):
    path = log(f"SET k 1 PXAT {MS}", "DEL k")
    assert picked(versions(path, "k"), "time_ms", "event", "is_certain") == [
        (None, "created", True),
        (None, "expired", False),
    ]
    assert "no timestamps" in rdbtool("history", path, "k", "--since", T0, expect=2).stderr


def test_a_key_that_never_existed_is_a_finding(log):
    path = log("SET k 1", "DEL other")
    for arguments in (["other"], ["k", "--db", 1]):
        done = rdbtool("history", path, *arguments, "--json", expect=1)
        assert (done.json["ok"], done.json["error"]["kind"], done.json["versions"]) == (False, "missing", [])


def test_the_versions_before_damage_are_listed_with_exit_3(saved):
    path = saved(commands(f"SET k 1 PXAT {MS}", "PERSIST k")[:-3], "log.aof")
    assert picked(versions(path, "k", expect=3), "value") == [("1",)]


def test_control_characters_stay_text(log):
    name = "k\x1b[2J\x07"
    done = rdbtool("history", log("HSET '\x1b]0;' '\x9b\r' '\x1b[1A'", f"RENAME '\x1b]0;' '{name}'"), name)
    assert done.text.count("\\x1b") >= 4
    assert done.text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("write", "last", "seen"),
    [
        ("RPUSH k item-{}", "LPOP k", '- position 0: "item-0"'),
        ("HSET k field-{} a", "HSET k field-7 b", '~ field "field-7": "a" -> "b"'),
        ("ZADD k 1 member-{}", "ZINCRBY k 2 member-7", '~ member "member-7": 1 -> 3'),
        ("SADD k member-{}", "SREM k member-7", '- member "member-7"'),
        ("XADD k 1-{} f v", "XDEL k 1-7", 'XDEL "k" "1-7"'),
    ],
)
def test_a_growing_value_is_not_compared_whole_at_each_write(write, last, seen, log):
    path = log(*map(write.format, range(3000)), last)
    text = rdbtool("history", path, "k").text
    assert (seen in text[-400:], "3,001 versions." in text, len(text) < 3001 * 300) == (True, True, True)
    found = versions(path, "k", "--no-values")
    assert [each["length"] for each in found[:3000]] == [*range(1, 3001)]
    assert sum(each["is_compared"] for each in found) < 1500
    assert "value" not in found[0]
