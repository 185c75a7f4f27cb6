"""Defines each type byte and opcode. A new release needs a few rows here and one in targets.py.

Redis and Valkey agree on types 0 to 21 and opcodes from 0xF4 up. For the others, the file's magic decides.
Dragonfly has the magic of Redis, and is known by an aux field.
"""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import ClassVar, NamedTuple

from rdbkit.errors import Damaged, Error, Unsupported
from rdbkit.rdb.grammar._visitor import Container, Encoding, Layout
from rdbkit.rdb.grammar._walk import Opcode

HEADER_BYTES = 9
PAYLOAD_ENDING_BYTES = 10  # A DUMP payload ends with its RDB version and a checksum.
FIRST_CHECKSUM_VERSION = 5

_LISTPACK, _ZIPLIST = Container.LISTPACK, Container.ZIPLIST

STRING = Encoding(0, "string", "string", Layout.STRING)
LIST_LINKED = Encoding(1, "list", "linkedlist", Layout.STRINGS)
SET_TABLE = Encoding(2, "set", "hashtable", Layout.STRINGS)
ZSET_TEXT = Encoding(3, "zset", "skiplist", Layout.TEXT_SCORES)
HASH_TABLE = Encoding(4, "hash", "hashtable", Layout.PAIRS)
ZSET_SKIPLIST = Encoding(5, "zset", "skiplist", Layout.BINARY_SCORES)
MODULE = Encoding(7, "module", "module", Layout.MODULE)
HASH_ZIPMAP = Encoding(9, "hash", "zipmap", Layout.ONE_CONTAINER, Container.ZIPMAP)
LIST_ZIPLIST = Encoding(10, "list", "ziplist", Layout.ONE_CONTAINER, _ZIPLIST)
SET_INTSET = Encoding(11, "set", "intset", Layout.ONE_CONTAINER, Container.INTSET)
ZSET_ZIPLIST = Encoding(12, "zset", "ziplist", Layout.ONE_CONTAINER, _ZIPLIST)
HASH_ZIPLIST = Encoding(13, "hash", "ziplist", Layout.ONE_CONTAINER, _ZIPLIST)
LIST_OF_ZIPLISTS = Encoding(14, "list", "quicklist", Layout.NODES, _ZIPLIST)
STREAM_1 = Encoding(15, "stream", "stream", Layout.STREAM, stream_version=1)
HASH_LISTPACK = Encoding(16, "hash", "listpack", Layout.ONE_CONTAINER, _LISTPACK)
ZSET_LISTPACK = Encoding(17, "zset", "listpack", Layout.ONE_CONTAINER, _LISTPACK)
LIST_OF_LISTPACKS = Encoding(18, "list", "quicklist", Layout.TAGGED_NODES, _LISTPACK)
STREAM_2 = Encoding(19, "stream", "stream", Layout.STREAM, stream_version=2)
SET_LISTPACK = Encoding(20, "set", "listpack", Layout.ONE_CONTAINER, _LISTPACK)
STREAM_3 = Encoding(21, "stream", "stream", Layout.STREAM, stream_version=3)

