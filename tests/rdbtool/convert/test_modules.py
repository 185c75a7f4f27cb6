"""Carries module data to other servers, and to other names."""

import json
import re

import pytest

import rdbkit
from tests.support.modules import (
    EVERY_MODULE,
    RECORDED,
    as_text,
    each_recording,
    holding,
    real_modules,
    recording,
    running_with,
)
from tests.support.programs import aoftool, rdbtool
from tests.support.reading import dumped
from tests.support.servers import REDIS_7_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1, loads, running

JSON_4, SERIES = RECORDED / "redisjson-v4.rdb", RECORDED / "timeseries.rdb"
TEXTS = dict(re.findall(r"key +(.*)\ninput .*\ncbor .*\noutput (.*)", JSON_4.with_suffix(".txt").read_text()))


@pytest.fixture
def convert(tmp_path):
    def run(source, flags="", expect=0, **options):
        outcome = rdbtool(
            "convert",
            source,
            "-o",
            tmp_path / "out.rdb",
            "--force",
            "--json",
            *flags.split(),
            expect=expect,
            **options,
        )
        outcome.path = tmp_path / "out.rdb"
        return outcome

    return run


def lines_of(path):
    return {line["key"]: line for line in map(json.loads, dumped(path).splitlines())}


@pytest.mark.parametrize(
    ("name", "flags", "lost"),
    [
        ("redisjson", "--target redis-8.0", set()),
        ("search", "--target redis-8.8", set()),
        ("redisbloom", "--target redis-8.2", set()),
        ("timeseries-v9", "--target redis-8.6", set()),
        ("timeseries-v9", "--target redis-8.4", {("module_version", "TSDB-TYPE")}),
        ("timeseries-v9", "--target redis-8.4 --with-module timeseries:9", set()),
        ("redisjson", "--target redis-7.2", {("module_keys", "ReJSON-RL")}),
        ("redisjson", "--target valkey-9.1", {("module_keys", "ReJSON-RL")}),
        ("redisjson", "--target valkey-9.1 --with-module JSON", set()),
        ("redisjson", "--target redis-8.8 --without-module bundled", {("module_keys", "ReJSON-RL")}),
        ("redisjson", "--target redis-8.8 --without-module bundled --with-module json", set()),
        ("redisjson-v4", "--target redis-8.8 --without-module json", {("module_keys", "ReJSON-RL")}),
        ("vectorset", "--target redis-8.8 --without-module bundled", set()),
        ("vectorset", "--target redis-8.8 --without-module vectorset", {("module_keys", "vectorset")}),
        ("redisbloom", "--target valkey-9.1 --with-module bf --match bf:*", {("module_keys", "MBbloom--")}),
        ("search", "--target valkey-9.1 --drop-module search --json-as-string", set()),
    ],
)
def test_a_target_knows_its_modules(convert, name, flags, lost):
    result = convert(RECORDED / f"{name}.rdb", flags, expect=4 if lost else 0).json
    assert {(loss["kind"], loss["module"]) for loss in result["losses"]} == lost


def test_the_gate_agrees_with_a_build_without_modules():
    path = RECORDED / "redisjson.rdb"
    rdbtool("verify", path, "--target", "redis-8.8")
    rdbtool("verify", path, "--target", "redis-8.8", "--without-module", "bundled", expect=1)
    assert "has no effect" in rdbtool("verify", path, "--without-module", "json", expect=2).stderr
    assert not loads(REDIS_8_8, path)


@pytest.mark.parametrize(
    ("flags", "version"),
    [
        ("", 4),
        ("--target redis-8.8", 4),
        ("--target redis-8.8 --with-module json:3", 3),
        ("--target redis-8.6", 3),
        ("--target valkey-9.1 --with-module ReJSON-RL", 3),
    ],
)
def test_json_4_is_rewritten_where_it_would_not_load(convert, flags, version):
    path = convert(JSON_4, flags).path
    assert {line["value"]["version"] for line in lines_of(path).values()} == {version}
    rdbtool("diff", JSON_4, path)


def test_json_2_is_rewritten_since_valkey_refuses_it(convert, saved):
    path = convert(saved(holding("ReJSON-RL", 2, b"[1]", 0)), "--target valkey-9.1 --with-module json").path
    assert lines_of(path)["k"]["value"]["version"] == 3


@pytest.mark.parametrize("release", [REDIS_7_2, VALKEY_9_1], ids=str)
def test_an_older_json_module_gives_the_same_documents(convert, release):
    path = convert(JSON_4, f"--target {release.target} --with-module json").path
    with running(release, path, modules=real_modules("rejson")) as server:
        assert {key: server("JSON.GET", key).decode() for key in TEXTS} == TEXTS


def test_documents_become_strings_for_a_server_without_the_module(convert):
    assert "--json-as-string" in convert(JSON_4, "--target valkey-9.1", expect=4).stderr
    with running(VALKEY_9_1, convert(JSON_4, "--target valkey-9.1 --json-as-string").path) as server:
        assert {key: server("GET", key).decode() for key in TEXTS} == TEXTS
        url = f"unix://{server.socket}"
        rdbtool("replay", RECORDED / "redisjson.rdb", "--to", url, "--json-as-string")
        assert (server("GET", "j:int"), server("PEXPIRETIME", "j:doc")) == (b"1764", 4102444800000)


