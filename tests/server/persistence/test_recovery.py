"""Start-up on files that a crash, a disk or a person has changed."""

import itertools
import shutil
import subprocess

import pytest
import redis

from rdbkit.errors import Refused
from rdbkit.io.locks import Claims, is_lock_file, log_claim
from tests.support.handmade import rdb, text_key
from tests.support.rdbserver import RDBSERVER, info, wait_for, wait_for_children
from tests.support.servers import RefusedToStart, running
from tests.support.wire import request

FIRST = request("SET", "a", 1)
MANIFEST, INCREMENTAL = "appendonlydir/appendonly.aof.manifest", "appendonlydir/appendonly.aof.1.incr.aof"


def lose_all_but_a_renumbered_part(data):
    kept = (data / INCREMENTAL).rename(data / INCREMENTAL.replace(".1.", ".0."))
    for path in set(kept.parent.iterdir()) - {kept}:
        path.unlink()


def files_of(data):
    return {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}


def assert_refused(start, data, cause, **settings):
    before = files_of(data)
    with pytest.raises(RefusedToStart, match=cause), start(**settings):
        pass
    after = files_of(data)
    assert after.items() <= before.items()
    # These files were left by a server that was killed.
    assert all(map(is_lock_file, before.keys() - after.keys()))


def test_a_dump_alone_is_adopted_and_then_the_log_wins(start_logging, data):
    (data / "dump.rdb").write_bytes(rdb(text_key(b"old")))
    with start_logging() as server:
        server("SET", "new", 1)
    (data / "dump.rdb").write_bytes(rdb(text_key(b"stale")))
    with start_logging() as server:
        assert sorted(server("KEYS", "*")) == [b"new", b"old"]


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda data: (data / MANIFEST).unlink(), "the manifest is lost"),
        (lose_all_but_a_renumbered_part, "the manifest is lost"),
        (lambda data: (data / MANIFEST).write_bytes(b"# nothing\n"), "the manifest is lost"),
        (lambda data: (data / MANIFEST).write_bytes(b""), "the manifest is empty"),
        (lambda data: (data / INCREMENTAL).unlink(), "which is missing"),
        (
            lambda data: (data / INCREMENTAL).write_bytes(
                (data / INCREMENTAL).read_bytes().replace(b"value", b"valuf")
            ),
            "seal",
        ),
        (
            lambda data: (data / INCREMENTAL).write_bytes(request("MY.SET", "k", "$", 1)),
            "is unknown",
        ),
        (
            lambda data: (data / INCREMENTAL).write_bytes(request("JSON.SET", "k", "$", 1)),
            "is not one that rdbkit can run",
        ),
        (
            lambda data: (data / INCREMENTAL).write_bytes(request("SET", "k", 1, "IFLATER", 2)),
            "cannot be replayed",
        ),
        (
            lambda data: (data / INCREMENTAL).write_bytes(request("CONFIG", "SET", "dir", "/")),
            "not allowed in an AOF",
        ),
    ],
    ids=range(10),
)
def test_it_refuses_and_changes_nothing(start_logging, data, harm, cause):
    with start_logging() as server:
        server("SET", "k", "value")
    harm(data)
    assert_refused(start_logging, data, cause)


@pytest.mark.parametrize("preamble", [b"", rdb(text_key(b"base"))[:-8] + bytes(8)], ids=["plain", "preamble"])
@pytest.mark.parametrize(
    "tail",
    [
        request("SET", "b", 2)[:-1],
        bytes(4096),
        request("SET", "b", "value")[:-4] + bytes(4),
        request("MULTI") + request("SET", "b", 2),
        request("MULTI") + request("SET", "b", 2) + request("SET", "c", 3)[:9],
        b"#TS:17",
    ],
    ids=["torn", "zeros", "zeroed value", "open transaction", "torn transaction", "torn annotation"],
)
def test_a_tail_is_cut_and_kept(start_logging, data, preamble, tail):
    sound = preamble or FIRST
    (data / "appendonly.aof").write_bytes(sound + tail)
    assert_refused(start_logging, data, "aof-load-truncated is no", aof_load_truncated="no")
    with start_logging() as server:
        server("SET", "later", 1)
    assert (data / "appendonlydir/appendonly.aof").read_bytes() == sound
    assert [path.read_bytes() for path in data.rglob("*.cut-*")] == [tail]
    with start_logging() as server:
        assert sorted(server("KEYS", "*")) == [b"base" if preamble else b"a", b"later"]


