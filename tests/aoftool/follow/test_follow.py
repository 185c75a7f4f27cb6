"""Tests `aoftool follow` against real servers that have no AOF."""

import json
import os
import random
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.following import following, now_ms, pass_ms, reached_offset, segments_of
from tests.support.forking import freeze, started
from tests.support.live import fill, serving
from tests.support.logs import values_in
from tests.support.oracle import assert_same, described_by, held_by
from tests.support.programs import AOFTOOL, aoftool, rdbtool
from tests.support.rdbserver import info, wait_for
from tests.support.real_logs import assert_same_replay, run_workload
from tests.support.sentinels import watching
from tests.support.servers import REDIS_6_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1, free_port


def values_at(archive, moment):
    return values_in(archive, "--as-of", moment)


def gaps_of(archive):
    return aoftool("inspect", archive, "--json").json["gaps"]


def test_a_flushall_is_undone_on_a_server_without_a_log(release, archive, out):
    with serving(release, release.fixture) as server, following(server.url, archive) as follower:
        follower.catch_up(server)
        server("SELECT", 5)
        server("MSET", "only in the stream", 1, "both", "old")
        before = held_by(server)
        server("FLUSHALL")
        server("SET", "later", 2)
        follower.catch_up(server)
        assert [each["command"] for each in aoftool("inspect", archive, "--json").json["destructive"]] == [
            "FLUSHALL"
        ]
        aoftool("undo", archive, "--last", "FLUSHALL", "-o", out)
        before |= held_by(server)
    with serving(release, out) as restored:
        assert_same(held_by(restored), before)


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_8_8, VALKEY_9_1], ids=str)
def test_twenty_random_moments_with_the_follower_killed_meanwhile(release, archive, out):
    chance, states, unseen = random.Random(9), {}, []
    is_checked = iter(chance.sample([True] * 20 + [False] * 40, 60))

    def write():
        for _ in range(chance.randrange(1, 12)):
            key, number = f"k{chance.randrange(6)}", chance.randrange(100)
            server("SELECT", chance.randrange(3))
            batch = [
                ("SET", f"s{key}", "x" * number),
                ("RPUSH", f"l{key}", number),
                ("SADD", f"t{key}", number, number + 1),
                ("SPOP", f"t{key}"),
                ("ZINCRBY", f"z{key}", number / 7, "m"),
                ("HINCRBYFLOAT", f"h{key}", "f", 0.5),
                ("XADD", f"x{key}", "*", "n", number),
                ("DEL", f"l{key}"),
                ("PUBLISH", "news", number),
            ]
            chosen = chance.sample(batch, chance.randrange(1, 4))
            for command in [("MULTI",), *chosen, ("EXEC",)] if len(chosen) > 1 else chosen:
                server(*command)

    flags = ("--segment-size", "2kb", "--base-every", "100ms")
    with serving(release) as server:
        for _ in range(4):
            with following(server.url, archive, *flags) as follower:
                follower.catch_up(server)
                for _ in range(15):
                    write()
                    follower.catch_up(server)
                    if next(is_checked):
                        states[follower.settle(server)] = held_by(server)
                server("SET", "so that the last moment is not the archive's end", now_ms())
                wait_for(lambda: any(each["base"] for each in segments_of(archive)[1:]))
                follower.catch_up(server)
                write()
            write()
            server("INCR", "while it is down")
            unseen.append(now_ms())
        with following(server.url, archive) as follower:
            follower.catch_up(server)
            follower.stop()
        assert_same_replay(described_by(rdbtool("dump", archive).stdout), held_by(server), release)
        assert info(server, "sync_full") == "1"
    aoftool("verify", archive)
    for moment in states:
        aoftool("replay", archive, "--until", moment, "-o", out, "--force")
        assert_same_replay(described_by(rdbtool("dump", out).stdout), states[moment], release)
    assert [each["kind"] for each in gaps_of(archive)][:4] == ["untimed"] * 4
    error = aoftool("replay", archive, "--until", unseen[1], "-o", out, "--force", "--json", expect=2).json[
        "error"
    ]
    assert (error["kind"], "is in a gap" in error["message"]) == ("out_of_range", True)


