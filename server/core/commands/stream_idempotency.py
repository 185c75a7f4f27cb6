"""Implements the IDMP and IDMPAUTO options of XADD, and XIDMPRECORD and XCFGSET."""

from collections.abc import Sequence
from dataclasses import dataclass

from xxhash import xxh3_128_intdigest

from server.core.arguments import UINT64_MAX, Options, integer, pairs
from server.core.commands.stream_arguments import entry_id, existing
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, syntax_error
from server.core.session import Session
from server.core.types.stream import Stream
from server.core.types.stream_ids import id_text

_LIMITS = {b"idmp-duration": (86400, "seconds"), b"idmp-maxsize": (10000, "entries")}


@dataclass(slots=True)
class Mark:
    """Holds the producer and the idempotent ID that identify a repeat. IDMPAUTO leaves `name` empty."""

    producer: bytes
    name: bytes = b""

    def earlier_id(self, c: Session, stream: Stream, fields: Sequence[bytes]) -> int | None:
        self.name = self.name or _name_from(fields)
        with stream.changing_producers() as producers:
            if not c.is_replaying:
                producers.forget_aged(self.producer, c.now_ms)
            return producers.find(self.producer, self.name)

    def record(self, stream: Stream, id: int) -> None:
        with stream.changing_producers() as producers:
            producers.record(self.producer, self.name, id)

    def log(self, c: Session, key: bytes, id: int) -> None:
        """Logs the record apart from its XADD.

        Otherwise Redis would drop the entry on replay if an expired record had the same name.
        """
        c.log_as(b"XIDMPRECORD", key, self.producer, self.name, id_text(id))


def is_mark(word: bytes, options: Options) -> bool:
    return (word == b"idmp" and options.left > 1) or (word == b"idmpauto" and options.left > 0)


def take_mark(word: bytes, options: Options, earlier: Mark | None) -> Mark:
    if earlier is not None:
        raise ReplyError("syntax error, IDMP/IDMPAUTO specified multiple times")
    operands = options.operands(2 if word == b"idmp" else 1)
    for operand, what in zip(operands, ("producer", "idempotent"), strict=False):
        if not operand:
            raise ReplyError(f"syntax error, {word.upper().decode()} requires a non-empty {what} ID")
    return Mark(*operands)


def _name_from(fields: Sequence[bytes]) -> bytes:
    """Computes the same 16 bytes as Redis, since snapshots store them. Field order does not matter."""
    hashes = [
        xxh3_128_intdigest(name + len(name).to_bytes(8, "little") + text) for name, text in pairs(fields)
    ]
    low, high = [each & UINT64_MAX for each in hashes], [each >> 64 for each in hashes]
    return _folded(low, high) + _folded(high, low)


def _folded(added: list[int], rotated: list[int]) -> bytes:
    mixed = 0
    for half in rotated:
        mixed ^= half << 1 | half >> 63
    return ((sum(added) ^ mixed) & UINT64_MAX).to_bytes(8, "little")


@command("xidmprecord")
def xidmprecord(c: Session, key: bytes, producer: bytes, name: bytes, text: bytes) -> Reply:
    id, mark = entry_id(text), Mark(producer, name)
    if not producer or not name:
        raise ReplyError(f"{'idempotent' if producer else 'producer'} ID must be non-empty")
    stream = existing(c.db.fetch(key, Stream))
    if stream.find(id) is None:
        raise ReplyError("No such message in stream")
    if (earlier := mark.earlier_id(c, stream, ())) != id:
        # In an AOF, this means that the earlier record had expired.
        if earlier is not None and not c.is_replaying:
            raise ReplyError("IID already exists for this producer with a different stream ID")
        mark.record(stream, id)
        c.db.changed(key, stream, quietly=True)
    return OK


@command("xcfgset")
def xcfgset(c: Session, key: bytes, *arguments: bytes) -> Reply:
    stream = existing(c.db.fetch(key, Stream))
    chosen: dict[bytes, int] = {}
    options = Options(arguments)
    for word in options:
        if word not in _LIMITS or not options.left:
            raise syntax_error()
        name, (highest, unit) = word.upper().decode(), _LIMITS[word]
        if word in chosen:
            raise ReplyError(f"{name} specified multiple times")
        chosen[word] = integer(options.operand())
        if not 1 <= chosen[word] <= highest:
            raise ReplyError(f"{name} must be between 1 and {highest} {unit}")
    if not chosen:
        raise ReplyError("At least one parameter must be specified")
    with stream.changing_producers() as producers:
        old = producers.duration_seconds, producers.max_size
        new = chosen.get(b"idmp-duration", old[0]), chosen.get(b"idmp-maxsize", old[1])
        if new == old:
            return OK
        producers.duration_seconds, producers.max_size = new
        producers.clear()
    c.db.changed(key, stream, quietly=True)
    return OK
