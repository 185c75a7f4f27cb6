"""Implements TIME, SLOWLOG and DEBUG, and refuses the commands that need a cluster."""

import time
from itertools import islice

from server.core.algorithms._numbers import parse_leading_float
from server.core.arguments import bounded, integer
from server.core.commands.payloads import payload_of
from server.core.commands.slots import no_cluster
from server.core.keyspace.digest import dataset_digest, value_digest
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, Status, bad_subcommand, syntax_error
from server.core.types.kinds import encoding
from server.net.client import Client
from server.net.commands.persistence import attempt

_PAYLOAD_FRAMING_BYTES = 11
_LONGEST_SLEEP_SECONDS = 86400


@command("time")
def time_(c: Client) -> Reply:
    return [b"%d" % part for part in divmod(c.server.time_microseconds, 1_000_000)]


@command("slowlog|get")
def slowlog_get(c: Client, count: bytes = b"10", *more: bytes) -> Reply:
    if more:
        raise bad_subcommand("slowlog", b"GET")
    wanted = bounded(count, -1, complaint="count should be greater than or equal to -1")
    return list(islice(c.server.statistics.slowlog, None if wanted < 0 else wanted))


@command("slowlog|len")
def slowlog_len(c: Client) -> Reply:
    return len(c.server.statistics.slowlog)


@command("slowlog|reset")
def slowlog_reset(c: Client) -> Reply:
    c.server.statistics.slowlog.clear()
    return OK


@command("debug")
def debug(c: Client, subcommand: bytes, *arguments: bytes) -> Reply:
    if not c.may_use("enable-debug-command"):
        raise ReplyError(
            'DEBUG command not allowed. If the enable-debug-command option is set to "local", you can run it '
            "from a local connection, otherwise you need to set this option in the configuration file, and "
            "then restart the server."
        )
    match subcommand.lower(), arguments:
        case b"digest", ():
            return Status(dataset_digest(c.engine.databases).hex().encode())
        case b"digest-value", keys:
            return [Status(value_digest(c.db, key).hex().encode()) for key in keys]
        case b"object", (key,):
            return _debug_object(c, key)
        case b"sleep", (seconds,):
            time.sleep(min(_LONGEST_SLEEP_SECONDS, max(0, parse_leading_float(seconds)[0])))
            return OK
        case b"set-active-expire", (switch,):
            c.server.expires_actively = bool(integer(switch))
            return OK
        case b"reload" | b"loadaof" as action, options if c.queue is None:
            return _reload(c, action, {word.lower() for word in options})
        case b"help", ():
            return [
                *map(
                    Status,
                    (
                        b"DIGEST",
                        b"DIGEST-VALUE",
                        b"OBJECT",
                        b"SLEEP",
                        b"SET-ACTIVE-EXPIRE",
                        b"RELOAD",
                        b"LOADAOF",
                    ),
                )
            ]
    raise bad_subcommand("debug", subcommand)


def _reload(c: Client, action: bytes, options: set[bytes]) -> Reply:
    if not options <= {b"nosave"}:
        raise syntax_error()
    persistence = c.server.persistence
    if action == b"reload" and not options:
        persistence.dump.job.cancel()
        attempt(persistence.dump.save)
    attempt(lambda: persistence.reload(from_log=action == b"loadaof"))
    return OK


def _debug_object(c: Client, key: bytes) -> Reply:
    if (value := c.db.keys.get(key)) is None:
        raise ReplyError("no such key")
    idle_ms, size = c.db.usage(key)[0], len(payload_of(value)) - _PAYLOAD_FRAMING_BYTES
    clock = (c.now_ms - idle_ms) // 1000 % (1 << 24)
    text = b"Value at:0x0 refcount:1 encoding:%b serializedlength:%d lru:%d lru_seconds_idle:%d"
    return Status(text % (encoding(value), size, clock, idle_ms // 1000))


@command("asking", "readonly", "readwrite")
def only_in_a_cluster(*_: object) -> Reply:
    raise no_cluster()
