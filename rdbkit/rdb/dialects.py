"""Defines each type byte and opcode. A new release needs a few rows here and one in targets.py.

Redis and Valkey agree on types 0 to 21 and opcodes from 0xF4 up. For the others, the file's magic decides.
"""

from dataclasses import dataclass, field
from functools import cached_property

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

HASH_TTL_VALKEY = Encoding(22, "hash", "hashtable", Layout.TTL_LAST_PAIRS)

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


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    magic: bytes
    versions: range
    encodings: dict[Encoding, int]
    opcodes: dict[int, Opcode]
    # The (version, type byte) pairs that are known to exist, but that cannot be read.
    unreadable: dict[tuple[int, int], str] = field(default_factory=dict)

    @cached_property
    def encoding_table(self) -> list[Encoding | None]:
        by_code = {encoding.code: encoding for encoding in self.encodings}
        return [by_code.get(code) for code in range(256)]

    @cached_property
    def opcode_table(self) -> list[Opcode]:
        return [
            Opcode.KEY if encoding else self.opcodes.get(code, Opcode.UNKNOWN)
            for code, encoding in enumerate(self.encoding_table)
        ]

    def header(self, version: int) -> bytes:
        return self.magic + b"%0*d" % (HEADER_BYTES - len(self.magic), version)

    def too_new(self, version: int, problem: str, offset: int | None) -> TooNew:
        cause = f"{self.name} RDB version {version} is newer than this rdbkit, and {problem}"
        return TooNew(cause, offset=offset)

    def unknown_record(self, code: int, version: int, offset: int) -> Error:
        if version not in self.versions:
            return self.too_new(version, f"it has a record of the unknown kind {code}", offset)
        if what := self.unreadable.get((version, code)):
            return Unsupported(
                f"type {code} is {what}",
                offset=offset,
                hint="Load the file in the server that wrote it, delete those keys, and save again.",
            )
        return Damaged(f"byte 0x{code:02x} is not a type or opcode of RDB version {version}", offset=offset)


REDIS: Dialect = Dialect(
    "Redis",
    b"REDIS",
    versions=range(1, 15),
    encodings={
        **_COMMON_ENCODINGS,
        **dict.fromkeys(
            (HASH_TTL_TABLE_DRAFT, HASH_TTL_LISTPACK_DRAFT, HASH_TTL_TABLE, HASH_TTL_LISTPACK), 12
        ),
        STREAM_4: 13,
        **dict.fromkeys((STREAM_5, ARRAY), 14),
    },
    opcodes={
        **_COMMON_OPCODES,
        0xF3: Opcode.KEY_METADATA,
        0x6B: Opcode.ENTERPRISE_HINT,
        0x79: Opcode.ENTERPRISE_HINT,
    },
    unreadable={(8, 6): "module data of a Redis 4.0 release candidate, which only its module can step over"},
)

VALKEY: Dialect = Dialect(
    "Valkey",
    b"VALKEY",
    versions=range(80, 81),
    encodings={**_COMMON_ENCODINGS, HASH_TTL_VALKEY: 80},
    opcodes={**_COMMON_OPCODES, 0xF3: Opcode.SLOT_IMPORT},
)

DIALECTS = (REDIS, VALKEY)
