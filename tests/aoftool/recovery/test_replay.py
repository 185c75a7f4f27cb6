import time

import pytest

from tests.support.handmade import text_key
from tests.support.logs import (
    T0,
    base,
    commands,
    directory_log,
    logging_server,
    position_of,
    rewrite,
    sealed_at,
    values_in,
)
from tests.support.oracle import held_by
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import our_process, wait_for
from tests.support.reading import summary
from tests.support.servers import REDIS_6_2, REDIS_8_8, VALKEY_9_1, running


@pytest.fixture
def replay(out):
    def run(log, *flags):
        report = aoftool("replay", log, "-o", out, "--force", "--json", *flags).json
        return "".join(sorted(values_in(out))), report

    return run


@pytest.fixture
def refusal(out):
    def run(log, *flags, expect=2):
        message = aoftool("replay", log, "-o", out.with_name("none"), *flags, expect=expect).stderr
        assert not out.with_name("none").exists()
        return message

    return run


@pytest.fixture
def parts(tmp_path):
    first = commands("SET b 1", 1, "SET c 1", 3, "MULTI", "SET d 1", 4, "SET e 1", "EXEC")
    second = commands("SET f 1", 7, "MULTI", "SELECT 1", "SET g 1", "EXEC", "SET h 1")
    return directory_log(tmp_path, base(text_key(b"a")), first, second)


@pytest.mark.parametrize(
    ("seconds", "keys", "reached"),
    [(0, "ab", 0), (1, "abc", 1), (2, "abc", 1), (3, "abc", 1), (4, "abcdef", 4), (99, "1/g1/habcdef", 7)],
)
def test_until_works_in_any_part_and_splits_no_transaction(replay, parts, out, seconds, keys, reached):
    found, report = replay(parts, "--until", T0 + seconds)
    assert (found, report["reached_ms"]) == (keys, 1000 * (T0 + reached))
    assert summary(out)["created_at_ms"] == report["reached_ms"]


@pytest.mark.parametrize(
    ("flag", "line", "keys"),
    [
        ("--before", "SET b 1", "a"),
        ("--before", "SET e 1", "abc"),
        ("--before", "EXEC", "abc"),
        ("--before", "SET h 1", "1/gabcdef"),
        ("--skip", "SET c 1", "1/g1/habdef"),
        ("--skip", "MULTI", "1/g1/habcf"),
        ("--skip", "SET g 1", "1/habcdef"),
    ],
)
def test_positions(replay, parts, flag, line, keys):
    assert replay(parts, flag, position_of(parts, line))[0] == keys


def test_flags_together(replay, parts):
    skips = [
        word
        for line in ("SET e 1", "SET b 1", "SET d 1", "SET h 1")
        for word in ("--skip", position_of(parts, line))
    ]
    keys, report = replay(
        parts, *skips, "--until", T0 + 99, "--before", f"{parts}/{position_of(parts, 'SET g 1')}"
    )
    assert (keys, len(report["skipped"]), report["commands"]) == ("acf", 2, 2)
    assert replay(parts, "--match", "[a-c]", "--exclude", "b")[0] == "ac"


def test_what_the_log_cannot_answer(refusal, parts, log):
    assert "from 2023-11-14 22:13:20 UTC to 2023-11-14 22:13:27 UTC" in refusal(parts, "--until", T0 - 1)
    assert "no timestamps" in refusal(log(base() + commands("SET a 1")), "--until", T0 + 5)
    assert "from 2023-11-14 22:14:20" in refusal(
        log(base() + commands("SET a 1", 60, "SET b 1")), "--until", T0 + 5
    )
    assert "have no times" in refusal(log(sealed_at(0, "SET a 1") + commands("SET b 1")), "--until", T0 + 5)
    assert "The nearest is at 1:0" in refusal(parts, "--before", "1:5")
    assert "inside the snapshot" in refusal(parts, "--skip", "base:9")
    assert "past the file's last" in refusal(parts, "--skip", "2:9999")
    assert "dropped that history" in refusal(parts, "--before", "appendonly.aof.1.incr.aof:0")
    assert "not a position" in refusal(parts, "--before", "17")
    assert "is a SELECT" in refusal(log(commands("SELECT 1", "SET a 1")), "--skip", "log.aof:0")


def test_a_quiet_server_after_a_rewrite(replay, tmp_path):
    keys, report = replay(
        directory_log(tmp_path, base(), commands("SET a 1", 60, "SET b 1")), "--until", T0 + 5
    )
    assert (keys, "If timestamps were turned on later" in report["warnings"][0]) == ("a", True)


def test_before_gives_all_that_precedes_damage(replay, refusal, log):
    path = log(commands("SET a 1") + bytes(9) + commands("SET b 1"))
    assert "--before log.aof:27" in refusal(path, expect=3)
    keys, report = replay(path, "--before", "log.aof:27")
    assert (keys, "damaged past" in report["warnings"][0]) == ("a", True)
    refusal(path, "--before", "log.aof:36", expect=3)


