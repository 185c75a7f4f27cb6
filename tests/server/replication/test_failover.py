"""FAILOVER swaps the roles of a primary and its replica, with ours or a real server on either side."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import redis

from tests.support.rdbserver import info, wait_for
from tests.support.replicating import OURS, assert_same_data, catch_up, node
from tests.support.servers import REDIS_6_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1


def ended(server):
    """Waits for the end of the failover, and returns the role that the server then has."""
    wait_for(lambda: info(server, "master_failover_state") == "no-failover")
    return info(server, "role")


@contextmanager
def stopped(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def count_until_refused(port):
    with redis.Redis("127.0.0.1", port, protocol=2, retry=None, socket_timeout=60) as client:
        count = 0
        while True:
            try:
                count = client.incr("count")
            except redis.ReadOnlyError:
                return count


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (OURS, OURS),
        (OURS, REDIS_6_2),
        (OURS, REDIS_8_8),
        (OURS, VALKEY_9_1),
        (REDIS_7_4, OURS),
        (VALKEY_9_1, OURS),
    ],
    ids=str,
)
def test_no_acknowledged_write_is_lost_and_no_full_sync_is_needed(first, second):
    with ThreadPoolExecutor() as pool, node(first) as old, node(second, old) as new:
        catch_up(old, new)
        acknowledged = pool.submit(count_until_refused, old.port)
        wait_for(lambda: old("GET", "count"))
        assert old("FAILOVER", "TO", "127.0.0.1", new.port) == b"OK"
        assert (ended(old), info(new, "role")) == ("slave", "master")
        assert int(new("GET", "count")) == acknowledged.result()
        catch_up(new, old)
        assert (info(new, "sync_full"), info(new, "sync_partial_ok")) == ("0", "1")


def test_without_a_target_a_replica_that_has_caught_up_takes_over():
    with node(OURS) as old, node(OURS, old) as behind, node(OURS, old) as level:
        with stopped(behind):
            old("SET", "key", 1)
            old("FAILOVER")
            assert (ended(old), info(old, "master_port")) == ("slave", str(level.port))
        catch_up(level, old, behind)
        assert_same_data(level, behind)


def test_it_is_given_up_if_the_replica_does_not_catch_up_in_time():
    with node(OURS) as primary, node(OURS, primary) as replica, stopped(replica):
        primary("SET", "key", 1)
        primary("FAILOVER", "TIMEOUT", 20)
        assert primary("INCR", "key") == 2
        assert ended(primary) == "master"


def test_force_makes_a_replica_that_is_behind_take_over():
    with node(OURS) as old, node(OURS, old) as new:
        with stopped(new):
            old("SET", "key", 1)
            old("FAILOVER", "TO", "127.0.0.1", new.port, "FORCE", "TIMEOUT", 1)
            wait_for(lambda: info(old, "master_failover_state") == "failover-in-progress")
        assert (ended(old), info(new, "role")) == ("slave", "master")
        catch_up(new, old)
        assert_same_data(old, new)


@pytest.mark.parametrize(
    ("options", "state"), [((), "waiting-for-sync"), (("FORCE", "TIMEOUT", 1), "failover-in-progress")]
)
def test_after_an_abort_the_roles_are_as_before(options, state):
    with node(OURS) as primary, node(OURS, primary) as replica:
        with stopped(replica):
            primary("SET", "key", 1)
            primary("FAILOVER", "TO", "127.0.0.1", replica.port, *options)
            wait_for(lambda: info(primary, "master_failover_state") == state)
            for command in (["FAILOVER"], ["REPLICAOF", "NO", "ONE"], ["SYNC"]):
                with pytest.raises(redis.ResponseError, match=r"in progress|failing over"):
                    primary(*command)
            assert primary("FAILOVER", "ABORT") == b"OK"
        catch_up(primary, replica)
        assert (ended(primary), info(replica, "role")) == ("master", "slave")


@pytest.mark.parametrize("rule", ["-psync", ">unknown"])
@pytest.mark.parametrize("release", [OURS, REDIS_7_4], ids=str)
def test_the_primary_stays_if_the_replica_refuses(release, rule):
    with node(OURS) as primary, node(release, primary) as replica:
        catch_up(primary, replica)
        replica("ACL", "SETUSER", "default", rule)
        primary("FAILOVER")
        assert (ended(primary), info(replica, "role")) == ("master", "slave")
        catch_up(primary, replica)


def test_its_errors_are_those_of_redis():
    def errors_of(release):
        def error(server, line):
            with pytest.raises(redis.ResponseError) as caught:
                server(*line.split())
            return str(caught.value)

        with node(release) as primary:
            errors = [error(primary, "FAILOVER")]
            with node(release, primary) as replica:
                to = f"FAILOVER TO 127.0.0.1 {replica.port}"
                endings = ["ABORT", "ABORT FORCE", "FORCE", "FORCE FORCE", "FORCE TIMEOUT 9", "TO 127.0.0.1"]
                endings += [
                    "TIMEOUT 0",
                    "TIMEOUT x",
                    "TIMEOUT 9 TIMEOUT 9",
                    "TO 127.0.0.1 1",
                    "TO 127.0.0.1 x",
                ]
                lines = [*(f"FAILOVER {each}" for each in endings), f"{to} FORCE", "PSYNC other 1 FAILOVER"]
                errors += [error(primary, line) for line in lines]
                return errors + [error(replica, line) for line in ("FAILOVER", "PSYNC other 1 FAILOVER")]

    assert errors_of(OURS) == errors_of(REDIS_7_4)
