"""Compares `rdbtool history` with what real servers held after each command."""

import random
from contextlib import suppress
from itertools import groupby

import pytest
import redis

from tests.support.clusters import cluster_of
from tests.support.following import following
from tests.support.live import serving
from tests.support.logs import logging_server, rewrite
from tests.support.programs import rdbtool
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_7_4, REDIS_8_8, VALKEY_9_1

FAR_MS = 4_000_000_000_000
WRITES = [
    *("SET {a} {n}", "APPEND {a} {n}", "MSET {a} {n} {b} x", "DEL {a} {b}", "RPUSH {a} {n}", "LPOP {a}"),
    *("HSET {a} f{db} {n}", "SADD {a} {n}", "SPOP {a}", "ZADD {a} {n} m{db}", "RPOPLPUSH {a} {b}"),
    *("RENAME {a} {b}", "RENAMENX {a} {b}", "MOVE {a} {db}", "COPY {a} {b} DB {db} REPLACE"),
    *("SUNIONSTORE {a} {b}", "SELECT {db}", "PEXPIREAT {a} 4000000000{n}", "PERSIST {a}"),
    "EVAL redis.call('set',KEYS[1],ARGV[1]) 1 {a} {n}",
]
SWEEPS = ["SWAPDB 0 {db}", "SWAPDB 1 2", "FLUSHDB", "FLUSHALL"]


def history(source, key, *flags, **options):
    return rdbtool("history", source, key, "--json", *flags, **options).json


def picked(document, *fields):
    return [tuple(each[field] for field in fields) for each in document["versions"]]


def value_in(client, key):
    match client.type(key):
        case "string":
            return client.get(key)
        case "list":
            return client.lrange(key, 0, -1)
        case "hash":
            return client.hgetall(key)
        case "set":
            return sorted(client.smembers(key))
        case "zset":
            return dict(client.zrange(key, 0, -1, withscores=True))
    return None


def without_repeats(states):
    return [state for state, _ in groupby(states)]


def test_random_writes_give_every_state_that_the_server_had(release, tmp_path):
    chance, held = random.Random(release.name), {db: [(None, False)] for db in range(3)}
    with logging_server(release, tmp_path / "data", appendfsync="always") as server:
        clients = {
            db: redis.Redis(unix_socket_path=str(server.socket), db=db, decode_responses=True, protocol=2)
            for db in held
        }
        for number in range(100, 900):
            a, b = chance.choices("kkab", k=2)
            line = chance.choice(SWEEPS if chance.random() < 0.04 else WRITES)
            with suppress(redis.ResponseError):
                server(*line.format(a=a, b=b, n=number, db=chance.randrange(3)).split())
            for db, client in clients.items():
                held[db].append((value_in(client, "k"), client.pttl("k") > 0))
        for client in clients.values():
            client.close()
    everywhere = history(tmp_path / "data", "k")
    for db, states in held.items():
        for document in (everywhere, history(tmp_path / "data", "k", "--db", db, "--max-memory", "64kb")):
            own = [
                (sorted(value) if kind == "set" else value, deadline is not None)
                for *name, kind, value, deadline in picked(
                    document, "db", "key", "type", "value", "expires_at_ms"
                )
                if name == [db, "k"]
            ]
            assert without_repeats([(None, False), *own]) == without_repeats(states)
    assert len(everywhere["versions"]) > 100


@pytest.mark.parametrize("release", [REDIS_7_4, VALKEY_9_1], ids=str)
def test_an_expiry_is_told_from_a_deletion(release, tmp_path):
    with logging_server(
        release, tmp_path / "data", appendfsync="always", aof_timestamp_enabled="yes"
    ) as server:
        server("SET", "k", "base")
        rewrite(server)
        server("PEXPIREAT", "k", FAR_MS)
        server("DEL", "k")
        server("SET", "k", "brief", "PX", 20)
        wait_for(lambda: not server("EXISTS", "k"))
        server("HSET", "k", "stays", 1, "goes", 2)
        server("HPEXPIRE", "k", 20, "FIELDS", 1, "goes")
        wait_for(lambda: server("HLEN", "k") == 1)
    found = history(tmp_path / "data", "k")
    assert picked(found, "event", "value") == [
        *(
            ("present", "base"),
            ("changed", "base"),
            ("deleted", None),
            ("created", "brief"),
            ("expired", None),
        ),
        *(("created", both := {"stays": "1", "goes": "2"}), ("changed", both), ("expired", {"stays": "1"})),
    ]
    assert [(each["kind"], each["b"]) for each in found["versions"][1]["changes"]] == [("ttl", FAR_MS)]


