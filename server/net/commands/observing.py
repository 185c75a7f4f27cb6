"""Implements MONITOR, and the subcommands of CLIENT for caching on the client's side."""

from collections.abc import Sequence
from itertools import pairwise

from server.core.arguments import Options, integer
from server.core.registry import command
from server.core.replies import OK, Members, Reply, ReplyError, Several, shown, syntax_error
from server.net.caching import Caching
from server.net.client import Client

_SWITCHING = (
    "You can't switch {} before disabling tracking for this client, and then re-enabling it with a different "
    "mode."
)


@command("monitor")
def monitor(c: Client) -> Reply:
    if c.queue is not None:
        raise ReplyError("MONITOR isn't allowed for DENY BLOCKING client")
    if c.is_monitor:
        return Several()
    c.server.monitors.add(c)
    c.refresh()
    return OK


@command("client|tracking")
def tracking(c: Client, switch: bytes, *arguments: bytes) -> Reply:
    redirect, prefixes, modes, options = 0, list[bytes](), set[bytes](), Options(arguments)
    for word in options:
        if word == b"redirect" and options.left:
            if redirect:
                raise ReplyError("A client can only redirect to a single other client")
            if (redirect := integer(options.operand())) not in c.server.clients:
                raise ReplyError("The client ID you want redirect to does not exist")
        elif word == b"prefix":
            prefixes.append(options.operand())
        elif word in (b"bcast", b"optin", b"optout", b"noloop"):
            modes.add(word)
        else:
            raise syntax_error()
    if switch.lower() == b"on":
        c.server.tracking.start(c, _caching(c.caching, redirect, prefixes, modes))
    elif switch.lower() == b"off":
        c.server.tracking.forget(c)
    else:
        raise syntax_error()
    c.refresh()
    return OK


def _caching(old: Caching | None, redirect: int, prefixes: Sequence[bytes], modes: set[bytes]) -> Caching:
    broadcasts, choices = b"bcast" in modes, modes & {b"optin", b"optout"}
    if prefixes and not broadcasts:
        raise ReplyError("PREFIX option requires BCAST mode to be enabled")
    if old and bool(old.prefixes) != broadcasts:
        raise ReplyError(_SWITCHING.format("BCAST mode on/off"))
    if broadcasts and choices:
        raise ReplyError("OPTIN and OPTOUT are not compatible with BCAST")
    if len(choices) > 1:
        raise ReplyError("You can't specify both OPTIN mode and OPTOUT mode")
    if old and old.choice and choices - {old.choice}:
        raise ReplyError(_SWITCHING.format("OPTIN/OPTOUT mode"))
    earlier = old.prefixes if old else []
    for first, second in pairwise(sorted([*earlier, *prefixes]) if prefixes else ()):
        if second.startswith(first):
            raise _overlap(first, second, earlier, prefixes)
    together = sorted({*earlier, *(prefixes or [b""])}) if broadcasts else []
    return Caching(redirect, together, min(choices, default=b""), b"noloop" in modes)


def _overlap(first: bytes, second: bytes, earlier: Sequence[bytes], given: Sequence[bytes]) -> ReplyError:
    new, other = sorted((first, second), key=[*given, *earlier].index)
    kind = "an existing" if other in earlier else "another provided"
    return ReplyError(
        f"Prefix '{shown(new)}' overlaps with {kind} prefix '{shown(other)}'. "
        "Prefixes for a single client must not overlap."
    )


@command("client|caching")
def caching(c: Client, answer: bytes) -> Reply:
    if c.caching is None:
        raise ReplyError(
            "CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode "
            "enabled"
        )
    if (choice := {b"yes": b"optin", b"no": b"optout"}.get(answer.lower())) is None:
        raise syntax_error()
    if choice != c.caching.choice:
        raise ReplyError(
            b"CLIENT CACHING %b is only valid when tracking is enabled in %b mode."
            % (answer.upper(), choice.upper())
        )
    c.caching.make_exception(is_in_transaction=c.queue is not None)
    return OK


@command("client|getredir")
def getredir(c: Client) -> Reply:
    return c.caching.redirect if c.caching else -1


@command("client|trackinginfo")
def trackinginfo(c: Client) -> Reply:
    if (caching := c.caching) is None:
        return {"flags": Members([b"off"]), "redirect": -1, "prefixes": []}
    flags = {
        b"on": True,
        b"bcast": caching.prefixes,
        caching.choice: caching.choice,
        b"caching-yes" if caching.choice == b"optin" else b"caching-no": caching.excepts_next,
        b"noloop": caching.skips_own_writes,
        b"broken_redirect": caching.is_redirect_broken,
    }
    named = Members(name for name, is_set in flags.items() if is_set)
    return {"flags": named, "redirect": caching.redirect, "prefixes": list(caching.prefixes)}