@pytest.mark.parametrize("release", [REDIS_7_4, REDIS_8_8, VALKEY_9_1], ids=str)
def test_every_write_command_gives_what_a_real_replica_has(release, archive, out):
    with (
        serving(release, port=(port := free_port()), bind="127.0.0.1", hz=200) as master,
        serving(release, replicaof=("127.0.0.1", port)) as replica,
        following(master.url, archive, "--base-every", "500ms") as follower,
    ):
        wait_for(lambda: info(replica, "master_link_status") == "up")
        follower.catch_up(master)
        run_workload(master, 3000)
        held_by(master)  # Reading the keys makes the master delete those that have expired.
        follower.catch_up(master)
        wait_for(lambda: info(replica, "master_repl_offset") == info(master, "master_repl_offset"))
        aoftool("replay", archive, "-o", out)
        with serving(release, out) as restored:
            assert_same_replay(held_by(restored), held_by(replica), release)


def test_the_relative_deadlines_of_redis_6_count_from_their_arrival(archive):
    with serving(REDIS_6_2) as server, following(server.url, archive) as follower:
        start = follower.catch_up(server)
        server("SET", "a", 1, "EX", 1000)
        server("SETEX", "b", 1000, 1)
        server("RESTORE", "c", 10**6, server("DUMP", "a"))
        server("SET", "d", 1)
        server("EXPIRE", "d", 1000)
        end = follower.catch_up(server)
    deadlines = [line["expires_at_ms"] - 10**6 for line in rdbtool("dump", archive).lines]
    assert [start <= each <= end for each in deadlines] == [True] * 4


def test_link_traffic_counts_but_is_not_stored_and_it_never_satisfies_wait(archive):
    with (
        serving(REDIS_7_4, repl_ping_replica_period=1) as server,
        following(server.url, archive, "--json") as follower,
    ):
        follower.catch_up(server)
        server("SET", "a", 1)
        written = follower.settle(server)
        server("PUBLISH", "channel", "message")
        assert server("WAIT", 1, 600) == 0
        offset = info(server, "master_repl_offset")
        wait_for(lambda: info(server, "master_repl_offset") != offset)
        follower.catch_up(server)
        assert ",offset=0," in info(server, "slave0")
        assert json.loads(follower.stop())["commands"] == 1
        with following(server.url, archive) as again:
            again.catch_up(server)
        assert (info(server, "sync_full"), info(server, "sync_partial_ok")) == ("1", "1")
    lines = aoftool("dump", archive, "--format", "jsonl").lines
    assert [each["argv"] for each in lines if each["argv"][0] != "SELECT"] == [["SET", "a", "1"]]
    # A stalled machine can make the one write late. Nothing else may leave a gap.
    assert [each for each in gaps_of(archive) if each["kind"] != "untimed" or each["last_ms"] > written] == []


def test_a_dropped_link_is_resumed_in_the_database_that_was_selected(server, archive):
    with following(server.url, archive) as follower:
        follower.catch_up(server)
        server("SELECT", 3)
        server("SET", "a", 1)
        follower.catch_up(server)
        server("CLIENT", "KILL", "TYPE", "replica")
        server("SET", "b", "v" * (3 << 18))
        follower.catch_up(server)
        server("SET", "c", "w" * (9 << 20))
        follower.catch_up(server)
    assert {key: len(value) for key, value in values_in(archive).items()} == {
        "3/a": 1,
        "3/b": 3 << 18,
        "3/c": 9 << 20,
    }
    assert info(server, "sync_full") == "1"