def test_nothing_expires_and_ttl_shift_works_on_the_result(replay, log, out):
    deadline = 1000 * (T0 + 3610)
    path = log(commands(0, "SET a 1 PXAT 5", "INCR a", "PERSIST a", 10, f"SET b 1 PXAT {deadline}"))
    assert "drop 1 key" in replay(path)[1]["notes"][-1]
    shifted = rdbtool("convert", out, "-o", "-", "--ttl", "shift").stdout
    a, b = rdbtool("dump", "-", stdin=shifted).lines
    assert (a["value"], a["expires_at_ms"]) == ("2", None)
    assert 3_500_000 < b["expires_at_ms"] - 1000 * time.time() <= 3_600_000


def test_unknown_commands(replay, refusal, log):
    lines = ["SET a 1", "JSON.SET doc $ 1", "SELECT 1", "VADD v VALUES 1 1 e", "my-set b 1", "json.del other"]
    path = log(commands(*lines))
    assert 'log.aof, offset 27: the command "JSON.SET" is not one' in refusal(path, expect=4)
    flags = ["--skip-command", "json.*", "--map-command", "MY-SET=set"]
    assert "VADD" in refusal(path, *flags, expect=4)
    keys, report = replay(path, *flags, "--skip-command", "VADD")
    assert (keys, report["skipped_commands"]) == ("1/ba", {"JSON.SET": 1, "VADD": 1, "JSON.DEL": 1})
    assert [tuple(each.values()) for each in report["skipped_keys"]] == [(0, "doc"), (1, "other"), (1, "v")]
    assert "not a command" in refusal(path, "--map-command", "a=b")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("CONFIG SET dir /", 4),
        ("MIGRATE 127.0.0.1 1 a 0 1", 4),
        ("SET a 1 LATER", 4),
        ("SELECT 999999999", 4),
        ("SET a", 3),
    ],
)
def test_what_cannot_be_replayed(refusal, log, line, code):
    assert "offset 27" in refusal(log(commands("SET a 1", line)), expect=code)


def test_a_command_that_fails_is_passed_over_with_a_warning(replay, log):
    keys, report = replay(log(commands("SET a 1", "LPUSH a x", "SET b 1")))
    assert (keys, report["failed_commands"], "log.aof:27: WRONGTYPE" in report["warnings"][0]) == (
        "ab",
        1,
        True,
    )


def test_targets(replay, refusal, log, out):
    assert replay(log(commands("XADD s 1-1 f v")))[1]["target"] == "redis-6.2"
    path = log(base() + commands("HSET h f v", f"HPEXPIREAT h {1000 * 4 * T0} FIELDS 1 f"))
    assert replay(path)[1]["target"] == "redis-7.4"
    assert "would lose: 1 hash with field TTLs" in refusal(path, "--target", "redis-6.2", expect=4)
    for release, flags, deadlines in ((VALKEY_9_1, [], 1), (REDIS_6_2, ["--allow-loss"], 0)):
        assert len(replay(path, "--target", release.target, *flags)[1]["losses"]) == 1 - deadlines
        with running(release, out) as real:
            assert len(held_by(real)[0, b"h"]["field_deadlines"]) == deadlines
    assert values_in("-", stdin=aoftool("replay", path, "-o", "-").stdout) == {"h": {"f": "v"}}


def test_a_log_that_does_not_name_its_server(replay, tmp_path):
    deadline = 1000 * 4 * T0
    valkeys = directory_log(tmp_path / "valkey", commands(f"HSETEX h PXAT {deadline} FIELDS 1 f v"))
    assert replay(valkeys)[1]["target"] == "valkey-9.0"
    eithers = directory_log(
        tmp_path / "either", commands("HSET h f v", f"HPEXPIREAT h {deadline} FIELDS 1 f")
    )
    assert "Valkey cannot load" in replay(eithers)[1]["warnings"][0]


def test_eviction_data_in_the_base_is_kept(replay, data, out):
    with logging_server(REDIS_8_8, data, maxmemory_policy="allkeys-lfu") as server:
        server("SET", "k", "v")
        server("RESTORE", "hot", 0, server("DUMP", "k"), "FREQ", 200)
        rewrite(server)
    replay(data)
    with running(REDIS_8_8, out, maxmemory_policy="allkeys-lfu") as real:
        assert real("OBJECT", "FREQ", "hot") >= 199


@pytest.mark.parametrize("preamble", ["yes", "no"])
def test_our_own_log_answers_to_the_millisecond(replay, refusal, data, preamble):
    def next_millisecond():
        now = time.time_ns() // 1_000_000
        wait_for(lambda: time.time_ns() // 1_000_000 > now + 1)
        return now + 1

    data.mkdir()
    with our_process(dir=data, appendonly="yes", aof_use_rdb_preamble=preamble) as server:
        too_early = next_millisecond()
        server("SET", "a", 1)
        rewrite(server)
        moments = [(next_millisecond(), server("SET", key, 1))[0] for key in "bcd"]
    assert [replay(data, "--until", moment)[0] for moment in moments] == ["a", "ab", "abc"]
    assert "too early" in refusal(data, "--until", too_early)


def test_one_command_that_cannot_run_is_no_reason_to_skip_all_of_its_name(log, out):
    path = log(commands("SET a 1", "SET a 1 BOGUS"))
    for outcome in (aoftool("replay", path, "-o", out, expect=4), rdbtool("verify", path, expect=4)):
        assert outcome.stderr.endswith(f"`aoftool replay --skip {path.name}:27`.\n")
