"""Makes one allocation after another fail, and checks that the log still leads to the data."""

import itertools
import sys
import time

import pytest

from server.core.commands import strings
from server.core.keyspace.digest import dataset_digest
from server.core.replies import ReplyError
from server.persistence import appender
from tests.support.core import Core
from tests.support.rdbserver import info, our_thread, wait_for, wait_for_children
from tests.support.replicating import OURS, catch_up, follow, node
from tests.support.servers import REDIS_7_4, free_port
from tests.support.wire import Wire, is_error

LONG = "x" * 70
SETUP = (
    f"RPUSH l 1 2; SADD s 1; HSET h f 1; ZADD z 1 m; XADD x 1 f 1; SET a {LONG} EX 99; XGROUP CREATE x g 0"
)
WRITES = [
    f"RPUSH l 3 {LONG} {LONG * 40}",
    f"LPUSH new 3 {LONG} {LONG * 40}",
    f"SADD s 2 text {LONG} more",
    f"HSET h f 2 g {LONG} i 3",
    f"ZADD z 2 m 3 n 4 {LONG}",
    f"ZADD z 4 {LONG}",
    f"GEOADD z 1 1 n 2 2 {LONG}",
    f"MSET a 1 b {LONG} c 3",
    f"XADD x 2 f {LONG}",
    "XREADGROUP GROUP g ann STREAMS x >",
    "HPEXPIRE h 999 FIELDS 1 f",
    "LMOVE l new LEFT LEFT",
    "SMOVE s new 1",
    "RENAME a b",
    "MOVE h 1",
    "SUNIONSTORE a s",
]


def run_failing(core, argv, failing):
    allocator = pytest.importorskip("_testcapi")
    execute, session = core.engine.execute, core.session
    interval = sys.getswitchinterval()
    sys.setswitchinterval(60)  # No other thread may run, and get the failure.
    time.sleep(0)
    allocator.set_nomemory(failing, failing + 1)
    try:
        return execute(session, argv)
    finally:
        allocator.remove_mem_hooks()
        sys.setswitchinterval(interval)


# Closing a generator allocates, and Python can only warn if that fails.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("write", WRITES, ids=lambda write: write[:12])
def test_the_log_has_what_a_failed_write_did(write):
    failures = 0
    for failing in range(120):
        core, replayed, lost = Core(), Core(), []
        core.engine.on_lost_effects = lambda lost=lost: lost.append(True)
        for command in SETUP.split(";"):
            core(*command.split())
        try:
            failures += isinstance(run_failing(core, write.encode().split(), failing), ReplyError)
        except MemoryError:
            core.engine.commit()
        for db, argv in core.log:
            replayed("SELECT", db)
            assert not is_error(replayed(*argv)), argv
        digests = [dataset_digest(each.engine.databases) for each in (core, replayed)]
        assert digests[0] == digests[1] or lost, failing
        assert sum(len(db.keys) for db in core.engine.databases) >= 6 - ("SMOVE" in write), failing
    assert failures


def test_the_aof_and_the_replicas_start_anew_when_a_write_cannot_be_logged():
    calls, port = itertools.count(), free_port()

    def fail_once(_):
        if not next(calls):
            raise MemoryError

    with our_thread(port=port) as ours, node(REDIS_7_4) as replica, Wire(ours.socket) as wire:
        ours.port, engine = port, ours.inside.engine
        ours("CONFIG", "SET", "appendonly", "yes")
        wait_for_children(ours)
        follow(replica, ours)
        journal = engine.journal
        engine.journal = lambda effects: (fail_once(effects), journal(effects))
        wire("SET", "unlogged", 1)
        wait_for(lambda: info(ours, "aof_rewrites") == "2" and not is_error(wire("SET", "later", 2)))
        wait_for_children(ours)
        ours("DEBUG", "LOADAOF")
        catch_up(ours, replica)
        assert ours("MGET", "unlogged", "later") == replica("MGET", "unlogged", "later") == [b"1", b"2"]


def test_clients_get_an_error_while_there_is_no_memory_to_write_the_aof(monkeypatch):
    def fail(*_):
        raise MemoryError

    with our_thread() as ours, Wire(ours.socket) as wire:
        ours("CONFIG", "SET", "appendonly", "yes")
        wait_for_children(ours)
        with monkeypatch.context() as patch:
            patch.setattr(appender, "seal", fail)
            assert wire("SET", "k", 1).value.startswith(b"MISCONF")
        wait_for(lambda: not is_error(wire("INCR", "k")))
        ours("DEBUG", "LOADAOF")
        assert ours("GET", "k") == b"2"


@pytest.mark.parametrize("is_promoted", [False, True])
def test_a_replica_that_runs_out_of_memory_leaves_nobody_with_other_data(monkeypatch, is_promoted):
    """It has run a write that its offset does not count, so nobody may go on from that offset."""

    def fail(*_):
        monkeypatch.undo()
        if is_promoted:
            ours.inside.settings["masterauth"] = "wrong"  # It cannot sync again.
        raise MemoryError

    with node(REDIS_7_4) as primary, our_thread(port=(port := free_port())) as ours:
        ours.port = port
        follow(ours, primary)
        with node(OURS, ours) as below:
            primary("SET", "text", "")
            catch_up(primary, ours, below)
            monkeypatch.setattr(strings, "check_length", fail)
            primary.pipeline([("MULTI",), ("INCR", "n"), ("APPEND", "text", "x"), ("EXEC",)])
            wait_for(lambda: ours("GET", "n"))
            if is_promoted:
                ours("REPLICAOF", "NO", "ONE")
            catch_up(ours if is_promoted else primary, ours, below)
            expected = [b"1", b"" if is_promoted else b"x"]
            assert ours("MGET", "n", "text") == below("MGET", "n", "text") == expected
