"""Holds one set of rules for commands, keys and channels, and checks a command against it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from rdbkit.protocol.signatures import CONTAINERS, SIGNATURES, Signature
from server.access.key_flags import keys_with_flags, rights_for
from server.core.arguments import matching

CATEGORIES = sorted({category[1:] for each in SIGNATURES.values() for category in each.categories})
SYNTAX_ERROR = "Syntax error"

_UNKNOWN = "Unknown command or category name in ACL"
_AFTER_ALL = (
    "Adding a pattern after the * pattern (or the 'all{0}' flag) is not valid and does not have any effect. "
    "Try 'reset{0}' to start with an empty list of {1}"
)
_SPELLINGS = {b"allkeys": b"~*", b"allchannels": b"&*", b"allcommands": b"+@all", b"nocommands": b"-@all"}
_KEY_RULE = re.compile(rb"~|%(R|W|RW|WR)(?:~|\Z)", re.IGNORECASE)
_CHANNELS = {
    **dict.fromkeys(("publish", "spublish"), slice(1, 2)),
    **dict.fromkeys(("subscribe", "psubscribe", "ssubscribe"), slice(1, None)),
}


class Reason(IntEnum):
    """Of several selectors' reasons, the highest is reported."""

    AUTH = 0
    COMMAND = 1
    KEY = 2
    CHANNEL = 3


class Denial(NamedTuple):
    reason: Reason
    position: int  # This many keys or channels were allowed before it.
    subject: bytes


def has_spaces(text: bytes) -> bool:
    """A file of users could not hold such a name or pattern."""
    return re.search(rb"[\s\0]", text) is not None


def _families() -> dict[str, set[str]]:
    """Maps what can follow a rule's sign to the commands that it stands for."""
    families = defaultdict[str, set[str]](set)
    for name in SIGNATURES:
        container = name.partition("|")[0]
        for family in (
            name,
            container,
            "@all",
            *SIGNATURES[name].categories,
            *SIGNATURES[container].categories,
        ):
            families[family].add(name)
    return dict(families)


_FAMILIES = _families()


class Selector:
    def __init__(self, *, has_all_channels: bool) -> None:
        self._commands: set[str] = set()
        self._first_arguments: dict[str, set[bytes]] = {}  # A denied command may still run with one of these.
        self._command_rules = [b"-@all"]
        self._keys: dict[bytes, set[str]] = {}
        self._has_all_keys = False
        self._channels: dict[bytes, None] = {b"*": None} if has_all_channels else {}

    @property
    def allows_everything(self) -> bool:
        return self._command_rules == [b"+@all"] and self._has_all_keys and b"*" in self._channels

    @property
    def reads_any_key(self) -> bool:
        return "R" in self._keys.get(b"*", ())

    def apply(self, rule: bytes) -> None:
        """Raises ValueError with the cause."""
        rule = _SPELLINGS.get(rule.lower(), rule)
        if rule.lower() == b"resetkeys":
            self._keys, self._has_all_keys = {}, False
        elif rule.lower() == b"resetchannels":
            self._channels = {}
        elif rule.lower() == b"alldbs":  # Valkey writes this, and every user here has all databases.
            return
        elif has_spaces(rule):
            raise ValueError(_UNKNOWN if rule[:1] in b"+-" else SYNTAX_ERROR)
        elif rule == b"~*":
            self._keys, self._has_all_keys = {b"*": {"R", "W"}}, True
        elif rule == b"&*":
            self._channels = {b"*": None}
        elif rule.startswith((b"~", b"%")):
            self._add_keys(rule)
        elif rule.startswith(b"&"):
            if b"*" in self._channels:
                raise ValueError(_AFTER_ALL.format("channels", "channels"))
            self._channels[rule[1:]] = None
        elif rule.startswith((b"+", b"-")):
            self._change_commands(rule.lower())
        else:
            raise ValueError(SYNTAX_ERROR)

    def _add_keys(self, rule: bytes) -> None:
        if self._has_all_keys:
            raise ValueError(_AFTER_ALL.format("keys", "patterns"))
        if (found := _KEY_RULE.match(rule)) is None:
            raise ValueError(SYNTAX_ERROR)
        self._keys.setdefault(rule[found.end() :], set()).update((found[1] or b"RW").upper().decode())

    def _change_commands(self, rule: bytes) -> None:
        allows, name = rule.startswith(b"+"), rule[1:].decode("latin-1")
        command, bar, argument = name.rpartition("|")
        if allows and bar and command in SIGNATURES and (command not in CONTAINERS or not argument):
            if "|" in command:
                raise ValueError("Allowing first-arg of a subcommand is not supported")
            if not argument:
                raise ValueError(SYNTAX_ERROR)
            self._first_arguments.setdefault(command, set()).add(argument.encode("latin-1"))
        elif name in _FAMILIES:
            family = _FAMILIES[name]
            self._commands = self._commands | family if allows else self._commands - family
            for each in family & self._first_arguments.keys():
                del self._first_arguments[each]
        else:
            raise ValueError(_UNKNOWN)
        self._command_rules = [
            each
            for each in self._command_rules
            if name != "@all" and not (each[1:] + b"|").startswith(rule[1:] + b"|")
        ] + [rule]

    @property
    def command_rules(self) -> list[bytes]:
        return self._command_rules

    @property
    def key_rules(self) -> list[bytes]:
        return [
            (b"~" if len(rights) == 2 else b"%%%b~" % min(rights).encode()) + pattern
            for pattern, rights in self._keys.items()
        ]

    @property
    def channel_rules(self) -> list[bytes]:
        return [b"&" + pattern for pattern in self._channels]

    @property
    def rules(self) -> list[bytes]:
        """These make the same selector, whatever `acl-pubsub-default` is."""
        reset = [] if b"*" in self._channels else [b"resetchannels"]
        # `~*` would replace the patterns before it, and forbid those after it.
        keys = [b"%RW~*" if each == b"~*" and len(self._keys) > 1 else each for each in self.key_rules]
        return [*keys, *reset, *self.channel_rules, *self._command_rules]

    def denial(self, signature: Signature, argv: Sequence[bytes]) -> Denial | None:
        name = signature.name
        if not (
            name in self._commands
            or "no_auth" in signature.flags
            or (len(argv) > 1 and argv[1].lower() in self._first_arguments.get(name, ()))
        ):
            return Denial(Reason.COMMAND, 0, name.encode())
        if name in _CHANNELS:
            return self.channel_denial(argv[_CHANNELS[name]], are_patterns=name == "psubscribe")
        return (
            None if self._has_all_keys or "pubsub" in signature.flags else self._key_denial(signature, argv)
        )

    def _key_denial(self, signature: Signature, argv: Sequence[bytes]) -> Denial | None:
        try:
            keys = keys_with_flags(signature, argv)
        except ValueError:  # The command itself refuses such arguments.
            return None
        for position, (key, flags) in enumerate(keys):
            needed = rights_for(flags)
            if not any(
                needed <= rights and matching(pattern, [key]) for pattern, rights in self._keys.items()
            ):
                return Denial(Reason.KEY, position, key)
        return None

    def channel_denial(self, names: Iterable[bytes], *, are_patterns: bool) -> Denial | None:
        """A pattern must be granted letter for letter."""
        for position, name in enumerate(() if b"*" in self._channels else names):
            if not any(name == each if are_patterns else matching(each, [name]) for each in self._channels):
                return Denial(Reason.CHANNEL, position, name)
        return None
