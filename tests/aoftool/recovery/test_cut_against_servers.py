"""Starts real servers on cuts, and compares them with servers that ran only the chosen commands."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from tests.support.following import following
from tests.support.live import on_loopback, serving
from tests.support.logs import commands, logging_server, position_of, rewrite
from tests.support.oracle import assert_same, held_by
from tests.support.programs import aoftool
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_6_2, REDIS_7_0, REDIS_7_4, REDIS_8_8, VALKEY_9_1, running

FAR_MS = 4_000_000_000_000
some_releases = pytest.mark.parametrize("release", [REDIS_6_2, REDIS_7_0, REDIS_8_8, VALKEY_9_1], ids=str)


@contextmanager
def started_on_cut(release, log, directory, *flags):
    """The server gets just the settings that the cut names, and must not need to mend anything."""
    report = aoftool("cut", log, "-o", directory, "--json", *flags).json
    if not report["unknown_commands"]:
        aoftool("verify", directory)
    with running(release, aof_load_truncated="no", **report["settings"]) as server:
        yield server


def random_step(chance, number):
    """Returns a command or a transaction. It always changes data, and its word `step N` finds it again."""

    def write():
        key, word = f"{chance.randrange(4)}", f"step {number}"
        return [
            ("SELECT", chance.randrange(3)),
            chance.choice(
                [
                    ("RPUSH", f"list {key}", word),
                    ("APPEND", f"text {key}", word),
                    ("HSET", f"hash {key}", word, number),
                    ("SET", f"timed {key}", word, "PXAT", FAR_MS + number),
                ]
            ),
        ]

    if chance.random() < 0.6:
        return write()
    flush = [("FLUSHDB",)] if chance.random() < 0.1 else []
    return [("MULTI",), *write(), *flush, *write(), ("EXEC",)]


def assert_cuts_match(release, log, tmp_path, chance, steps, first):
    """The steps before `first` are in the base."""
    lines = aoftool("dump", log, "--format", "jsonl").lines
    for attempt in range(2):
        stop = chance.randrange(first + 10, len(steps))
        skipped = chance.sample(range(first, stop), 6)
        positions = [
            chance.choice([each["position"] for each in lines if f"step {number}" in each["argv"]])
            for number in (stop, *skipped)
        ]
        flags = ["--before", positions[0], *(word for each in positions[1:] for word in ("--skip", each))]
        with (
            running(release) as expected,
            started_on_cut(release, log, tmp_path / str(attempt), *flags) as server,
        ):
            expected.pipeline(
                [each for n, step in enumerate(steps[:stop]) if n not in skipped for each in step]
            )
            assert_same(held_by(server), held_by(expected))
            assert held_by(server)


@pytest.mark.parametrize("preamble", ["yes", "no"])
def test_random_logs(release, data, tmp_path, preamble):
    chance = random.Random(f"{release} {preamble}")
    steps = [random_step(chance, number) for number in range(80)]
    stamps = {} if release is REDIS_6_2 else {"aof_timestamp_enabled": "yes"}
    with logging_server(release, data, aof_use_rdb_preamble=preamble, appendfsync="no", **stamps) as server:
        server.pipeline([each for step in steps[:20] for each in step])
        rewrite(server)
        server.pipeline([each for step in steps[20:] for each in step])
        server("PING")
        assert_cuts_match(release, data, tmp_path, chance, steps, 20)


@some_releases
def test_random_archives(release, tmp_path):
    chance, archive = random.Random(str(release)), tmp_path / "archive"
    steps = [random_step(chance, number) for number in range(60)]
    with serving(release) as server:
        server.pipeline([each for step in steps[:10] for each in step])
        with following(server.url, archive, "--segment-size", "1kb") as follower:
            follower.catch_up(server)
            for start in range(10, 60, 10):
                server.pipeline([each for step in steps[start : start + 10] for each in step])
                moment = follower.settle(server)
                if start == 30:
                    then = moment, held_by(server)
            follower.stop()
    assert_cuts_match(release, archive, tmp_path, chance, steps, 10)
    with started_on_cut(release, archive, tmp_path / "then", "--until", then[0]) as server:
        assert_same(held_by(server), then[1])


def test_an_archive_whose_stream_begins_in_another_database(tmp_path):
    """A replica passes on its master's stream, so no SELECT follows the base."""
    with on_loopback(REDIS_7_4) as master, on_loopback(REDIS_7_4, master) as replica:
        master("SELECT", 5), master("SET", "old", 1), master("WAIT", 1, 0)
        with following(replica.url, tmp_path / "archive") as follower:
            follower.catch_up(replica)
            master("SET", "new", 1), master("WAIT", 1, 0)
            follower.catch_up(replica)
            follower.stop()
    with started_on_cut(REDIS_7_4, tmp_path / "archive", tmp_path / "cut") as server:
        assert set(held_by(server)) == {(5, b"old"), (5, b"new")}


