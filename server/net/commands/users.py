"""Implements ACL."""

import os
import secrets

from rdbkit.errors import Error
from server.access.denials import explanation
from server.access.selector import CATEGORIES, Selector, has_spaces
from server.access.user import BadRule, OpenSelector
from server.access.users import DEFAULT
from server.core.arguments import integer
from server.core.registry import COMMANDS, command, find_command
from server.core.replies import OK, Members, Reply, ReplyError, bad_subcommand, shown, wrong_arity
from server.net.client import Client
from server.process import log

_MOST_BITS = 4096


def _at_most_one(name: bytes, arguments: tuple[bytes, ...]) -> bytes | None:
    if len(arguments) > 1:
        raise bad_subcommand("acl", name)
    return arguments[0] if arguments else None


@command("acl|setuser")
def setuser(c: Client, name: bytes, *rules: bytes) -> Reply:
    if has_spaces(name):
        raise ReplyError("Usernames can't contain spaces or null characters")
    try:
        c.server.users.put(c.server.users.changed(name, rules))
    except OpenSelector as error:
        raise ReplyError(f"{error} starting at '{shown(error.rule)}'.") from None
    except BadRule as error:
        raise ReplyError(f"Error in ACL SETUSER modifier '{shown(error.rule)}': {error}") from None
    _enforce(c)
    return OK


@command("acl|deluser")
def deluser(c: Client, *names: bytes) -> Reply:
    if DEFAULT in names:
        raise ReplyError("The 'default' user cannot be removed")
    deleted = sum(c.server.users.pop(name, None) is not None for name in names)
    _enforce(c)
    return deleted


def _enforce(c: Client) -> None:
    """Ends the connections of deleted users, and those that listen to a channel that is now forbidden."""
    c.server.refresh_clients()
    for client in list(c.server.clients.values()):
        if client.user.name not in c.server.users or not all(
            client.user.may_listen_to(name, is_pattern=kind == b"p")
            for kind, names in client.subscriptions.items()
            for name in names
        ):
            c.disconnect(client)


def _described(selector: Selector) -> dict[str, Reply]:
    return {
        "commands": b" ".join(selector.command_rules),
        "keys": b" ".join(selector.key_rules),
        "channels": b" ".join(selector.channel_rules),
    }


@command("acl|getuser")
def getuser(c: Client, name: bytes) -> Reply:
    if (user := c.server.users.get(name)) is None:
        return None
    first, *others = map(_described, user.selectors)
    return {"flags": Members(user.flags), "passwords": list(user.digests), **first, "selectors": others}


@command("acl|list")
def list_(c: Client) -> Reply:
    return [b" ".join([b"user", name, *c.server.users[name].rules]) for name in sorted(c.server.users)]


@command("acl|users")
def users(c: Client) -> Reply:
    return sorted(c.server.users)


@command("acl|whoami")
def whoami(c: Client) -> Reply:
    return c.user.name


@command("acl|cat")
def cat(_: Client, *arguments: bytes) -> Reply:
    if (category := _at_most_one(b"CAT", arguments)) is None:
        return CATEGORIES
    if (word := shown(category).lower()) not in CATEGORIES:
        raise ReplyError(f"Unknown category '{shown(category)[:128]}'")
    return [name for name, each in COMMANDS.items() if f"@{word}" in each.signature.categories]


@command("acl|genpass")
def genpass(_: Client, *arguments: bytes) -> Reply:
    bits = integer(_at_most_one(b"GENPASS", arguments) or b"256")
    if not 0 < bits <= _MOST_BITS:
        raise ReplyError(
            "ACL GENPASS argument must be the number of bits for the output password, "
            f"a positive number up to {_MOST_BITS}"
        )
    return secrets.token_hex(bits // 8 + 1)[: (bits + 3) // 4]


@command("acl|dryrun")
def dryrun(c: Client, name: bytes, *argv: bytes) -> Reply:
    if (user := c.server.users.get(name)) is None:
        raise ReplyError(f"User '{shown(name)}' not found")
    try:
        signature = find_command(argv).signature
    except ReplyError:
        raise ReplyError(f"Command '{shown(argv[0])}' not found") from None
    if not signature.accepts(len(argv)):
        raise wrong_arity(signature.name)
    denial = user.denial(signature, argv)
    return OK if denial is None else explanation(name, denial, names_subject=True)


@command("acl|log")
def log_(c: Client, *arguments: bytes) -> Reply:
    if (word := _at_most_one(b"LOG", arguments) or b"10").lower() == b"reset":
        c.server.denials.clear()
        return OK
    return c.server.denials.latest(max(integer(word), 0), c.now_ms)


def _require_file(c: Client) -> None:
    if c.server.users.path is None:
        raise ReplyError(
            "This Redis instance is not configured to use an ACL file. Set aclfile, or keep the users in "
            "redis.conf with CONFIG REWRITE."
        )


@command("acl|load")
def load(c: Client) -> Reply:
    _require_file(c)
    try:
        c.server.users.reload()
    except (Error, OSError) as error:
        raise ReplyError(os.fsencode(f"{error}. The users stay as they were.")) from None
    _enforce(c)
    return OK


@command("acl|save")
def save(c: Client) -> Reply:
    _require_file(c)
    try:
        c.server.users.save()
    except (Error, OSError) as error:
        log.warning("The users cannot be saved: %s", error)
        raise ReplyError(os.fsencode(f"The users cannot be saved: {error}")) from None
    return OK