HASH_TTL_TABLE_DRAFT = Encoding(22, "hash", "hashtable", Layout.TTL_FIRST_PAIRS)
HASH_TTL_LISTPACK_DRAFT = Encoding(23, "hash", "listpackex", Layout.TTL_CONTAINER, _LISTPACK)
HASH_TTL_TABLE = Encoding(24, "hash", "hashtable", Layout.TTL_FIRST_PAIRS, has_minimum=True)
HASH_TTL_LISTPACK = Encoding(25, "hash", "listpackex", Layout.TTL_CONTAINER, _LISTPACK, has_minimum=True)
STREAM_4 = Encoding(26, "stream", "stream", Layout.STREAM, stream_version=4)
STREAM_5 = Encoding(27, "stream", "stream", Layout.STREAM, stream_version=5)
ARRAY = Encoding(28, "array", "sliced-array", Layout.ARRAY)
HASH_NAMES_LISTPACK = Encoding(29, "hash", "template-listpack", Layout.NAMES_AND_CONTAINER)
HASH_TEMPLATE_LISTPACK = Encoding(30, "hash", "template-listpack", Layout.TEMPLATE_CONTAINER, _LISTPACK)
HASH_NAMES_ARRAY = Encoding(31, "hash", "template-array", Layout.NAMES_AND_STRINGS)
HASH_TEMPLATE_ARRAY = Encoding(32, "hash", "template-array", Layout.TEMPLATE_STRINGS)
BITMAP = Encoding(33, "bitmap", "roaring", Layout.BITMAP)
SET_TTL_LISTPACK = Encoding(34, "set", "listpackex", Layout.TTL_CONTAINER, _LISTPACK, has_minimum=True)
SET_TTL_TABLE = Encoding(35, "set", "hashtable", Layout.TTL_FIRST_PAIRS, has_minimum=True)
RATE_LIMIT = Encoding(36, "foreign", "gcra", Layout.RATE_LIMIT)
KEYDB_CRON = Encoding(64, "foreign", "keydb-cron", Layout.CRON)

HASH_TTL_VALKEY = Encoding(22, "hash", "hashtable", Layout.TTL_LAST_PAIRS)
PATH_HASH = Encoding(23, "pathhash", "radix-tree", Layout.PATHS)

_DRAGONFLY_ENCODINGS = (
    Encoding(30, "module", "dragonfly-json", Layout.JSON_TEXT),
    Encoding(31, "hash", "hashtable", Layout.SECONDS_LAST_PAIRS),
    Encoding(32, "set", "hashtable", Layout.SECONDS_LAST_PAIRS),
    Encoding(33, "foreign", "dragonfly-bloom", Layout.BLOOM),
    Encoding(34, "foreign", "dragonfly-bloom-2", Layout.CHUNKED_BLOOM),
    Encoding(35, "foreign", "dragonfly-count-min", Layout.COUNT_MIN),
    Encoding(36, "foreign", "dragonfly-top-k", Layout.TOP_K),
    Encoding(37, "foreign", "dragonfly-cuckoo", Layout.CUCKOO),
)

# No server has these two. They are the results of rewriting.
FOREIGN = Encoding(190, "foreign", "foreign", Layout.FOREIGN)
_SET_TTL_LAST = Encoding(191, "set", "hashtable", Layout.TTL_LAST_PAIRS)

ZSTD_RECORDS, LZ4_RECORDS, VALUE_PIECE = 201, 202, 224  # Only the shard files of Dragonfly have these.
_FIRST_OPCODE = 200

# This maps each encoding to the RDB version that introduced it.
_COMMON_ENCODINGS = {
    **dict.fromkeys((STRING, LIST_LINKED, SET_TABLE, ZSET_TEXT, HASH_TABLE), 1),
    **dict.fromkeys((HASH_ZIPMAP, LIST_ZIPLIST, SET_INTSET, ZSET_ZIPLIST), 2),
    HASH_ZIPLIST: 4,
    LIST_OF_ZIPLISTS: 7,
    **dict.fromkeys((ZSET_SKIPLIST, MODULE), 8),
    STREAM_1: 9,
    **dict.fromkeys((HASH_LISTPACK, ZSET_LISTPACK, LIST_OF_LISTPACKS, STREAM_2), 10),
    **dict.fromkeys((SET_LISTPACK, STREAM_3), 11),
}
_COMMON_OPCODES = {
    0xFF: Opcode.END,
    0xFE: Opcode.SELECT_DB,
    0xFD: Opcode.DEADLINE_SECONDS,
    0xFC: Opcode.DEADLINE_MS,
    0xFB: Opcode.RESIZE_DB,
    0xFA: Opcode.AUX,
    0xF9: Opcode.FREQUENCY,
    0xF8: Opcode.IDLE,
    0xF7: Opcode.MODULE_AUX,
    0xF6: Opcode.DRAFT_FUNCTION,
    0xF5: Opcode.FUNCTION,
    0xF4: Opcode.SLOT_INFO,
}