@pytest.mark.parametrize("damage", [bytes(50), request("SET", "k", "v").replace(b"$1\r\nv", b"$999\r\nv")])
def test_sound_commands_after_damage_name_the_repair(data, damage):
    (data / "appendonly.aof").write_bytes(FIRST + damage + FIRST)
    flags = ["--port", "0", "--unixsocket", data / "socket", "--dir", data, "--appendonly", "yes"]
    done = subprocess.run([*RDBSERVER, *flags], capture_output=True, text=True, timeout=60)
    assert (done.returncode, f"offset {len(FIRST)}" in done.stderr, "aoftool repair" in done.stderr) == (
        3,
        True,
        True,
    )
    assert files_of(data) == {data / "appendonly.aof": FIRST + damage + FIRST}


def test_a_torn_part_is_cut_only_if_nothing_follows(start_logging, data):
    with start_logging():
        pass
    (data / INCREMENTAL).write_bytes(FIRST + FIRST[:5])
    (data / MANIFEST).write_bytes((data / MANIFEST).read_bytes() + b"file next seq 2 type i\n")
    (data / "appendonlydir/next").write_bytes(FIRST)
    assert_refused(start_logging, data, "the AOF goes on in next")
    (data / "appendonlydir/next").write_bytes(b"")
    with start_logging() as server:
        assert server("GET", "a") == b"1"


def test_a_deadline_that_passed_while_it_was_down(start_logging, data):
    log = request("SET", "k", 1, "PXAT", 5) + request("INCR", "k") + request("PERSIST", "k")
    (data / "appendonly.aof").write_bytes(rdb(text_key(b"gone", expires_at_ms=5)) + log)
    with start_logging() as server:
        assert server("MGET", "k", "gone") == [b"2", None]


@pytest.mark.parametrize("settings", [{"appendonly": "yes"}, {"save": "3600 1"}])
def test_a_second_server_on_the_same_files_is_refused(start, data, settings):
    with start(**settings):
        assert_refused(start, data, "another server, a repair or a restore is using", **settings)
        with start(**settings, dbfilename="other.rdb", appenddirname="other") as neighbour:
            assert neighbour("PING") == b"PONG"


def test_the_log_of_a_running_redis_is_left_alone(release, start, data):
    cause = "another server has the file open for writing"
    with running(release, dir=data, appendonly="yes", appendfsync="always") as real:
        real("SET", "k", 1)
        before = files_of(data)
        assert_refused(start, data, cause, appendonly="yes")
        with start() as ours:
            with pytest.raises(redis.ResponseError, match=cause):
                ours("CONFIG", "SET", "appendonly", "yes")
            with pytest.raises(redis.ResponseError):
                ours("BGREWRITEAOF")
        assert {path: each for path, each in files_of(data).items() if not is_lock_file(path)} == before
    with start(appendonly="yes") as ours:
        assert ours("GET", "k") == b"1"


@pytest.mark.parametrize(("name", "on", "off"), [("appendonly", "yes", "no"), ("save", "3600 1", "")])
def test_files_that_it_no_longer_writes_are_free_for_others(start, name, on, off):
    with start(**{name: on}) as first:
        first("SET", "k", 1), first("SAVE"), first("CONFIG", "SET", name, off)
        with start(**{name: on}) as second:
            assert second("GET", "k") == b"1"
            with pytest.raises(redis.ResponseError, match="another server, a repair or a restore is using"):
                first("CONFIG", "SET", name, on), first("SAVE")


