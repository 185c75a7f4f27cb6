"""Compares MONITOR, CLIENT TRACKING and the order of a client's own messages with Redis."""

import re
import time

import pytest
import redis
from redis.cache import CacheConfig

from tests.server.net.test_conversations import transcript
from tests.support.rdbserver import info, our_thread, wait_for
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import OK, Wire

# Each PING shows that no message is left unread.
SCRIPTS = {
    "own messages": """
        a SUBSCRIBE x; a PUBLISH x 1; a>; a MULTI; a PING; a PUBLISH x 2; a PUBLISH x 3; a EXEC; a>; a>
        a EVAL 'redis.call("publish", "x", 4) return 5' 0; a>; a PING
        b MULTI; b SUBSCRIBE y; b PUBLISH y 6; b EXEC; b>; b PING
        b CONFIG SET notify-keyspace-events KA; b SUBSCRIBE __keyspace@0__:k; b SET k 1; b>; b PING""",
    "pauses and keys": """
        a CLIENT PAUSE 100000 WRITE; b< SET k 1; a GET k; a CLIENT UNPAUSE; b>; a COMMAND GETKEYS EVAL x 0""",
    "reads are remembered once": """
        a CLIENT TRACKING on; a MGET k j; b SET k 1; a>; b SET k 2; a PING; b SELECT 1; b DEL j; b SADD j 1
        a>
        a GET k; a SET k 3; a>; a MULTI; a GET k; a INCR k; a EXEC; a>; a GET k; b FLUSHDB; a>; a PING
        a EVAL 'return redis.call("get", "k")' 1 j; c MSET j 1 k 2; a>; a PING
        a GET k; c RENAME k j; a>; a GET j; c PEXPIRE j 100000; a>; a GET j; a CLIENT TRACKING off
        c DEL j; a PING""",
    "a client's own script and woken command": """
        a CLIENT TRACKING on; a GET n; a EVAL 'return redis.call("incr", "n")' 0; a>; a PING
        a GET n; a EVAL 'redis.call("flushall")' 0; a>; a PING
        a EXISTS d; a< BLMOVE s d LEFT LEFT 0; b RPUSH s 1; a>; a>; a PING
        b RESET; b CLIENT TRACKING on; b GET n; b EVAL 'redis.setresp(3) redis.call("incr", "n")' 0; b PING
        c SUBSCRIBE x; c ACL SETUSER default -lolwut; c EVAL 'return redis.call("get", "n")' 0""",
    "expiry": """
        a CLIENT TRACKING on NOLOOP; a MULTI; a SET k 1 PX 5; a GET k; a EXEC; a>; a GET k; a SET k 1; a PING
        a MULTI; a HSET h f 1 g 1; a HPEXPIRE h 5 FIELDS 1 f; a HLEN h; a EXEC; a>""",
    "choosing": """
        a CLIENT CACHING yes; a CLIENT TRACKING on OPTIN; a CLIENT CACHING no; a CLIENT CACHING x; a GET a
        a CLIENT CACHING yes; a CLIENT TRACKINGINFO; a GET b; a GET c; a CLIENT CACHING yes; a MULTI; a GET d
        a GET e; a EXEC; a GET f; b MSET a 1 b 1 c 1 d 1 e 1 f 1; a>; a>; a>; a CLIENT TRACKING on OPTOUT
        a RESET; c CLIENT TRACKING on OPTOUT; c CLIENT CACHING no; c GET a; c CLIENT CACHING no; c NOSUCH
        c GET b; b DEL a b; c>; c PING""",
    "broadcasts": """
        a CLIENT TRACKING on PREFIX a; a CLIENT TRACKING on BCAST OPTIN; a CLIENT TRACKING on OPTIN OPTOUT
        a CLIENT TRACKING on BCAST PREFIX ab PREFIX a; a CLIENT TRACKING on BCAST PREFIX a NOLOOP
        a CLIENT TRACKING on BCAST PREFIX ab; a CLIENT TRACKING on; a CLIENT TRACKINGINFO; a CLIENT GETREDIR
        b MSET a2 1 b 1 a1 1; a>; a SET a3 1; a PING; c CLIENT TRACKING on BCAST; c SET z 1; c>
        b CLIENT TRACKINGINFO; b CLIENT GETREDIR; b CLIENT TRACKING on REDIRECT 999; b CLIENT TRACKING x""",
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_same_as_redis(script):
    with running(REDIS_7_4) as real, our_thread() as ours:
        pairs = zip(transcript(ours, script, 3), transcript(real, script, 3), strict=True)
        assert [(our, expected[1]) for our, expected in pairs if our != expected] == []


@pytest.fixture(params=["rdbserver", "redis"])
def either(request):
    with our_thread() if request.param == "rdbserver" else running(REDIS_7_4) as server:
        yield server


def test_a_script_that_declares_no_writes_runs_while_writes_are_paused(either):
    script, function = "#!lua flags=no-writes\nreturn 1", "callback=function() return 1 end"
    either(
        "FUNCTION",
        "LOAD",
        f"#!lua name=l\nredis.register_function{{function_name='f', {function}, flags={{'no-writes'}}}}",
    )
    either("CLIENT", "PAUSE", 100_000, "WRITE")
    calls = [("EVAL", script), ("EVALSHA", either("SCRIPT", "LOAD", script)), ("FCALL", "f")]
    with Wire(either.socket) as client:
        assert [client(*each, 0) for each in (*calls, ("EVAL_RO", "return 1"))] == [1] * 4
        client.send("EVAL", "return 2", 0)
        wait_for(lambda: info(either, "blocked_clients") == "1")
        either("CLIENT", "UNPAUSE")
        assert client.receive() == 2


def test_nothing_expires_or_is_evicted_while_writes_are_paused(either):
    """A replica of Redis takes over only at exactly the offset at which its master has paused."""
    either("DEBUG", "SET-ACTIVE-EXPIRE", 0)
    writes = ["SET k 1 PX 1", "HSET h f 1 g 2", "HPEXPIRE h 1 FIELDS 1 f", "SET other 1 EX 999"]
    pause = ["CLIENT PAUSE 100000 WRITE", "CONFIG SET maxmemory-policy volatile-random"]
    either.pipeline([each.split() for each in ("MULTI", *writes, "EXEC", *pause)])
    wait_for(lambda: either("GET", "k") is None and either("HGET", "h", "f") is None)
    either("CONFIG", "SET", "maxmemory", 1)
    assert either("RANDOMKEY")
    assert b"k" not in either("SCAN", 0)[1]
    either("DEBUG", "SET-ACTIVE-EXPIRE", 1)
    time.sleep(0.15)  # The timer gets its chance, and a longer sleep would do no harm.
    gone = [info(either, name) for name in ("expired_keys", "expired_subkeys", "evicted_keys")]
    assert (either("DBSIZE"), gone) == (3, ["0"] * 3)
    either("CLIENT", "UNPAUSE")
    wait_for(lambda: either("KEYS", "*") == [b"h"])


def test_debug_populate_waits_for_the_end_of_a_pause():
    with our_thread() as ours, Wire(ours.socket) as client:
        ours("CLIENT", "PAUSE", 100_000, "WRITE")
        client.send("DEBUG", "POPULATE", 1)
        wait_for(lambda: info(ours, "blocked_clients") == "1")
        ours("CLIENT", "UNPAUSE")
        assert (client.receive(), ours("DBSIZE")) == (OK, 1)


def test_messages_can_go_to_another_connection(either):
    with Wire(either.socket) as reader, Wire(either.socket) as listener:
        reader("HELLO", 3)
        id = listener("CLIENT", "ID")
        assert reader("CLIENT", "TRACKING", "on", "REDIRECT", id) == OK
        listener("SUBSCRIBE", "__redis__:invalidate")
        reader("MGET", "a", "b")
        either("SET", "a", 1)
        assert listener.receive() == [b"message", b"__redis__:invalidate", [b"a"]]
        either("CLIENT", "KILL", "ID", id)
        either("SET", "b", 1)
        assert reader.receive().value == [b"tracking-redir-broken", id]
        assert re.search(rb"flags=tRU .* redir=%d " % id, reader("CLIENT", "INFO").value)


def test_the_table_of_keys_is_bounded_and_a_swap_empties_caches():
    with our_thread(tracking_table_max_keys=2) as ours, Wire(ours.socket) as reader:
        reader("HELLO", 3)
        reader("CLIENT", "TRACKING", "on")
        reader("MGET", "a", "b", "c")
        assert (reader.receive().value, info(ours, "tracking_total_keys")) == ([b"invalidate", [b"a"]], "2")
        ours("SWAPDB", 0, 1)
        assert reader.receive().value[1].mark == "_"
        reader("QUIT")
        wait_for(lambda: ours.inside.engine.observers is None)


def test_the_cache_of_a_real_client_stays_fresh():
    with our_thread() as ours:
        ours("CONFIG", "RESETSTAT")
        options = {"unix_socket_path": str(ours.socket), "protocol": 3, "cache_config": CacheConfig()}
        with redis.Redis(**options) as client:
            ours("SET", "k", "old")
            assert [client.get("k") for _ in range(5)] == [b"old"] * 5
            assert b"cmdstat_get:calls=1," in ours("INFO", "commandstats")
            ours("SET", "k", "new")
            wait_for(lambda: client.get("k") == b"new")


def test_a_monitor_sees_what_it_does_on_redis():
    script = r"""
        a SELECT 1; a MULTI; a SET k 'a "b" \\ é'; a EXEC; a CONFIG GET hz; a AUTH u secret
        a NOSUCH; a INCR k
        a EVAL 'return redis.call("get", "k")' 0; b BLPOP q 0.01; a HELLO 2 AUTH u secret; a ECHO end"""

    def seen_on(server):
        with Wire(server.socket) as monitor:
            refusals = [monitor(*each.split()) for each in ("MULTI", "MONITOR", "EXEC", "MONITOR", "GET k")]
            transcript(server, script, 2)
            server("ECHO", "\0\a\r\n")
            lines = [monitor.receive().value]
            while b'"\\x00' not in lines[-1]:
                lines.append(monitor.receive().value)
            assert b" flags=OU " in server("CLIENT", "LIST")
        return refusals, [re.sub(rb"^\d+\.\d{6} |(?<=unix:)[^]]*", b"", each) for each in lines]

    with running(REDIS_7_4) as real, our_thread() as ours:
        assert ours("PING") == real("PING")
        assert seen_on(ours) == seen_on(real)
