"""Implements DUMP and RESTORE."""

from collections.abc import Collection

from rdbkit.errors import BadChecksum, Error
from rdbkit.kernels._buffer import chunks_of
from rdbkit.rdb.grammar._visitor import Trait
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.payload import payload_value, restore_payload
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.targets import LOSSLESS, TARGETS, Target
from rdbkit.rdb.write.adapt import Adapter
from server.core.arguments import INT64_MAX, Options, integer
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, syntax_error
from server.core.session import Session
from server.core.types.base import Stored
from server.core.types.kinds import from_packed, to_value

OWN_TARGET = TARGETS["redis-7.4"]


def payload_of(key: bytes, value: Stored) -> bytes:
    """Uses the format of Redis 7.4, unless the value needs a newer format.

    A time series has its own key inside.
    """
    record = Record(key, to_value(value))
    for target in (OWN_TARGET, LOSSLESS, TARGETS["valkey-9.2"]):
        packed = Adapter(target, ledger := Ledger()).value(record)
        if not ledger.losses:
            break
    assert packed is not None
    return b"".join(chunks_of(restore_payload(packed, (), target.version)))


def payload_for(target: Target, key: bytes, value: Stored | Packed, modules: Collection[str]) -> bytes | None:
    """Returns None if that release, with those modules, cannot hold all of the value."""
    packed = Adapter(target, ledger := Ledger(), modules).value(Record(key, to_value(value)))
    if packed is None or ledger.losses:
        return None
    return b"".join(chunks_of(restore_payload(packed, (), target.version)))


@command("dump")
def dump(c: Session, key: bytes) -> Reply:
    return None if (value := c.db.read(key)) is None else payload_of(key, value)


@command("restore", "restore-asking")
def restore(c: Session, key: bytes, ttl: bytes, payload: bytes, *arguments: bytes) -> Reply:
    flags: set[bytes] = set()
    idle_seconds = frequency = None
    options = Options(arguments)
    for word in options:
        if word in (b"replace", b"absttl"):
            flags.add(word)
        elif word == b"idletime" and frequency is None:
            if (idle_seconds := integer(options.operand())) < 0:
                raise ReplyError("Invalid IDLETIME value, must be >= 0")
        elif word == b"freq" and idle_seconds is None:
            if not 0 <= (frequency := integer(options.operand())) <= 255:
                raise ReplyError("Invalid FREQ value, must be >= 0 and <= 255")
        else:
            raise syntax_error()
    if b"replace" not in flags and c.db.fetch(key) is not None:
        raise ReplyError("Target key name already exists.", "BUSYKEY")
    if (amount := integer(ttl)) < 0:
        raise ReplyError("Invalid TTL value, must be >= 0")
    try:
        packed = payload_value(payload, is_from_server=c.is_replaying)
        if packed.traits & Trait.MEMBER_TTL or packed.encoding.type == "foreign":
            raise ReplyError("rdbserver does not hold sets with TTLs on their members, or GCRA rate limiters")
        value = from_packed(packed)
    except BadChecksum:
        raise ReplyError("DUMP payload version or checksum are wrong") from None
    except Error:
        raise ReplyError("Bad data format") from None

    deadline = min(amount + (0 if b"absttl" in flags else c.now_ms), INT64_MAX) if amount else None
    if deadline is not None and c.has_passed(deadline):
        if c.db.remove(key) is not None:
            c.log_as(b"DEL", key)
        return OK
    if c.db.is_overdue(key):  # REPLACE overwrites such a key, and so no expiry is logged for it.
        c.db.changed(key, value, 0)
        c.db.set_deadline(key, deadline)
    else:
        c.db.put(key, value, deadline)
    c.db.set_usage(key, idle_seconds and idle_seconds * 1000, frequency)
    if deadline is not None and b"absttl" not in flags:
        c.log_as(b"RESTORE", key, deadline, payload, *arguments, b"ABSTTL")
    return OK
