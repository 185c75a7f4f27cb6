"""Implements MIGRATE. As in Redis, the whole server waits for the target, which makes the move atomic."""

import socket
from collections.abc import Sequence

from server.core.arguments import Options, integer
from server.core.commands.payloads import payload_of
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, Status, shown, syntax_error
from server.core.session import Session
from server.net._replies import encode_reply

_LONGEST_REPLY = 1024
_LONGEST_TIMEOUT_MS = 10**9


@command("migrate")
def migrate(
    c: Session, host: bytes, port: bytes, key: bytes, db: bytes, timeout: bytes, *arguments: bytes
) -> Reply:
    keys: Sequence[bytes] = [key]
    login: list[Sequence[bytes]] = []
    flags, options = set(), Options(arguments)
    for word in options:
        if word in (b"copy", b"replace"):
            flags.add(word)
        elif word in (b"auth", b"auth2"):
            login = [(b"AUTH", *options.operands(1 if word == b"auth" else 2))]
        elif word != b"keys":
            raise syntax_error()
        elif key:
            raise ReplyError(
                "When using MIGRATE KEYS option, the key argument must be set to the empty string"
            )
        else:
            keys = options.operands(options.left)
    timeout_ms, selection = integer(timeout), (b"SELECT", b"%d" % integer(db))
    restores = {}
    for name in keys:
        if (value := c.db.read(name)) is not None:
            ttl = 0 if (deadline := c.db.deadline(name)) is None else max(deadline - c.now_ms, 1)
            restores[name] = (b"RESTORE", name, b"%d" % ttl, payload_of(value), *flags & {b"replace"})
    if not restores:
        return Status(b"NOKEY")

    seconds = (min(timeout_ms, _LONGEST_TIMEOUT_MS) if timeout_ms > 0 else 1000) / 1000
    try:
        with socket.create_connection((shown(host), integer(port)), seconds) as target:
            if refusals := [line for line in _exchange(target, [*login, selection]) if line[:1] == b"-"]:
                raise _refused(refusals[0])
            answers = _exchange(target, list(restores.values()))
    except (OSError, OverflowError, UnicodeError):
        raise ReplyError("error or timeout talking to the target instance", "IOERR") from None
    moved = [name for name, line in zip(restores, answers, strict=True) if line == b"+OK"]
    if moved and b"copy" not in flags:
        for name in moved:
            c.db.remove(name)
        c.log_as(b"DEL", *moved)
    return next((_refused(line) for line in answers if line != b"+OK"), OK)


def _exchange(target: socket.socket, commands: Sequence[Sequence[bytes]]) -> list[bytes]:
    target.sendall(b"".join(encode_reply(each, False) for each in commands))
    with target.makefile("rb") as file:
        lines = [file.readline(_LONGEST_REPLY) for _ in commands]
    if not all(line.endswith(b"\r\n") for line in lines):
        raise ConnectionError
    return [line[:-2] for line in lines]


def _refused(line: bytes) -> ReplyError:
    return ReplyError(b"Target instance replied with error: " + line[1:])
