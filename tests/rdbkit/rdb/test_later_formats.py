"""Values of Redis 8.10 and 8.12, Valkey 9.2, KeyDB and Dragonfly. The fixtures are built from the layouts."""

import io
import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rdbkit
from rdbkit import Damaged, Unsupported
from rdbkit.errors import BadArgument
from rdbkit.io import inputs
from rdbkit.rdb.grammar.roaring import check_bitmap, plain_string
from rdbkit.rdb.payload import payload_value
from rdbkit.rdb.targets import TARGETS, find_target, nearest_target
from tests.rdbkit.rdb.test_damage import READERS, as_json, mutated
from tests.support import later_formats as later
from tests.support.handmade import (
    YEAR_2100,
    aux,
    key,
    length,
    listpack,
    milliseconds,
    rdb,
    select,
    string,
    strings,
    text_key,
)
from tests.support.later_formats import redis_8_10, redis_8_12, template
from tests.support.reading import converted, summary, verified

DRAGONFLY = later.dragonfly(
    select(0),
    later.DRAGONFLY_JSON,
    later.STICKY + later.DRAGONFLY_HASH,
    later.DRAGONFLY_SET,
    *later.SKETCHES,
    padded=False,
)
DUMPS = {
    "templates": later.TEMPLATES,
    "latest": redis_8_12(
        later.NO_EVICT + later.RATE_LIMIT,
        *later.EXPIRING_SETS,
        later.bitmap(b"bits", 20000, (0, {0: [0, 9], 1: [range(3, 21)]})),
    ),
    "paths": later.PATH_HASHES,
    "keydb": later.keydb(later.KEYDB_HASH, later.CRON),
    "dragonfly": DRAGONFLY,
}


@pytest.fixture(autouse=True)
def small_read_ahead(monkeypatch):
    monkeypatch.setattr(inputs, "_HEAD_BYTES", 16 << 10)


def records_of(dump):
    with rdbkit.open_rdb(io.BytesIO(dump) if isinstance(dump, bytes) else dump) as file:
        return {record.key: record for record in file.keys()}  # noqa: SIM118


def values_of(dump):
    return {name: record.value for name, record in records_of(dump).items()}


def losses_for(dump, target):
    with rdbkit.open_rdb(io.BytesIO(dump)) as file:
        losses = rdbkit.write_rdb(io.BytesIO(), file, target=target, allow_loss=True, modules=["ReJSON-RL"])
    return {loss.kind: loss.count for loss in losses}


@pytest.mark.parametrize("target", [None, *TARGETS])
def test_templates_are_ordinary_hashes(target):
    dump = later.TEMPLATES if target is None else converted(later.TEMPLATES, target)
    assert {name: value.fields for name, value in values_of(dump).items()} == later.TEMPLATE_HASHES
    assert records_of(dump)[b"user:2"].expires_at_ms == YEAR_2100


