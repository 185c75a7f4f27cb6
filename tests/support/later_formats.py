"""Builds the records of Redis 8.10 and 8.12, Valkey 9.2, KeyDB and Dragonfly from their layouts."""

import importlib
import struct

import lz4.frame

from rdbkit.io.compression import codec_of_name
from tests.support.handmade import (
    YEAR_2100,
    aux,
    key,
    length,
    listpack,
    milliseconds,
    rdb,
    select,
    stream,
    string,
    strings,
    text_key,
)

NO_EVICT = b"\xf1"
LONG = b"x" * 100
DRAGONFLY_EPOCH_MS = 1_675_209_600_000
STICKY, MEMCACHED = b"\xdc" + struct.pack("<I", 1), b"\xdc" + struct.pack("<II", 2, 7)


def database(number, keys):
    return select(number) + b"\xfb" + length(keys) + length(0)


def template(number, *names):
    return b"\xf2" + length(number) + length(len(names)) + strings(*names)


def redis_8_10(*records):
    return rdb(aux(b"redis-ver", b"8.10.0"), *records, header=b"REDIS0015")


def redis_8_12(*records):
    return rdb(aux(b"redis-ver", b"8.12.0"), *records, header=b"REDIS0017")


def valkey_9_2(*records):
    return rdb(aux(b"valkey-ver", b"9.2.0"), *records, header=b"VALKEY081")


def wrapped(dump, *, checksum=True, zstd=False):
    """Valkey leaves the RDB's own checksum at zero inside its wrapper."""
    plain = dump[:-8] + bytes(8)
    if zstd:
        return b"VCS\x01\x02\x00\x01" + zstd_frame(plain)
    return b"VCS\x01\x01\x00\x01" + lz4.frame.compress(plain, content_checksum=checksum, store_size=False)


def zstd_frame(data):
    return importlib.import_module(codec_of_name(".zst").module).compress(data)


