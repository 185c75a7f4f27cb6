"""Implements MIGRATE. As in Redis, the whole server waits for the target, which makes the move atomic."""

from collections.abc import Iterable, Sequence

from rdbkit.rdb.module_builds import EVERY_MODULE
from rdbkit.rdb.targets import Target
from server.core.arguments import Options, integer
from server.core.commands.payloads import payload_for, payload_of
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, Status, shown, syntax_error
from server.core.types.base import Stored
from server.net.client import Client
from server.net.migration_targets import TargetConnection

_TOO_NEW = b"-ERR DUMP payload version or checksum are wrong"
_LONGEST_TIMEOUT_MS = 10**9


@command("migrate")
def migrate(
    c: Client, host: bytes, port: bytes, key: bytes, db: bytes, timeout: bytes, *arguments: bytes
) -> Reply:
    keys: Sequence[bytes] = [key]
    login: tuple[bytes, ...] = ()
    flags, options = set(), Options(arguments)
    for word in options:
        if word in (b"copy", b"replace"):
            flags.add(word)
        elif word in (b"auth", b"auth2"):
            login = tuple(options.operands(1 if word == b"auth" else 2))
        elif word != b"keys":
            raise syntax_error()
        elif key:
            raise ReplyError(
                "When using MIGRATE KEYS option, the key argument must be set to the empty string"
            )
        else:
            keys = options.operands(options.left)
    timeout_ms, number = integer(timeout), integer(db)
    if not (values := {name: value for name in keys if (value := c.db.read(name)) is not None}):
        return Status(b"NOKEY")

    def send(target: TargetConnection, names: Iterable[bytes]) -> dict[bytes, bytes]:
        verb, restores = b"RESTORE-ASKING" if c.server.cluster else b"RESTORE", {}
        for name in names:
            ttl = 0 if (deadline := c.db.deadline(name)) is None else max(deadline - c.now_ms, 1)
            if (payload := _payload_for(target.release, name, values[name])) is not None:
                restores[name] = (verb, name, b"%d" % ttl, payload, *flags & {b"replace"})
        return dict(zip(restores, target.exchange(list(restores.values())), strict=True))

    seconds = (min(timeout_ms, _LONGEST_TIMEOUT_MS) if timeout_ms > 0 else 1000) / 1000
    tls = c.server.tls.client_context if c.server.tls and c.server.settings.flag("tls-cluster") else None
    destination, answers = (shown(host), integer(port), login, tls), dict.fromkeys(values, _TOO_NEW)
    try:
        with c.server.migration_targets.connected(destination, number, seconds) as (target, greetings):
            if refusals := [line for line in greetings if line[:1] == b"-"]:
                raise _refused(refusals[0])
            answers |= send(target, values)
            if target.release is None and _TOO_NEW in answers.values():
                target.ask_release()
                answers |= send(target, [name for name, line in answers.items() if line == _TOO_NEW])
        reply = next((_refused(line) for line in answers.values() if line != b"+OK"), OK)
    except (OSError, OverflowError, UnicodeError):
        reply = ReplyError("error or timeout talking to the target instance", "IOERR")
    moved = [name for name, line in answers.items() if line == b"+OK"]
    if moved and b"copy" not in flags:
        for name in moved:
            c.db.remove(name)
        c.log_as(b"DEL", *moved)
    return reply


def _payload_for(release: Target | None, key: bytes, value: Stored) -> bytes | None:
    return payload_of(key, value) if release is None else payload_for(release, key, value, (EVERY_MODULE,))


def _refused(line: bytes) -> ReplyError:
    return ReplyError(b"Target instance replied with error: " + line[1:])
