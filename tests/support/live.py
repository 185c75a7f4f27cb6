"""Starts real servers as sources and destinations."""

from contextlib import contextmanager

from tests.support.rdbserver import info, wait_for
from tests.support.servers import free_port, running


@contextmanager
def serving(release, dump=None, **settings):
    """Starts a server that has a `url`, and whose diskless sync begins at once."""
    with running(
        release, dump, **{"repl_diskless_sync": "yes", "repl_diskless_sync_delay": 0} | settings
    ) as server:
        server.url = f"unix://{server.socket}"
        yield server


def fill(server, count, prefix="key"):
    server("EVAL", f"for n = 1, {count} do redis.call('SET', '{prefix}:' .. n, redis.sha1hex(n)) end", 0)


@contextmanager
def on_loopback(release, master=None, **settings):
    """Starts a server that also has a `port`.

    If `master` is given, the server is its replica and is in sync.
    """
    with serving(release, port=(port := free_port()), bind="127.0.0.1", **settings) as server:
        server.port = port
        if master is not None:
            server("REPLICAOF", "127.0.0.1", master.port)
            wait_for(lambda: f"port={port},state=online".encode() in master("INFO", "replication"))
            wait_for(lambda: info(server, "master_link_status") == "up")
        yield server


def leave_room(server, size):
    server("CONFIG", "SET", "maxmemory", int(info(server, "used_memory")) + int(size))


def time_out_others(server):
    """Has its `timeout` close every connection but ours."""
    server("CONFIG", "SET", "timeout", 1)
    wait_for(lambda: info(server, "connected_clients") == "1")
    server("CONFIG", "SET", "timeout", 0)