def test_past_the_backlog_it_takes_a_new_base_and_records_the_gap(archive, out):
    with serving(REDIS_7_4, repl_backlog_size="16kb") as server:
        with following(server.url, archive) as follower:
            follower.catch_up(server)
            server("MSET", "lost", 1, "rewritten", "old")
            before = follower.settle(server)
            server("FLUSHALL")
            follower.catch_up(server)
        server("SET", "rewritten", "in the gap")
        for number in range(30):
            server("SET", "filler", str(number) * 20_000)
        inside = pass_ms(2)
        pass_ms(2)
        server("DEL", "filler")
        with following(server.url, archive) as follower:
            follower.catch_up(server)
            server("SET", "after", 1)
            follower.catch_up(server)
            assert "has a gap" in follower.messages
    (gap,) = (each for each in gaps_of(archive) if each["kind"] != "untimed")  # A stall can add such a gap.
    assert (gap["kind"], gap["first_ms"] < inside < gap["last_ms"]) == ("lost", True)
    assert "backlog" in aoftool("inspect", archive).text
    assert "can be missing" in aoftool("dump", archive).stderr
    assert values_at(archive, before) == {"lost": "1", "rewritten": "old"}
    assert values_at(archive, gap["last_ms"]) == {"rewritten": "in the gap"}
    assert "in a gap" in rdbtool("dump", archive, "--as-of", inside, expect=2).stderr
    undone = aoftool("undo", archive, "--last", "FLUSHALL", "-o", out, "--json", expect=1).json
    assert [each["key"] for each in undone["conflicts"]] == ["rewritten"]
    assert values_in(out) == {"lost": "1", "rewritten": "in the gap", "after": "1"}
    skipping = ("--skip", undone["undone"]["position"], "-o", out, "--force")
    assert "before a gap" in aoftool("replay", archive, *skipping, expect=2).stderr


def test_reading_past_a_restart_without_data_names_the_moment_before_it(archive):
    with serving(REDIS_7_4) as server, following(server.url, archive) as follower:
        follower.catch_up(server)
        server("SET", "precious", 1)
        follower.settle(server)
    assert "warning" not in rdbtool("verify", archive).stderr
    with serving(REDIS_7_4) as empty, following(empty.url, archive) as follower:
        follower.catch_up(empty)
    warning = rdbtool("verify", archive, "-q").stderr
    assert "had only 0 keys" in warning
    before = rdbtool("dump", archive, "--as-of", warning.split()[-1].removesuffix("."))
    assert (before.json["key"], before.stderr) == ("precious", "")


def test_writes_that_wait_while_it_is_frozen_are_a_gap(server, archive):
    with following(server.url, archive) as follower:
        follower.catch_up(server)
        freeze(follower.process)
        server("SET", "a", 1)
        written = now_ms()
        pass_ms(1200)  # A write that waits for more than a second is late.
        assert "after the archive's end" in rdbtool("dump", archive, "--as-of", now_ms(), expect=2).stderr
        follower.process.send_signal(signal.SIGCONT)
        after = follower.settle(server)
        assert values_at(archive, after) == {"a": "1"}
    assert "in a gap" in rdbtool("dump", archive, "--as-of", written + 100, expect=2).stderr


@pytest.mark.parametrize("release", [REDIS_8_8, VALKEY_9_1], ids=str)
def test_it_follows_a_failover_and_sentinel_never_sees_it(release, archive):
    ports, tcp = (free_port(), free_port()), {"bind": "127.0.0.1"}
    with (
        serving(release, port=ports[0], **tcp) as master,
        watching(release, ports[0]) as sentinel,
        following(sentinel.url, archive, "--sentinel", "main") as follower,
    ):
        follower.catch_up(master)
        assert "NOGOODSLAVE" in sentinel.try_failover()
        with serving(release, port=ports[1], replicaof=("127.0.0.1", ports[0]), **tcp) as replica:
            master("SET", "before", 1)
            wait_for(lambda: sentinel.can_promote(ports[1]) and replica("GET", "before"))
            assert list(sentinel.replicas()) == [ports[1]]
            master.process.kill()
            wait_for(lambda: sentinel.master_port() == ports[1])
            replica.connection.disconnect()  # Sentinel has closed this connection.
            replica("SET", "after", 2)
            follower.catch_up(replica)
    assert values_in(archive) == {"before": "1", "after": "2"}


def test_it_goes_on_without_a_new_base_from_a_promoted_replica(archive):
    with serving(REDIS_7_4, port=(port := free_port()), bind="127.0.0.1") as master, ExitStack() as stack:
        replica = stack.enter_context(serving(REDIS_7_4, replicaof=("127.0.0.1", port)))
        wait_for(lambda: info(replica, "master_link_status") == "up")
        with following(master.url, archive) as follower:
            follower.catch_up(master)
            master("SET", "before", 1)
            assert master("WAIT", 1, 0) == 1
            follower.catch_up(master)
        wait_for(lambda: int(info(replica, "master_repl_offset")) >= reached_offset(archive))
        replica("REPLICAOF", "NO", "ONE")
        replica("SET", "after", 2)
        with following(replica.url, archive) as follower:
            follower.catch_up(replica)
        assert info(replica, "sync_full") == "0"
    assert values_in(archive) == {"before": "1", "after": "2"}


