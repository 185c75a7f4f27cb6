"""Compares keyspace notifications with those of Redis 7.4."""

import pytest

from tests.server.families import EVERY_FAMILY
from tests.support.differential import SEED, STEPS, Chance
from tests.support.rdbserver import our_thread, wait_for
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import Wire, is_error


def heard(listener):
    listener.send("PING")
    return [(each[2].decode(errors="replace"), each[3]) for each in iter(listener.receive, [b"pong", b""])]


@pytest.mark.parametrize("family", EVERY_FAMILY, ids=lambda each: each.__name__)
def test_the_same_events_as_redis(family):
    chance, differing = Chance(SEED), {}
    settings = {"notify_keyspace_events": "EAn"}
    with (
        running(REDIS_7_4, **settings) as redis,
        our_thread(**settings) as rdbserver,
        Wire(redis.socket) as real,
        Wire(rdbserver.socket) as ours,
        Wire(redis.socket) as real_ear,
        Wire(rdbserver.socket) as our_ear,
    ):
        for ear in (real_ear, our_ear):
            ear("PSUBSCRIBE", "__key*")
        for _ in range(STEPS // 5):
            step = family(chance)
            if step.mirror:  # The effect of this step depends on chance or on the clock.
                continue
            for client in (real, ours):
                *_, replies = client("MULTI"), client(*step.argv), client("EXEC")
            # Each of these commands can fail and yet change its string, and Redis sends no event for that.
            is_half_done = "FAIL" in step.argv or (step.argv[0] == "PFADD" and is_error(replies[0]))
            if (events := heard(our_ear)) != (expected := heard(real_ear)) and not is_half_done:
                differing.setdefault(step.argv[0], (step.argv, events, expected))
    assert not differing


def test_expiry_eviction_misses_and_the_choice_of_channels():
    with our_thread() as server, Wire(server.socket) as client, Wire(server.socket) as ear:
        ear("PSUBSCRIBE", "__key*")
        client("SET", "off", 1)
        assert (heard(ear), server.inside.engine.observers) == ([], None)
        assert is_error(client("CONFIG", "SET", "notify-keyspace-events", "KQ"))
        client("CONFIG", "SET", "notify-keyspace-events", "xKmEeh")
        assert client("CONFIG", "GET", "notify-keyspace-events")[1] == b"hxeKEm"
        client("SET", "brief", 1, "PX", 1)
        wait_for(lambda: client("DBSIZE") == 1)
        assert heard(ear) == [("__keyspace@0__:brief", b"expired"), ("__keyevent@0__:expired", b"brief")]
        client("CONFIG", "SET", "notify-keyspace-events", "KAm")
        client("GET", "none"), client("SADD", "s", 1), client("SPOP", "s"), client("HSET", "h", "f", 1)
        client("EVAL", "redis.call('hpexpire', 'h', 1, 'fields', 1, 'f') redis.call('expire', 'off', 99)", 0)
        wait_for(lambda: client("DBSIZE") == 1)
        client("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", 1)
        client("PING")
        events = b" ".join(event for _, event in heard(ear))
        assert events == b"keymiss sadd spop del hset hexpire expire hexpired del evicted"
