"""A client that misbehaves harms only its own connection."""

import contextlib
import gc
import random
import resource
import socket
import weakref
from pathlib import Path
from unittest import mock

import pytest

from server.net.connection import Connection
from tests.support.rdbserver import info, our_process, our_thread, wait_for
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import NULL, OK, Typed, Wire, request

MEGABYTE = b"x" * (1 << 20)


@pytest.fixture
def server():
    with our_thread() as started:
        yield started
        assert started("PING") == b"PONG"


def answer_to(server, data):
    with Wire(server.socket) as client:
        client.socket.sendall(data + b"QUIT\r\n" * data.endswith(b"\n"))
        return client.file.read()


def stat(server, name):
    return int(info(server, name))


@pytest.mark.parametrize(
    "data",
    [
        b'\r\n\nSET k "a\\tb\\x41" \r\nGET \'k\'\nECHO a"b c"\n',
        b'ECHO "open\r\n',
        b'ECHO "a"b\r\n',
        b"PING\r\n*x\r\n",
        b"*9999999999\r\n",
        b"*1\r\n:1\r\n",
        b"*1\r\n$-1\r\n",
        b"*1\r\n$536870913\r\n",
        b"*1\r\n$1x\r\n",
        b"x" * 66_000,
        b"*" + b"1" * 66_000,
        b"*1\r\n$" + b"1" * 66_000,
        b"POST / HTTP/1.1\r\nHost: x\r\n\r\nSET k v\r\n",
        b"CLIENT REPLY OFF\nINCR n\nNOSUCH\nCLIENT REPLY ON\nCLIENT REPLY SKIP\nINCR n\nINCR n\r\n",
        b"CLIENT NO-TOUCH ON\r\nCLIENT REPLY SKIP\r\nCLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\n",
        b"BLPOP q 0.01\r\nPING\r\n",
    ],
    ids=lambda data: repr(data[:24]),
)
def test_same_bytes_as_redis(server, data):
    with running(REDIS_7_4) as real:
        assert answer_to(server, data) == answer_to(real, data)
        assert server("KEYS", "*") == real("KEYS", "*")


def test_looking_ahead_in_a_pipeline_changes_no_reply(server):
    chance = random.Random(1)
    keys = [b"", b"#", b"*1\r\n$1\r\nk\r\n", b"k" * 9999, b"k" * 10_000, *(b"%d" % n for n in range(200))]
    shapes = [
        lambda key: request("INCR", key),
        lambda key: request("GET", key),
        lambda key: request("DEL", key),
        lambda key: request("EXISTS", *[key] * chance.choice((1, 63, 64))),
        lambda _: request("SELECT", chance.randrange(2)),
        lambda _: request("DBSIZE"),
        lambda _: chance.choice((b"*0\r\n", b"\r\n", b"PING\r\n", b"#TS:1 a\r\n")),
    ]
    data = b"".join(
        shape(chance.choice(keys)) for shape in chance.choices(shapes, (20, 9, 3, 1, 1, 1, 1), k=3000)
    )
    with running(REDIS_7_4) as real:
        assert answer_to(server, data) == answer_to(real, data)


def test_limits_are_tighter_before_auth():
    with our_thread(requirepass="secret") as server:
        assert answer_to(server, b"*11\r\n") == b"-ERR Protocol error: unauthenticated multibulk length\r\n"
        assert (
            answer_to(server, b"*1\r\n$16385\r\n") == b"-ERR Protocol error: unauthenticated bulk length\r\n"
        )
        assert (
            answer_to(server, request("AUTH", "secret") + request("SET", "k", MEGABYTE * 2)) == b"+OK\r\n" * 3
        )
        with Wire(server.socket) as flooder, pytest.raises(ConnectionError):
            flooder.socket.sendall(b"PING\r\n" * 2_000_000)


def address_space(server):
    """Unlike the resident size, it also counts memory that is allocated but not yet touched."""
    return int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[0]) * resource.getpagesize()


def test_a_claimed_count_costs_nothing_until_it_arrives():
    with our_process() as server, Wire(server.socket) as client:
        client("CLIENT", "LIST")
        before = address_space(server)
        # Room for the arguments would take 122 MiB, and room for the first of them 512 MiB.
        client.socket.sendall(b"*16000000\r\n$536870912\r\n")
        wait_for(lambda: b"qbuf=12 " in server("CLIENT", "LIST"))
        assert address_space(server) - before < 8 << 20
        client.socket.sendall(MEGABYTE * 32)
        wait_for(lambda: b"qbuf=%d " % (12 + (32 << 20)) in server("CLIENT", "LIST"))
        assert address_space(server) - before > 16 << 20  # This shows that the measure sees the buffer.


def test_the_query_buffer_limit_counts_a_transactions_queue(server):
    server("CONFIG", "SET", "client-query-buffer-limit", "2mb")
    for opening in (request("BLPOP", "q", 0), request("MULTI")):
        with Wire(server.socket) as client, pytest.raises(ConnectionError):
            client.socket.sendall(opening + request("SET", "k", MEGABYTE) * 20)
    assert (stat(server, "client_query_buffer_limit_disconnections"), server("DBSIZE")) == (2, 0)


