"""Implements CLIENT."""

import time
from collections.abc import Callable, Iterable

from server.core.arguments import Options, bounded, integer, timeout_from_milliseconds
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, Several, Verbatim, shown, syntax_error
from server.net.client import Client
from server.net.commands.connection import plain_word
from server.net.descriptions import age_of, description
from server.net.peer import Peer

_TYPES = (b"normal", b"pubsub", b"master", b"replica", b"slave")


def _choice(word: bytes, *choices: bytes) -> bytes:
    if word.lower() not in choices:
        raise syntax_error()
    return word.lower()


@command("client|id")
def client_id(c: Client) -> Reply:
    return c.id


@command("client|getname")
def getname(c: Client) -> Reply:
    return c.name or None


@command("client|setname")
def setname(c: Client, name: bytes) -> Reply:
    c.name = plain_word(name)
    return OK


@command("client|setinfo")
def setinfo(c: Client, attribute: bytes, value: bytes) -> Reply:
    if (name := shown(attribute).lower()) not in c.library:
        raise ReplyError(f"Unrecognized option '{shown(attribute)}'")
    c.library[name] = plain_word(value, shown(attribute))
    return OK


@command("client|no-touch")
def no_touch(c: Client, switch: bytes) -> Reply:
    c.touches_keys = _choice(switch, b"on", b"off") == b"off"
    c.refresh()
    return OK


@command("client|no-evict")
def no_evict(c: Client, switch: bytes) -> Reply:
    c.can_be_evicted = _choice(switch, b"on", b"off") == b"off"
    return OK


@command("client|reply")
def reply(c: Client, word: bytes) -> Reply:
    mode = _choice(word, b"on", b"off", b"skip")
    if mode == b"on":
        c.silent_replies = 0
    elif mode == b"off" or c.silent_replies < 0:
        c.silent_replies = -1
    else:
        c.silent_replies = 2 if c.connection.pump.is_special else 1  # In that mode this reply counts too.
    c.refresh()
    return OK if mode == b"on" else Several()


def _listing(clients: Iterable[Peer]) -> Reply:
    return Verbatim(b"".join(description(each) + b"\n" for each in clients))


def _has_type(word: bytes) -> Callable[[Peer], bool]:
    if word.lower() not in _TYPES:
        raise ReplyError(f"Unknown client type '{shown(word)}'")
    return lambda client: word.lower().replace(b"replica", b"slave") == client.kind.encode()


@command("client|info")
def info(c: Client) -> Reply:
    return _listing([c])


@command("client|list")
def list_(c: Client, *arguments: bytes) -> Reply:
    clients = c.server.clients
    if not arguments:
        return _listing(clients.values())
    if arguments[0].lower() == b"type" and len(arguments) == 2:
        return _listing(filter(_has_type(arguments[1]), clients.values()))
    if arguments[0].lower() != b"id" or len(arguments) < 2:
        raise syntax_error()
    ids = [integer(word, "Invalid client ID") for word in arguments[1:]]
    return _listing(clients[id] for id in ids if id in clients)


def _kill_test(c: Client, word: bytes, value: bytes) -> Callable[[Peer], bool]:
    match word:
        case b"id":
            id = bounded(value, 1, complaint="client-id should be greater than 0")
            return lambda client: client.id == id
        case b"maxage":
            if (age := integer(value, "maxage is not an integer or out of range")) <= 0:
                raise ReplyError("maxage should be greater than 0")
            return lambda client: age_of(client) >= age
        case b"type":
            return _has_type(value)
        case b"addr":
            return lambda client: client.connection.address == shown(value)
        case b"laddr":
            return lambda client: client.connection.own_address == shown(value)
        case b"user" if value in c.server.users:
            return lambda client: client.user.name == value
        case b"user":
            raise ReplyError(f"No such user '{shown(value)}'")
    raise syntax_error()


@command("client|kill")
def kill(c: Client, *arguments: bytes) -> Reply:
    by_address = len(arguments) == 1
    tests, spares_self = [], not by_address
    options = Options((b"addr", *arguments) if by_address else arguments)
    for word in options:
        if word == b"skipme":
            spares_self = _choice(options.operand(), b"yes", b"no") == b"yes"
        else:
            tests.append(_kill_test(c, word, options.operand()))
    victims = [each for each in c.server.clients.values() if all(test(each) for test in tests)]
    victims = [each for each in victims if each is not c or not spares_self]
    for victim in victims:
        c.disconnect(victim)
    if by_address and not victims:
        raise ReplyError("No such client")
    is_of_link = [word.lower() for word in arguments] == [b"type", b"master"]
    if is_of_link and (upstream := c.server.replication.upstream) is not None:
        return upstream.drop_link()
    return OK if by_address else len(victims)


@command("client|unblock")
def unblock(c: Client, id: bytes, *reason: bytes) -> Reply:
    if len(reason) > 1:
        raise syntax_error()
    if reason and reason[0].lower() not in (b"timeout", b"error"):
        raise ReplyError("CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
    client, blocked = c.server.clients.get(integer(id)), c.server.blocked
    if client is None or client not in blocked:
        return 0
    if reason and reason[0].lower() == b"error":
        blocked.release(client, ReplyError("client unblocked via CLIENT UNBLOCK", "UNBLOCKED"))
    else:
        blocked.give_up(client)
    return 1


@command("client|pause")
def pause(c: Client, timeout: bytes, *mode: bytes) -> Reply:
    if len(mode) > 1:
        raise syntax_error()
    if mode and mode[0].lower() not in (b"write", b"all"):
        raise ReplyError("CLIENT PAUSE mode must be WRITE or ALL")
    until = time.monotonic() + timeout_from_milliseconds(timeout, c.now_ms) / 1000
    reads_too = c.server.pauses_reads or not mode or mode[0].lower() == b"all"
    c.server.pause(max(until, c.server.asked_pause), reads_too=reads_too)
    return OK


@command("client|unpause")
def unpause(c: Client) -> Reply:
    c.server.pause(0, reads_too=False)
    return OK
