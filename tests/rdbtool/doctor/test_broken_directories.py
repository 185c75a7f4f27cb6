"""Each broken directory is given to `doctor` and to real servers, and then each suggested command is run."""

import gzip
import os
import time

import pytest

from rdbkit.protocol._slots import slot_of
from tests.support.handmade import aux, module_aux, rdb, select, text_key
from tests.support.logs import commands, logging_server
from tests.support.patients import HOUR, Patient, written_by
from tests.support.servers import (
    REDIS_6_2,
    REDIS_7_0,
    REDIS_7_2,
    REDIS_7_4,
    REDIS_8_6,
    REDIS_8_8,
    RELEASES,
    VALKEY_9_0,
    VALKEY_9_1,
)

CASES = []
MULTI_PART = RELEASES[1:]
MYSELF = b"a" * 40 + b" :0@0 myself,master - 0 0 1 connected 0-8191\n"
PEER = b"b" * 40 + b" :0@0 master,noaddr - 0 0 2 disconnected"
VARS = b"\nvars currentEpoch 2 lastVoteEpoch 0\n"
NODES = MYSELF + PEER + VARS
OWN_KEYS = sum(slot_of(b"key:%d" % n) < 8192 for n in range(100))


def case(kind, keys, cured, releases=RELEASES, *, with_config=True):
    """`keys` is what the server holds now, or None if it stops. `cured` is what it holds afterwards.

    Each case gets one of its releases in turn. EVERY_RELEASE=1 tries them all.
    """

    def add(breaks):
        chosen = releases if os.environ.get("EVERY_RELEASE") else [releases[len(CASES) % len(releases)]]
        name = breaks.__name__
        CASES.extend(
            pytest.param(breaks, each, kind, keys, cured, with_config, id=f"{name}-{each}") for each in chosen
        )

    return add


def dump_at(age_seconds, *records):
    return rdb(aux(b"ctime", b"%d" % (time.time() - age_seconds)), *records)


def some_keys(count, name=b"old", **deadline):
    return [text_key(b"%b:%d" % (name, n), **deadline) for n in range(count)]


def append(it, more):
    it.change("incr.aof" if it.release is not REDIS_6_2 else ".aof", lambda content: content + more)


@case("dump_damaged", None, 100)
def dump_without_its_end(it):
    it.put("dump.rdb", it.dump().read_bytes()[:-5])


