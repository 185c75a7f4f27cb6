"""Scripts for several clients, which must go the same on rdbserver as on Redis 7.4.

A line is `CLIENT command`. `CLIENT< command` sends it and waits until the server has the client blocked,
`CLIENT.` only sends it, `CLIENT>` reads one more reply, and `CLIENT!` closes the connection.
"""

import re
import shlex
from contextlib import ExitStack

import pytest

from server.net.blocking import BlockedClients
from tests.support.rdbserver import our_thread, wait_for
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import Wire

SCRIPTS = {
    "transactions": """
        a EXEC; a DISCARD; a MULTI; a MULTI; a WATCH k; a SET k v
        a LPUSH k x; a GET k; a BLPOP none 0; a EXEC
        a MULTI; a SET k 2; a NOSUCH 1; a EXEC; a MULTI; a GET; a EXEC; a MULTI; a SET k 3; a DISCARD; a GET k
        a MULTI; a SHUTDOWN; a EXEC; a MULTI; a EXEC x; a GET k
        a MULTI; a APPEND k 1; a GET k; a APPEND k 2; a EXEC
        a MULTI; a UNWATCH; a SELECT 1; a RESET; a EXEC""",
    "watch": """
        a WATCH k; b SET k 1; a MULTI; a GET k; a EXEC; a WATCH k; b GET k; b SETNX k 2; a MULTI; a EXEC
        a WATCH k; a UNWATCH; b DEL k; a MULTI; a EXEC; a WATCH k; b FLUSHALL; a MULTI; a EXEC
        b SET k 1; a WATCH k; b FLUSHDB; a MULTI; a EXEC; b SET k 1; a WATCH k; b EXPIRE k 99; a MULTI; a EXEC
        a WATCH k; b SWAPDB 0 1; a MULTI; a EXEC; a WATCH k; b SELECT 1; b SET k 2; a MULTI; a EXEC
        a WATCH k; b MOVE k 0; a MULTI; a EXEC; a WATCH s; b SELECT 0; b SREM s x; a MULTI; a EXEC""",
    "watching keys that expire": """
        b DEBUG SET-ACTIVE-EXPIRE 0; b SET k 1 PX 1; b DEBUG SLEEP 0.003; a WATCH k; b DBSIZE; b DEL k
        a MULTI; a EXEC; b SET k 1 PX 1; b DEBUG SLEEP 0.003; a WATCH k; b FLUSHDB; a MULTI; a EXEC
        b SET k 1 PX 1; b DEBUG SLEEP 0.003; a WATCH k; b SWAPDB 0 1; a MULTI; a EXEC
        a WATCH k; b SWAPDB 0 1; a MULTI; a EXEC; c SELECT 1; c SET k 1 PX 1; b DEBUG SLEEP 0.003
        a WATCH k; b SWAPDB 0 1; a MULTI; a EXEC; c SET k 1; a WATCH k; b SWAPDB 0 1; a MULTI; a EXEC
        a WATCH k; b SWAPDB 0 1; b SWAPDB 0 1; a MULTI; a EXEC
        b SET k 1 PX 1; b DEBUG SLEEP 0.003; a WATCH k; b SET k 2; a MULTI; a EXEC
        a WATCH k; b PEXPIRE k 1; b DEBUG SLEEP 0.003; d WATCH k; b GET k
        a MULTI; a EXEC; d MULTI; d EXEC""",
    "a key that expires as it wakes a client": """
        c DEBUG SET-ACTIVE-EXPIRE 0; a< BLPOP q 0
        c MULTI; c RPUSH q 1; c PEXPIRE q 1; c DEBUG SLEEP 0.003; c EXEC; c DBSIZE; c RPUSH q 2; a>
        a< XREAD BLOCK 0 STREAMS s $; c MULTI; c XADD s 1 f 1; c PEXPIRE s 1; c DEBUG SLEEP 0.003; c EXEC
        c XADD s 2 f 2; a>; c XGROUP CREATE s g $; a< XREADGROUP GROUP g a BLOCK 0 STREAMS s >
        c MULTI; c XADD s 3 f 3; c PEXPIRE s 1; c DEBUG SLEEP 0.003; c EXEC; a>""",
    "blocked lists": """
        a< BLPOP x q 0; b< BRPOP q 0; d< BLMPOP 0 2 q q LEFT COUNT 5
        c RPUSH q 1 2 3 4; a>; b>; d>; c EXISTS q
        a< BLPOP q 0; c MULTI; c RPUSH q 1; c DEL q; c EXEC; c SET q s; c DEL q; c RPUSH r 2; c RENAME r q; a>
        a< BLMOVE q r LEFT LEFT 0; b< BRPOPLPUSH r s 0; d< BLPOP s 0; c LPUSH q 3; a>; b>; d>
        c SET t s; a< BLMOVE q t LEFT LEFT 0; b< BLPOP q 0; c LPUSH q 4; a>; b>
        a BLPOP q 0.01; a BLMOVE q r LEFT LEFT 0.01; a BLMPOP 0.01 1 q LEFT
        a< BLPOP q 0; a!; c RPUSH q 5; c LLEN q
        b< BLPOP z 0; c SELECT 1; c RPUSH z 6; c SWAPDB 0 1; b>""",
    "blocked sorted sets": """
        a< BZPOPMIN z 0; b< BZMPOP 0 1 z MAX COUNT 2; c ZADD z 1 a 2 b 3 c 4 d; a>; b>; a BZPOPMAX none 0.01
        a< BZPOPMAX y 0; c RPUSH y 1; c DEL y; c ZUNIONSTORE y 1 z; a>""",
    "blocked streams": """
        c XADD s 1 f 1; a< XREAD BLOCK 0 STREAMS s $; b< XREAD BLOCK 0 STREAMS s 5; c XADD s 2 f 2; a>
        c XADD s 6 f 6; b>; a XREAD BLOCK 10 STREAMS s $; c XGROUP CREATE s g $
        a< XREADGROUP GROUP g a BLOCK 0 STREAMS s >; b< XREADGROUP GROUP g b BLOCK 0 STREAMS s >
        c XADD s 7 f 7; a>; c XGROUP DESTROY s g; b>; c XGROUP CREATE s g $
        a< XREADGROUP GROUP g a BLOCK 0 STREAMS s >
        b< XREADGROUP GROUP g b BLOCK 0 STREAMS s >; c DEL s; a>; b>
        c XGROUP CREATE s g $ MKSTREAM; a< XREADGROUP GROUP g a BLOCK 0 STREAMS s >; c FLUSHALL; a>""",
    "waiting for different types": """
        a< BZPOPMIN k 0; b< BLPOP k 0; d< BZPOPMIN k 0; e< BLPOP k 0; f< BLPOP k 0; c RPUSH k 1 2; b>; e>
        c ZADD k 1 x 2 y; a>; d>; c XGROUP CREATE k g $ MKSTREAM; a< XREADGROUP GROUP g a BLOCK 0 STREAMS k >
        c MULTI; c DEL k; c RPUSH k 3; c EXEC; f>; a>""",
    "pubsub": """
        a SUBSCRIBE x y; a>; b PSUBSCRIBE [xz]*; c PUBLISH x 1; a>; b>; c PUBLISH zz 2; b>; c PUBLISH none 3
        a PING; a PING hi; a GET k; c PUBSUB CHANNELS y*; c PUBSUB NUMSUB x no; c PUBSUB NUMPAT; c PUBSUB WHAT
        a SSUBSCRIBE x; c SPUBLISH x 4; a>; c PUBSUB SHARDCHANNELS; c PUBSUB SHARDNUMSUB x; a SUNSUBSCRIBE
        a UNSUBSCRIBE x; a UNSUBSCRIBE no; a UNSUBSCRIBE; a UNSUBSCRIBE; a GET k; b RESET; c PUBLISH x 5
        a SUBSCRIBE x; a!; c MULTI; c PUBLISH x 6; c EXEC""",
    "silenced replies": """
        a. CLIENT REPLY SKIP; a< BLPOP q 0; b RPUSH q 1; a ECHO 1; a ECHO 2
        a. CLIENT REPLY SKIP; a. BLPOP q 0.01; a ECHO 3
        a. CLIENT REPLY OFF; a< BLPOP q 0; b RPUSH q 1; a SUBSCRIBE x; b PUBLISH x 1; a>; a UNSUBSCRIBE
        a CLIENT REPLY ON; a. CLIENT REPLY SKIP; a PSUBSCRIBE x; a PING""",
    "passwords": """
        a AUTH x; a AUTH default x; a AUTH other x; a AUTH 1 2 3; a CONFIG SET requirepass secret; a GET k
        b GET k; b NOSUCH; b GET; b MULTI; b HELLO 3; b AUTH wrong
        b HELLO 3 AUTH default wrong; b AUTH secret
        b GET k; b RESET; b PING; b AUTH default secret; b CONFIG SET requirepass ''; c PING""",
    "clients": """
        a HELLO 4; a HELLO x; a HELLO 2 WHAT; a CLIENT GETNAME; a CLIENT SETNAME 'a b'; a CLIENT SETNAME me
        a CLIENT GETNAME; a CLIENT SETINFO lib-name x; a CLIENT SETINFO what x; a CLIENT SETINFO LIB-VER 'a b'
        a CLIENT NO-EVICT on; a CLIENT NO-TOUCH maybe; a CLIENT WHAT
        a CLIENT; a CLIENT ID 1; a CLIENT LIST TYPE x
        a CLIENT KILL 1.2.3.4:5; a CLIENT KILL ID 0
        a CLIENT KILL ID 999; a CLIENT KILL USER x; a CLIENT UNBLOCK 999
        b SUBSCRIBE x; a CLIENT KILL TYPE pubsub
        a CLIENT LIST TYPE pubsub; a CLIENT PAUSE x; a CLIENT PAUSE 1 x
        a CLIENT PAUSE 100000 WRITE; a GET k; a CLIENT UNPAUSE; a CLIENT PAUSE 20; a SET k 1; a QUIT""",
    "server": """
        a PING; a PING 1 2; a ECHO hi; a ROLE; a WAIT 0 0; a WAIT 1 10; a WAITAOF 1 0 0; a WAITAOF 0 0 0
        a CLUSTER INFO; a READONLY; a SHUTDOWN x; a SHUTDOWN ABORT
        a SLOWLOG GET x; a SLOWLOG RESET; a SLOWLOG LEN
        a DEBUG SLEEP 0; a DEBUG SET-ACTIVE-EXPIRE 0
        a DEBUG OBJECT k; a DEBUG DIGEST; a SET k v; a DEBUG WHAT
        a DEBUG DIGEST-VALUE k no; a COMMAND GETKEYS PING; a COMMAND GETKEYS GET; a COMMAND GETKEYS NO x
        a COMMAND GETKEYS ZUNION 9 a; a COMMAND GETKEYS MSET a 1 b 2; a COMMAND INFO nosuch; a INFO nosuch""",
    "latency, memory and modules": """
        a LATENCY LATEST; a LATENCY HISTORY command; a LATENCY GRAPH command; a LATENCY RESET; a LATENCY WHAT
        a LATENCY HISTOGRAM nosuch; a MEMORY PURGE; a MEMORY STATS x; a MODULE LIST; a MODULE LOAD x
        a MODULE UNLOAD x; a LOLWUT VERSION x; a CONFIG SET latency-monitor-threshold 5; a DEBUG SLEEP 0.01
        a CONFIG SET latency-monitor-threshold 0; a LATENCY RESET x command; a LATENCY HISTORY command""",
    "no memory at all": """
        a CONFIG SET maxmemory 1; a SET k 1; a GET k; a EVAL "return redis.pcall('set', 'k', 1)" 0""",
    "debugging": """
        a DEBUG ERROR 'MY text'; a DEBUG LOG hi; a DEBUG CHANGE-REPL-ID; a DEBUG QUICKLIST-PACKED-THRESHOLD 1b
        a DEBUG REPLYBUFFER RESIZING 1; a DEBUG DICT-RESIZING 1; a DEBUG DICT-RESIZING; a SET key:1 mine
        a DEBUG POPULATE 3; a DEBUG POPULATE 2 long 12; a DEBUG POPULATE 2 short 3; a DEBUG POPULATE -1
        a DEBUG POPULATE 1 a x; a DEBUG POPULATE 1 a 1 a; a DEBUG DIGEST; a DEBUG PROTOCOL string
        a DEBUG PROTOCOL integer; a DEBUG PROTOCOL double; a DEBUG PROTOCOL bignum; a DEBUG PROTOCOL null
        a DEBUG PROTOCOL array; a DEBUG PROTOCOL set; a DEBUG PROTOCOL map; a DEBUG PROTOCOL verbatim
        a DEBUG PROTOCOL true; a DEBUG PROTOCOL false; a DEBUG PROTOCOL x; a DEBUG PROTOCOL attrib
        a DEBUG PROTOCOL push; a PING; a PING""",
    "configuration": """
        a CONFIG GET maxmemory; a CONFIG GET nosuch
        a CONFIG SET maxmemory 1GB timeout 0; a CONFIG GET maxmemory
        a CONFIG SET maxmemory lots; a CONFIG SET maxmemory-policy x; a CONFIG SET maxmemory-samples 0
        a CONFIG SET timeout x; a CONFIG SET nosuch 1
        a CONFIG SET databases 2; a CONFIG SET dir /; a CONFIG SET hz
        a CONFIG SET dbfilename x; a CONFIG SET hz 5 hz 6; a CONFIG SET hz 5 activedefrag x; a CONFIG GET hz
        a CONFIG SET slave-priority 7; a CONFIG GET replica-prio*
        a CONFIG SET save '1 2 3'; a CONFIG SET save '1 2'
        a CONFIG GET save; a CONFIG SET client-output-buffer-limit 'pubsub 1mb 1k 3'; a CONFIG RESETSTAT
        a CONFIG GET client-output-buffer-limit
        a CONFIG SET client-output-buffer-limit x; a CONFIG SET hz 1 x""",
}