def test_vector_sets_which_no_replay_can_run(data, tmp_path):
    with logging_server(REDIS_8_8, data, appendfsync="always") as server:
        server("VADD", "vectors", "VALUES", 2, 1, 0, "in the base")
        rewrite(server)
        server("VADD", "vectors", "VALUES", 2, 0, 1, "logged", "SETATTR", '{"a":1}')
        expected = server("VSIM", "vectors", "VALUES", 2, 1, 1.5, "WITHSCORES", "WITHATTRIBS")
        server("FLUSHALL")
    with started_on_cut(
        REDIS_8_8, data, tmp_path / "cut", "--before", position_of(data, "FLUSHALL")
    ) as server:
        assert server("VSIM", "vectors", "VALUES", 2, 1, 1.5, "WITHSCORES", "WITHATTRIBS") == expected
        assert server("VCARD", "vectors") == 2


@some_releases
def test_the_servers_own_names_are_kept_and_it_goes_on_writing(release, data, tmp_path):
    names = {"appendfilename": "mine.aof"} | ({} if release is REDIS_6_2 else {"appenddirname": "logs"})
    with logging_server(release, data, appendfsync="always", **names) as server:
        server("SELECT", 2), server("SET", "kept", 1), server("FLUSHALL")
    aoftool("cut", data, "-o", tmp_path / "cut", "--before", position_of(data, "FLUSHALL"))
    with logging_server(release, tmp_path / "cut", appendfsync="always", **names) as server:
        server("SET", "later", 1)
        aoftool("cut", data, "-o", tmp_path / "cut", "--force", expect=6)
    with started_on_cut(release, tmp_path / "cut", tmp_path / "again", "--appendfilename", "b.aof") as server:
        assert set(held_by(server)) == {(2, b"kept"), (0, b"later")}


@some_releases
def test_a_key_whose_deadline_has_passed_is_dropped_unless_a_chosen_command_saves_it(release, log, tmp_path):
    path = log(commands("SET a 1 PXAT 5", "SET b 1 PXAT 5", "PERSIST a", "PERSIST b"))
    with started_on_cut(
        release, path, tmp_path / "cut", "--before", position_of(path, "PERSIST b")
    ) as server:
        assert server("MGET", "a", "b") == [b"1", None]


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_8_8], ids=str)
def test_a_log_that_is_being_written_and_rewritten(release, data, tmp_path):
    def write():
        while not done.is_set():
            for _ in range(50):
                live.pipeline([("MULTI",), ("INCR", "a"), ("INCR", "b"), ("EXEC",)])
                acknowledged.append(1)
            rewrite(live)

    done, acknowledged = Event(), []
    with logging_server(release, data, appendfsync="no", hz=100) as live, ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            for attempt in range(4):
                wait_for(lambda least=50 * attempt: len(acknowledged) > least or writer.done())
                least = len(acknowledged)
                with started_on_cut(release, data, tmp_path / str(attempt)) as server:
                    assert int(server("GET", "a")) == int(server("GET", "b")) >= least
        finally:
            done.set()
        writer.result()


@pytest.mark.parametrize("kind", ["log", "archive"])
def test_a_vadd_that_would_crash_the_server(kind, tmp_path):
    with (
        serving(REDIS_8_8, appendonly="yes") as server,
        following(server.url, tmp_path / "archive") as follower,
    ):
        follower.catch_up(server)
        server("VADD", "v", "VALUES", 2, 1, 2, "cas")
        server("VADD", "v", "VALUES", 2, 2, 1, "b", "CAS", "EF", 50, "Q8")
        server("VADD", "v", "VALUES", 2, 3, 1, "c", "cas", "EF", 50, "CAS")
        follower.catch_up(server)
        log = server.directory if kind == "log" else tmp_path / "archive"
        with started_on_cut(REDIS_8_8, log, tmp_path / "cut") as started:
            assert sorted(started("VRANDMEMBER", "v", 9)) == [b"b", b"c", b"cas"]
