"""Tests `--server`, which has a real server run the commands that rdbkit cannot."""

import json

import pytest

from tests.support.following import following, pass_ms, segments_of
from tests.support.handmade import YEAR_2100
from tests.support.live import serving
from tests.support.logs import commands, logging_server, position_of, rewrite, values_in
from tests.support.modules import EVERY_MODULE, RECORDED, as_text, real_modules
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_7_4, REDIS_8_8, running


@pytest.fixture
def server():
    return "--server", REDIS_8_8.program("redis-server")


@pytest.fixture
def stack(server, tmp_path, monkeypatch):
    """Gives the flags for a server with every module. The config's other lines must be left out."""
    modules = real_modules(*EVERY_MODULE)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(modules[0].parent))
    lines = [*(f"loadmodule {each}" for each in modules), "maxmemory 1", "requirepass secret", "dir /nowhere"]
    (tmp_path / "redis.conf").write_text("\n".join(lines))
    return *server, "--config", tmp_path / "redis.conf"


def test_without_a_server_the_error_names_both_ways_out(log, out):
    path = log(commands("SET a 1", "VADD v VALUES 1 1 e", "RENAME v w", "INCR a"))
    message = aoftool("replay", path, "-o", out, expect=4).stderr
    assert ("--server" in message, "aoftool cut" in message) == (True, True)
    assert values_in(path, "--key", "a") == {"a": "2"}
    assert "VADD" in rdbtool("dump", path, "--key", "w", expect=4).stderr


@pytest.mark.parametrize("budget", ["512mb", "64kb"])
def test_vector_sets_among_other_keys(server, budget, tmp_path, out):
    with logging_server(REDIS_8_8, tmp_path / "data") as real:
        real("VADD", "untouched", "VALUES", 2, 1, 2, "a")
        real("VADD", "old", "VALUES", 2, 1, 2, "a")
        real("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('f', function() return 1 end)")
        rewrite(real)
        real("VADD", "old", "VALUES", 2, 3, 1, "b", "CAS")
        real("VSETATTR", "old", "b", '{"n": 1}')
        real.pipeline([("SET", f"plain:{number}", number) for number in range(300)])
        real("RENAME", "old", "new")
        real("VREM", "new", "a")
        real("SELECT", 3)
        real("VADD", "far", "VALUES", 2, 5, 5, "cas")
        real("SWAPDB", 3, 4)
        real("SAVE")
    done = aoftool("replay", tmp_path / "data", "-o", out, "--json", "--max-memory", budget, *server)
    rdbtool("diff", out, tmp_path / "data" / "dump.rdb")
    assert {(each["db"], each["key"]) for each in done.json["uncertain_keys"]} == {(0, "new"), (4, "far")}


def test_nothing_expires_meanwhile(server, log, out):
    lines = ["VADD v VALUES 1 1 a", "PEXPIREAT v 1000", "VADD v VALUES 1 2 b", "VADD w VALUES 1 1 a"]
    aoftool("replay", log(commands(*lines, "PEXPIREAT w 1000", "PERSIST w")), "-o", out, *server)
    found = {line["key"]: line for line in rdbtool("dump", out).lines}
    assert (found["v"]["expires_at_ms"], sorted(found["v"]["decoded"]["elements"])) == (1000, ["a", "b"])
    assert found["w"]["expires_at_ms"] is None


def test_a_new_index_expires_nothing(stack, log, out):
    lines = [each for n in range(200) for each in (f"JSON.SET doc:{n} $ 1", f"PEXPIREAT doc:{n} 1000")]
    path = log(commands(*lines, "FT.CREATE idx ON JSON SCHEMA $.a TEXT"))
    assert aoftool("replay", path, "-o", out, "--json", *stack).json["keys"] == 200


def test_a_field_that_was_made_lasting_stays_so(server, log, out):
    lines = ["VADD h VALUES 1 1 a", "DEL h", "HSET h a 1 b 2", "HPEXPIREAT h 1000 FIELDS 1 a"]
    aoftool("replay", log(commands(*lines, "HPERSIST h FIELDS 2 a c")), "-o", out, *server)
    with running(REDIS_8_8, out) as real:
        assert real("HTTL", "h", "FIELDS", 3, "a", "b", "c") == [-1, -1, -2]


