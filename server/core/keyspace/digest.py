"""Computes DEBUG DIGEST, so that a dataset can be compared with that of a real server."""

from collections.abc import Iterable
from functools import reduce
from hashlib import sha1

from rdbkit import values
from rdbkit.kernels._doubles import score_text
from server.core.keyspace.database import Database
from server.core.types.kinds import to_value

_SIZE = 20
_MOST_ARRAY_GAPS = 1 << 16  # Redis digests each gap, which can take years for a sparser array.
_TYPE_CODES = {
    "string": 0,
    "list": 1,
    "set": 2,
    "zset": 3,
    "hash": 4,
    "module": 5,
    "stream": 6,
    "array": 7,
    "pathhash": 8,
}


def _added(state: int, data: bytes) -> int:
    """The order of these calls does not affect the digest."""
    return state ^ int.from_bytes(sha1(data).digest())


def _mixed(state: int, *pieces: bytes) -> int:
    """The order of the pieces affects the digest."""
    for data in pieces:
        state = int.from_bytes(sha1(_added(state, data).to_bytes(_SIZE)).digest())
    return state


def _with_value(state: int, db: Database, key: bytes) -> int:
    value = to_value(db.keys[key])
    state = _mixed(state, _TYPE_CODES[values.type_name(value)].to_bytes(4))
    parts: Iterable[int] = ()
    match value:
        case bytes():
            state = _mixed(state, value)
        case list():
            state = reduce(_mixed, value, state)
        case set():
            state = reduce(_added, value, state)
        case values.SortedSet():
            parts = (
                _mixed(0, member, score_text(score, whole_as_integer=False))
                for member, score in value.scores.items()
            )
        case values.Hash():
            marks = {name: _added(0, b"!!hexpire!!") for name in value.expires_at_ms}
            parts = (_mixed(0, name, text) ^ marks.get(name, 0) for name, text in value.fields.items())
        case values.Stream():
            for id, fields in value.entries:
                state = _mixed(state, b"%d.%d" % id, *(each for pair in fields for each in pair))
        case values.PathHash():
            parts = (_mixed(0, path, *pair) for path, pairs in value.paths.items() for pair in pairs.items())
        case values.ModuleValue():
            state = _mixed(state, value.data)
        case values.Array() if (length := max(value.items) + 1) - len(value.items) <= _MOST_ARRAY_GAPS:
            state = reduce(_mixed, (value.items.get(index, b"(null)") for index in range(length)), state)
        case values.Array():
            parts = (_mixed(0, b"%d" % index, item) for index, item in value.items.items())
    state = reduce(_added, (part.to_bytes(_SIZE) for part in parts), state)
    return state if db.deadline(key) is None else _added(state, b"!!expire!!")


def value_digest(db: Database, key: bytes) -> bytes:
    return (_with_value(0, db, key) if key in db.keys else 0).to_bytes(_SIZE)


def dataset_digest(databases: Iterable[Database]) -> bytes:
    total = 0
    for db in databases:
        if len(db.keys):
            total = _mixed(total, db.number.to_bytes(4))
            for key in db.keys:
                total = _added(total, _with_value(_mixed(0, key), db, key).to_bytes(_SIZE))
    return total.to_bytes(_SIZE)