class TooNew(Unsupported):
    """A file of a newer RDB version holds something that cannot be read."""

    hint = "This is not a sign of damage. Upgrade rdbkit, or use the server that wrote the file."


class Unreadable(TooNew):
    """A file has a kind of record that is known to exist, but whose layout is not."""

    hint = "This is not a sign of damage. Have the server that wrote the file save it without such records."


class PlainForms(NamedTuple):
    """Names the encodings into which the walk rewrites the values that cannot leave their own file."""

    small_hash: Encoding = HASH_LISTPACK
    hash: Encoding = HASH_TABLE
    expiring_hash: Encoding = HASH_TTL_VALKEY
    expiring_set: Encoding = _SET_TTL_LAST
    module: Encoding = MODULE
    foreign: Encoding = FOREIGN


@dataclass(frozen=True, eq=False)
class Dialect:
    plain_forms: ClassVar[PlainForms] = PlainForms()

    name: str
    magic: bytes
    versions: range
    encodings: dict[Encoding, int]
    opcodes: dict[int, Opcode]
    # The (version, type byte) pairs that are known to exist, but that cannot be read.
    unreadable: dict[tuple[int, int], str] = field(default_factory=dict)
    # Servers load a type under a header that is too old for it. The types of this version and later are
    # not read there, since other builds gave their numbers to other types.
    exact_from: int = 1000
    # No stock server has these types, and each has its number only in the version that introduced it.
    passing: frozenset[Encoding] = frozenset()
    opcodes_since: dict[Opcode, int] = field(default_factory=dict)

    @property
    def has_redis_magic(self) -> bool:
        return self.magic == b"REDIS"

    def encoding_table(self, version: int) -> list[Encoding | None]:
        return _tables(self, version)[0]

    def opcode_table(self, version: int) -> list[Opcode]:
        return _tables(self, version)[1]

    def header(self, version: int) -> bytes:
        return self.magic + b"%0*d" % (HEADER_BYTES - len(self.magic), version)

    def too_new(self, version: int, problem: str, offset: int | None) -> TooNew:
        cause = f"{self.name} RDB version {version} is newer than this rdbkit, and {problem}"
        return TooNew(cause, offset=offset)

    def unknown_record(self, code: int, version: int, offset: int, following: bytes) -> Error:
        if version not in self.versions:
            return self.too_new(version, f"it has a record of the unknown kind {code}", offset)
        if what := self.unreadable.get((version, code)):
            if code >= _FIRST_OPCODE:
                return Unreadable(f"opcode {code} is {what}", offset=offset)
            return Unreadable(f"type {code} is {what}", offset=offset, key=_short_name(following))
        return Damaged(f"byte 0x{code:02x} is not a type or opcode of RDB version {version}", offset=offset)


@cache
def _tables(dialect: Dialect, version: int) -> tuple[list[Encoding | None], list[Opcode]]:
    by_code = {
        encoding.code: encoding
        for encoding, since in dialect.encodings.items()
        if (
            since == version
            if encoding in dialect.passing
            else since <= version or since < dialect.exact_from
        )
    }
    opcodes = {
        code: opcode
        for code, opcode in dialect.opcodes.items()
        if dialect.opcodes_since.get(opcode, 0) <= version
    }
    return (
        [by_code.get(code) for code in range(256)],
        [Opcode.KEY if code in by_code else opcodes.get(code, Opcode.UNKNOWN) for code in range(256)],
    )


def _short_name(data: bytes) -> bytes | None:
    """Returns the string at the start of `data`, if it is short and not compressed."""
    start = 2 if data[:1] == b"\x40" else 1
    size = int.from_bytes(data[start - 1 : start])
    return data[start : start + size] if data[:1] <= b"\x40" and 0 < size <= len(data) - start else None