def test_a_replica_can_be_followed_in_the_middle_of_a_database(archive):
    with serving(REDIS_7_4, port=(port := free_port()), bind="127.0.0.1") as master, ExitStack() as stack:
        replica = stack.enter_context(
            serving(REDIS_7_4, replicaof=("127.0.0.1", port), repl_diskless_sync="no")
        )
        wait_for(lambda: info(replica, "master_link_status") == "up")
        master("SELECT", 4)
        master("SET", "a", 1)
        master("WAIT", 1, 0)
        (follower := stack.enter_context(following(replica.url, archive, "--allow-disk-sync"))).catch_up(
            replica
        )
        master("SET", "b", 1)
        master("WAIT", 1, 0)
        follower.catch_up(replica)
    assert values_in(archive) == {"4/a": "1", "4/b": "1"}


def test_a_replica_that_has_lost_its_master_answers_for_no_time(archive):
    with serving(REDIS_7_4, port=(port := free_port()), bind="127.0.0.1") as master, ExitStack() as stack:
        replica = stack.enter_context(serving(REDIS_7_4, replicaof=("127.0.0.1", port)))
        wait_for(lambda: info(replica, "master_link_status") == "up")
        (follower := stack.enter_context(following(replica.url, archive))).catch_up(replica)
        replica("CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong")
        master("CLIENT", "KILL", "TYPE", "replica")
        master("SET", "x", "new")
        wait_for(lambda: info(replica, "master_link_status") == "down")
        written = pass_ms(1)
        wait_for(lambda: "lost its own master" in follower.messages)
        replica("CONFIG", "SET", "masteruser", "", "masterauth", "")
        wait_for(lambda: replica("GET", "x"))
        assert values_at(archive, follower.settle(replica)) == {"x": "new"}
    assert "in a gap" in rdbtool("dump", archive, "--as-of", written, expect=2).stderr


def test_after_damage_it_asks_the_server_for_a_base(server, archive):
    with following(server.url, archive) as follower:
        follower.catch_up(server)
        server("SET", "a", 1)
        follower.catch_up(server)
    (archive / "0000000001.base.rdb.lz4").write_bytes(b"gone")
    with following(server.url, archive, "--base-every", "1ms") as follower:
        wait_for(lambda: any(each["base"] for each in segments_of(archive)[1:]))
        follower.catch_up(server)
    assert (values_in(archive), info(server, "sync_full")) == ({"a": "1"}, "2")


def test_it_makes_bases_compresses_and_prunes_only_what_the_window_does_not_need(server, archive):
    fill(server, 100)
    states = {}
    with following(server.url, archive, "--retain", "2s", "--segment-size", "1kb") as follower:
        while not segments_of(archive) or segments_of(archive)[0]["number"] == 1:
            states[follower.settle(server)] = server("GET", "n")
            server("INCR", "n")
        states[follower.settle(server)] = server("GET", "n")
        server("SET", "filler", "x" * 1024)  # It fills the open segment, which may be the only one left.
        follower.catch_up(server)
        wait_for(lambda: (archive / f"{segments_of(archive)[0]['number']:010}.aof.lz4").exists())
        follower.stop()
    first = segments_of(archive)[0]
    assert (first["base"]["source"], first["first_ms"] <= now_ms() - 2000) == (None, True)
    assert not list(archive.glob("0000000001.*"))
    assert (archive / f"{first['number']:010}.aof.lz4").exists()
    assert info(server, "sync_full") == "1"
    oldest = min(moment for moment in states if moment >= first["first_ms"])
    assert values_at(archive, oldest)["n"] == states[oldest].decode()
    assert "too early" in rdbtool("dump", archive, "--as-of", min(states), expect=2).stderr
    assert aoftool("verify", archive, "--json").json["base_keys"] == 101


