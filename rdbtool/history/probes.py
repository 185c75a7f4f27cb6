"""Sees what one command does to a large value, in a time that depends only on the command's size."""

from collections.abc import Iterator
from typing import Any

from rdbkit.values import FacetName
from rdbtool.diff.changes import Change, Changes
from server.dataset import Keys

_AT_HEAD = ("lpush", "lpushx", "lpop")
_AT_TAIL = ("rpush", "rpushx", "rpop")
_TTL_COMMANDS = ("expire", "pexpire", "expireat", "pexpireat", "persist")
_NAMED_TYPES = ("hash", "set", "zset")


class Probe:
    """Make it before the command runs. It looks at the members that the command names, or at a list's end."""

    def __init__(self, db: Keys, key: bytes, kind: str, command: str, argv: list[bytes], limit: int) -> None:
        self._db, self._key, self._kind = db, key, kind
        self._command, self._argv, self._limit = command, argv, limit
        self._length, self._named = db.length(key) or 0, dict(self._named_facets())
        self._end = self._list_end(self._length, limit)

    def add_changes(self, changes: Changes) -> bool:
        """Returns whether the value can have changed in some way that `changes` does not show."""
        if self._command in _TTL_COMMANDS:
            return False
        if self._kind in _NAMED_TYPES:  # A command that names no member can only remove some.
            facets = self._named_facets()
            changes.extend(
                Change(name, self._named[name], new) for name, new in facets if self._named[name] != new
            )
            return False
        if self._kind != "list" or self._command not in (*_AT_HEAD, *_AT_TAIL):
            return True
        length = self._db.length(self._key) or 0
        count = abs(length - self._length)
        if length > self._length:
            seen = [Change(("position", at), None, item) for at, item in self._list_end(length, count)]
        else:
            seen = [Change(("position", at), item, None) for at, item in self._end[:count]]
        changes.extend(seen)
        changes.count += count - len(seen)
        return False

    def _named_facets(self) -> Iterator[tuple[FacetName, Any]]:
        for word in dict.fromkeys(self._argv[2:]) if self._kind in _NAMED_TYPES else ():
            if self._kind == "hash":
                value, deadline = self._db.field(self._key, word)
                yield from ((("field", word), value), (("field_ttl", word), deadline))
            else:
                yield ("member", word), self._db.member(self._key, word)

    def _list_end(self, length: int, count: int) -> list[tuple[int, bytes]]:
        """Returns the outermost elements first."""
        count = min(count, self._limit, length)
        if self._command in _AT_HEAD:
            return list(enumerate(self._db.elements(self._key, range(count))))
        positions = range(length - count, length) if self._command in _AT_TAIL else range(0)
        return list(zip(positions, self._db.elements(self._key, positions), strict=False))[::-1]