def test_a_dump_has_one_version_with_the_value_of_its_dump_line(release):
    lines = [line for line in rdbtool("dump", release.fixture).lines if "key" in line]
    for line in {(each["type"], len(each)): each for each in lines}.values():
        (version,) = history(release.fixture, line["key"], "--db", line["db"])["versions"]
        assert (version["value"], version["expires_at_ms"]) == (line["value"], line["expires_at_ms"])


def test_an_archive_with_a_gap(tmp_path):
    archive = tmp_path / "archive"
    with serving(REDIS_7_4) as server:
        server("SET", "k", "base")
        with following(server.url, archive) as follower:
            follower.catch_up(server)
            server("SET", "k", "followed")
            follower.settle(server)
            follower.stop()
        server("SET", "k", "unseen")
        server("SET", "k", "in the gap")
        server("DEBUG", "CHANGE-REPL-ID")
        with following(server.url, archive) as follower:
            moment = follower.settle(server)
            server("RENAME", "k", "j")
            follower.settle(server)
    done = rdbtool("history", archive, "k", "--json")
    assert picked(done.json, "origin", "value") == [
        *(("base", "base"), ("command", "followed")),
        *(("gap", "in the gap"), ("command", None)),
    ]
    assert "lost" in [gap["kind"] for gap in done.json["gaps"]]
    assert "Versions may be missing" in done.stderr
    assert picked(history(archive, "j", "--since", moment), "event", "value") == [("renamed", "in the gap")]


def test_backups_give_a_version_only_where_the_key_changed(tmp_path):
    backups, paths = tmp_path / "backups", []
    with serving(REDIS_7_4) as server:
        for line in ("SET other 1", "SET k 1", "SET other 2", "SET k 2", "DEL k"):
            server(*line.split())
            paths.append(rdbtool("backup", server.url, backups, "--accept-shrink", "--json").json["path"])
    found = history(backups, "k")
    assert picked(found, "event", "value") == [("created", "1"), ("changed", "2"), ("deleted", None)]
    assert [str(backups / name) for (name,) in picked(found, "backup")] == [paths[1], *paths[3:]]
    since, until = found["versions"][0]["time_ms"] + 1, found["versions"][1]["time_ms"]
    assert picked(history(backups, "k", "--since", since, "--until", until), "event") == [("changed",)]
    (backups / paths[3]).write_bytes(b"spoiled")
    assert picked(history(backups, "k", expect=3), "value") == [("1",), (None,)]


def test_backups_of_a_cluster(tmp_path):
    with cluster_of(REDIS_7_4, 3) as cluster:
        for member in ("a", "a", "b"):
            cluster("SADD", "k", member)
            rdbtool("backup", cluster.url, tmp_path / "backups", "--cluster")
    assert [sorted(value) for (value,) in picked(history(tmp_path / "backups", "k"), "value")] == [
        ["a"],
        ["a", "b"],
    ]


def test_a_modules_key_needs_a_server_but_other_keys_do_not(tmp_path):
    with logging_server(REDIS_8_8, data := tmp_path / "data", appendfsync="always") as server:
        server("VADD", "old", "VALUES", 2, 1, 2, "a")
        server("SET", "plain", 1)
        server("RENAME", "old", "v")
        server("VADD", "v", "VALUES", 2, 3, 1, "b")
        server("DEL", "v")
    assert picked(history(data, "plain"), "value") == [("1",)]
    assert "--server" in rdbtool("history", data, "v", expect=4).stderr
    found = history(data, "v", "--server", REDIS_8_8.program("redis-server"))["versions"]
    assert [(each["key"], each["value"] and sorted(each["decoded"]["elements"])) for each in found] == [
        *(("old", ["a"]), ("v", ["a"])),
        *(("v", ["a", "b"]), ("v", None)),
    ]
