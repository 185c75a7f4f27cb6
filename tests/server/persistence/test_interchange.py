"""Our files load in real servers, theirs load in ours, and ours bring back what was in memory."""

import shutil
import subprocess
from itertools import chain

import pytest
import redis

from fixtures.generate import populate
from tests.server.families import EVERY_FAMILY
from tests.support.differential import SEED, Chance
from tests.support.handmade import YEAR_2100, module_aux, rdb, select, text_key
from tests.support.oracle import assert_same, held_by, without
from tests.support.programs import rdbtool
from tests.support.rdbserver import files_in, info, wait_for_children
from tests.support.reading import summary
from tests.support.servers import (
    REDIS_6_2,
    REDIS_7_0,
    REDIS_7_2,
    REDIS_7_4,
    REDIS_8_8,
    RefusedToStart,
    running,
)
from tests.support.wire import Wire

NEWER_KEYS = ("vectors", "array:*", "stream:nacked", "stream:idempotent")
BOOKKEEPING = ("seen_at_ms", "counters", "idempotency")


def fill(server, release, db=0):
    """Writes the kinds of data that both Redis 7.4 and `release` have."""

    def send(*command):
        if command[0] in ("DEBUG", "SELECT") or (command[0] == "FUNCTION" and (db or release is REDIS_6_2)):
            return None
        return server(*command)

    send.release = REDIS_7_4 if release.has_field_ttls else REDIS_7_2
    server("SELECT", db)
    populate(send, disputed=False)
    # Servers' text bases differ over an id that is pending although its entry is deleted.
    server("XACK", "stream:groups", "workers", "3-1")


def random_commands(server, chance, count):
    with Wire(server.socket) as client:
        for _ in range(count):
            step = chance.choice(EVERY_FAMILY)(chance)
            for argv in [["MULTI"], step.argv, ["EXEC"]] if step.in_transaction else [step.argv]:
                client(*argv)


def test_a_fixture_is_loaded_and_saved_unchanged(release, start, data):
    shutil.copy(release.fixture, data / "dump.rdb")
    with start(rdb_target=release.target) as ours:
        ours("SAVE")
        rdbtool("diff", release.fixture, data / "dump.rdb")
        with running(release, release.fixture) as real:
            for server in (ours, real):
                server("DEL", "none", *(key for pattern in NEWER_KEYS for key in server("KEYS", pattern)))
            assert_same(
                without(held_by(ours), "counters", "idempotency"),
                without(held_by(real), "counters", "idempotency"),
            )
            ours("BGSAVE")  # By now, every value has been unpacked.
            wait_for_children(ours)
            with running(release, data / "dump.rdb") as reloaded:
                assert reloaded("DEBUG", "DIGEST") == real("DEBUG", "DIGEST")


def test_a_sample_is_loaded_and_saved_unchanged(sample, start, data):
    shutil.copy(sample, data / "dump.rdb")
    with start() as ours:
        ours("SAVE")
        differences = rdbtool("diff", sample, data / "dump.rdb", "--json", expect=None).json
        assert [differences[word] for word in ("added", "removed", "changed")] == [
            0,
            summary(sample)["expired"],
            0,
        ]


def test_the_version_is_11_unless_the_data_needs_more(start, data):
    with start() as ours, running(REDIS_8_8, REDIS_8_8.fixture) as newest:
        versions = []
        for name in ("stream:groups", "vectors", "hash:ttl-small", "stream:idempotent", "array:dense"):
            ours("RESTORE", name, 0, newest("DUMP", name))
            versions.append(summary(ours("SAVE") and data / "dump.rdb")["rdb_version"])
        assert versions == [11, 11, 12, 13, 14]
        ours("CONFIG", "SET", "rdb-target", "redis-7.2")
        with pytest.raises(redis.ResponseError, match="cannot hold all of the data"):
            ours("SAVE")
    assert [(path.name, summary(path)["keys"]) for path in files_in(data)] == [("dump.rdb", 5)]


def test_what_a_dump_may_hold(start, data):
    (data / "dump.rdb").write_bytes(
        rdb(module_aux("scdtype00"), text_key(b"old", expires_at_ms=5), select(20), text_key(b"k"))
    )
    with pytest.raises(RefusedToStart, match="the key is in database 20"), start():
        pass
    with start(databases=21) as ours:
        assert (info(ours, "rdb_last_load_keys_expired"), info(ours, "rdb_last_load_keys_loaded")) == (
            "1",
            "1",
        )
        ours("SAVE")
    assert summary(data / "dump.rdb")["modules"][0]["module"] == "scdtype00"