def test_a_rewrite_without_a_log_claims_it_only_while_it_runs(start, start_logging, data, faults):
    with start() as first:
        (faults / "linger").touch()
        first("SET", "k", 1), first("BGREWRITEAOF")
        with pytest.raises(Refused), Claims("", "") as claims:
            claims.claim(log_claim(data / "appendonlydir", "appendonly.aof"))
        (faults / "linger").unlink()
        wait_for(lambda: not any(map(is_lock_file, data.iterdir())))
        with start_logging() as second:
            assert second("GET", "k") == b"1"


def test_turning_the_log_on_and_off(start, start_logging, data, faults):
    with start() as server:
        server("SET", "before", 1)
        (faults / "linger").touch()
        server("CONFIG", "SET", "appendonly", "yes")
        server("INCR", "during")
        assert server("WAITAOF", 1, 0, 20) == [0, 0]
        (faults / "linger").unlink()
        assert server("WAITAOF", 1, 0, 0) == [1, 0]
        server("CONFIG", "SET", "appendonly", "no")
        server("INCR", "during")
        server("CONFIG", "SET", "appendonly", "yes")
        wait_for_children(server)
        server("INCR", "during")
    assert len(list((data / "appendonlydir").iterdir())) == 3
    with start_logging() as server:
        assert server("MGET", "before", "during") == [b"1", b"3"]


def test_automatic_rewrites_back_off(start_logging, data):
    with start_logging(auto_aof_rewrite_min_size="10kb", hz=100) as server:
        server("SET", "k", b"v" * 11_000)
        wait_for(lambda: int(info(server, "aof_current_size")) < 1000)
        server("HSET", "h", "f", "v")
        server("HEXPIRE", "h", 1000, "FIELDS", 1, "f")
        server("CONFIG", "SET", "rdb-target", "redis-7.2")  # This target cannot hold that data.
        server("SET", "k", b"v" * 11_000)
        wait_for(lambda: info(server, "aof_rewrites_consecutive_failures") == "3")
        server("BLPOP", "none", 0.2)  # This leaves time for twenty ticks.
        assert (info(server, "aof_rewrites"), info(server, "aof_last_bgrewrite_status")) == ("4", "err")
    assert len(list((data / "appendonlydir").iterdir())) == 4


def save(server, acknowledge):
    acknowledge()
    server("BGSAVE")
    wait_for_children(server)
    server("SAVE")


def rewrite(server, acknowledge):
    server("BGREWRITEAOF")
    acknowledge()
    wait_for_children(server)
    acknowledge()


@pytest.mark.parametrize(
    ("name", "content", "action"),
    [
        ("dump.rdb", rdb(text_key(b"n", b"10")), save),
        ("dump.rdb", rdb(text_key(b"n", b"10")), rewrite),
        ("dump.rdb", rdb(text_key(b"n", b"10")), None),
        ("appendonly.aof", request("SET", "n", 10) + FIRST[:9], None),
    ],
    ids=["save", "rewrite", "first start", "upgrade"],
)
def test_a_crash_at_each_file_operation_loses_no_acknowledged_write(
    start, data, faults, name, content, action
):
    settings = {"appendonly": "yes", "appendfsync": "always", "save": "3600 1"}
    for operation in itertools.count(1):
        shutil.rmtree(data)
        data.mkdir()
        (data / name).write_bytes(content)
        acknowledged, crashed = [10], True
        if action is None:
            (faults / "crash").write_text(str(operation))
        try:
            with start(**settings) as server:
                if action is not None:
                    acknowledged.append(server("INCR", "n"))
                    (faults / "crash").write_text(str(operation))
                    action(server, lambda server=server, seen=acknowledged: seen.append(server("INCR", "n")))
                crashed = False
        except (RefusedToStart, redis.ConnectionError):
            pass
        (faults / "crash").unlink()
        with start(**settings) as server:
            assert int(server("GET", "n")) - acknowledged[-1] in (0, 1), operation
            assert not list(data.rglob("*.tmp"))
        if name == "dump.rdb":
            with start() as server:
                assert int(server("GET", "n")) >= 10
        if not crashed:
            break
    assert operation > 8