def test_a_write_that_the_server_rejects_is_a_loss(server, log, out):
    path = log(commands("VADD v VALUES 1 1 a", *["VADD v VALUES 2 1 1 b"] * 300, "SET other 1"))
    refused = aoftool("replay", path, "-o", out, "--json", *server, expect=4)
    ((kind, count),) = ((each["kind"], each["count"]) for each in refused.json["losses"])
    assert (kind, count, out.exists()) == ("rejected_commands", 300, False)
    assert "dimension" in refused.stderr
    assert aoftool("replay", path, "-o", out, "--json", "--allow-loss", *server).json["keys"] == 2
    skipping = "--skip", position_of(path, "SET other 1")
    assert "300 commands failed" in aoftool("replay", path, "-o", out, "--force", *skipping, *server).stderr


def test_a_command_that_the_server_lacks_is_refused(server, log, out):
    message = aoftool("replay", log(commands("JSON.SET a $ 1")), "-o", out, *server, expect=4).stderr
    assert ("is unknown to" in message, "--config" in message) == (True, True)


@pytest.mark.parametrize("line", ["CONFIG SET dir /", "REPLICAOF localhost 1", "DEBUG SLEEP 0"])
def test_the_server_is_given_only_writes(server, line, log, out):
    path = log(commands("VADD v VALUES 1 1 a", "EVAL 'return 1' 0", line))
    assert line.split()[0] in aoftool("replay", path, "-o", out, *server, expect=4).stderr


def test_a_deletion_is_undone_among_vector_sets(server, log, out):
    path = log(commands("VADD v VALUES 1 1 a", "VADD v VALUES 1 2 b", "DEL v", "VADD w VALUES 1 1 c"))
    aoftool("undo", path, "--at", position_of(path, "DEL v"), "-o", out, *server)
    with running(REDIS_8_8, out) as real:
        assert (real("VCARD", "v"), real("VCARD", "w")) == (2, 1)


@pytest.mark.parametrize("name", ["redisjson", "redisbloom", "timeseries", "search", "stack-incident"])
def test_the_recorded_logs(name, stack, out):
    done = aoftool("replay", RECORDED / f"{name}-aof", "-o", out, "--json", *stack)
    uncertain = {each["key"] for each in done.json["uncertain_keys"]}
    changes = rdbtool("diff", out, RECORDED / f"{name}.rdb", "--json", expect=None).json["differences"]
    assert {each.get("key") for each in changes} <= uncertain


def test_a_flush_is_undone_with_its_indexes(stack, out):
    aoftool("undo", RECORDED / "stack-incident-aof", "--last", "FLUSHALL", "-o", out, *stack)
    with running(REDIS_8_8, out, modules=real_modules(*EVERY_MODULE)) as real:
        assert len(real("KEYS", "*")) == 7
        assert json.loads(real("JSON.GET", "user:1")) == {"name": "ann", "visits": 3}
        assert (real("BF.EXISTS", "seen", "ann"), real("TS.GET", "temp")[0]) == (1, 1000)
        wait_for(lambda: real("FT.SEARCH", "idx", "*", "NOCONTENT")[0] == 2)


@pytest.mark.parametrize("flush", ["FLUSHALL", "FLUSHDB", "SELECT 1;FLUSHDB"])
def test_a_flush_drops_the_definitions_that_search_drops(flush, tmp_path, out):
    def definitions(real):
        return as_text(real("FT._LIST")), real("FT.DICTADD", "words", "one")

    modules = real_modules("redisearch")
    with logging_server(REDIS_7_4, tmp_path / "data", modules=modules) as real:
        real("FT.CREATE", "idx", "SCHEMA", "name", "TEXT")
        real("FT.DICTADD", "words", "one")
        rewrite(real)
        real.pipeline([line.split() for line in flush.split(";")])
        aoftool("replay", tmp_path / "data", "-o", out)
        real("SELECT", 0)
        with running(REDIS_7_4, out, modules=modules) as replayed:
            assert definitions(replayed) == definitions(real)


def test_an_increment_without_a_timestamp_is_uncertain(stack, log, out):
    path = log(commands("TS.INCRBY vague 1", "TS.INCRBY exact 1 TIMESTAMP 5", "TS.ADD added 5 1"))
    done = aoftool("replay", path, "-o", out, "--json", *stack)
    assert [each["key"] for each in done.json["uncertain_keys"]] == ["vague"]


