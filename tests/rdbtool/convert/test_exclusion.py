"""Compares `convert --exclude-value` with a real server that deleted the same data."""

import gzip

import pytest

from tests.support.handmade import key, rdb, string
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_7_4, REDIS_8_8, ROOT, running

ADDRESS = "ada@example.com"
HIDDEN = gzip.compress(f"to {ADDRESS}, and to {ADDRESS}".encode(), mtime=0)
BROKEN = gzip.compress(bytes(range(256)), mtime=0)[:-20]


def exclude(source, output, *flags, **options):
    return rdbtool("convert", source, "-o", output, "-F", "--exclude-value", ADDRESS, *flags, **options)


def test_the_keys_that_grep_lists_are_gone(tmp_path):
    source, clean = ROOT / "fixtures/applications/applications.rdb", tmp_path / "clean.rdb"
    done = rdbtool("convert", source, "-o", clean, "--exclude-value", "ZOË", "-i", "--json").json
    listed = rdbtool("grep", "-l", "zoë", source).stdout
    assert [each["key"] for each in done["removals"]] == listed.decode().splitlines()
    assert (done["removed"], done["keys"]) == (39, 39)
    rdbtool("convert", source, "-o", tmp_path / "same.rdb", "--exclude-from", "-", stdin=listed)
    rdbtool("diff", clean, tmp_path / "same.rdb")
    assert "nothing was removed" in exclude(source, tmp_path / "all.rdb").stderr
    assert (
        "every key"
        in rdbtool("convert", source, "-o", tmp_path / "x", "--exclude-value", "", expect=2).stderr
    )


def test_elements_go_as_the_servers_own_commands_remove_them(release, saved, tmp_path):
    many = [f"element {number}" for number in range(12_000)]
    with running(release, rdbcompression="no") as server:
        server("SET", "string", HIDDEN), server("SADD", f"of:{ADDRESS}", 1), server("SADD", "emptied", HIDDEN)
        server("RPUSH", "list", HIDDEN, *many, ADDRESS), server("SADD", "set", 1, 2, HIDDEN)
        (
            server("HSET", "hash", ADDRESS, 1, "cart", HIDDEN, "kept", 2),
            server("PEXPIREAT", "hash", 4102444800000),
        )
        server("HSET", "large", *many, "cart", HIDDEN), server("ZADD", "zset", 1, ADDRESS, 2, "kept")
        for stream in ("stream", "earlier"):
            for number, value in enumerate(("first", ADDRESS, "last"), 1):
                server("XADD", stream, f"{number}-0", "to", value)
        server("XDEL", "earlier", "2-0"), server("XGROUP", "CREATE", "stream", "mailers", 0)
        for consumer in (ADDRESS, "worker"):
            server("XREADGROUP", "GROUP", "mailers", consumer, "COUNT", 1, "STREAMS", "stream", ">")
        if release in (REDIS_7_4, REDIS_8_8):
            server("HPEXPIREAT", "hash", 4102444800000, "FIELDS", 2, "cart", "kept")
        source = saved(server.save())
        server("DEL", "string", f"of:{ADDRESS}", "emptied"), server("SREM", "set", HIDDEN)
        server("LPOP", "list"), server("RPOP", "list"), server("HDEL", "hash", ADDRESS, "cart")
        server("HDEL", "large", "cart"), server("ZREM", "zset", ADDRESS), server("XDEL", "stream", "2-0")
        server("XGROUP", "DELCONSUMER", "stream", "mailers", ADDRESS)
        expected = saved(server.save(), "expected.rdb")
    done = exclude(source, clean := tmp_path / "clean.rdb", "--elements", "--json").json
    assert (done["removed"], done["removed_elements"], done["trimmed_keys"]) == (3, 9, 6)
    assert ADDRESS.encode() not in clean.read_bytes()  # The bytes of an entry that XDEL flagged are gone too.
    with running(release, clean, sanitize_dump_payload="yes") as server:
        rdbtool("diff", expected, saved(server.save(), "loaded.rdb"))


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        (["keep"], ["broken", "kept"]),
        (["drop"], []),
        (["drop", "--elements"], ["kept"]),
    ],
)
def test_a_value_that_cannot_be_searched_needs_a_decision(flags, left, saved, tmp_path):
    with running(REDIS_7_4) as server:
        server("HSET", "hash", "broken", BROKEN, "kept", 1), server("RPUSH", "list", BROKEN, ADDRESS)
        source, clean = saved(server.save()), tmp_path / "clean.rdb"
    refused = exclude(source, clean, "--json", expect=4).json
    assert ([each["key"] for each in refused["unsearched_values"]], clean.exists()) == (["hash"], False)
    assert "not searched" in exclude(source, clean, "--on-unsearched", *flags).stderr
    with running(REDIS_7_4, clean) as server:
        assert (sorted(map(bytes.decode, server("HKEYS", "hash"))), server("EXISTS", "list")) == (left, 0)


def holding(value):
    return rdb(key(0, b"user", string(value)))


@pytest.mark.parametrize("edits", [(), ("--rename-prefix", "u=x", "--ttl", "drop")])
def test_a_merge_does_not_put_the_losing_value_in_place_of_a_removed_key(edits, saved, tmp_path):
    sources = saved(holding(b"stale"), "old.rdb"), saved(holding(ADDRESS.encode()), "new.rdb")
    words = "convert", *sources, "-o", tmp_path / "out.rdb", "-F", "--exclude-value", ADDRESS, *edits
    rdbtool(*words, expect=6)
    done = rdbtool(*words, "--on-conflict", "last", "--json")
    assert (done.json["keys"], done.json["conflicts"]) == (0, 1)
    assert "No key is left" in done.stderr


@pytest.mark.parametrize(("pattern", "code"), [("ada|", 2), ("|ada", 2), ("a||b", 2), ("x*", 2), ("^$", 0)])
def test_a_pattern_that_matches_any_text_is_refused(pattern, code, saved, tmp_path):
    rdbtool(
        "convert", saved(holding(b"v")), "-o", tmp_path / "out.rdb", "--exclude-value", pattern, expect=code
    )
