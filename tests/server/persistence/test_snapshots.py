import os
import signal
from pathlib import Path

import pytest
import redis

from tests.support.core import Core
from tests.support.rdbserver import files_in, info, wait_for, wait_for_children
from tests.support.reading import summary
from tests.support.wire import Wire


def keys_saved(data):
    return summary(data / "dump.rdb")["keys"]


def lingering_child(server, faults, command="BGSAVE"):
    (faults / "linger").touch()
    server(command)
    pid = int((server.directory / "log").read_text().rpartition("started by pid ")[2].split()[0])
    wait_for(lambda: len(os.listdir(f"/proc/{pid}/fd")) <= 5)
    return pid


def test_bgsave_holds_the_moment_of_the_fork(start, data, faults):
    with start() as server:
        server("SET", "before", 1)
        pid = lingering_child(server, faults)
        assert not [fd for fd in Path(f"/proc/{pid}/fd").iterdir() if "socket:" in os.path.realpath(fd)]
        server("SET", "after", 1)
        for command in ("BGSAVE", "SAVE"):
            with pytest.raises(redis.ResponseError, match="already in progress"):
                server(command)
        assert server("BGREWRITEAOF").endswith(b"scheduled")
        (faults / "linger").unlink()
        wait_for_children(server)
        assert (keys_saved(data), info(server, "rdb_changes_since_last_save")) == (1, "1")
        assert (info(server, "aof_rewrites"), server("LASTSAVE")) == (
            "1",
            int(info(server, "rdb_last_save_time")),
        )


def test_bgsave_schedule_waits_for_a_rewrite(start, data, faults):
    with start() as server:
        lingering_child(server, faults, "BGREWRITEAOF")
        with pytest.raises(redis.ResponseError, match="Use BGSAVE SCHEDULE"):
            server("BGSAVE")
        assert server("BGSAVE", "SCHEDULE") == b"Background saving scheduled"
        (faults / "linger").unlink()
        wait_for((data / "dump.rdb").exists)


def test_a_snapshot_never_holds_half_a_transaction(start, data):
    with start() as server, Wire(server.socket) as client:
        for command in ("MULTI", "SET a 1", "BGSAVE", "SET b 2", "EXEC"):
            client(*command.split())
        wait_for((data / "dump.rdb").exists)
        assert keys_saved(data) == 2


def test_a_killed_child_leaves_the_old_dump_and_stops_writes(start, data, faults):
    with start(save="3600 1") as server:
        server("SAVE")
        server("SET", "k", 1)
        os.kill(lingering_child(server, faults), signal.SIGKILL)
        wait_for_children(server)
        assert ([path.name for path in files_in(data)], keys_saved(data)) == (["dump.rdb"], 0)
        with pytest.raises(redis.ResponseError, match="MISCONF"):
            server("SET", "k", 2)
        assert (server("GET", "k"), info(server, "rdb_last_bgsave_status")) == (b"1", "err")
        server("CONFIG", "SET", "stop-writes-on-bgsave-error", "no")
        server("SET", "k", 2)
        server("CONFIG", "SET", "stop-writes-on-bgsave-error", "yes")
        server("SAVE")
        assert server("SET", "k", 3) == b"OK"


def test_a_child_dies_with_its_parent_and_the_next_start_tidies_up(start, data, faults):
    with start(save="3600 1") as server:
        status = Path(f"/proc/{lingering_child(server, faults)}/status")
    wait_for(lambda: not status.exists() or "zombie" in status.read_text())
    with start(save="3600 1"):
        assert not files_in(data)


def test_save_rules(start, data):
    with start(save="3600 1 0 3") as server:
        server("MSET", "a", 1, "b", 2)
        server("BLPOP", "none", 0.25)  # This leaves time for two ticks.
        assert not (data / "dump.rdb").exists()
        server("SET", "c", 3)
        wait_for((data / "dump.rdb").exists)


@pytest.mark.parametrize(
    ("rules", "how", "saves"),
    [
        ("3600 1", "SIGTERM", True),
        ("3600 1", "", True),
        ("3600 1", "NOSAVE", False),
        ("", "", False),
        ("", "SAVE", True),
    ],
)
def test_stopping(start, data, rules, how, saves):
    with start(save=rules) as server, Wire(server.socket) as client:
        client("SET", "k", 1)
        server.process.terminate() if how == "SIGTERM" else client.send("SHUTDOWN", *how.split())
        assert server.process.wait() == 0
    assert [summary(path)["keys"] for path in files_in(data)] == [1] * saves


def test_it_stays_up_when_it_cannot_save(start, data):
    with start(save="3600 1") as server, Wire(server.socket) as client:
        (data / "dump.rdb").mkdir()
        assert client("SHUTDOWN").value == b"ERR Errors trying to SHUTDOWN. Check logs."
        server.process.terminate()
        wait_for(lambda: (server.directory / "log").read_text().count("Staying up") == 2)
        client.send("SHUTDOWN", "FORCE")
        assert server.process.wait() == 0


@pytest.mark.parametrize(("rules", "left"), [("3600 1", 0), ("", 1)])
def test_flushall_ends_a_running_save_and_saves_if_there_are_rules(start, data, faults, rules, left):
    with start(save=rules) as server:
        server("SET", "k", 1)
        server("SAVE")
        lingering_child(server, faults)
        server("FLUSHALL")
        assert (info(server, "rdb_bgsave_in_progress"), keys_saved(data), len(files_in(data))) == (
            "0",
            left,
            1,
        )


def test_values_that_are_still_packed_behave_like_any_other(start):
    with start() as server, Wire(server.socket) as waiter:
        server("RPUSH", "q", "a")
        server("SET", "text", "compressible " * 50)
        server("HSET", "h", "f", "v")
        server("DEBUG", "RELOAD")
        assert [
            server("TYPE", "q"),
            server("OBJECT", "ENCODING", "h"),
            server("SCAN", 0, "TYPE", "hash")[1],
        ] == [*(b"list", b"listpack", [b"h"])]
        assert server("SORT", "q", "ALPHA", "GET", "#") + server("MGET", "text") == [
            b"a",
            b"compressible " * 50,
        ]
        server("DEBUG", "RELOAD")
        waiter("SELECT", 1)
        waiter.send("BLPOP", "q", 0)
        wait_for(lambda: info(server, "blocked_clients") == "1")
        server("SWAPDB", 0, 1)
        assert waiter.receive() == [b"q", b"a"]
        server("FLUSHALL")
        assert info(server, "used_memory") == str(Core().engine.shared.weight)
