"""Adapts effects for older replicas. A command that a replica lacks is replaced by its result."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from rdbkit.protocol.reach import PAYLOAD_AT, SWEEPS, TRANSFERS, key_positions
from rdbkit.protocol.signatures import SIGNATURES, find_signature
from rdbkit.rdb.payload import payload_version
from rdbkit.rdb.targets import TARGETS, Target
from server.core.commands.payloads import payload_for
from server.core.engine import Engine
from server.core.keyspace.database import Effect

_OF_REDIS_8 = frozenset(
    {"delex", "msetex", "trimslots", "xackdel", "xcfgset", "xdelex", "xidmprecord", "xnack"}
    | {name for name, signature in SIGNATURES.items() if signature.group == "array"}
)
# No replica is asked to run these, since they have not been compared with a real server.
_OF_LATEST_RELEASES = frozenset({"lmovem", "phset", "phmset", "phdel", "phdelprefix", "phpathdel"})
_OPTIONS_OF_REDIS_8 = {
    "bitop": {b"diff", b"diff1", b"andor", b"one"},
    "xtrim": {b"delref", b"acked"},
    **dict.fromkeys(("zunionstore", "zinterstore"), frozenset({b"count"})),
}
_OF_FIELD_TTLS = ("hpexpireat", "hpersist")
_WORDS_BEFORE_COUNTERS = {"xgroup": 5, "xsetid": 3}
_WITH_SCORES = ("zadd", "zincrby", "zremrangebyscore", "zrangestore", "zunionstore", "zinterstore")
_HEXADECIMAL = re.compile(rb"(?i)[( +-]*0x")
_BEYOND_KEYS = {name.partition("|")[0] for name in SWEEPS | TRANSFERS}
_PREFERRED = ("redis-7.2", "redis-7.0", "redis-6.2", "redis-7.4", "redis-8.8", "valkey-9.0", "valkey-9.2")

# Every server understands the commands with these spellings.
PLAIN = frozenset(
    spelling.encode()
    for name in SIGNATURES.keys()
    - {
        *_OF_LATEST_RELEASES,
        *_OF_REDIS_8,
        *_OPTIONS_OF_REDIS_8,
        *_OF_FIELD_TTLS,
        *PAYLOAD_AT,
        "function",
        *_WITH_SCORES,
    }
    - _WORDS_BEFORE_COUNTERS.keys()
    for spelling in (name, name.upper())
)


def is_plain(argv: Sequence[bytes]) -> bool:
    """Checks quickly whether every server understands a command that is not in PLAIN."""
    name = argv[0].lower().decode("latin-1")
    return name in _WITH_SCORES[:3] and not _is_odd_to_valkey(name, argv)


def _is_odd_to_valkey(name: str, argv: Sequence[bytes]) -> bool:
    """Valkey refuses a hexadecimal score, and reads a negative offset differently in a large set."""
    if name in _WITH_SCORES[3:]:
        has_negative_offset = any(a.lower() == b"limit" and b[:1] == b"-" for a, b in pairwise(argv))
        return has_negative_offset or any(map(_HEXADECIMAL.match, argv[3:]))
    scores = argv[-2:1:-2] if name != "zremrangebyscore" else argv[2:]
    return any(map(_HEXADECIMAL.match, scores))


def without_counters(argv: Sequence[bytes]) -> Sequence[bytes]:
    """Removes the stream counters, such as ENTRIESREAD, that servers before Redis 7.0 lack."""
    if (kept := _WORDS_BEFORE_COUNTERS.get(argv[0].lower().decode("latin-1"))) is None:
        return argv
    return [*argv[:kept], *(word for word in argv[kept:] if word.lower() == b"mkstream")]


def understands(target: Target, argv: Sequence[bytes]) -> bool:
    name = argv[0].lower().decode("latin-1")
    if name in _OF_LATEST_RELEASES:
        return False
    if not target.has_multi_part_aof and len(without_counters(argv)) < len(argv):
        return False
    if (signature := find_signature(argv)) and signature.name in PAYLOAD_AT:
        return target.reads_version(*payload_version(argv[PAYLOAD_AT[signature.name]]))
    if name in ("function", *_OF_FIELD_TTLS):
        return target.has_functions if name == "function" else target.has_field_ttls
    if target.family == "valkey" and name in _WITH_SCORES and _is_odd_to_valkey(name, argv):
        return False
    is_later = name in _OF_REDIS_8 or any(
        word.lower() in _OPTIONS_OF_REDIS_8.get(name, ()) for word in argv[1:]
    )
    return not is_later or (target.family == "redis" and target.release >= (8, 8))


def as_state(engine: Engine, effects: list[Effect], targets: Collection[Target]) -> list[Effect] | None:
    """Turns a transaction that has just run into its results. Returns None if a target cannot hold them."""
    names = [argv[0].lower().decode("latin-1") for _, argv in effects]
    if any(name in _BEYOND_KEYS for name in names):
        return None
    written = {
        (db, argv[at]): None
        for name, (db, argv) in zip(names, effects, strict=True)
        for at in key_positions(SIGNATURES.get(name), argv, True)
    }
    readable = [
        each
        for each in map(TARGETS.__getitem__, _PREFERRED)
        if all(t.reads_version(each.dialect, each.version) for t in targets)
    ]
    state: list[Effect] = []
    for db, key in written:
        if (command := next(_restoring(engine, db, key, readable), None)) is None:
            return None
        state.append((db, command))
    if "function" in names:
        if not all(each.has_functions for each in targets):
            return None
        state.append((effects[0][0], [b"FUNCTION", b"FLUSH"]))
        state += ((effects[0][0], [b"FUNCTION", b"LOAD", each.source]) for each in engine.libraries.values())
    return state


def _restoring(engine: Engine, number: int, key: bytes, formats: Sequence[Target]) -> Iterator[list[bytes]]:
    db = engine.databases[number]
    if (value := db.keys.get(key)) is None:
        yield [b"DEL", key]
        return
    for target in formats:
        if (payload := payload_for(target, key, value, ())) is not None:
            yield [b"RESTORE", key, b"%d" % (db.deadline(key) or 0), payload, b"REPLACE", b"ABSTTL"]