def test_a_client_that_does_not_read_waits_and_loses_nothing(server):
    server("SET", "k", MEGABYTE)
    with Wire(server.socket) as client:
        client.socket.sendall((request("GET", "k") + request("INCR", "n")) * 100)
        wait_for(lambda: int(server("GET", "n") or 0) > 5)
        assert [server("PING") for _ in range(200)] == [b"PONG"] * 200
        assert int(server("GET", "n")) < 20
        assert [(client.receive(), client.receive()) for _ in range(100)] == [
            (MEGABYTE, n) for n in range(1, 101)
        ]


def test_output_limits(server):
    server("CONFIG", "SET", "client-output-buffer-limit", "pubsub 4mb 0 0 normal 20mb 0 0")
    server("SET", "k", MEGABYTE)
    with Wire(server.socket) as subscriber, Wire(server.socket) as greedy:
        subscriber("SUBSCRIBE", "c")
        assert 3 <= sum(server("PUBLISH", "c", MEGABYTE) for _ in range(10)) <= 6
        with pytest.raises((EOFError, ConnectionError)):
            greedy("MGET", *["k"] * 100_000)
    server("CONFIG", "SET", "client-output-buffer-limit", "pubsub 0 1mb 0")
    with Wire(server.socket) as subscriber:
        subscriber("SUBSCRIBE", "c")
        server("PUBLISH", "c", MEGABYTE * 3)
        wait_for(lambda: stat(server, "client_output_buffer_limit_disconnections") == 3)


def test_a_pathological_glob(server):
    pattern, name = b"*" + b"a" * 100_000 + b"b", b"a" * 500_000
    server("SET", name, 1)
    with Wire(server.socket) as client:
        assert client("KEYS", pattern) == Typed("-", b"ERR the pattern takes too long to match")
        client("PSUBSCRIBE", pattern)
        assert server("PUBLISH", name, "hi") == 0
        with pytest.raises((EOFError, ConnectionError)):
            client.receive()


def test_maxclients_and_idle_timeout(server):
    server("CONFIG", "SET", "maxclients", 2, "timeout", 1)
    with Wire(server.socket) as idle:
        idle("PING")
        with Wire(server.socket) as third:
            assert third.receive() == Typed("-", b"ERR max number of clients reached")
        wait_for(lambda: stat(server, "connected_clients") == 1)


def test_unblocking_and_pausing(server):
    with Wire(server.socket) as client:
        id = client("CLIENT", "ID")
        client.send("BLPOP", "q", 0)
        wait_for(lambda: server("CLIENT", "UNBLOCK", id, "ERROR"))
        assert client.receive().value.startswith(b"UNBLOCKED")
        server("CLIENT", "PAUSE", 100_000, "WRITE")
        received = stat(server, "total_net_input_bytes")
        client.socket.sendall(request("SET", "k", MEGABYTE[:50_000]) + request("GET", "other"))
        wait_for(lambda: stat(server, "total_net_input_bytes") > received + 50_000)
        assert server("EXISTS", "k") == 0
        server("CLIENT", "UNPAUSE")
        assert (client.receive(), client.receive()) == (OK, NULL)


def test_a_half_closed_client_gets_all_its_replies(server):
    with Wire(server.socket) as client:
        server("SET", "k", MEGABYTE)
        client.socket.sendall(request("GET", "k") * 30 + request("INCR", "n") * 50_000)
        client.socket.shutdown(socket.SHUT_WR)
        assert client.file.read().count(b"\r\n") == 50_060


@pytest.mark.parametrize(
    ("settings", "is_denied"), [({}, True), ({"requirepass": "x"}, False), ({"protected_mode": "no"}, False)]
)
def test_protected_mode(settings, is_denied):
    addresses = {"peername": ("192.0.2.1", 5000), "sockname": ("192.0.2.2", 6379)}
    with our_thread(**settings) as server, mock.patch("server.net.link.asyncio"):
        connection = Connection(server.inside)
        transport = mock.Mock(get_extra_info=addresses.get, is_closing=lambda: False)
        transport.get_write_buffer_size.return_value = 0
        connection.connection_made(transport)
        assert connection.is_closing == is_denied
        if is_denied:
            connection.flush()  # The server's own thread may have flushed it already.
            assert wait_for(lambda: transport.write.call_args).args[0].startswith(b"-DENIED")
        else:
            assert (connection.pump.output_size, transport.write.called) == (0, False)
        connection.connection_lost(None)


def test_a_closed_connection_is_freed_without_the_collector(server):
    with contextlib.ExitStack() as stack:
        stack.callback(gc.enable)
        gc.disable()
        with Wire(server.socket) as client:
            reference = weakref.ref(server.inside.clients[client("CLIENT", "ID")].connection)
            client("WATCH", "k")
            client("GET")
            client.send("BLPOP", "q", 100)
        wait_for(lambda: reference() is None)
    assert not server.inside.engine.databases[0].watchers
    assert not server.inside.engine.databases[0].waiters