def transcript(server, script, protocol):
    def count(field):
        return int(server("INFO", "clients").partition(field)[2].split()[0])

    replies, clients = [], {}
    with ExitStack() as stack:
        for line in filter(None, map(str.strip, script.replace("\n", ";").split(";"))):
            who, *argv = shlex.split(line)
            if who[0] not in clients:
                clients[who[0]] = stack.enter_context(Wire(server.socket))
                if protocol == 3 and "AUTH" not in script:
                    clients[who[0]]("HELLO", 3)
            client, field = clients[who[0]], b"blocked_clients:" if who[1:] == "<" else b"connected_clients:"
            if who[1:] in ("<", "!"):
                before = count(field)
                client.send(*argv) if argv else clients.pop(who[0]).close()
                wait_for(lambda before=before, field=field: count(field) != before)
            elif who[1:] == ".":
                client.send(*argv)
            else:
                replies.append((line, client(*argv) if argv else client.receive()))
    return replies


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_same_as_redis(script, protocol):
    with running(REDIS_7_4) as real, our_thread() as ours:
        pairs = zip(transcript(ours, script, protocol), transcript(real, script, protocol), strict=True)
        assert [(our, expected[1]) for our, expected in pairs if our != expected] == []


def test_info_counts_the_keys_that_clients_wait_for():
    script = """
        z XGROUP CREATE s g $ MKSTREAM; a< BLPOP p q 0; b< BLPOP q 0
        c< XREADGROUP GROUP g c BLOCK 0 STREAMS s >; d< XREAD BLOCK 0 STREAMS s $
        z INFO clients; z DEL s; c>; z INFO clients"""

    def counts(server):
        return re.findall(r"total_blocking_keys\w*:\d+", str(transcript(server, script, 2)))

    with running(REDIS_7_4) as real, our_thread() as ours:
        assert counts(ours) == counts(real) != []


