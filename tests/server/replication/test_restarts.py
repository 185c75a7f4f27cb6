"""A replica that is killed: what it has acknowledged is in its files, and it goes on from where they end."""

import random
import shutil
from functools import partial

import pytest

from server.persistence.bookmarks import bookmark_of_log
from tests.support.faulty_disk import FAULTY_SERVER
from tests.support.logs import commands, values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import info, wait_for, wait_for_children
from tests.support.replicating import OURS, assert_same_data, catch_up, log_of, node
from tests.support.servers import REDIS_6_2, REDIS_7_4, REDIS_8_8, ROOT, VALKEY_9_1, running

LOGGING = {"appendonly": "yes", "appendfsync": "always"}
SAVING = {"save": "3600 1"}


@pytest.fixture
def replica_of(data, faults):
    """Leaving its block kills it."""

    def start(primary, **settings):
        return node(OURS, program=FAULTY_SERVER, dir=data, replicaof=f"127.0.0.1 {primary.port}", **settings)

    return start


def syncs(primary):
    return int(info(primary, "sync_full")), int(info(primary, "sync_partial_ok"))


def confirm(primary, replica):
    wait_for(lambda: info(replica, "master_link_status") == "up")
    catch_up(primary, replica)
    wait_for(lambda: primary("WAIT", 1, 100) == 1)


def last_part(data):
    return max((data / "appendonlydir").glob("*.incr.aof"))


@pytest.mark.parametrize(("settings", "files"), [(LOGGING, "appendonlydir"), (SAVING, "dump.rdb")])
@pytest.mark.parametrize("release", [REDIS_7_4, OURS], ids=str)
def test_a_full_sync_is_acknowledged_only_once_the_files_have_it(
    replica_of, data, faults, release, settings, files
):
    (faults / "linger").touch()
    with node(release) as primary:
        primary("SET", "before", 1)
        with replica_of(primary, **settings) as replica:
            wait_for(lambda: replica("EXISTS", "before"))
            catch_up(primary, replica)
            assert primary("WAIT", 1, 300) == 0
            assert (info(replica, "master_link_status"), replica("ROLE")[3]) == ("down", b"sync")
            (faults / "linger").unlink()
            assert primary("WAIT", 1, 30_000) == 1
            assert info(replica, "master_link_status") == "up"
    assert values_in(data / files) == {"before": "1"} | ({"caught up": "1"} if settings is LOGGING else {})


def test_what_could_not_be_logged_is_not_acknowledged(replica_of, faults):
    with node(REDIS_7_4) as primary, replica_of(primary, **LOGGING) as replica:
        confirm(primary, replica)
        (faults / "linger").touch(), (faults / "fail").touch()
        primary("SET", "k", 1)
        wait_for(lambda: "Syncing the AOF failed" in log_of(replica))
        assert primary("WAIT", 1, 300) == 0
        (faults / "fail").unlink(), (faults / "linger").unlink()
        assert primary("WAIT", 1, 30_000) == 1


def test_a_promotion_during_the_first_rewrite_loses_nothing(replica_of, data, faults):
    (faults / "linger").touch()
    with node(REDIS_7_4) as primary:
        primary("SET", "before", 1)
        with replica_of(primary, **LOGGING) as replica:
            wait_for(lambda: replica("EXISTS", "before"))
            catch_up(primary, replica)
            # Sentinel sends the same transaction.
            replica("MULTI"), replica("REPLICAOF", "NO", "ONE"), replica("EXEC")
            replica("SET", "after", 1)
    assert values_in(data / "appendonlydir") == {"before": "1", "caught up": "1", "after": "1"}


def test_a_script_that_a_restart_forgot_comes_again_by_a_full_sync(replica_of):
    with node(REDIS_6_2, lua_replicate_commands="no", appendonly="yes") as primary:
        name = primary("SCRIPT", "LOAD", "return redis.call('incr', 'n')")
        for count in (b"1", b"2"):
            with replica_of(primary, **SAVING) as replica:
                confirm(primary, replica)
                primary("EVALSHA", name, 0)
                confirm(primary, replica)
                assert (replica("GET", "n"), replica("SAVE")) == (count, b"OK")
        assert syncs(primary) == (2, 1)


def test_without_room_for_a_new_log_the_old_data_stays(data):
    with node(REDIS_7_4) as primary, node(OURS, dir=data, **LOGGING) as replica:
        primary("SET", "new", 1), replica("SET", "old", 1)
        (obstacle := data / "appendonlydir/appendonly.aof.2.incr.aof").mkdir()
        replica("REPLICAOF", "127.0.0.1", primary.port)
        wait_for(lambda: "Cannot replicate" in log_of(replica))
        assert replica("KEYS", "*") == [b"old"]
        obstacle.rmdir()
        confirm(primary, replica)
    assert values_in(data / "appendonlydir") == {"new": "1", "caught up": "1"}


