"""Implements those subcommands of DEBUG that test harnesses use, and that cannot harm the server."""

import secrets
import time

from server.core.algorithms._numbers import parse_leading_float
from server.core.arguments import integer, not_negative
from server.core.commands.payloads import payload_of
from server.core.commands.strings import check_length
from server.core.keyspace.digest import dataset_digest, value_digest
from server.core.registry import command
from server.core.replies import (
    OK,
    Attributes,
    BigNumber,
    Members,
    Push,
    Reply,
    ReplyError,
    Several,
    Status,
    Truth,
    Verbatim,
    bad_subcommand,
    syntax_error,
)
from server.core.types.kinds import encoding
from server.net.client import Client
from server.net.commands.administration import require_enabled
from server.net.commands.persistence import attempt
from server.process import log
from server.replication.feed import NO_ID

_PAYLOAD_FRAMING_BYTES = 11
_LONGEST_SLEEP_SECONDS = 86400
_SUBCOMMANDS = (
    b"CHANGE-REPL-ID DIGEST DIGEST-VALUE ERROR LOADAOF LOG OBJECT POPULATE PROTOCOL RELOAD"
    b" SET-ACTIVE-EXPIRE SLEEP"
)
# These tune structures that only Redis has, and change no reply there either.
_WITHOUT_EFFECT = (b"dict-resizing", b"quicklist-packed-threshold", b"replybuffer")
# Client libraries test their parsers against exactly these values.
_SAMPLES: dict[bytes, Reply] = {
    b"string": b"Hello World",
    b"integer": 12345,
    b"double": 3.141,
    b"bignum": BigNumber(b"1234567999999999999999999999999999999"),
    b"null": None,
    b"array": [0, 1, 2],
    b"set": Members([0, 1, 2]),
    b"map": {number: Truth(number == 1) for number in range(3)},
    b"attrib": Several(
        [Attributes({b"key-popularity": [b"key:123", 90]}), b"Some real reply following the attribute"]
    ),
    b"push": Several([b"Some real reply following the push reply", Push([b"server-cpu-usage", 42])]),
    b"verbatim": Verbatim(b"This is a verbatim\nstring"),
    b"true": Truth(1),
    b"false": Truth(0),
}


@command("debug")
def debug(c: Client, subcommand: bytes, *arguments: bytes) -> Reply:
    require_enabled(c, "debug")
    match subcommand.lower(), arguments:
        case b"digest", ():
            return Status(dataset_digest(c.engine.databases).hex().encode())
        case b"digest-value", keys:
            return [Status(value_digest(c.db, key).hex().encode()) for key in keys]
        case b"object", (key,):
            return _object(c, key)
        case b"protocol", (kind,):
            return _sample(c, kind.lower())
        case b"error", (line,):
            raise ReplyError.of_line(line)
        case b"help", ():
            return [*map(Status, sorted([*_SUBCOMMANDS.split(), *map(bytes.upper, _WITHOUT_EFFECT)]))]
        case b"log", (message,):
            log.warning("DEBUG LOG: %s", message.decode(errors="backslashreplace"))
        case b"sleep", (seconds,):
            time.sleep(min(_LONGEST_SLEEP_SECONDS, max(0, parse_leading_float(seconds)[0])))
        case b"set-active-expire", (switch,):
            c.server.expires_actively = bool(integer(switch))
        case b"populate", (_, *more) if len(more) <= 2:
            _populate(c, *arguments)
        case b"change-repl-id", ():
            (feed := c.server.replication.feed).rename(secrets.token_hex(20))
            feed.previous_id, feed.previous_end = NO_ID, -1
        case b"reload" | b"loadaof" as action, options:
            _reload(c, action, {word.lower() for word in options})
        case word, (_, *_) if word in _WITHOUT_EFFECT:
            pass
        case _:
            raise bad_subcommand("debug", subcommand)
    return OK


def _sample(c: Client, kind: bytes) -> Reply:
    if kind not in _SAMPLES:
        raise ReplyError(b"Wrong protocol type name. Please use one of the following: " + b"|".join(_SAMPLES))
    if kind == b"push" and not c.resp3:
        raise ReplyError("RESP2 is not supported by this command")
    if kind == b"attrib" and not c.resp3:
        return _SAMPLES[kind][1]
    if kind == b"push" and c.queue is not None:  # EXEC's reply has room for only one of the two.
        return _SAMPLES[kind][0]
    return _SAMPLES[kind]


def _populate(c: Client, count: bytes, prefix: bytes = b"key", length: bytes = b"0") -> None:
    """Unlike in Redis, the keys are logged, so that the AOF and the replicas have them too."""
    keys, size = not_negative(count), not_negative(length)
    check_length(c, size)
    c.engine.refuse_writes()
    if c.server.durability.refusal:
        raise ReplyError(c.server.durability.refusal, "MISCONF")
    for number in range(keys):
        key, value = b"%b:%d" % (prefix, number), b"value:%d" % number
        if c.db.probe(key) is None:
            c.db.put(key, value := value[:size].ljust(size, b"\0") if size else value)
            c.log_as(b"SET", key, value)


def _reload(c: Client, action: bytes, options: set[bytes]) -> None:
    if c.queue is not None:
        raise ReplyError("Command not allowed inside a transaction")
    if not options <= {b"nosave"}:
        raise syntax_error()
    persistence = c.server.persistence
    if action == b"reload" and not options:
        persistence.dump.job.cancel()
        attempt(persistence.dump.save)
    attempt(lambda: persistence.reload(from_log=action == b"loadaof"))


def _object(c: Client, key: bytes) -> Reply:
    if (value := c.db.keys.get(key)) is None:
        raise ReplyError("no such key")
    idle_ms, size = c.db.usage(key)[0], len(payload_of(key, value)) - _PAYLOAD_FRAMING_BYTES
    clock = (c.now_ms - idle_ms) // 1000 % (1 << 24)
    text = b"Value at:0x0 refcount:1 encoding:%b serializedlength:%d lru:%d lru_seconds_idle:%d"
    return Status(text % (encoding(value), size, clock, idle_ms // 1000))