@case("dump_damaged", None, range(30, 70))
def dump_cut_in_half(it):
    it.put("dump.rdb", (whole := it.dump().read_bytes())[: len(whole) // 2])


@case("dump_damaged", None, 100)
def dump_with_a_flipped_bit(it):
    it.put("dump.rdb", it.dump().read_bytes().replace(b"value\n17", b"valud\n17"))


@case("dump_damaged", 100, 100)
def dump_with_a_flipped_bit_and_no_check(it):
    it.put("dump.rdb", it.dump().read_bytes().replace(b"value\n17", b"valud\n17"))
    it.set("rdbchecksum no")


@case("dump_damaged", 100, 100)
def dump_with_junk_after_it(it):
    it.put("dump.rdb", it.dump().read_bytes() + b"junk")


@case("dump_damaged", None, 0)
def error_page_for_a_dump(it):
    it.put("dump.rdb", b"<html>Not found</html>")


@case("dump_damaged", None, 0)
def dump_of_zeros(it):
    it.put("dump.rdb", bytes(3000))


@case("dump_damaged", None, range(90, 101))
def dump_without_its_start(it):
    it.put("dump.rdb", bytes(40) + it.dump().read_bytes()[40:])


@case("dump_empty", None, 0)
def empty_dump(it):
    it.put("dump.rdb", b"")


@case("version", None, 100, [REDIS_6_2, REDIS_7_2, REDIS_8_6])
def dump_too_new(it):
    it.dump(release=REDIS_8_8)


@case("version", None, 100, [VALKEY_9_0, VALKEY_9_1])
def redis_dump_for_valkey(it):
    it.dump(release=REDIS_7_4)


@case("version", None, 100, [REDIS_8_8, REDIS_7_0])
def valkey_dump_for_redis(it):
    it.dump(release=VALKEY_9_1)


@case("version", None, 0)
def dump_of_the_future(it):
    it.put("dump.rdb", rdb(b"\x63what", header=b"REDIS0099"))


@case("compressed", None, 100)
def compressed_dump(it):
    it.put("dump.rdb", gzip.compress(it.dump().read_bytes()))


@case("mangled", None, 100)
def dump_copied_as_text(it):
    it.put("dump.rdb", it.dump().read_bytes().replace(b"\n", b"\r\n"))


@case("mangled", None, 100)
def dump_converted_to_utf_8(it):
    it.put("dump.rdb", it.dump().read_bytes().decode("latin-1").encode())


def link(it, name, target="unmounted/data"):
    (it.dir / name).symlink_to(it.dir.parent / target)


def move_behind_a_link(it, name):
    (it.dir / name).rename(it.dir.parent / "volume")
    link(it, name, "volume")


@case("broken_link", 0, 0)
def dump_on_an_unmounted_volume(it):
    link(it, "dump.rdb")


@case("broken_link", 0, 100)
def dump_on_an_unmounted_volume_beside_a_copy(it):
    link(it, "dump.rdb")
    it.dump("copy.rdb")


@case("broken_link", None, 0, MULTI_PART)
def log_on_an_unmounted_volume(it):
    link(it, "appendonlydir")
    it.set("appendonly yes")


@case("broken_link", None, 100, MULTI_PART)
def log_on_an_unmounted_volume_beside_a_dump(it):
    link(it, "appendonlydir")
    it.dump()
    it.set("appendonly yes")


@case("broken_link", 0, 0, MULTI_PART)
def single_file_on_an_unmounted_volume(it):
    link(it, "appendonly.aof")
    it.set("appendonly yes")


@case("broken_link", None, 0, [REDIS_6_2])
def log_of_redis_6_on_an_unmounted_volume(it):
    link(it, "appendonly.aof")
    it.set("appendonly yes")


@case("broken_link", 0, 0, [REDIS_6_2])
def log_of_redis_6_gone_from_behind_its_link(it):
    (it.dir / "appendonly.aof").symlink_to("gone.aof")
    it.set("appendonly yes")


@case("broken_link", None, 100)
def nodes_file_on_an_unmounted_volume(it):
    link(it, "nodes.conf")
    it.dump()
    it.set("cluster-enabled yes")


@case("broken_link", 100, 100)
def nodes_file_gone_from_behind_its_link(it):
    (it.dir / "nodes.conf").symlink_to("gone.conf")
    it.dump()
    it.set("cluster-enabled yes")


@case("dump_damaged", None, 100)
def damaged_dump_behind_a_link(it):
    it.put("dump.rdb", it.dump().read_bytes()[:-5])
    move_behind_a_link(it, "dump.rdb")


@case("starts_empty", 0, 100, MULTI_PART)
def empty_log_directory_behind_a_link(it):
    it.dump()
    (it.dir / "appendonlydir").mkdir()
    (it.dir / "appendonlydir").rename(it.dir / "volume")
    (it.dir / "appendonlydir").symlink_to("volume")
    it.set("appendonly yes")


@case("log_damaged", None, 0, MULTI_PART)
def empty_file_for_a_log_directory(it):
    it.put("appendonlydir", b"")
    it.set("appendonly yes")


@case("starts_stale", None, 2, MULTI_PART)
def single_file_copied_to_the_name_of_the_log_directory(it):
    it.put("appendonlydir", commands("SET a 1", "SET b 1"))
    it.set("appendonly yes")


@case("starts_empty", 0, 100)
def dump_with_another_name(it):
    it.dump("-it's\x1b[2J; a $name\n.rdb\n")
    it.put("older.rdb", dump_at(HOUR, *some_keys(3)))


@case("starts_empty", 0, 100)
def dump_not_where_dbfilename_says(it):
    it.dump()
    it.set("dbfilename 6379.rdb")


@case("starts_empty", 0, 100)
def appendonly_with_only_a_dump(it):
    it.dump()
    it.set("appendonly yes")


@case("starts_stale", 1, 100)
def appendonly_with_an_abandoned_log(it):
    it.dump()
    it.put("appendonly.aof", commands("SET key:1 old"), age_seconds=HOUR)
    it.set("appendonly yes")


@case("starts_stale", 1, 101)
def writes_after_an_empty_start(it):
    it.put("dump.rdb", dump_at(HOUR, *some_keys(100)), age_seconds=HOUR)
    it.put("appendonly.aof", commands("SET later 1"))
    it.set("appendonly yes")


@case("starts_stale", 1, 101, MULTI_PART)
def writes_to_the_log_of_a_real_empty_start(it):
    it.put("dump.rdb", dump_at(HOUR, *some_keys(100)), age_seconds=HOUR)
    with logging_server(it.release, it.dir, appendfsync="always") as server:
        server("SET", "later", 1)
    it.set("appendonly yes")


@case("starts_stale", 1, 101)
def dump_of_a_start_without_the_log(it):
    it.log(is_on=False, age_seconds=HOUR)
    it.put("dump.rdb", dump_at(-60, text_key(b"later")))


@case("starts_stale", 100, 101)
def log_turned_on_again_after_a_start_without_it(it):
    it.log(age_seconds=HOUR)
    it.put("dump.rdb", dump_at(-60, text_key(b"later")))


@case("starts_empty", 0, 100)
def empty_dump_of_a_start_without_the_log(it):
    it.log(is_on=False, age_seconds=HOUR)
    it.put("dump.rdb", dump_at(-60))


@case("starts_stale", 10, 100)
def no_appendonly_beside_a_newer_log(it):
    it.put("dump.rdb", dump_at(HOUR, *some_keys(10, b"key")), age_seconds=HOUR)
    it.log(is_on=False)


@case("starts_empty", 0, 100, with_config=False)
def default_start_beside_a_log(it):
    it.log(is_on=False)


@case("starts_empty", 0, 100, with_config=False)
def default_start_beside_a_torn_log(it):
    it.log(is_on=False)
    append(it, commands("SET torn 1")[:-4])


@case("starts_empty", 0, 100, MULTI_PART)
def log_not_where_appenddirname_says(it):
    it.log()
    it.set("appenddirname logs")


@case("starts_empty", 0, 100, MULTI_PART)
def log_copied_into_its_own_directory(it):
    it.log()
    (it.dir / "appendonlydir").rename(it.dir / "copy")
    (it.dir / "appendonlydir").mkdir()
    (it.dir / "copy").rename(it.dir / "appendonlydir/appendonlydir")


@case("starts_empty", 0, 100)
def dump_one_directory_down(it):
    it.dump("redis/dump.rdb")


@case("starts_empty", 0, 100, [REDIS_6_2])
def multi_part_log_for_redis_6(it):
    it.log(REDIS_7_4)


@case("starts_stale", 100, 2, MULTI_PART)
def newer_single_file_beside_a_manifest(it):
    it.log(age_seconds=HOUR)
    it.put("appendonly.aof", commands("SET a 1", "SET b 1"))


@case("starts_stale", 10, 100)
def finished_save_that_was_never_renamed(it):
    it.put("dump.rdb", dump_at(HOUR, *some_keys(10)), age_seconds=HOUR)
    it.put("temp-2.rdb", it.dump("temp-1.rdb").read_bytes()[:-20])


@case("starts_stale", None, 100)
def finished_save_beside_a_damaged_dump(it):
    it.put("dump.rdb", dump_at(HOUR, *some_keys(10))[:-20], age_seconds=HOUR)
    it.dump("temp-1.rdb")


@case("starts_empty", 0, 100, MULTI_PART)
def first_rewrite_that_was_never_renamed(it):
    it.log()
    it.file(".manifest").unlink()
    it.file(".incr.aof").unlink()
    it.put(
        "temp-rewriteaof-bg-7.aof",
        it.file(".base.rdb").read_bytes() + commands(*(f"SET n{n} 1" for n in range(40))),
    )
    it.file(".base.rdb").unlink()


@case("torn_tail", 100, 100)
def torn_command(it):
    it.log()
    append(it, commands("SET torn 1")[:-4])


@case("torn_tail", None, 100)
def torn_command_and_no_tolerance(it):
    it.log()
    append(it, commands("SET torn 1")[:-4])
    it.set("aof-load-truncated no")


@case("torn_tail", 100, 100)
def open_transaction(it):
    it.log()
    append(it, commands("MULTI", "SET a 1", "SET b 1"))


@case("torn_tail", None, 100)
def zeros_at_the_end(it):
    it.log()
    append(it, bytes(512))


@case("torn_tail", 100, 100, [REDIS_8_6, REDIS_8_8])
def zeros_that_may_be_cut(it):
    it.log()
    append(it, bytes(512))
    it.set("aof-load-corrupt-tail-max-size 1000")


@case("torn_tail", 101, 100)
def value_torn_into_zeros(it):
    it.log()
    append(it, commands("SET torn 12345678")[:-6] + bytes(6))


@case("log_damaged", None, 120)
def hole_in_the_middle(it):
    it.log()
    append(it, bytes(100) + commands(*(f"HSET key:{n} field 1" for n in range(100, 120))))


@case("log_damaged", 100, range(120, 122))
def length_that_passes_for_a_torn_tail(it):
    it.log()
    later = commands(*(f"HSET key:{n} field 1" for n in range(100, 120)))
    append(it, commands("SET a 12345").replace(b"$5", b"$95555") + later)


@case("log_damaged", None, 100)
def command_without_its_arguments(it):
    it.log()
    append(it, commands("SET key:1", "SET key:2 v"))


@case("base_damaged", None, 100, MULTI_PART)
def base_with_a_flipped_bit(it):
    it.log()
    it.change(".base.rdb", lambda content: content.replace(b"value\n17", b"valud\n17"))


@case("base_damaged", 40, 40, MULTI_PART)
def emptied_base(it):
    it.log()
    it.change(".base.rdb", lambda _: b"")


@case("base_damaged", None, 40, MULTI_PART)
def base_of_zeros(it):
    it.log()
    it.change(".base.rdb", lambda content: bytes(len(content)))


@case("mangled", None, 100, MULTI_PART)
def directory_copied_as_text(it):
    it.log()
    for ending in (".manifest", ".base.rdb", ".incr.aof"):
        it.change(ending, lambda content: content.replace(b"\n", b"\r\n"))


@case("compressed", None, 100, MULTI_PART)
def compressed_base(it):
    it.log()
    it.change(".base.rdb", gzip.compress)


@case("mangled", None, 2)
def log_copied_as_text(it):
    it.put("appendonly.aof", commands("SET a 1", "SET b 2").replace(b"\r\n", b"\n"))
    it.set("appendonly yes")


@case("version", None, 100, [REDIS_7_2, VALKEY_9_1])
def base_too_new(it):
    it.log(REDIS_8_8)


@case("version", None, 100, [REDIS_7_2, REDIS_7_4])
def command_too_new(it):
    it.log()
    append(it, commands("HSETEX key:99 KEEPTTL FIELDS 1 f v"))


@case("version", None, 1, [REDIS_6_2])
def timestamps_for_redis_6(it):
    it.put("appendonly.aof", commands(0, "SET a 1"))
    it.set("appendonly yes")


@case("unknown_command", None, 100)
def unknown_command(it):
    it.log()
    append(it, commands("Z*P key:1"))


@case("renamed_command", None, 99)
def command_that_was_renamed_since(it):
    it.log()
    append(it, commands("DEL key:1"))
    it.set("rename-command DEL ZAP")


@case("module", None, 100)
def commands_of_a_missing_module(it):
    it.log()
    append(it, commands("JSON.SET doc $ 1"))


@case("module", None, 5)
def data_of_a_missing_module(it):
    it.put("dump.rdb", rdb(module_aux("homegrown"), *some_keys(5)))


@case("config", None, 100)
def module_that_is_not_there(it):
    it.dump()
    it.set("loadmodule /nowhere/re[j]son.so")


@case("manifest_lost", 0, 100, MULTI_PART)
def lost_manifest(it):
    it.log()
    it.put("dump.rdb", dump_at(HOUR, *some_keys(10)))
    it.file(".manifest").unlink()


@case("manifest_damaged", None, 100, MULTI_PART)
def malformed_manifest(it):
    it.log()
    it.change(".manifest", lambda content: content.replace(b"type i", b"type"))


@case("manifest_damaged", None, 100, MULTI_PART)
def manifest_with_a_blank_line(it):
    it.log()
    it.change(".manifest", lambda content: content + b"\n")


@case("part_missing", None, 60, MULTI_PART)
def manifest_that_names_a_missing_file(it):
    it.log()
    it.file(".incr.aof").unlink()


@case("manifest_incomplete", 100, 101, MULTI_PART)
def file_that_the_manifest_lacks(it):
    it.log()
    it.put("appendonlydir/appendonly.aof.3.incr.aof", commands("SET unlisted 1"))


@case("databases", None, 8)
def dump_with_too_many_databases(it):
    it.put("dump.rdb", rdb(*some_keys(5), select(20), *some_keys(3)))


@case("databases", 101, 102)
def log_with_too_many_databases(it):
    it.log()
    append(it, commands("SELECT 20", "SET key:1 other", "SET new 1"))


@case("expired", 2, 12)
def keys_that_expired_while_it_was_down(it):
    deadline_ms = int(1000 * (time.time() - HOUR))
    it.put("dump.rdb", dump_at(3 * HOUR, *some_keys(2), *some_keys(10, b"ttl", expires_at_ms=deadline_ms)))


@case("maxmemory", 100, 100)
def maxmemory_too_low(it):
    it.dump()
    it.set("maxmemory 500kb")


@case("cluster_config", None, 100)
def nodes_file_with_a_torn_line(it):
    it.dump()
    it.put("nodes.conf", MYSELF + PEER[:50] + VARS)
    it.set("cluster-enabled yes")


@case("cluster_config", None, 100)
def nodes_file_of_zeros(it):
    it.dump()
    it.put("nodes.conf", bytes(300))
    it.set("cluster-enabled yes")


@case("cluster_config", 100, 100)
def empty_nodes_file(it):
    it.dump()
    it.put("nodes.conf", b"")
    it.put("nodes.conf.tmp-12-34", NODES)
    it.set("cluster-enabled yes")


@case("databases", None, 8)
def cluster_node_with_a_second_database(it):
    it.put("dump.rdb", rdb(*some_keys(5), select(1), *some_keys(3, b"other")))
    it.put("nodes.conf", NODES)
    it.set("cluster-enabled yes")


@case("databases", None, 5, RELEASES[:6])
def cluster_node_with_one_name_in_two_databases(it):
    it.put("dump.rdb", rdb(*some_keys(5), select(1), *some_keys(3)))
    it.set("cluster-enabled yes")


def foreign_keys(it):
    it.dump()
    it.put("nodes.conf", MYSELF + PEER + b" 8192-16383" + VARS)
    it.set("cluster-enabled yes")


case("foreign_slots", 100, OWN_KEYS, RELEASES[:4])(foreign_keys)
case("foreign_slots", OWN_KEYS, OWN_KEYS, RELEASES[4:])(foreign_keys)


def owned_by_root(it, path, mode):
    if os.geteuid():
        pytest.skip("only root can start a server as another user")
    it.give_away()
    os.chown(path, 0, 0)
    path.chmod(mode)


@case("permissions", None, 100)
def dump_that_root_copied_in(it):
    owned_by_root(it, it.dump(), 0o600)


@case("permissions", None, 100)
def log_that_root_copied_in(it):
    it.log()
    owned_by_root(it, it.file(".aof"), 0o644)


@case("permissions", None, 100)
def nodes_file_that_root_copied_in(it):
    it.dump()
    it.set("cluster-enabled yes")
    owned_by_root(it, it.put("nodes.conf", NODES), 0o644)


@case("unwritable", 100, 100)
def read_only_directory(it):
    owned_by_root(it, it.dump(), 0o644)
    it.dir.chmod(0o555)


@case("permissions", None, 2, MULTI_PART)
def single_file_that_cannot_be_taken_over(it):
    owned_by_root(it, it.put("appendonly.aof", commands("SET a 1", "SET b 1")), 0o644)
    it.dir.chmod(0o555)
    it.set("appendonly yes")


@pytest.mark.parametrize(("breaks", "server", "kind", "keys", "cured", "with_config"), CASES)
def test_a_broken_directory(breaks, server, kind, keys, cured, with_config, tmp_path):
    breaks(it := Patient(tmp_path / "home", server))
    found = it.doctor(with_config=with_config)
    assert it.real_keys() == keys
    assert (found["would_start"], found["keys"]) == (keys is not None, keys), found["findings"]
    assert [each["kind"] for each in found["findings"]][:1] == [kind]
    for command in {fix for each in found["findings"] for fix in (each["fix"], *each["other_fixes"])}:
        assert command.replace("'\n'", "").isprintable()
        with it.restored_afterwards():
            it.cure(command)
            after = it.doctor(with_config=with_config)
            assert after["findings"] == [], command
            assert after["keys"] == it.real_keys(), command
            assert after["keys"] in (cured if isinstance(cured, range) else [cured]), command


@pytest.mark.parametrize("appendonly", [False, True])
def test_a_healthy_directory(release, appendonly, tmp_path):
    it = Patient(tmp_path, release)
    it.log() if appendonly else it.dump()
    for flags in (("--target", release.target), ("--server", release.program("redis-server")), ("-q",)):
        found = it.doctor(*flags)
        assert (found["would_start"], found["keys"], found["findings"]) == (True, 100, [])
    assert found["server"] == release.target
    assert it.real_keys() == 100


def harmless_manifest_with_crlf(it):
    it.log()
    it.change(".manifest", lambda content: content.replace(b"\n", b"\r\n"))


def harmless_single_file_of_redis_6(it):
    it.log(REDIS_6_2)


def harmless_renamed_command(it):
    it.log()
    append(it, commands("SET a 1", "ZAP a"))
    it.set("rename-command DEL ZAP")


def harmless_old_files(it):
    it.put("dump.rdb", written_by(it.release, False)["dump.rdb"])
    it.put("appendonly.aof", commands("SET key:1 old", "SET torn 1")[:-3], age_seconds=HOUR)
    it.put("temp-1.rdb", dump_at(HOUR, *some_keys(3)))
    it.put("temp-2.rdb", dump_at(-HOUR, *some_keys(300))[:-9])
    it.put("backup.rdb", dump_at(-HOUR, *some_keys(300)))


def harmless_flush_since_the_dump(it):
    with logging_server(it.release, it.dir, appendfsync="always") as server:
        server("SET", "gone", 1), server("SAVE"), server("FLUSHDB")
        server.pipeline([("SET", n, 1) for n in range(100)])
    it.set("appendonly yes")


def harmless_log_that_was_turned_off(it):
    it.log(is_on=False, age_seconds=HOUR)
    it.put("dump.rdb", dump_at(-60, *some_keys(100, b"key")))


def harmless_expiry(it):
    it.put("dump.rdb", dump_at(HOUR, *some_keys(100), *some_keys(5, b"ttl", expires_at_ms=5)))


def harmless_cluster_replica(it):
    it.put("dump.rdb", dump_at(HOUR, *some_keys(100), *some_keys(50, b"ttl", expires_at_ms=5)))
    it.put(
        "nodes.conf",
        b"a" * 40 + b" :0@0 myself,slave " + b"b" * 40 + b" 0 0 2 connected\n" + PEER + b" 0-16383" + VARS,
    )
    it.set("cluster-enabled yes")


@pytest.mark.parametrize("server", [REDIS_8_8, VALKEY_9_0], ids=str)
@pytest.mark.parametrize(
    "prepare", [each for name, each in globals().items() if name.startswith("harmless_")]
)
def test_what_a_server_takes_is_no_finding(prepare, server, tmp_path):
    prepare(it := Patient(tmp_path, server))
    found = it.doctor()
    assert (found["keys"], found["findings"], it.real_keys()) == (100, [], 100)