@pytest.mark.parametrize("settings", [LOGGING, {**LOGGING, "aof_use_rdb_preamble": "no"}, SAVING])
@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_8_8, VALKEY_9_1, OURS], ids=str)
def test_it_resumes_after_every_crash(replica_of, release, settings):
    chance = random.Random(1)

    def write():
        for _ in range(chance.randrange(1, 30)):
            primary("SELECT", chance.randrange(3))
            primary(*chance.choice([("INCR", "n"), ("RPUSH", "l", chance.random()), ("APPEND", "s", "x")]))

    with node(release) as primary:
        for step in ("PING", "BGREWRITEAOF" if "appendonly" in settings else "BGSAVE", "SAVE", "PING"):
            write()
            with replica_of(primary, **settings) as replica:
                confirm(primary, replica)
                assert_same_data(primary, replica, REDIS_6_2)
                primary("SELECT", 2), primary("INCR", "n"), primary("WAIT", 1, 0)
                replica(step), wait_for_children(replica)
            primary("INCR", "n")  # The stream does not name the database again.
        assert syncs(primary) == (1, 3)


def test_a_key_whose_deadline_was_lifted_while_it_was_down_is_kept(replica_of):
    with node(REDIS_7_4) as primary:
        with replica_of(primary, **SAVING) as replica:
            confirm(primary, replica)
            primary("SET", "k", 1, "PX", 1500), primary("SET", "clock", 1, "PX", 1500), primary("WAIT", 1, 0)
            replica("SAVE")
        assert primary("PERSIST", "k") == 1
        wait_for(lambda: not primary("EXISTS", "clock"))
        with replica_of(primary, **SAVING) as replica:
            confirm(primary, replica)
            assert (replica("GET", "k"), syncs(primary)) == (b"1", (1, 1))


def test_messages_do_not_push_its_place_out_of_the_backlog(replica_of, data):
    with node(REDIS_7_4, repl_backlog_size="16kb") as primary:
        with replica_of(primary, **LOGGING) as replica:
            confirm(primary, replica)
            for _ in range(20):
                primary("PUBLISH", "news", "x" * 10_000)
            end, parts = (
                int(info(primary, "master_repl_offset")),
                sorted((data / "appendonlydir").glob("*.*.*.*.*")),
            )
            wait_for(lambda: (found := bookmark_of_log(parts)) and found.position.offset >= end)
        with replica_of(primary, **LOGGING) as replica:
            confirm(primary, replica)
        assert syncs(primary) == (1, 1)


def lose_a_write(data, _):
    lines = last_part(data).read_bytes()
    start = lines.rindex(b"\r\n*", 0, lines.index(b"lost")) + 2
    last_part(data).write_bytes(lines[:start] + lines[lines.index(b"\r\n*", start) + 2 :])


def append_a_write(data, _):
    last_part(data).write_bytes(last_part(data).read_bytes() + commands("SET extra 1"))


def swap_the_base(data, _):
    shutil.copy(ROOT / "fixtures/redis-7.2.11.rdb", max((data / "appendonlydir").glob("*.base.rdb")))


def write_as_a_primary(_, start):
    with start() as promoted:
        promoted("REPLICAOF", "NO", "ONE"), promoted("SET", "extra", 1)


@pytest.mark.parametrize("change", [lose_a_write, append_a_write, swap_the_base, write_as_a_primary])
def test_a_log_that_no_longer_equals_the_stream_takes_a_full_sync(replica_of, data, change):
    with node(REDIS_7_4) as primary:
        start = partial(replica_of, primary, **LOGGING)
        with start() as replica:
            confirm(primary, replica)
            primary("SET", "lost", 1), primary("WAIT", 1, 0)
            confirm(primary, replica)
        change(data, start)
        with start() as replica:
            confirm(primary, replica)
            assert_same_data(primary, replica)
        assert syncs(primary)[0] == 2


def test_a_filtered_dump_takes_a_full_sync(replica_of, data):
    with node(REDIS_7_4) as primary:
        primary("MSET", "a", 1, "b", 2)
        with replica_of(primary, **SAVING) as replica:
            confirm(primary, replica)
        rdbtool(
            "convert", (data / "dump.rdb").rename(data / "all.rdb"), "--key", "a", "-o", data / "dump.rdb"
        )
        with replica_of(primary, **SAVING) as replica:
            confirm(primary, replica)
            assert (replica("GET", "b"), syncs(primary)) == (b"2", (2, 0))


def test_the_frozen_log_keeps_its_place_and_other_programs_read_it(tmp_path):
    log = shutil.copytree(ROOT / "fixtures/bookmarked-v1", tmp_path / "appendonlydir")
    assert bookmark_of_log(sorted(log.glob("*.*.*.*.*"))) == (
        ("80de12e1a5caf8684d168b8c46f3fcd62211078f", 54),
        3,
    )
    aoftool("verify", log)
    assert values_in(log) == {"before": "1", "3/after": "2"}
    with running(REDIS_7_4, dir=tmp_path, appendonly="yes") as real:
        assert (real("GET", "before"), real("SELECT", 3), real("GET", "after")) == (b"1", b"OK", b"2")