def test_a_hash_of_a_template_can_be_larger_than_memory_holds():
    names, big = sorted(b"%04d" % number for number in range(600)), random.Random(1).randbytes(9000)
    dump = redis_8_10(template(1, *names), key(32, b"k", length(1), strings(*[big] * 600)))
    assert values_of(converted(dump, "valkey-8"))[b"k"].fields == dict.fromkeys(names, big)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (key(30, b"k", listpack(5, b"a", b"b")), "does not define"),
        (key(32, b"k", length(5), strings(b"a", b"b")), "does not define"),
        (key(30, b"k", listpack(0, b"a")), "1 values, but its template has 2"),
        (key(30, b"k", listpack(b"id", b"a", b"b")), "not a number"),
        (key(30, b"k", listpack()), "does not name"),
        (key(29, b"k", length(2), listpack(b"a"), listpack(0, b"a")), "unknown format"),
        (key(31, b"k", length(1), length(2), strings(b"bb", b"c", b"1", b"2")), "out of order"),
        (key(31, b"k", length(1), length(2), strings(b"a", b"a", b"1", b"2")), "out of order"),
        (key(31, b"k", length(1), length(0)), "no fields"),
        (key(34, b"k", milliseconds(1), listpack(b"a", 1, b"a", 2)), "occurs twice"),
        (key(34, b"k", milliseconds(1), listpack(b"a", -1)), "negative"),
        (later.bitmap(b"k", 1, (0, {0: [8]})), "its size is 1"),
        (later.bitmap(b"k", 9, (0, {0: [2, 1]})), "malformed"),
        (later.bitmap(b"k", 9, (0, {0: [range(2), range(2, 4)]})), "malformed"),
        (later.bitmap(b"k", 1 << 20, (0, {1: [1], 0: [1]})), "containers are out of order"),
        (later.bitmap(b"k", 1 << 40, (1, {0: [1]}), (1, {1: [1]})), "buckets are out of order"),
        (key(33, b"k", length(1), string(later.roaring() + b"x")), "bytes follow"),
        (key(33, b"k", length(1), string(b"\xff" * 8)), "ends too soon"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_damage_inside_a_value_names_the_key(value, cause):
    with pytest.raises(Damaged, match=cause) as caught:
        verified(redis_8_12(template(0, b"a", b"b"), value))
    assert caught.value.key == b"k"


@pytest.mark.parametrize(
    "dump",
    [
        later.valkey_9_2(key(23, b"k", length(2), *[string(b"p") + length(1) + strings(b"f", b"v")] * 2)),
        later.valkey_9_2(key(23, b"k", length(1), string(b"p"), length(2), strings(b"f", b"v", b"f", b"v"))),
        later.valkey_9_2(later.path_hash(b"k", {b"p": {}})),
        later.dragonfly(key(31, b"k", length(1), strings(b"f", b"v", b"soon"))),
        later.dragonfly(key(32, b"k", length(2), strings(b"a", b"-1", b"a", b"-1"))),
        later.dragonfly(key(35, b"k", length(1 << 31), length(1 << 31), length(0))),
        later.dragonfly(
            later.SKETCHES[1].replace(b"\x07bloom-2", b"\x01k").replace(b"\x40\x40", b"\x40\x41")
        ),
        later.keydb(
            key(2, b"k", length(1), string(b"a")) + aux(b"keydb-subexpire-key", b"a"), text_key(b"z")
        ),
    ],
    ids=range(8),
)
def test_damage_inside_the_value_of_a_fork_names_the_key(dump):
    with pytest.raises(Damaged) as caught:
        verified(dump)
    assert caught.value.key == b"k"


def test_a_template_is_defined_once():
    with pytest.raises(Damaged, match="defined twice"):
        verified(redis_8_10(template(0, b"a"), template(0, b"a")))


@pytest.mark.parametrize(
    "record", [later.NO_EVICT + text_key(b"k"), template(0, b"a"), later.EXPIRING_SETS[0]]
)
def test_an_older_version_has_none_of_the_later_records(record):
    with pytest.raises(Damaged, match="not a type or opcode"):
        verified(rdb(record, header=b"REDIS0012"))


@pytest.mark.parametrize(
    ("dump", "feature"),
    [
        (rdb(key(29, b"k", length(5)), header=b"REDIS0014"), "GCRA"),
        (redis_8_10(key(33, b"k", length(5))), "GCRA"),
        (rdb(key(34, b"k", length(5)), header=b"REDIS0016"), "GCRA"),
        (rdb(key(36, b"k", length(5)), header=b"REDIS0018"), "newer than this rdbkit"),
        (later.valkey_9_2(b"\xf2*1\r\n$4\r\nPING\r\n"), "forkless sync"),
        (later.dragonfly(key(38, b"k", length(5))), "newer Dragonfly"),
        (b"VCS\x01\x07\x00\x01" + bytes(20), "whole-file compression"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_unknown_layout_is_refused_by_name(dump, feature):
    with pytest.raises(Unsupported, match=feature):
        verified(dump)


def test_damage_that_looks_like_an_unknown_layout_is_damage():
    with pytest.raises(Damaged):
        verified(redis_8_10(text_key(b"k")).replace(b"\x00\x01k", b"\x21\x01k"))


def test_a_payload_needs_its_own_field_names():
    ending = b"\x0f\x00" + bytes(8)
    packed = payload_value(b"\x1f\x01\x01" + strings(b"f", b"v") + ending, is_from_server=True)
    assert (packed.encoding.code, packed.decode().fields) == (4, {b"f": b"v"})
    for body in (b"\x1e" + listpack(0, b"v"), b"\x1f\x01\x01" + strings(b"f", b"v", b"more")):
        with pytest.raises(Damaged):
            payload_value(body + ending, is_from_server=True)


@pytest.mark.parametrize("convert", [False, True])
def test_the_values_of_redis_8_12(convert):
    dump = converted(later.LATEST, "redis-8.12") if convert else later.LATEST
    values, records = values_of(dump), records_of(dump)
    assert (values[b"small"], values[b"small"].expires_at_ms) == ({b"a", b"7"}, {b"a": YEAR_2100})
    assert (values[b"large"], values[b"large"].expires_at_ms) == ({b"a", later.LONG}, {b"a": YEAR_2100 + 5})
    assert values[b"bits"] == rdbkit.Bitmap(20000, later.roaring((0, later.BITS)))
    assert [name for name, record in records.items() if record.no_evict] == [b"kept"]


def test_what_each_target_loses():
    assert losses_for(later.LATEST, "redis-8.12") == losses_for(later.PATH_HASHES, "valkey-9.2") == {}
    assert losses_for(later.LATEST, "redis-8.10") == {"no_evict": 1, "member_ttls": 2}
    assert losses_for(later.PATH_HASHES, "valkey-9.1") == {"path_hashes": 1}
    assert losses_for(later.PATH_HASHES, "redis-8.12") == {"path_hashes": 1}
    sparse = redis_8_12(later.RATE_LIMIT, later.bitmap(b"k", 1 << 40, (9, {0: [1]})))
    assert losses_for(sparse, "redis-8.12") == {"foreign_keys": 1}
    assert losses_for(sparse, "redis-8.8") == {"foreign_keys": 1, "large_bitmaps": 1}
    assert losses_for(later.KEYDB, "redis-8.12") == {"sorted_set_ttls": 1, "foreign_keys": 1}
    assert losses_for(later.KEYDB, "redis-7.2").keys() >= {"field_ttls", "member_ttls"}
    assert losses_for(DRAGONFLY, "valkey-9.0") == {"no_evict": 1, "member_ttls": 1, "foreign_keys": 5}
    assert losses_for(later.dragonfly(later.MEMCACHED + text_key(b"k")), "redis-8.12") == {
        "memcached_flags": 1
    }


@given(
    st.dictionaries(st.integers(0, 5), st.sets(st.integers(0, 65535), min_size=1, max_size=20), max_size=5)
)
def test_a_bitmap_has_the_same_bits_in_every_form(blocks):
    blocks = {
        block: sorted({*bits, *range(9000 if block == 3 else 0)}) for block, bits in sorted(blocks.items())
    }
    expected = bytearray(6 * 8192)
    as_runs = {}
    for block, bits in blocks.items():
        runs = as_runs[block] = []
        for bit in bits:
            expected[block * 8192 + bit // 8] |= 0x80 >> bit % 8
            runs.append(range(runs.pop().start if runs and runs[-1].stop == bit else bit, bit + 1))
    for form in (blocks, as_runs):
        check_bitmap(len(expected), data := later.roaring((0, form)))
        assert plain_string(len(expected), data) == expected


def test_path_hashes():
    for dump in (later.PATH_HASHES, converted(later.PATH_HASHES, "valkey-9.2")):
        assert values_of(dump)[b"tree"] == rdbkit.PathHash(later.PATHS)
    assert as_json(later.PATH_HASHES)[0]["value"] == {"": {"f": "root"}, "/a": {"f": "1", "/a": "x" * 100}}


@pytest.mark.parametrize("zstd", [False, True])
def test_valkeys_wrapper(zstd):
    dump = later.wrapped(later.PATH_HASHES, zstd=zstd)
    assert values_of(dump) == values_of(later.PATH_HASHES)
    for size in range(3, len(dump)):
        with pytest.raises(Damaged):
            verified(dump[:size])


def test_the_wrappers_checksum_stands_in_for_that_of_the_rdb():
    dump = later.wrapped(later.PATH_HASHES)
    assert summary(dump)["checksum"] == "ok"
    assert summary(later.wrapped(later.PATH_HASHES, checksum=False))["checksum"] == "absent"
    with pytest.raises(Damaged):
        verified(dump.replace(b"root", b"boot"))


def test_the_values_of_dragonfly():
    values = values_of(DRAGONFLY)
    assert values[b"doc"] == rdbkit.ModuleValue("ReJSON-RL", 3, b"\x05" + string(later.DOCUMENT) + b"\x00")
    assert values[b"ttl-hash"] == rdbkit.Hash({b"a": b"1", b"b": b"2"}, {b"a": later.DRAGONFLY_DEADLINE})
    assert values[b"ttl-set"].expires_at_ms == {b"a": later.DRAGONFLY_DEADLINE}
    assert values[b"cuckoo"] == rdbkit.ForeignValue("dragonfly-cuckoo", later.SKETCHES[4][8:])
    assert summary(DRAGONFLY)["producer"] == "Dragonfly 1.34.0"


def test_only_a_whole_page_of_padding_may_follow_dragonflys_end():
    padded = later.dragonfly(*later.PLAIN_KEYS)
    assert verified(padded) == len(later.PLAIN_KEYS)
    for odd in (padded[:-1], padded + b"x", padded + bytes(4096), padded.replace(b"df-ver", b"xx-ver")):
        with pytest.raises(Damaged):
            verified(odd)


@pytest.mark.parametrize("window_gap", range(0, 30, 3))
def test_keydbs_ttls_are_found_wherever_the_window_ends(window_gap):
    filler = text_key(b"filler", bytes((16 << 10) - 60 - window_gap))
    value = values_of(later.keydb(filler, later.KEYDB_HASH + later.member_ttl(b"deleted"), version=b"6.2.2"))
    assert value[b"hash"] == rdbkit.Hash({b"a": b"1", b"b": b"2"}, {b"a": YEAR_2100})


@pytest.mark.parametrize(
    ("dump", "producer"),
    [
        (later.keydb(), "KeyDB 6.3.4"),
        (later.keydb(later.KEYDB_HASH, version=b"6.2.2"), "KeyDB 6.2.2"),
        (later.keydb(aux(b"mvcc-tstamp", b"1"), text_key(b"k"), version=b"255.255.255"), "KeyDB 255.255.255"),
        (later.keydb(text_key(b"k"), version=b"6.2.2"), "Redis 6.2.2"),
    ],
    ids=range(4),
)
def test_keydb_is_named(dump, producer):
    assert summary(dump)["producer"] == producer


def test_which_targets_load_each_format():
    assert summary(later.TEMPLATES)["loads_on"] == ["redis-8.10", "redis-8.12"]
    assert summary(later.LATEST)["loads_on"] == ["redis-8.12"]
    assert summary(later.PATH_HASHES)["loads_on"] == ["valkey-9.2"]
    assert summary(DRAGONFLY)["loads_on"] == summary(later.KEYDB)["loads_on"] == []


def test_releases_are_ordered_by_number():
    names = ["redis-8.9", "Redis 8.10.1", "redis-8.11", "redis-8.12", "redis-5", "redis-6.0.16", "valkey-9.2"]
    found = ["redis-8.8", "redis-8.10", "redis-8.10", "redis-8.12", "redis-5.0", "redis-6.0", "valkey-9.2"]
    assert [find_target(name).name for name in names] == found
    assert (nearest_target("redis", "8.14.0").name, nearest_target("redis", "4.0.14")) == ("redis-8.12", None)
    for version, own in ((b"5.0.14", "redis-5.0"), (b"6.0.9", "redis-6.0"), (b"4.0.2", "redis-6.2")):
        assert summary(rdb(aux(b"redis-ver", version)))["memory_target"] == own


@pytest.mark.parametrize("name", DUMPS)
def test_every_cut_and_many_mutations_end_in_a_diagnosis(name):
    dump, chance = DUMPS[name][:-8] + bytes(8), random.Random(name)
    for size in range(len(dump)):
        with pytest.raises(Damaged):
            verified(dump[:size])
    outcomes = set()
    for _ in range(250):
        changed = mutated(dump, chance)
        for read in READERS:
            try:
                read(changed)
                outcomes.add("read")
            except (Damaged, Unsupported):
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_a_set_of_dfs_files_is_one_dump(tmp_path):
    later.dfs_set(tmp_path, *later.SHARDS)
    for path in tmp_path.iterdir():
        records = records_of(path)
        assert {(record.db, name) for name, record in records.items()} == later.SHARD_KEYS
        assert (records[b"large"].value, records[b"other"].expires_at_ms) == (
            {b"one", b"two", b"three"},
            YEAR_2100,
        )
        with pytest.raises(BadArgument, match="cannot be read alone"):
            verified(path.read_bytes())


def test_large_runs_and_pieces(tmp_path):
    big = random.Random(2).randbytes(5 << 20)
    record = text_key(b"pieces", big)
    pieces = [later.piece(1, record[at : at + (2 << 20)]) for at in range(0, len(record), 2 << 20)]
    path = later.dfs_set(tmp_path, [later.compressed_run(text_key(b"run", big)), *pieces])
    assert values_of(path) == {b"run": big, b"pieces": big}


@pytest.mark.parametrize("missing", [-1, -4])
def test_a_value_that_lacks_a_piece_is_named(tmp_path, missing):
    records = list(later.SHARDS[1])
    del records[missing]
    with pytest.raises(Damaged, match="pieces of a large value") as caught:
        records_of(later.dfs_set(tmp_path, records))
    assert (caught.value.key, caught.value.path) == (b"large", str(tmp_path / "dump-0000.dfs"))


def test_cut_and_mutated_shards_end_in_a_diagnosis(tmp_path):
    path, chance = later.dfs_set(tmp_path, *later.SHARDS), random.Random(3)
    for number in range(2):
        shard = tmp_path / f"dump-{number:04}.dfs"
        whole = shard.read_bytes()
        content = whole[: whole.index(b"\xff" + bytes(8)) + 9]
        for size in range(0, len(content), 3):
            shard.write_bytes(content[:size])
            with pytest.raises(Damaged):
                records_of(path)
        for _ in range(300):
            shard.write_bytes(mutated(content, chance))
            with suppress(Damaged, Unsupported):
                assert len(values_of(path)) >= 4
        shard.write_bytes(whole)
