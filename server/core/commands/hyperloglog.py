"""HyperLogLogs, which are strings with the same bytes as in Redis.

The header is `HYLL`, the form (dense or sparse), three unused bytes, and the latest count as eight bytes,
lowest first, whose highest bit says that it is stale. _registers.pyx deals with what follows.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from server.core.algorithms._registers import Corrupt, absorb, add, make_dense, runs, unpack
from server.core.algorithms.cardinality import REGISTERS, estimate
from server.core.commands.strings import editable
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, Status, shown
from server.core.session import Session

_SPARSE_LIMIT = 3000  # This is the default of hll-sparse-max-bytes.
_HEADER_BYTES = 16
_DENSE_BYTES = _HEADER_BYTES + REGISTERS * 6 // 8
_DENSE, _SPARSE = b"HYLL\0", b"HYLL\1"
_COUNT = slice(8, _HEADER_BYTES)
_STALE = 0x80
_EMPTY = _SPARSE.ljust(_HEADER_BYTES, b"\0") + b"\x7f\xff"


def _checked(value: bytes | None) -> bytes:
    """A key that does not exist counts as empty."""
    if value is None:
        return _EMPTY
    if len(value) == _DENSE_BYTES if value.startswith(_DENSE) else _is_sparse(value):
        return value
    raise ReplyError("Key is not a valid HyperLogLog string value.", "WRONGTYPE")


def _is_sparse(value: bytes | bytearray) -> bool:
    return value.startswith(_SPARSE) and len(value) >= _HEADER_BYTES


def _corrupt() -> ReplyError:
    return ReplyError("Corrupted HLL object detected", "INVALIDOBJ")


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except Corrupt:
        raise _corrupt() from None


def _store_stale(c: Session, key: bytes, data: bytearray, changes: int = 1) -> None:
    data[_HEADER_BYTES - 1] |= _STALE
    c.db.changed(key, data, changes)


@command("pfadd")
def pfadd(c: Session, key: bytes, *elements: bytes) -> Reply:
    value = c.db.fetch(key, bytes)
    data, changes = editable(_checked(value)), int(value is None)
    for done, element in enumerate(elements):
        try:
            changes += add(data, element, _SPARSE_LIMIT)
        except Corrupt:
            if changes:  # As in Redis, the earlier elements stay added.
                _store_stale(c, key, data)
                c.log_as(b"PFADD", key, *elements[:done])
            raise _corrupt() from None
    if changes:
        _store_stale(c, key, data, changes)
    return changes > 0


@command("pfcount")
def pfcount(c: Session, key: bytes, *others: bytes) -> Reply:
    if others:
        return estimate(_union(c, key, *others)[0])
    value = _checked(c.db.read(key, bytes))
    if value[_HEADER_BYTES - 1] & _STALE:
        data = bytearray(value) if c.engine.is_frozen else editable(value)
        with _decoding():
            count = estimate(unpack(data))
        if not c.engine.is_frozen:
            data[_COUNT] = count.to_bytes(8, "little")
            c.db.changed(key, data)
        return count
    return int.from_bytes(value[_COUNT], "little")


@command("pfmerge")
def pfmerge(c: Session, destination: bytes, *sources: bytes) -> Reply:
    ranks, any_dense = _union(c, destination, *sources)
    data = editable(c.db.fetch(destination, bytes) or _EMPTY)
    if any_dense and _is_sparse(data):
        make_dense(data)
    absorb(data, ranks, _SPARSE_LIMIT)
    _store_stale(c, destination, data)
    return OK


def _union(c: Session, *keys: bytes) -> tuple[bytearray, bool]:
    """Returns the highest rank of each register, and whether any of the values is dense."""
    ranks, any_dense = bytearray(REGISTERS), False
    with _decoding():
        for key in keys:
            value = _checked(c.db.read(key, bytes))
            any_dense |= not _is_sparse(value)
            unpack(editable(value), ranks)
    return ranks, any_dense


@command("pfdebug")
def pfdebug(c: Session, action: bytes, key: bytes) -> Reply:
    if (value := c.db.fetch(key, bytes)) is None:
        raise ReplyError("The specified key does not exist")
    data = editable(_checked(value))
    word, was_sparse = action.lower(), _is_sparse(data)
    if word == b"encoding":
        return Status(b"sparse" if was_sparse else b"dense")
    if word == b"decode":
        if not was_sparse:
            raise ReplyError("HLL encoding is not sparse")
        return _described(data)
    if word not in (b"getreg", b"todense"):
        raise ReplyError(f"Unknown PFDEBUG subcommand '{shown(action)}'")
    if was_sparse:
        with _decoding():
            make_dense(data)
        c.db.changed(key, data, quietly=True)
    return list(unpack(data)) if word == b"getreg" else was_sparse


def _described(data: bytearray) -> bytes:
    text = bytearray()
    for size, rank, length in runs(data):
        text += b"v:%d,%d " % (rank, length) if rank else b"%b:%d " % (b"z" if size == 1 else b"Z", length)
    return bytes(text[:-1])


@command("pfselftest")
def pfselftest(c: Session) -> Reply:
    """The two forms must agree, and the estimate must lie within six standard errors."""
    sparse, dense = bytearray(_EMPTY), bytearray(_EMPTY)
    make_dense(dense)
    for count in range(1, 100_001):
        for data in (sparse, dense):
            add(data, b"%d" % count, _SPARSE_LIMIT)
        if count in (1, 10, 100, 1000, 10_000, 100_000):
            if (ranks := unpack(dense)) != unpack(sparse):
                raise ReplyError("dense/sparse disagree", "TESTFAILED")
            if abs(estimate(ranks) - count) > 1 + count * 6 * 1.04 / REGISTERS**0.5:
                raise ReplyError(f"Too big error. card:{count}", "TESTFAILED")
    return OK
