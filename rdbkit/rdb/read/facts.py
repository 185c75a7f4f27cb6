"""Collects what a walk learns about the whole file, whichever keys the filters select."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rdbkit.rdb.dialects import DRAGONFLY, KEYDB_CRON, REDIS, Dialect
from rdbkit.rdb.functions import loads_only_on_valkey
from rdbkit.rdb.grammar._visitor import Encoding, Trait
from rdbkit.rdb.grammar._walk import Opcode
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.targets import Target, own_target
from rdbkit.text import printable
from rdbkit.values import Extra, Function, KeyMetadata

# These are the sources that are rendered as a temporary RDB.
FORMAT_NAMES = {"jsonl": "JSON Lines", "aof": "an AOF", "dfs": "a set of .dfs files"}

# This aux field names a time series whose rules a scan could not read.
LOST_RULES = "rdbkit-lost-rules"

_MAX_AUX_FIELDS = 1000  # Servers write only a few aux fields.
_MAX_AUX_BYTES = 1024
_KEYDB_FIELDS = frozenset({b"mvcc-tstamp", b"repl-masters"})
_YEAR_10000 = 253402300800


def faults_in(dialect: Dialect | None) -> dict[Trait, str]:
    """Maps each trait that makes a value invalid to its error message."""
    faults = {Trait.WRONG_STREAM_LENGTH: "the stream's length is not its number of entries"}
    if dialect is REDIS:
        faults[Trait.FAR_FIELD_TTL] = "a hash field's expiry time is past the last that Redis accepts"
    return faults


@dataclass(slots=True)
class ModuleUse:
    keys: int = 0
    bytes: int = 0
    aux_bytes: int = 0
    annotated_keys: int = 0
    version: int = 0  # This is the highest encoding version of the module's keys and auxiliary data.
    required: bool = False  # This is False if the module only added metadata that a server may skip.


class Rendering(NamedTuple):
    """Describes the real source, when an RDB is only our temporary form of that source."""

    format: Literal["jsonl", "aof", "dfs"]
    target: Target
    producer: str | None
    obstacles: Callable[[Target, Collection[str]], list[str]]  # This takes a target and its added modules.
    is_known_whole: bool = True  # This is False if nothing says how many files the source should have.


@dataclass
class Facts:
    dialect: Dialect
    version: int
    size: int = 0
    checksum: int | None = None
    has_frame_checksum: bool = False  # Valkey checks a compressed file with this, in place of its own.
    has_replication_marker: bool = False
    aux: dict[bytes, bytes] = field(default_factory=dict)
    cached_scripts: int = 0
    opcodes: set[Opcode] = field(default_factory=set)
    encodings: dict[Encoding, bytes] = field(default_factory=dict)  # Each encoding maps to its first key.
    # Each trait maps to its first key and that key's offset.
    traits: dict[Trait, tuple[bytes, int]] = field(default_factory=dict)
    modules: dict[str, ModuleUse] = field(default_factory=dict)
    libraries: dict[bytes, int] = field(default_factory=dict)  # Each library maps to its size.
    has_valkey_library: bool = False
    # Each database maps to its numbers of keys and of keys with a TTL.
    size_hints: dict[int, tuple[int, int]] = field(default_factory=dict)
    templates: dict[int, tuple[bytes, ...]] = field(default_factory=dict)  # Each ID maps to field names.
    keys_with_keydb_ttls: int = 0
    has_sticky_keys: bool = False
    databases: set[int] = field(default_factory=lambda: {0})  # These were selected, and may have keys.
    empty_keys: int = 0
    rendering: Rendering | None = None
    uncarried: Ledger = field(default_factory=Ledger)  # The source holds this data, but its records do not.

    @property
    def highest_db(self) -> int:
        return max(self.databases)

    @property
    def is_newer(self) -> bool:
        """This is True if the RDB version is newer than this rdbkit knows."""
        return self.version not in self.dialect.versions

    @property
    def has_checksum(self) -> bool:
        return self.checksum is not None or self.has_frame_checksum

    @property
    def is_keydb(self) -> bool:
        """KeyDB writes no name. Redis never had a release 6.3, and has none of the other marks."""
        return self.dialect is REDIS and (
            (self.server_version or "").startswith("6.3.")
            or bool(self.keys_with_keydb_ttls or _KEYDB_FIELDS & self.aux.keys())
            or KEYDB_CRON in self.encodings
        )

    @property
    def family(self) -> str:
        return "valkey" if b"valkey-ver" in self.aux or self.dialect.name == "Valkey" else "redis"

    @property
    def server_version(self) -> str | None:
        text = self.aux.get(f"{self.family}-ver".encode())
        return None if text is None else printable(text)

    @property
    def producer(self) -> str | None:
        if self.rendering is not None:
            return self.rendering.producer
        if self.dialect is DRAGONFLY:
            return (
                f"Dragonfly {printable(self.aux.get(b'df-ver', b'')).removeprefix('df-').lstrip('v')}".strip()
            )
        if self.server_version is None:
            return "KeyDB" if self.is_keydb else None
        server = f"{'KeyDB' if self.is_keydb else self.family.title()} {self.server_version}"
        ours = self.aux.get(b"rdbkit-ver")
        return f"rdbkit {printable(ours)} for {server}" if ours else server

    @property
    def created_at_ms(self) -> int | None:
        seconds, more = self.aux.get(b"ctime", b""), self.aux.get(b"rdbkit-ctime-ms", b"")[:3]
        if not (seconds.isdigit() and 0 < int(seconds) < _YEAR_10000 - 86400):
            return None
        return int(seconds) * 1000 + (int(more) if more.isdigit() else 0)

    @property
    def own_target(self) -> Target:
        if self.rendering is not None:
            return self.rendering.target
        found = re.match(r"(\d+)\.(\d+)", self.server_version or "")
        release = (int(found[1]), int(found[2])) if found else None
        return own_target(self.dialect, min(self.version, self.dialect.versions[-1]), self.family, release)

    def blank(self) -> "Facts":
        """Returns the facts for another walk of a part of this file."""
        return Facts(self.dialect, self.version, templates=self.templates)

    def take_over(self, later: "Facts") -> None:
        """Adds what the walk of a later run of keys has learnt. Its counts start again from zero."""
        self.opcodes |= later.opcodes
        for encoding, key in later.encodings.items():
            self.encodings.setdefault(encoding, key)
        for trait, place in later.traits.items():
            self.traits.setdefault(trait, place)
        for module, more in later.modules.items():
            use = self.use_of(module, more.version)
            use.keys, use.bytes = use.keys + more.keys, use.bytes + more.bytes
        self.empty_keys += later.empty_keys
        later.modules, later.empty_keys = {}, 0

    def note_aux(self, name: bytes, value: bytes) -> None:
        if name == b"lua":
            self.cached_scripts += 1
        elif name == b"search-index" and self.dialect is DRAGONFLY:
            self.uncarried.lose("search_indexes", value.partition(b" ")[0])
        elif name == LOST_RULES.encode():
            self.uncarried.lose("series_rules", value, "TSDB-TYPE")
        elif len(self.aux) < _MAX_AUX_FIELDS:
            self.aux[name[:_MAX_AUX_BYTES]] = value[:_MAX_AUX_BYTES]

    def note_sizes(self, db: int, keys: int, expiring_keys: int) -> None:
        self.size_hints[db] = (keys, expiring_keys)

    def note_key(self, key: bytes, offset: int, encoding: Encoding, traits: int) -> None:
        self.encodings.setdefault(encoding, key)
        for trait in Trait:
            if traits & trait:
                self.traits.setdefault(trait, (key, offset))

    def note_metadata(self, metadata: KeyMetadata) -> None:
        self.use_of(metadata.module, 0, required=not metadata.skippable).annotated_keys += 1

    def note_extra(self, record: Extra, size: int) -> None:
        if isinstance(record, Function):
            self.libraries[record.library] = len(record.source)
            self.has_valkey_library |= loads_only_on_valkey(record)
        else:
            self.use_of(record.module, record.version).aux_bytes += size

    def use_of(self, module: str, version: int, *, required: bool = True) -> ModuleUse:
        use = self.modules.setdefault(module, ModuleUse())
        use.required |= required
        use.version = max(use.version, version)
        return use