@pytest.mark.parametrize("preamble", ["yes", "no"])
def test_a_real_servers_log_loads(release, start_logging, data, preamble):
    with running(release, dir=data, appendonly="yes", aof_use_rdb_preamble=preamble) as real:
        fill(real, release)
        real("BGREWRITEAOF")
        wait_for_children(real)
        real("HINCRBYFLOAT", "hash:ttl-small", "late2", 0.5)
        if release.has_field_ttls:
            real("HPEXPIREAT", "hash:ttl-small", YEAR_2100, "FIELDS", 1, "late2")
            real("HINCRBY", "hash:ttl-small", "soon", 1)
            real("HINCRBYFLOAT", "hash:ttl-small", "late2", 0.5)
        fill(real, release, 2)
        with Wire(real.socket) as client:
            for command in ("MULTI", "SPOP set:table 5", "SETEX k 100000 v", "EXPIRE set:int16 -1", "EXEC"):
                client(*command.split())
    with (
        running(release, dir=shutil.copytree(data, data.with_name("copy")), appendonly="yes") as real,
        start_logging() as ours,
    ):
        assert_same(without(held_by(ours), *BOOKKEEPING), without(held_by(real), *BOOKKEEPING))
    assert not (data / "appendonly.aof").exists()


@pytest.mark.parametrize("preamble", ["yes", "no"])
def test_our_log_loads_in_a_real_server(release, start_logging, data, preamble):
    # 6.2 has no directories or annotations, and not all of the commands in a text base.
    settings = {"aof_seals": "no"} if release is REDIS_6_2 else {"aof_timestamp_enabled": "yes"}
    preamble = "yes" if release is REDIS_6_2 else preamble
    with start_logging(aof_use_rdb_preamble=preamble, rdb_target=release.target, **settings) as ours:
        fill(ours, release)
        ours("BGREWRITEAOF")
        wait_for_children(ours)
        ours("SETEX", "k", 100_000, "v") if release is REDIS_6_2 else fill(ours, release, 2)
        expected = without(held_by(ours), *BOOKKEEPING)
    parts = sorted((data / "appendonlydir").glob("*.2.*"))
    if release is REDIS_6_2:
        (data / "appendonly.aof").write_bytes(b"".join(part.read_bytes() for part in parts))
    elif release in (REDIS_7_0, REDIS_7_2, REDIS_8_8):
        manifest = data / "appendonlydir/appendonly.aof.manifest"
        subprocess.run([release.program("redis-check-aof"), manifest], check=True, capture_output=True)
    with running(release, dir=data, appendonly="yes") as real:
        assert_same(without(held_by(real), *BOOKKEEPING), expected)


@pytest.mark.parametrize(("policy", "preamble"), [("always", "no"), ("everysec", "yes"), ("no", "no")])
def test_random_commands_survive_every_kind_of_reload(start_logging, policy, preamble):
    chance = Chance(SEED + len(policy))
    settings = {"appendfsync": policy, "aof_use_rdb_preamble": preamble, "auto_aof_rewrite_min_size": "40kb"}
    with start_logging(**settings) as ours:
        for reload in ("LOADAOF", "RELOAD", "LOADAOF"):
            random_commands(ours, chance, 800)
            wait_for_children(ours)
            ours("BGREWRITEAOF")
            random_commands(ours, chance, 800)
            expected = without(held_by(ours), "seen_at_ms")
            ours("DEBUG", reload)
            assert_same(without(held_by(ours), "seen_at_ms"), expected)
    with start_logging(**settings) as ours:
        assert_same(without(held_by(ours), "seen_at_ms"), expected)


@pytest.mark.parametrize("size", [1, 128, 129, 513, 3000])
def test_collections_that_clients_wrote_are_saved_in_every_form(start, data, size):
    numbers = [(-7) ** (index % 23) + 10 * index for index in range(size)]
    words = [b"%d" % number + b"x" * (index % 3) for index, number in enumerate(numbers)]
    scores = [(1.5, "inf", "-inf", 1e300, -3, 0)[index % 6] for index in range(size)]
    commands = [
        ("SADD", "small integers", *range(-size, 0)),
        ("SADD", "integers", *numbers),
        ("SADD", "set", "", *words),
        ("HSET", "hash", *chain.from_iterable(zip(words, numbers, strict=True))),
        ("HSET", "long hash", "f", "v" * 65),
        ("ZADD", "zset", *chain.from_iterable(zip(scores, words, strict=True))),
        ("RPUSH", "list", *words, b"w" * 8190, b"x" * 8193, b"y" * 16378, *words),
        ("SETRANGE", "edited", size, "x"),
    ]
    with start() as ours, running(REDIS_7_2) as real:
        for command in commands:
            assert ours(*command) == real(*command)
        ours("SAVE")
        rdbtool("verify", data / "dump.rdb")
        assert (data / "dump.rdb").stat().st_size <= 1.1 * len(real.save())
        with running(REDIS_7_2, data / "dump.rdb") as reloaded:
            assert_same(held_by(reloaded), held_by(real))