def test_only_the_head_of_a_long_queue_is_looked_at(monkeypatch):
    offers, offer = [], BlockedClients._offer
    monkeypatch.setattr(BlockedClients, "_offer", lambda *arguments: offers.append(1) or offer(*arguments))
    queue = "; ".join(f"{name}< BLPOP q 0" for name in "abcdefghij")
    with our_thread() as ours:
        replies = transcript(
            ours, f"{queue}; z RPUSH q 1 2; z MULTI; z RPUSH q 3; z DEL q; z EXEC; a>; b>", 2
        )
    assert [reply for _, reply in replies[-2:]] == [[b"q", b"1"], [b"q", b"2"]]
    assert len(offers) == 2


def test_a_command_that_waited_counts_once_and_so_does_its_error():
    script = "b CONFIG RESETSTAT; b SET t s; a< BLMOVE q t LEFT LEFT 0; b RPUSH q 1; a>; b INFO all"
    with our_thread() as ours:
        info = transcript(ours, script, 2)[-1][1]
    assert b"cmdstat_blmove:calls=1," in info
    assert b"errorstat_WRONGTYPE:count=1\r\n" in info


@pytest.mark.parametrize(
    "script",
    [
        "a MULTI; a LPOP text; a INCR text; a GET text; a EXEC",
        """a EVAL "return redis.call('LPOP', 'text')" 0""",
        """a EVAL "redis.pcall('LPOP', 'text') redis.pcall('NOSUCH') return 1" 0""",
        """a EVAL "return redis.pcall('LPOP', 'text')" 0""",
        """a EVAL "redis.pcall('LPOP', 'text') error('own')" 0""",
        """a MULTI; a EVAL "return redis.call('INCR', 'text')" 0; a EXEC""",
    ],
)
def test_errors_in_transactions_and_scripts_are_counted_as_in_redis(script):
    with our_thread() as ours, running(REDIS_7_4) as real:
        counted = [
            sorted(transcript(each, f"a SET text x; {script}; a INFO errorstats", 2)[-1][1].split()[1:])
            for each in (ours, real)
        ]
    assert counted[0] == counted[1]