REDIS: Dialect = Dialect(
    "Redis",
    b"REDIS",
    versions=range(1, 18),
    encodings={
        **_COMMON_ENCODINGS,
        **dict.fromkeys(
            (HASH_TTL_TABLE_DRAFT, HASH_TTL_LISTPACK_DRAFT, HASH_TTL_TABLE, HASH_TTL_LISTPACK), 12
        ),
        STREAM_4: 13,
        **dict.fromkeys((STREAM_5, ARRAY), 14),
        **dict.fromkeys(
            (HASH_NAMES_LISTPACK, HASH_TEMPLATE_LISTPACK, HASH_NAMES_ARRAY, HASH_TEMPLATE_ARRAY), 15
        ),
        BITMAP: 16,
        **dict.fromkeys((SET_TTL_LISTPACK, SET_TTL_TABLE, RATE_LIMIT), 17),
        KEYDB_CRON: 9,
    },
    opcodes={
        **_COMMON_OPCODES,
        0xF3: Opcode.KEY_METADATA,
        0xF2: Opcode.TEMPLATE,
        0xF1: Opcode.NO_EVICT,
        0x6B: Opcode.ENTERPRISE_HINT,
        0x79: Opcode.ENTERPRISE_HINT,
    },
    unreadable={
        (8, 6): "module data of a Redis 4.0 release candidate, which only its module can step over",
        **dict.fromkeys(
            ((14, 29), (15, 33)), "a GCRA rate limiter in a version whose layout of it is not known"
        ),
        **dict.fromkeys(
            ((16, 34), (16, 35), (16, 36)),
            "a GCRA rate limiter or a set with member TTLs, whose numbers in RDB version 16 are not known",
        ),
        (16, 0xF1): "probably the no-evict mark, which is known only from RDB version 17 on",
    },
    exact_from=15,
    passing=frozenset({RATE_LIMIT, KEYDB_CRON}),
    opcodes_since={Opcode.TEMPLATE: 15, Opcode.NO_EVICT: 17},
)

VALKEY: Dialect = Dialect(
    "Valkey",
    b"VALKEY",
    versions=range(80, 82),
    encodings={**_COMMON_ENCODINGS, HASH_TTL_VALKEY: 80, PATH_HASH: 81},
    opcodes={**_COMMON_OPCODES, 0xF3: Opcode.SLOT_IMPORT},
    unreadable={(81, 0xF2): "a command inside a forkless sync, which only a replica can apply"},
    exact_from=81,
)

# Dragonfly writes version 9 whatever its types are.
DRAGONFLY: Dialect = Dialect(
    "Dragonfly",
    b"REDIS",
    versions=range(9, 10),
    encodings=dict.fromkeys((*_COMMON_ENCODINGS, HASH_TTL_VALKEY, *_DRAGONFLY_ENCODINGS), 9),
    opcodes={**_COMMON_OPCODES, 220: Opcode.KEY_FLAGS, 223: Opcode.SEARCH_IDS},
    unreadable=dict.fromkeys(((9, code) for code in range(38, 48)), "a type of a newer Dragonfly"),
)

# The walk of a `.dfs` file stops at each record that holds other records.
DRAGONFLY_SHARD: Dialect = replace(
    DRAGONFLY,
    opcodes=DRAGONFLY.opcodes | dict.fromkeys((ZSTD_RECORDS, LZ4_RECORDS, VALUE_PIECE), Opcode.END),
    unreadable={
        **DRAGONFLY.unreadable,
        (9, 222): "the graph of a vector index, whose layout differs between releases of Dragonfly",
        **dict.fromkeys(((9, 200), (9, 210), (9, 211)), "a part of Dragonfly's replication stream"),
    },
)

# JSON Lines are rendered in this dialect, which has every type of value at once. No server loads it.
UNIVERSAL_DIALECT: Dialect = replace(
    REDIS,
    encodings={
        **{
            encoding: min(since, 14)
            for encoding, since in REDIS.encodings.items()
            if not encoding.is_rewritten and encoding.code != PATH_HASH.code
        },
        **dict.fromkeys((PATH_HASH, FOREIGN), 14),
    },
    opcodes_since={Opcode.NO_EVICT: 14},
)

DIALECTS = (REDIS, VALKEY)
