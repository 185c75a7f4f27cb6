import subprocess
import sys

import pytest
import redis

from tests.support.oracle import held_by, without
from tests.support.programs import rdbtool
from tests.support.rdbserver import our_process, wait_for
from tests.support.servers import REDIS_7_4, REDIS_8_8, ROOT, free_port, running


@pytest.fixture
def server():
    port = free_port()
    with our_process(port=port) as started:
        started.port = port
        yield started
        assert "Traceback" not in (started.directory / "log").read_text()


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py(server, protocol):
    server("CONFIG", "SET", "requirepass", "secret", "slowlog-log-slower-than", 0)
    with redis.Redis(
        "127.0.0.1", server.port, db=3, password="secret", protocol=protocol, client_name="app"
    ) as client:
        assert client.pipeline().set("k", 1, ex=100).incr("k").zadd("z", {"m": 1.5}).execute() == [True, 2, 1]
        assert (client.zscore("z", "m"), client.ttl("k"), sorted(client.scan_iter())) == (
            1.5,
            100,
            [b"k", b"z"],
        )
        client.transaction(lambda pipe: (pipe.get("k"), pipe.multi(), pipe.hset("h", "f", "v")), "k")
        assert client.hgetall("h") == {b"f": b"v"}
        with client.pubsub(ignore_subscribe_messages=True) as listener:
            listener.psubscribe("news.*")
            wait_for(lambda: client.publish("news.today", "hi"))
            assert wait_for(lambda: listener.get_message(timeout=1))["data"] == b"hi"
        info = client.info()
        assert (info["db3"]["keys"], info["db3"]["expires"], info["role"]) == (3, 1, "master")
        assert client.info("commandstats")["cmdstat_zadd"]["calls"] == 1
        assert (client.client_info()["name"], client.command()["get"]["arity"]) == ("app", 2)
        assert client.config_get("maxmemory-p*") == {"maxmemory-policy": "noeviction"}
        assert client.memory_usage("k") > 0
        assert b"encoding:int " in server("SET", "n", 1) + server("DEBUG", "OBJECT", "n")
        commands = b" ".join(entry["command"] for entry in client.slowlog_get(100))
        assert (b"ZSCORE z" in commands, b"(redacted)" in commands, b"secret" in commands) == (
            True,
            True,
            False,
        )


def test_info_and_client_fields_are_named_as_in_redis(server):
    def names(text):
        return {
            line.partition(b":")[0]
            for line in text.splitlines()
            if not line.startswith((b"cmdstat", b"errorstat"))
        }

    with running(REDIS_7_4) as real:
        assert names(server("INFO", "all")) - names(real("INFO", "all")) == {b"rdbserver_version"}
        fields = [
            [word.partition(b"=")[0] for word in each("CLIENT", "INFO").split()] for each in (server, real)
        ]
        assert fields[0] == fields[1]
        assert [entry[:6] for entry in server("COMMAND", "INFO", "get", "zunionstore", "xinfo|stream")] == [
            entry[:6] for entry in real("COMMAND", "INFO", "get", "zunionstore", "xinfo|stream")
        ]


def test_redis_cli(server):
    commands = subprocess.check_output([sys.executable, ROOT / "benchmarks/workloads.py", "mixed", "3000"])
    with running(REDIS_7_4) as real:
        for each in (server, real):
            each.pipe(commands)
        assert server("DEBUG", "DIGEST") == real("DEBUG", "DIGEST")
        assert sorted(subprocess.check_output(server.cli("--scan")).split()) == sorted(real("KEYS", "*"))
        reports = [
            subprocess.check_output(each.cli("--bigkeys")).splitlines()[-6:] for each in (server, real)
        ]
        assert sorted(reports[0]) == sorted(reports[1])
    assert b"Biggest" in subprocess.check_output(server.cli("--memkeys"))


def test_a_dump_can_be_piped_in(server):
    server.pipe(rdbtool("dump", REDIS_7_4.fixture, "--format", "resp").stdout)
    with running(REDIS_7_4, REDIS_7_4.fixture) as real:
        assert without(held_by(server), "seen_at_ms") == without(held_by(real), "seen_at_ms")


def test_redis_benchmark(server):
    command = [
        REDIS_8_8.program("redis-benchmark"),
        "-p",
        str(server.port),
        "-n",
        "300",
        "-r",
        "100",
        "-P",
        "4",
        "--csv",
    ]
    done = subprocess.run(command, capture_output=True, check=True)
    assert (done.stderr, len(done.stdout.splitlines()) > 20) == (b"", True)


def test_migrate_to_a_real_server(server):
    port = free_port()
    with running(REDIS_7_4, port=port, bind="127.0.0.1") as real:
        server("MSET", "a", 1, "taken", 2)
        server("HSET", "h", "f", "v")
        server("EXPIRE", "h", 1000)
        real("SET", "taken", "theirs")
        with pytest.raises(redis.ResponseError, match="Target instance replied with error: BUSYKEY"):
            server("MIGRATE", "127.0.0.1", port, "", 0, 5000, "KEYS", "a", "h", "taken", "none")
        assert (server("KEYS", "*"), real("GET", "a"), real("TTL", "h") > 900) == ([b"taken"], b"1", True)
        with pytest.raises(redis.ResponseError, match="DB index is out of range"):
            server("MIGRATE", "127.0.0.1", port, "taken", 99, 5000, "REPLACE")
        assert real("GET", "taken") == b"theirs"
        assert server("MIGRATE", "127.0.0.1", port, "taken", 0, 5000, "COPY", "REPLACE") == b"OK"
        assert server("GET", "taken") == real("GET", "taken") == b"2"
    with pytest.raises(redis.ResponseError, match="IOERR"):
        server("MIGRATE", "127.0.0.1", port, "taken", 0, 5000)


def test_keys_expire_unread_unless_told_not_to(server):
    server("DEBUG", "SET-ACTIVE-EXPIRE", 0)
    server("SET", "k", "v", "PX", 1)
    server("BLPOP", "none", 0.25)  # This leaves time for two ticks.
    assert server("DBSIZE") == 1
    server("DEBUG", "SET-ACTIVE-EXPIRE", 1)
    wait_for(lambda: server("DBSIZE") == 0)