def test_a_rule_reaches_a_series_that_no_command_names(stack, tmp_path, out):
    with logging_server(REDIS_8_8, tmp_path / "data", modules=real_modules("redistimeseries")) as real:
        real.pipeline([("TS.CREATE", "raw"), ("TS.CREATE", "sums")])
        real("TS.CREATERULE", "raw", "sums", "AGGREGATION", "sum", 10)
        rewrite(real)
        real.pipeline([("TS.ADD", "raw", moment, 1) for moment in (1, 2, 11, 25)])
    aoftool("replay", tmp_path / "data", "-o", out, "--key", "sums", "--allow-loss", *stack)
    assert rdbtool("dump", out).json["decoded"]["samples"] == [[0, 2], [10, 1]]


RULE = [
    *("TS.CREATE raw", "TS.CREATE sums", "TS.CREATERULE raw sums AGGREGATION sum 10"),
    *("TS.ADD raw 1 1", "TS.ADD raw 11 2"),
]


def test_a_rule_that_came_by_restore_ties_its_series(log):
    restores = rdbtool("dump", RECORDED / "timeseries.rdb", "--format", "resp", "--match", "ts:*").stdout
    path = log(restores + commands("TS.ADD ts:src 9999999999999 1", "SET other 1"))
    assert values_in(path, "--key", "other") == {"other": "1"}
    lines = rdbtool("dump", RECORDED / "timeseries.rdb", "--key", "ts:src").json
    assert (
        "TS.ADD"
        in rdbtool("dump", path, "--key", lines["decoded"]["rules"][0]["destination"], expect=4).stderr
    )


@pytest.mark.parametrize("preamble", ["yes", "no"])
def test_rules_outlast_a_rewrite(preamble, stack, tmp_path, out):
    settings = {"modules": real_modules("redistimeseries"), "aof_use_rdb_preamble": preamble}
    with logging_server(REDIS_8_8, tmp_path / "data", **settings) as real:
        real.pipeline([each.split() for each in RULE])
        rewrite(real)
        real("TS.ADD", "raw", 21, 3), real("TS.INCRBY", "raw", 1)
    done = aoftool("replay", tmp_path / "data", "-o", out, "--json", *stack)
    assert {each["key"] for each in done.json["uncertain_keys"]} == {"raw", "sums"}
    assert rdbtool("dump", out, "--key", "sums").json["decoded"]["samples"] == [[0, 1], [10, 2], [20, 3]]


def test_the_series_of_a_compaction_policy(server, log, out, tmp_path, monkeypatch):
    (module,) = real_modules("redistimeseries")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(module.parent))
    (config := tmp_path / "redis.conf").write_text(f"loadmodule {module} COMPACTION_POLICY sum:10m:1d")
    path = log(commands("TS.ADD a 1 1", "TS.ADD b 1 1", "DEL a_SUM_10", f"PEXPIREAT b_SUM_10 {YEAR_2100}"))
    aoftool("replay", path, "-o", out, *server, "--config", config)
    found = {each["key"]: each["expires_at_ms"] for each in rdbtool("dump", out).lines}
    assert found == {"a": None, "b": None, "b_SUM_10": YEAR_2100}


@pytest.mark.parametrize(("mistake", "left"), [("TS.DEL raw 0 15", "sums"), ("DEL sums", "raw")])
@pytest.mark.parametrize("verb", ["undo", "revert"])
def test_the_other_end_of_a_rule_is_listed_since_it_stays(verb, mistake, left, stack, log, out):
    path = log(commands(*RULE, mistake))
    choice = "--at" if verb == "undo" else "--from", position_of(path, mistake)
    done = aoftool(verb, path, *choice, "-o", out, "--json", *stack, expect=1)
    assert [each["key"] for each in done.json["conflicts"]] == [left]


def test_follow_takes_a_base_from_the_server_when_it_cannot_make_one(tmp_path):
    archive, flags = tmp_path / "archive", ("--base-every", "1s", "--retain", "2s")
    with serving(REDIS_8_8) as real, following(real.url, archive, *flags) as follower:
        follower.catch_up(real)
        real("VADD", "v", "VALUES", 1, 1, "a")
        first = segments_of(archive)[-1]["number"]
        wait_for(lambda: real("INCR", "n") and pass_ms(50) and segments_of(archive)[0]["number"] > first)
        follower.catch_up(real)
        assert values_in(archive, "--key", "n") == {"n": real("GET", "n").decode()}
        assert values_in(archive).keys() == {"v", "n"}