def test_max_age_is_the_monitoring_check(server, archive, out):
    with following(server.url, archive) as follower:
        moment = follower.settle(server)
        aoftool("verify", archive, "--max-age", "1h", "--since", "1s ago")
        assert aoftool("replay", archive, "--until", moment, "-o", out).stderr == ""
        server("SET", "a", 1)
        assert values_at(archive, "now") == {"a": "1"}
        rdbtool("dump", archive, "--as-of", now_ms() + 3_600_000, expect=2)
        follower.stop()
    assert aoftool("verify", archive, "--max-age", "1ms", "--json", expect=1).json["error"]["kind"] == "gate"
    assert "after the archive's end" in rdbtool("dump", archive, "--as-of", pass_ms(2), expect=2).stderr


def test_dump_follows_an_archive_from_segment_to_segment(server, archive):
    with following(server.url, archive, "--segment-size", "1kb") as follower:
        follower.catch_up(server)
        with tailing(archive) as lines:
            for number in range(40):
                server("SET", "key", number)
                assert json.loads(lines.readline())["argv"] == ["SET", "key", str(number)]
    assert len(segments_of(archive)) > 4


@contextmanager
def tailing(archive):
    command = [*AOFTOOL, "dump", archive, "--follow", "--format", "jsonl", "--command", "set"]
    with started(command, stdout=subprocess.PIPE) as process:
        try:
            yield process.stdout
        finally:
            process.kill()


def test_a_second_follower_and_a_directory_in_use_are_refused(server, archive, tmp_path):
    with following(server.url, archive) as follower:
        follower.catch_up(server)
        assert "another follower" in aoftool("follow", server.url, archive, expect=6).stderr
    assert "neither empty nor an archive" in aoftool("follow", server.url, tmp_path, expect=6).stderr
    for command in (("repair", archive, "--in-place"), ("backup", archive, "-o", tmp_path / "copy")):
        assert "this is an archive" in aoftool(*command, expect=2).stderr


def test_it_names_the_permission_that_it_lacks(archive):
    with serving(REDIS_7_4) as server:
        server("ACL", "SETUSER", "weak", "on", ">pass", "+replconf")
        url = f"unix://weak:pass@{server.socket}"
        for right in ("+info", "+psync"):
            assert right in aoftool("follow", url, archive, expect=5).stderr
            server("ACL", "SETUSER", "weak", right)
        with following(url, archive) as follower:
            follower.catch_up(server)
    assert b"pass" not in (archive / "archive.json").read_bytes()
    aoftool("follow", server.url, archive.with_name("new"), expect=5)


@pytest.mark.parametrize(
    "tail", [b"*3\r\n$3\r\nSET\r\n$1\r\nx", bytes(300), b"*2\r\n$3\r\nDEL\r\n$1\r\na\r\n", b"junk"]
)
def test_what_a_crash_leaves_after_the_last_seal_is_fetched_again(server, archive, tail):
    with following(server.url, archive) as follower:
        follower.catch_up(server)
        server("SET", "a", 1)
        follower.catch_up(server)
        follower.kill()
    with max(archive.glob("*.aof")).open("ab") as file:
        file.write(tail)
    aoftool("verify", archive, expect=3 * (tail == b"junk"))
    server("INCR", "a")
    with following(server.url, archive) as follower:
        follower.catch_up(server)
    assert (values_in(archive), info(server, "sync_full")) == ({"a": "2"}, "1")
    assert len(list(archive.glob("*.damaged"))) == (tail == b"junk")
    aoftool("verify", archive)


def test_files_that_an_old_index_does_not_list_are_named_and_kept(archive):
    with serving(REDIS_7_4) as server:
        for _ in range(2):
            index = archive.exists() and (archive / "archive.json").read_bytes()
            known = {*archive.glob("0*")}
            with following(server.url, archive, "--resync") as follower:
                follower.catch_up(server)
                server("INCR", "n")
                follower.settle(server)
                follower.stop()
        (archive / "archive.json").write_bytes(index)
        last = max(each.name[:10] for each in known)
        newer = {each.name: each.read_bytes() for each in archive.glob("0*") if each.name[:10] > last}
        for name in newer:
            os.utime(archive / name, (0, 0))
        assert "does not list" in rdbtool("get", archive, "n").stderr
        with following(server.url, archive) as follower:
            follower.catch_up(server)
            assert "does not list" in follower.messages
    assert {each.name: each.read_bytes() for each in archive.glob("unlisted-*/*")} == newer
