"""Runs the commands of docs/guides/recovery.md as they stand."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.logs import logging_server
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_7_4, ROOT, VALKEY_9_1, running

pytestmark = pytest.mark.parametrize("release", [REDIS_7_4, VALKEY_9_1], ids=str)


def follow(heading, server, data, **variables):
    section = (ROOT / "docs/guides/recovery.md").read_text().partition(f"# {heading}\n")[2]
    script = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
    client = f'redis-cli() {{ {" ".join(map(str, server.cli()))} "$@"; }}\n'
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {
        "PATH": path,
        "DATA": str(data),
        "URL": f"unix://{server.socket}",
        **variables,
    }
    done = subprocess.run(
        ["bash", "-euc", client + script], cwd=data.parent, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def strings_after_a_start(release, data):
    with logging_server(release, data) as server:
        return {key: server("GET", key) for key in server("KEYS", "*")}


@pytest.mark.parametrize("heading", ["Undo a FLUSHALL", "Undo with the server stopped"])
def test_undo_a_flushall(release, data, heading):
    with logging_server(release, data, appendfsync="always") as server:
        server("MSET", "lost", "FLUSHALL", "both", "old")
        server("flushall")
        server("MSET", "both", "new", "later", 1)
        assert "db0  FLUSHALL" in follow("Find the incident", server, data)
        follow(heading, server, data)
    assert strings_after_a_start(release, data) == {b"lost": b"FLUSHALL", b"both": b"new", b"later": b"1"}


@pytest.mark.parametrize("heading", ["Recover to a point in time", "Go back without a replay"])
def test_recover_to_a_point_in_time(release, data, heading):
    with logging_server(release, data, aof_timestamp_enabled="yes", appendfsync="always") as server:
        (log,) = data.glob("appendonlydir/*.incr.aof")

        def timestamp_of_a_write():
            server("SET", "price", 10)
            return int(re.findall(rb"#TS:(\d+)", log.read_bytes())[-1])

        moment = timestamp_of_a_write()
        wait_for(lambda: timestamp_of_a_write() > moment)
        server("MSET", "price", "rubbish", "more", "rubbish")
        follow(heading, server, data, MOMENT=str(moment))
    assert strings_after_a_start(release, data) == {b"price": b"10"}


def test_take_back_a_bad_deploy(release, data):
    with logging_server(release, data, aof_timestamp_enabled="yes", appendfsync="always") as server:
        (log,) = data.glob("appendonlydir/*.incr.aof")

        def second_of_a_write():
            server("INCR", "clock")
            return int(re.findall(rb"#TS:(\d+)", log.read_bytes())[-1])

        def next_second():
            now = second_of_a_write()
            wait_for(lambda: second_of_a_write() > now)
            return now + 1

        server("HSET", "user:1", "name", "ann", "visits", 1)
        since = next_second()
        server("HSET", "user:1", "name", "broken")
        until = next_second() - 1
        server("HINCRBY", "user:1", "visits", 1)
        follow("Take back a bad deploy", server, data, SINCE=str(since), UNTIL=str(until))
        assert server("HMGET", "user:1", "name", "visits") == [b"ann", b"2"]


def test_the_doctor_names_the_fix(release, data, tmp_path):
    with logging_server(release, data, appendfsync="always") as server:
        server("SET", "key", 1)
    (tmp_path / "redis.conf").write_text("appendonly no\n")
    assert "appendonly yes" in follow("It will not start", server, data, CONFIG=str(tmp_path / "redis.conf"))


def test_a_damaged_log(release, data):
    with logging_server(release, data, appendfsync="always") as server:
        server("SET", "before", 1), server("SET", "hit", 2), server("SET", "after", 3)
    (log,) = data.glob("appendonlydir/*.incr.aof")
    log.write_bytes(log.read_bytes().replace(b"$3\r\nhit\r\n", bytes(9)))
    follow("It will not start: a damaged AOF", server, data)
    assert strings_after_a_start(release, data) == {b"before": b"1", b"after": b"3"}


def test_a_damaged_dump(release, data):
    data.mkdir(exist_ok=True)
    with running(release, dir=data) as server:
        server("SET", "key", "value"), server("SAVE")
    dump = data / "dump.rdb"
    dump.write_bytes(dump.read_bytes().replace(b"value", b"vAlue"))
    follow("It will not start: a damaged dump", server, data)
    with running(release, dump) as server:
        assert server("GET", "key") == b"value"


def test_move_to_valkey(release, data, tmp_path):
    data.mkdir(exist_ok=True)
    with running(release, dir=data) as server:
        server("SET", "key", "value")
        follow("Move to Valkey", server, data, VALKEY_DATA=str(tmp_path / "valkey"))
    assert strings_after_a_start(VALKEY_9_1, tmp_path / "valkey") == {b"key": b"value"}
