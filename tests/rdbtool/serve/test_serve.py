"""Tests `rdbtool serve` as its clients see it."""

import json
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager

import pytest
import redis

from rdbkit import Hash, Record
from rdbkit.kernels._filter import KeyFilter
from rdbkit.protocol.signatures import SIGNATURES
from rdbtool.serve.run import listening, load_for_serving
from tests.support.datasets import written
from tests.support.forking import started
from tests.support.handmade import rdb, select, text_key
from tests.support.logs import T0, base, commands
from tests.support.oracle import assert_same, held_by
from tests.support.programs import RDBTOOL, rdbtool
from tests.support.reading import with_reader
from tests.support.servers import REDIS_7_4, ROOT, Server, running
from tests.support.wire import OK, Wire, is_error

THEN = 1_600_000_000_000
WRITER = "#!lua name=lib\nredis.register_function('w', function() return redis.call('SET', 'k', 'x') end)"


@contextmanager
def served(source, folder, *flags, stop=signal.SIGTERM):
    """Yields the result that it printed, with its socket's path as `address`, or its host and port."""
    place = [] if "--port" in flags else ["--socket", folder / "socket"]
    command = [*RDBTOOL, "serve", source, "--json", *place, *flags]
    with started(command, stdout=subprocess.PIPE, cwd=folder) as process:
        try:
            text = b""
            while not text.endswith(b"\n}\n"):
                text += (line := process.stdout.readline())
                assert line
            found = json.loads(text)
            yield found | {"address": place[1] if place else ("127.0.0.1", found["port"])}
        finally:
            process.send_signal(stop)
        assert process.wait(30) == 0
    assert not (folder / "socket").exists()


def test_clients_see_what_a_real_server_holds(tmp_path):
    with served(REDIS_7_4.fixture, tmp_path) as found, running(REDIS_7_4, REDIS_7_4.fixture) as real:
        ours = Server(REDIS_7_4, tmp_path, None)
        assert ours.socket == found["address"]
        assert found["address"].stat().st_mode & 0o777 == 0o600
        assert_same(held_by(ours), held_by(real))
        assert subprocess.run(ours.cli("--bigkeys"), capture_output=True).returncode == 0
        ours.connection.disconnect()