def test_what_cannot_be_read_cannot_be_changed(convert, saved):
    assert 'key "k"' in convert(saved(holding("ReJSON-RL", 5, b"?")), "--json-as-string", expect=4).stderr
    series = saved(holding("TSDB-TYPE", 10, b"k"))
    assert 'key "k"' in convert(series, "--rename-prefix k=new", expect=4).stderr
    convert(series, "--rename-prefix other=new")


def test_a_running_server_is_asked_for_its_modules():
    with running(REDIS_8_8) as server:
        refusal = rdbtool("replay", RECORDED / "redisjson.rdb", "--to", f"unix://{server.socket}", expect=4)
        assert "module ReJSON-RL: 13 keys" in refusal.stderr
        assert server("DBSIZE") == 0
    with running(REDIS_8_8, modules=real_modules(*EVERY_MODULE)) as server:
        for path in (JSON_4, SERIES, RECORDED / "redisbloom.rdb"):
            server("FLUSHALL")
            rdbtool("replay", path, "--to", f"unix://{server.socket}")
            server.save()
            rdbtool("diff", path, server.directory / "dump.rdb", "--db", 0)  # Search adds data of its own.


@each_recording("timeseries", "timeseries-v9")
def test_a_renamed_series_keeps_its_rules(convert, saved, name):
    path = convert(
        saved(recording(name).dump), "--rename-prefix ts:=metrics: --rename-prefix ts:by:=rollup:"
    ).path
    lines = lines_of(path)
    destinations = [rule["destination"] for rule in lines["metrics:src"]["decoded"]["rules"]]
    assert set(destinations) == {key for key in lines if key.startswith("rollup:")}
    assert {lines[key]["decoded"]["source"] for key in destinations} == {"metrics:src"}
    with rdbkit.open_rdb(path) as opened:
        assert all(each.value.data[2:].startswith(each.key) for each in opened)
    if name.endswith(":real"):
        with running_with("timeseries", path) as server:
            server("TS.ADD", "metrics:src", 1000, 0)
            assert as_text(server("TS.GET", "rollup:max")) == [310, "121"]
            assert server("TS.MRANGE", "-", "+", "FILTER", "room=kitchen")[0][0] == b"metrics:gorilla"


def test_rules_that_a_server_would_drop_are_reported(convert, tmp_path):
    notes = convert(SERIES, "--exclude ts:by:max").json["notes"]
    assert any('drop rules of 1 time series, such as "ts:src"' in note for note in notes)
    assert not any("drop rules" in note for note in convert(SERIES).json["notes"])
    renamed_by_hand = dumped(SERIES).replace(b'"key":"ts:src"', b'"key":"other"')
    (loss,) = convert("-", expect=4, stdin=renamed_by_hand).json["losses"]
    assert (loss["kind"], loss["samples"]) == ("series_rules", ["other"])
    refusal = rdbtool("convert", SERIES, "-o", tmp_path / "shard.rdb", "--split", 3, expect=4)
    assert "give them one hash tag" in refusal.stderr


def test_a_series_without_rules_can_be_renamed_by_hand(convert):
    path = convert("-", stdin=dumped(SERIES).replace(b'"key":"ts:gorilla"', b'"key":"other"')).path
    with rdbkit.open_rdb(path) as opened:
        assert all(each.value.data[2:].startswith(each.key) for each in opened)


def test_a_scan_says_that_it_lacks_the_rules(convert):
    with running(REDIS_7_4, SERIES, modules=real_modules("redistimeseries")) as server:
        (loss,) = convert(f"unix://{server.socket}", "--scan", expect=4).json["losses"]
    assert (loss["kind"], loss["samples"]) == ("series_rules", ["ts:src"])


@pytest.mark.parametrize(
    ("name", "flags", "code"),
    [
        ("redisjson", "--target redis-8.8", 0),
        ("redisjson", "--target redis-8.8 --without-module json", 1),
        ("redisjson", "--target redis-7.4", 1),
        ("valkeyjson", "--target valkey-9.1 --with-module json", 0),
        ("redisbloom", "--target redis-7.4 --with-module bf", 0),
        ("vectorset", "--target redis-8.8 --without-module vectorset", 1),
    ],
)
def test_a_log_needs_the_modules_of_its_commands(name, flags, code):
    aoftool("verify", RECORDED / f"{name}-aof", *flags.split(), expect=code)


@pytest.mark.parametrize(
    ("flags", "indexes"),
    [
        ("--rename-prefix h:=new:", ["idx"]),
        ("--rename-prefix h:1=h:9", []),
        ("--json-as-string", ["jidx"]),
        ("--move-db 0=1", ["idx", "jidx"]),
        ("--move-db 1=2", []),
    ],
)
def test_an_edit_that_takes_keys_out_of_a_search_index_is_noted(flags, indexes, convert):
    notes = convert(RECORDED / "search.rdb", flags).json["notes"]
    assert sorted(re.findall(r'The Search index "(\w+)"', " ".join(notes))) == indexes
