"""Binds handlers to the signatures that rdbkit declares."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import TypeVar

from rdbkit.protocol.signatures import SIGNATURES, Signature
from server.core._dispatch import Command
from server.core.replies import Reply, ReplyError, Status, shown

# A handler takes the session, and then the arguments after the command's and the subcommand's names.
Handler = TypeVar("Handler", bound=Callable[..., Reply])

_SHOWN_BYTES = 128

_BESIDES_DATA = ("select", "function|", "script|", "eval", "fcall")

COMMANDS: dict[str, Command] = {}
# This has the commands without subcommands, in lower and in upper case.
BY_SPELLING: dict[bytes, Command] = {}


def command(*names: str) -> Callable[[Handler], Handler]:
    """Names are as in commands.txt: `get`, `xgroup|create`."""

    def register(handler: Handler) -> Handler:
        for name in names:
            _register(name, handler)
        return handler

    return register


def import_handlers(package: str, path: Sequence[str]) -> None:
    for module in pkgutil.iter_modules(path):
        importlib.import_module(f"{package}.{module.name}")


def _register(name: str, handler: Callable[..., Reply]) -> None:
    container, _, word = name.partition("|")
    if word and container not in COMMANDS:
        _register(container, _no_subcommand)
    COMMANDS[name] = added = Command(SIGNATURES[name], handler)
    if not word:
        BY_SPELLING[name.encode()] = BY_SPELLING[name.upper().encode()] = added
        return
    parent = COMMANDS[container]
    parent.subcommands[word.encode()] = added
    if b"help" not in parent.subcommands:
        del BY_SPELLING[container.encode()], BY_SPELLING[container.upper().encode()]
        _register(f"{container}|help", lambda _session: _help(parent))


def _no_subcommand(*_: object) -> Reply:
    raise AssertionError("a container's arity calls for a subcommand")


def _help(container: Command) -> Reply:
    lines = [f"{container.name.upper()} takes these subcommands:".encode(), *sorted(container.subcommands)]
    return [Status(line.upper() if number else line) for number, line in enumerate(lines)]


def may_be_in_log(signature: Signature) -> bool:
    """An AOF or a primary may change data, but may not reconfigure the server or contact other servers."""
    is_of_data = not {"write", "readonly"}.isdisjoint(signature.flags) or signature.name.startswith(
        _BESIDES_DATA
    )
    return is_of_data and signature.name != "migrate"


def find_command(argv: Sequence[bytes]) -> Command:
    """Raises ReplyError for an unknown command."""
    name = argv[0][:_SHOWN_BYTES].lower().decode("latin-1")
    found = None if "|" in name else COMMANDS.get(name)
    if found is not None and found.subcommands and len(argv) > 1:
        word = argv[1][:_SHOWN_BYTES]
        found = found.subcommands.get(word.lower())
        if found is None and f"{name}|{word.lower().decode('latin-1')}" not in SIGNATURES:
            raise ReplyError(f"unknown subcommand '{shown(word)}'. Try {name.upper()} HELP.")
        name = f"{name} {shown(word.lower())}"
    if found is None:
        # Clients look for "unknown command" to tell that a module is absent.
        known = name.replace(" ", "|") in SIGNATURES and b"|" not in argv[0] and "." not in name
        raise ReplyError(f"rdbserver does not support '{name}'") if known else _unknown(argv)
    return found


def _unknown(argv: Sequence[bytes]) -> ReplyError:
    start = ""
    for argument in argv[1:]:
        if len(start) >= _SHOWN_BYTES:
            break
        start += f"'{shown(argument[: _SHOWN_BYTES - len(start)])}' "
    return ReplyError(f"unknown command '{shown(argv[0][:_SHOWN_BYTES])}', with args beginning with: {start}")
