"""Ours and real servers on loopback, to be each other's primaries and replicas."""

from contextlib import contextmanager, suppress
from functools import partial

import redis

from tests.support.live import serving
from tests.support.oracle import held_by
from tests.support.rdbserver import info, our_process, wait_for
from tests.support.real_logs import assert_same_replay
from tests.support.servers import REDIS_7_4, free_port

OURS = "rdbserver"


@contextmanager
def node(release, primary=None, *arguments, **settings):
    settings = {"port": free_port(), "bind": "127.0.0.1"} | settings
    with our_process(*arguments, **settings) if release is OURS else serving(release, **settings) as server:
        server.port, server.url = settings["port"], f"redis://127.0.0.1:{settings['port']}"
        if primary is not None:
            follow(server, primary)
        yield server


def follow(replica, primary):
    replica("REPLICAOF", "127.0.0.1", primary.port)
    wait_for(lambda: info(replica, "master_link_status") == "up")


def catch_up(primary, *replicas):
    """Waits for a key of its own, since a bridge has other offsets."""

    def has_it(replica):
        with suppress(redis.BusyLoadingError):
            return replica("SELECT", 0) and replica("GET", "caught up") == mark

    primary("SELECT", 0)
    mark = b"%d" % primary("INCR", "caught up")
    for replica in replicas:
        wait_for(partial(has_it, replica))


def assert_same_data(a, b, release=REDIS_7_4):
    assert_same_replay(held_by(a), held_by(b), release)


def log_of(server):
    return (server.directory / "log").read_text(errors="replace")
