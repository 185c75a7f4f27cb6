"""A real Sentinel fails rdbserver over; and the lock recipes that applications use."""

import secrets
from contextlib import ExitStack, suppress

import pytest
import redis

from server.config.settings import read_settings
from tests.support.rdbserver import info, our_process, wait_for
from tests.support.replicating import OURS, node
from tests.support.sentinels import watching
from tests.support.servers import REDIS_8_8, VALKEY_9_1, free_port

RELEASE_IF_OURS = (
    "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0"
)


@pytest.mark.parametrize("release", [REDIS_8_8, VALKEY_9_1], ids=str)
def test_every_write_that_wait_confirmed_survives_a_failover(release, saved):
    configs = [saved(b"# mine\nmaxclients 99\n", f"{number}.conf") for number in range(3)]
    with ExitStack() as stack:
        primary = stack.enter_context(node(OURS, None, configs[0]))
        replicas = {
            each.port: each for each in (stack.enter_context(node(OURS, primary, c)) for c in configs[1:])
        }
        sentinel = stack.enter_context(watching(release, primary.port))
        wait_for(lambda: all(map(sentinel.can_promote, replicas)))
        confirmed = 0
        with suppress(redis.ConnectionError):
            while True:
                length = primary("RPUSH", "orders", "x")
                if length == 200:
                    primary.process.kill()
                confirmed = length if primary("WAIT", 1, 0) else confirmed
        promoted = replicas[wait_for(lambda: sentinel.master_port() in replicas and sentinel.master_port())]
        promoted.connection.disconnect()  # Sentinel has closed this connection.
        assert promoted("LLEN", "orders") >= confirmed >= 199
        returned = stack.enter_context(node(OURS, None, configs[0], port=primary.port))
        wait_for(lambda: info(promoted, "connected_slaves") == "2")
        promoted("SET", "after", 1)
        wait_for(lambda: promoted("WAIT", 2, 100) == 2)
        returned.connection.disconnect()
        assert (returned("GET", "after"), info(returned, "role")) == (b"1", "slave")
    assert configs[0].read_text().startswith("# mine\nmaxclients 99\n")
    assert f"replicaof 127.0.0.1 {promoted.port}\n" in configs[0].read_text()


def test_a_rewritten_configuration_gives_the_same_settings(saved):
    saved(b"save 60 5\ntimeout 7\n", "more.conf")
    config = saved(b"include more.conf\r\n# keep me\r\nMAXMEMORY 1mb\r\nsave 9 9\r\n", "redis.conf")
    config.write_text(f"dir {config.parent}\n" + config.read_text())
    with our_process(config, dir=config.parent) as server:
        server(
            "CONFIG",
            "SET",
            "maxmemory",
            "2mb",
            "save",
            "1 2 3 4",
            "masterauth",
            'a "b"\nport 1',
            "timeout",
            0,
        )
        server("CONFIG", "REWRITE"), server("CONFIG", "SET", "maxmemory", "3mb"), server("CONFIG", "REWRITE")
        wanted = server("CONFIG", "GET", "maxmemory", "save", "masterauth", "timeout", "port")
    settings = read_settings([str(config)])
    assert [settings[name.decode()].encode() for name in wanted[::2]] == wanted[1::2]
    assert ("# keep me" in config.read_text(), config.read_text().lower().count("maxmemory")) == (True, 1)


def test_a_lock_and_a_redlock_are_kept_across_a_restart(tmp_path):
    def servers(stack):
        for number, port in enumerate(ports):
            (tmp_path / str(number)).mkdir(exist_ok=True)
            stack.enter_context(
                our_process(port=port, dir=tmp_path / str(number), appendonly="yes", appendfsync="always")
            )
        return [stack.enter_context(redis.Redis("127.0.0.1", port)) for port in ports]

    def redlock(clients, token):
        return sum(bool(each.set("redlock", token, nx=True, px=60_000)) for each in clients)

    ports, token = [free_port() for _ in range(3)], secrets.token_hex()
    with ExitStack() as stack:
        clients = servers(stack)
        lock = clients[0].lock("lock", timeout=60)
        assert (lock.acquire(blocking=False), lock.extend(30), redlock(clients, token)) == (True, True, 3)
    with ExitStack() as stack:
        clients = servers(stack)
        assert (clients[0].lock("lock").acquire(blocking=False), redlock(clients, "rival")) == (False, 0)
        assert clients[0].pttl("lock") > 60_000
        lock.redis = clients[0]
        lock.reacquire(), lock.release()
        assert [each.register_script(RELEASE_IF_OURS)(["redlock"], [token]) for each in clients] == [1, 1, 1]
        assert (clients[0].lock("lock").acquire(blocking=False), redlock(clients, "rival")) == (True, 3)
