"""What is acknowledged is in the file, whatever the disk does."""

import resource
import select
import statistics
from contextlib import ExitStack
from itertools import pairwise

import pytest

from tests.support.faulty_disk import set_clock
from tests.support.rdbserver import RDBSERVER, info, wait_for
from tests.support.wire import OK, Wire, is_error, request

INCREMENTAL = "appendonlydir/appendonly.aof.1.incr.aof"


def is_misconf(reply):
    return is_error(reply) and reply.value.startswith(b"MISCONF")


def have_replies(clients):
    return bool(select.select([client.socket for client in clients], [], [], 0)[0])


def syncs(faults):
    return (faults / "journal").read_text().count("fdatasync")


def limit_files(server, size):
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_under_always_no_one_sees_a_write_before_its_sync_and_one_sync_serves_all(start_logging, faults):
    with start_logging(appendfsync="always") as server, ExitStack() as stack:
        writer, popper, subscriber, *others = clients = [
            stack.enter_context(Wire(server.socket)) for _ in range(23)
        ]
        assert [client("PING").value for client in clients] == [b"PONG"] * 23
        subscriber("SUBSCRIBE", "c")
        popper.send("BLPOP", "q", 0)
        wait_for(lambda: info(server, "blocked_clients") == "1")
        (faults / "stall").touch()
        writer.socket.sendall(request("RPUSH", "q", "a") + request("PUBLISH", "c", "pushed"))
        wait_for(lambda: syncs(faults) == 1)
        for client in others:
            client.send("INCR", "n")
        assert not have_replies(clients)
        (faults / "stall").write_text("1")
        wait_for(lambda: syncs(faults) == 2)
        assert not have_replies(others)
        (faults / "stall").unlink()
        assert (writer.receive(), popper.receive(), subscriber.receive()[2]) == (1, [b"q", b"a"], b"pushed")
        assert sorted(client.receive() for client in others) == list(range(1, 21))
        assert syncs(faults) == 2


@pytest.mark.parametrize("policy", ["always", "everysec", "no"])
def test_a_full_disk(start_logging, data, policy):
    with (
        start_logging(appendfsync=policy, program=RDBSERVER, logfile="/dev/null") as server,
        Wire(server.socket) as client,
    ):
        client("MSET", "logged", 1, "k", "old")
        size = (data / INCREMENTAL).stat().st_size
        limit_files(server, size + 30)
        client.socket.sendall(request("ECHO", "a") + request("SET", "k", "new" * 20) + request("ECHO", "b"))
        first, second, third = (client.receive() for _ in range(3))
        assert (first, is_misconf(second), third) == (b"a", True, b"b")
        wait_for(lambda: (data / INCREMENTAL).stat().st_size == size)  # A tick may be trying again just now.
        assert info(server, "aof_last_write_status") == "err"
        assert (is_misconf(client("SET", "refused", 1)), client("GET", "logged")) == (True, b"1")
        for read in (["GET", "k"], ["MGET", "logged", "k"], ["KEYS", "*"]):
            assert is_misconf(client(*read)) == (policy == "always")
        limit_files(server, resource.RLIM_INFINITY)
        wait_for(lambda: client("SET", "later", 1) == OK)
        expected = server("DEBUG", "DIGEST")
    with start_logging() as server:
        assert (server("DEBUG", "DIGEST"), server("EXISTS", "refused")) == (expected, 0)


def test_a_failed_write_is_tried_once_for_each_pass_of_the_loop(start_logging, data, faults):
    with start_logging(appendfsync="no", hz=1) as server, Wire(server.socket) as client:
        client("SET", "k", "x" * 10_000)  # The limit also applies to the test's journal.
        limit_files(server, (data / INCREMENTAL).stat().st_size)
        assert is_misconf(client("SET", "k", 1))
        tries = []
        for _ in range(101):
            assert client("ECHO", "a") == b"a"
            tries.append((faults / "journal").read_text().count("ftruncate"))
        # A tick adds a try of its own to the odd pass, so the median is the cost of a pass.
        assert tries[-1] >= 100
        assert statistics.median(later - earlier for earlier, later in pairwise(tries)) == 1


@pytest.mark.parametrize("policy", ["always", "everysec"])
def test_only_a_rewrite_clears_a_failed_sync(start_logging, data, faults, policy):
    with start_logging(appendfsync=policy) as server, Wire(server.socket) as client:
        (faults / "linger").touch()
        (faults / "fail").touch()
        assert is_misconf(client("SET", "k", 1)) == (policy == "always")
        wait_for(lambda: info(server, "aof_last_write_status") == "err")
        (faults / "fail").unlink()
        wait_for(lambda: info(server, "aof_rewrite_in_progress") == "1")
        assert (is_misconf(client("SET", "k", 2)), is_misconf(client("GET", "k"))) == (
            True,
            policy == "always",
        )
        assert (client("WAITAOF", 1, 0, 50), syncs(faults)) == ([0, 0], 1)
        (faults / "linger").unlink()
        wait_for(lambda: client("INCR", "k") == 2)
        assert not (data / INCREMENTAL).exists()
    with start_logging() as server:
        assert server("GET", "k") == b"2"


def test_a_slow_disk_holds_writers_back_and_no_one_else(start_logging, faults):
    set_clock(faults, 1000)
    with start_logging() as server, Wire(server.socket) as client:
        (faults / "stall").touch()
        assert client("INCR", "n") == 1
        set_clock(faults, 1001)
        wait_for(lambda: syncs(faults) == 1)
        assert (client("INCR", "n"), info(server, "aof_delayed_fsync")) == (2, "0")
        set_clock(faults, 1002)  # A write that is acknowledged now could lose more than two seconds.
        client.send("INCR", "n")
        wait_for(lambda: info(server, "aof_delayed_fsync") != "0")
        assert (server("GET", "n"), have_replies([client])) == (b"3", False)
        (faults / "stall").unlink()
        assert client.receive() == 3


@pytest.mark.parametrize("policy", ["everysec", "no"])
def test_a_write_is_in_the_file_by_its_reply_and_synced_by_waitaof(start_logging, data, faults, policy):
    set_clock(faults, 1000)  # While the clock stands, no stall is long enough to hold replies back.
    with start_logging(appendfsync=policy) as server, Wire(server.socket) as client:
        (faults / "stall").touch()
        client("SET", "k", "v")
        assert request("SET", "k", "v") + b"#SEAL:1:" in (data / INCREMENTAL).read_bytes()
        assert client("WAITAOF", 1, 0, 20) == [0, 0]
        client.send("WAITAOF", 1, 0, 0)
        (faults / "stall").unlink()
        assert (client.receive(), client("WAITAOF", 1, 1, 20)) == ([1, 0], [1, 0])