def test_the_clock_stands_at_the_datas_own_time(saved, tmp_path):
    records = [
        Record(b"session", b"v", expires_at_ms=THEN + 1, idle_seconds=90),
        Record(b"stale", b"v", expires_at_ms=THEN - 1),
        Record(b"hash", Hash({b"f": b"v"}, {b"f": THEN + 5000})),
        Record(b"far", b"v", db=40),
    ]
    with (
        served(
            saved(written(records, created_at_ms=THEN)), tmp_path, "--port", 0, stop=signal.SIGINT
        ) as found,
        redis.Redis(*found["address"]) as client,
        Wire(found["address"]) as wire,
    ):
        assert (found["keys"], found["expired"], found["time_ms"]) == (3, 1, THEN)
        assert found["url"] == f"redis://127.0.0.1:{found['port']}"
        assert client.xread({"none": "$"}, block=150) in ([], {}, None)  # The server's timer runs meanwhile.
        assert (client.get("session"), client.pttl("session"), client.dbsize()) == (b"v", 1, 2)
        assert (client.time(), client.httl("hash", "f")) == ((THEN // 1000, 0), [5])
        assert wire("CLIENT", "NO-TOUCH", "ON") == wire("CLIENT", "NO-TOUCH", "OFF") == OK
        assert (wire("GET", "session"), wire("OBJECT", "IDLETIME", "session")) == (b"v", 90)
        assert (wire("SELECT", 40), wire("GET", "far")) == (OK, b"v")


def test_a_log_is_served_as_of_a_time(saved, tmp_path):
    log = base() + commands(0, "SET k early", f"SET t v PXAT {(T0 + 7) * 1000}", "SET x 1", 10, "SET k late")
    flags = ("--as-of", T0 + 5, "--exclude", "x")
    with served(saved(log, "log.aof"), tmp_path, *flags) as found, Wire(found["address"]) as wire:
        assert (wire("GET", "k"), wire("TTL", "t"), wire("DBSIZE")) == (b"early", 7, 2)


@pytest.mark.filterwarnings("ignore:.*does not say when it was made")
def test_data_without_a_time_loses_no_key_and_a_thread_can_serve_it(tmp_path):
    dump = rdb(select(0), text_key(b"old", expires_at_ms=THEN))
    loaded = with_reader(dump, lambda reader: load_for_serving(reader, KeyFilter()))
    with listening(tmp_path / "socket") as listener, Wire(tmp_path / "socket") as wire:
        (thread := threading.Thread(target=loaded.server.run, args=[listener])).start()
        try:
            assert (wire("GET", "old"), loaded.keys, loaded.expired) == (b"v", 1, 0)
        finally:
            loaded.server.stop()
            thread.join()


def test_nothing_writes_or_reaches_out(tmp_path):
    with running(REDIS_7_4) as real:
        real("SET", "k", "v"), real("PFADD", "hll", "a", "b"), real("FUNCTION", "LOAD", WRITER)
        real("XADD", "s", "1-1", "f", "v"), real("XGROUP", "CREATE", "s", "g", 0), real("SAVE")
        (dump := tmp_path / "dump.rdb").write_bytes(original := (real.directory / "dump.rdb").read_bytes())
    with (
        served(dump, tmp_path) as found,
        Wire(found["address"]) as wire,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        before = [wire("DUMP", key) for key in ("k", "hll", "s")]
        refused = [
            *(
                "SAVE",
                "BGSAVE",
                "BGREWRITEAOF",
                "SHUTDOWN",
                "SHUTDOWN SAVE",
                "SYNC",
                "PSYNC ? -1",
                "REPLCONF a b",
            ),
            *("CONFIG SET appendonly yes", "CONFIG SET maxmemory 1", "CONFIG REWRITE", "DEBUG RELOAD"),
            *("GETEX k PX 1", "TOUCH k", "XREADGROUP GROUP g c STREAMS s >", "PUBLISH c m", "FCALL w 0"),
            *("CLIENT PAUSE 9999", "CLIENT KILL TYPE normal", "SCRIPT FLUSH", "FUNCTION FLUSH", "FLUSHALL"),
            *(f"{name} 127.0.0.1 {other.getsockname()[1]}" for name in ("REPLICAOF", "SLAVEOF")),
            f"MIGRATE 127.0.0.1 {other.getsockname()[1]} k 0 100 COPY",
        ]
        for words in map(str.split, refused):
            assert is_error(wire(*words)), words
            assert is_error(wire("EVAL", "return redis.call(unpack(ARGV))", 0, *words)), words
            wire("MULTI"), wire(*words)
            assert is_error(reply := wire("EXEC")) or is_error(reply[0]), words
        for name, signature in SIGNATURES.items():
            if "write" in signature.flags:
                words = name.split("|")
                reply = wire(*words, *["k"] * (abs(signature.arity) - len(words)))
                assert reply.value.startswith(
                    (b"READONLY", b"ERR unknown", b"ERR rdbserver does not", b"ERR This instance")
                ), name
        for name in ("io", "os.execute", "require", "loadfile", "dofile", "python"):
            assert is_error(wire("EVAL", f"return assert({name}) and 1", 0))
        assert wire("RESET").value == b"RESET"
        assert is_error(wire("SET", "k", "x"))
        assert (wire("PFCOUNT", "hll"), wire("EVAL", "return redis.call('GET', 'k')", 0)) == (2, b"v")
        assert ([wire("DUMP", key) for key in ("k", "hll", "s")], wire("DBSIZE")) == (before, 3)
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
    assert ([*tmp_path.iterdir()], dump.read_bytes()) == ([dump], original)


def test_a_signal_ends_it_during_an_endless_script(tmp_path):
    with served(ROOT / "fixtures" / "backup-v1", tmp_path) as found, Wire(found["address"]) as wire:
        assert wire("DBSIZE") > 0
        wire.send("EVAL", "while true do end", 0)


def test_it_does_not_start_on_damage_or_a_taken_place(saved, tmp_path):
    dump, path = saved(rdb(text_key(b"k"))), tmp_path / "socket"
    rdbtool("serve", saved(dump.read_bytes()[:-1] + b"?", "bad.rdb"), "--socket", path, expect=3)
    assert not path.exists()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in rdbtool("serve", dump, "--port", taken.getsockname()[1], expect=5).stderr
    rdbtool("serve", dump, "--socket", dump, expect=5)
    assert dump.exists()
    for flags in (["--as-of", "now"], ["--port", 1, "--socket", path]):
        assert "no effect" in rdbtool("serve", dump, *flags, expect=2).stderr


def test_memory_usage_is_near_the_servers_before_a_key_is_read(saved, tmp_path):
    with running(REDIS_7_4) as real:
        real("RPUSH", "list", *["a" * 100] * 500)
        dump, expected = saved(real.save()), real("MEMORY", "USAGE", "list", "SAMPLES", 0)
    with served(dump, tmp_path) as found, Wire(found["address"]) as client:
        first = client("MEMORY", "USAGE", "list")
        client("LRANGE", "list", 0, -1)
        assert first == client("MEMORY", "USAGE", "list") == pytest.approx(expected, rel=0.2)