def roaring(*buckets):
    """Each bucket is its high bits and a dict of containers, which are lists of bits or of ranges."""
    data = struct.pack("<Q", len(buckets))
    for high, containers in buckets:
        runs = [isinstance(each[0], range) for each in containers.values()]
        data += struct.pack("<I", high)
        if any(runs):
            flags = sum(flag << place for place, flag in enumerate(runs))
            data += struct.pack("<HH", 12347, len(runs) - 1) + flags.to_bytes((len(runs) + 7) // 8, "little")
        else:
            data += struct.pack("<II", 12346, len(runs))
        for (middle, bits), is_runs in zip(containers.items(), runs, strict=True):
            data += struct.pack("<HH", middle, (sum(map(len, bits)) if is_runs else len(bits)) - 1)
        data += bytes(4 * len(runs) if len(runs) >= 4 or not any(runs) else 0)
        for bits, is_runs in zip(containers.values(), runs, strict=True):
            if is_runs:
                data += struct.pack("<H", len(bits))
                data += b"".join(struct.pack("<HH", each.start, len(each) - 1) for each in bits)
            elif len(bits) > 4096:
                data += sum(1 << bit for bit in bits).to_bytes(8192, "little")
            else:
                data += struct.pack(f"<{len(bits)}H", *bits)
    return data


def bitmap(name, size, *buckets):
    return key(33, name, length(size), string(roaring(*buckets)))


def path_hash(name, paths):
    rows = (
        string(path) + length(len(fields)) + b"".join(strings(*pair) for pair in fields.items())
        for path, fields in paths.items()
    )
    return key(23, name, length(len(paths)), *rows)


TEMPLATES = redis_8_10(
    template(0, b"age", b"name"),
    template(70, b"1", b"bio"),
    database(0, 7),
    key(30, b"user:1", listpack(0, 42, b"Ann")),
    b"\xfc" + milliseconds(YEAR_2100) + key(30, b"user:2", listpack(0, -7, LONG)),
    key(32, b"user:3", length(70), b"\xc0\x05", string(LONG)),
    key(29, b"own:1", length(0), listpack(5, b"bb"), listpack(99, b"x", b"y")),
    key(29, b"own:2", length(1), length(1), string(b"f"), listpack(99, b"v")),
    key(31, b"own:3", length(0), listpack(b"a", b"b"), strings(b"1", LONG)),
    key(31, b"own:4", length(1), length(1), string(b"f"), string(b"v")),
)
TEMPLATE_HASHES = {
    b"user:1": {b"age": b"42", b"name": b"Ann"},
    b"user:2": {b"age": b"-7", b"name": LONG},
    b"user:3": {b"1": b"5", b"bio": LONG},
    b"own:1": {b"5": b"x", b"bb": b"y"},
    b"own:2": {b"f": b"v"},
    b"own:3": {b"a": b"1", b"b": LONG},
    b"own:4": {b"f": b"v"},
}

BITS = {0: [0, 9, 65535], 1: [range(3, 21), range(23, 24)], 2: list(range(0, 10000, 2))}
RATE_LIMIT = key(36, b"limiter", length(1 << 50))
EXPIRING_SETS = (
    key(34, b"small", milliseconds(YEAR_2100), listpack(b"a", YEAR_2100, 7, 0)),
    key(35, b"large", milliseconds(YEAR_2100), length(2), length(6), string(b"a"), length(0), string(LONG)),
)
LATEST = redis_8_12(
    database(0, 4), NO_EVICT + text_key(b"kept"), *EXPIRING_SETS, bitmap(b"bits", 20000, (0, BITS))
)

PATHS = {b"": {b"f": b"root"}, b"/a": {b"f": b"1", b"/a": LONG}}
PATH_HASHES = valkey_9_2(database(0, 2), path_hash(b"tree", PATHS), text_key(b"plain"))


def member_ttl(member, deadline=YEAR_2100):
    return aux(b"keydb-subexpire-key", member) + aux(b"keydb-subexpire-when", b"%d" % deadline)


def keydb(*records, version=b"6.3.4"):
    return rdb(aux(b"redis-ver", version), select(0), *records)


CRON = key(64, b"job", string(b"return 1"), milliseconds(YEAR_2100), milliseconds(1000), b"\x01\x01k\x00")
KEYDB_HASH = key(4, b"hash", length(2), strings(b"a", b"1", b"b", b"2")) + member_ttl(b"a")
KEYDB = keydb(
    KEYDB_HASH,
    key(2, b"set", length(2), strings(b"a", b"b")) + member_ttl(b"b"),
    key(5, b"zset", length(1), string(b"a"), struct.pack("<d", 1)) + member_ttl(b"a"),
    CRON,
)

_SECONDS = b"\xc2" + struct.pack("<i", 2_000_000_000)
DRAGONFLY_DEADLINE = DRAGONFLY_EPOCH_MS + 2_000_000_000_000
DOCUMENT = b'{"a":[1,2]}'
DRAGONFLY_JSON = key(30, b"doc", string(DOCUMENT))
DRAGONFLY_HASH = key(
    31, b"ttl-hash", length(2), strings(b"a", b"1"), _SECONDS, strings(b"b", b"2"), b"\xc0\xff"
)
DRAGONFLY_SET = key(32, b"ttl-set", length(2), string(b"a"), _SECONDS, string(b"b"), b"\xc0\xff")
_BLOOM = length(0) + struct.pack("<dd", 2, 0.01) + bytes([0, 3, 50, 1, 7])
SKETCHES = (
    key(33, b"bloom", _BLOOM, string(bytes(64))),
    key(34, b"bloom-2", _BLOOM, length(64), strings(bytes(24), bytes(40))),
    key(35, b"count-min", bytes([40, 2, 9]), bytes(640)),
    key(36, b"top-k", bytes([0, 2, 4, 2]), struct.pack("<d", 0.9), b"\x01\x01a\x05", string(bytes(32))),
    key(37, b"cuckoo", bytes([2, 20, 1, 8, 0, 0, 1]), length(16), string(bytes(16))),
)
PLAIN_KEYS = (
    text_key(b"text", expires_at_ms=YEAR_2100),
    key(18, b"list", length(1), length(2), listpack(b"a", 2)),
    key(16, b"hash", listpack(b"f", b"v")),
    key(17, b"zset", listpack(b"m", 1)),
    stream(),
)


def dragonfly(*records, fields=(), snapshot=None, padded=True):
    """The padding repeats earlier bytes of the file, as Dragonfly's buffer does."""
    opening = [aux(b"snapshot-id", snapshot)] if snapshot else []
    opening += aux(b"redis-ver", b"7.4.0"), aux(b"df-ver", b"df-v1.34.0"), aux(b"ctime", b"1760000000")
    data = rdb(*opening, *(aux(*pair) for pair in fields), *records)[:-8] + bytes(8)
    return data + (data[9:-9] * (4096 // (len(data) - 18) + 1))[: -len(data) % 4096] if padded else data


def compressed_run(*records, zstd=False):
    data = b"".join(records)
    return b"\xc9" + string(zstd_frame(data)) if zstd else b"\xca" + string(lz4.frame.compress(data))


def piece(number, data):
    return b"\xe0" + struct.pack("<II", number, len(data)) + data


def dfs_set(directory, *shards, fields=(), name="dump", snapshot=b"one"):
    """Each shard is a list of records. Returns the summary's path."""
    directory.mkdir(exist_ok=True)
    for number, records in enumerate(shards):
        data = dragonfly(*records, fields=[*fields, (b"shard-id", b"%d" % number)], snapshot=snapshot)
        (directory / f"{name}-{number:04}.dfs").write_bytes(data)
    summary = dragonfly(fields=[*fields, (b"shard-count", b"%d" % len(shards))], snapshot=snapshot)
    (path := directory / f"{name}-summary.dfs").write_bytes(summary)
    return path


_LARGE = key(2, b"large", length(3), strings(b"one", b"two", b"three"))
_OTHER = text_key(b"other", expires_at_ms=YEAR_2100)
SHARDS = (
    [
        select(0),
        PLAIN_KEYS[0],
        compressed_run(*PLAIN_KEYS[1:3], select(1), PLAIN_KEYS[3]),
        text_key(b"after"),
    ],
    [
        select(2),
        piece(1, _LARGE[:12]),
        compressed_run(select(0), PLAIN_KEYS[4], piece(2, _OTHER[:-2]), zstd=True),
        b"\xdf" + length(1) + string(b"index") + length(1) + string(b"hash") + length(0),
        piece(1, _LARGE[12:16]),
        piece(2, _OTHER[-2:]),
        text_key(b"between"),
        piece(1, _LARGE[16:]),
    ],
    [],
)
SHARD_KEYS = {
    *((0, name) for name in (b"text", b"list", b"hash", b"s", b"other", b"between")),
    *((1, b"zset"), (1, b"after"), (2, b"large")),
}
