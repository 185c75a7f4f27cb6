"""Implements the handshake, and the other commands about a client's own connection."""

import re

from server.access.selector import Denial, Reason
from server.access.user import User
from server.access.users import DEFAULT
from server.core.arguments import Options, integer
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, Status, shown, syntax_error, wrong_arity
from server.net.client import Client

REDIS_VERSION = "7.4.0"  # Clients choose their commands by this version.

_PONG = Status(b"PONG")
_NOBODY = User(b"")


@command("ping")
def ping(c: Client, *message: bytes) -> Reply:
    if len(message) > 1:
        raise wrong_arity("ping")
    if c.is_subscribed and not c.resp3:
        return b"pong", b"".join(message)
    return message[0] if message else _PONG


@command("echo")
def echo(_: Client, message: bytes) -> Reply:
    return message


@command("quit")
def quit_(c: Client, *_: bytes) -> Reply:
    c.connection.close()
    return OK


@command("reset")
def reset(c: Client) -> Reply:
    c.reset()
    return Status(b"RESET")


def _authenticate(c: Client, by: bytes, name: bytes, password: bytes) -> None:
    # An unknown name takes the same steps, so that the timing does not tell which users exist.
    if not (user := c.server.users.get(name, _NOBODY)).accepts(password):
        c.note_denial(name, Denial(Reason.AUTH, 0, by))
        raise ReplyError("invalid username-password pair or user is disabled.", "WRONGPASS")
    c.log_in(user)


@command("auth")
def auth(c: Client, *credentials: bytes) -> Reply:
    if len(credentials) > 2:
        raise syntax_error()
    if len(credentials) == 1 and c.server.users[DEFAULT].takes_any_password:
        raise ReplyError(
            "AUTH <password> called without any password configured for the default user. "
            "Are you sure your configuration is correct?"
        )
    _authenticate(c, b"AUTH", credentials[0] if len(credentials) == 2 else DEFAULT, credentials[-1])
    return OK


def plain_word(text: bytes, what: str = "Client names") -> bytes:
    """Refuses special characters, because CLIENT LIST has no quoting."""
    if not re.fullmatch(rb"[!-~]*", text):
        raise ReplyError(f"{what} cannot contain spaces, newlines or special characters.")
    return text


@command("hello")
def hello(c: Client, *arguments: bytes) -> Reply:
    version = 3 if c.resp3 else 2
    if arguments and (
        version := integer(arguments[0], "Protocol version is not an integer or out of range")
    ) not in (2, 3):
        raise ReplyError("unsupported protocol version", "NOPROTO")
    credentials, name, options = None, c.name, Options(arguments[1:])
    for word in options:
        if word == b"auth" and options.left >= 2:
            credentials = options.operands(2)
        elif word == b"setname" and options.left:
            name = plain_word(options.operand())
        else:
            raise ReplyError(f"Syntax error in HELLO option '{shown(options.latest)}'")
    if credentials is not None:
        _authenticate(c, b"HELLO", *credentials)
    if c.needs_password:
        raise ReplyError(
            "HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH "
            "<user> <pass> option can be used to authenticate the client and select the RESP protocol "
            "version at the same time",
            "NOAUTH",
        )
    c.name, c.resp3 = name, version == 3
    c.refresh()
    identity = {"server": "redis", "version": REDIS_VERSION, "proto": version, "id": c.id}
    return identity | {
        "mode": "cluster" if c.server.cluster else "standalone",
        "role": "replica" if c.engine.is_replica else "master",
        "modules": [],
    }
