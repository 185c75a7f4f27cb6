"""Declares which keys and databases a command changes, where the key positions in commands.txt do not say.

A write command that is not listed here changes the keys that it names, in the selected database.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

from rdbkit.protocol._slots import SLOTS, slot_of
from rdbkit.protocol.signatures import SIGNATURES, Signature

KeyName: TypeAlias = tuple[int, bytes]  # This is a database's number and a key.
Action: TypeAlias = Literal[
    "write", "delete", "transfer", "flush", "swap", "drop slots", "script", "select", "define"
]

_NUMBER = re.compile(rb"0|[1-9]\d{0,17}")


class Reach(NamedTuple):
    action: Action = "write"
    written: slice = slice(None)  # The command changes these of its keys, and only reads the others.
    databases_at: int | None = None  # The numbers from this argument on name databases.
    in_every_database: bool = False
    payload_at: int | None = None  # This argument is a serialized value, which has an RDB version.


_STORES = [name for name in SIGNATURES if name.endswith("store") and not name.endswith("restore")]
_DEFINITIONS = [name for name, each in SIGNATURES.items() if each.group == "search" and not each.key_range[0]]

REACHES = {
    **dict.fromkeys(("del", "unlink"), Reach("delete")),
    **dict.fromkeys(
        (*_STORES, "bitop", "bitroarop", "pfmerge", "cms.merge", "tdigest.merge"), Reach(written=slice(1))
    ),
    **dict.fromkeys(("sort", "georadius", "georadiusbymember"), Reach(written=slice(1, None))),
    **dict.fromkeys(("restore", "restore-asking"), Reach(payload_at=3)),
    "function|restore": Reach(payload_at=2),
    "move": Reach("transfer", databases_at=2),
    "copy": Reach("transfer", written=slice(1, None), databases_at=3),
    "select": Reach("select", databases_at=1),
    "swapdb": Reach("swap", databases_at=1),
    "flushdb": Reach("flush"),
    "flushall": Reach("flush", in_every_database=True),
    **dict.fromkeys(("trimslots", "cluster|flushslot"), Reach("drop slots", in_every_database=True)),
    **dict.fromkeys(("eval", "evalsha", "fcall"), Reach("script")),
    **dict.fromkeys(_DEFINITIONS, Reach("define")),
}


def _commands_that(*actions: Action) -> frozenset[str]:
    return frozenset(name for name, reach in REACHES.items() if reach.action in actions)


DELETIONS = _commands_that("delete")
FLUSHES = _commands_that("flush")
# Scripts can change any key. Only old servers write them to the AOF as they were sent.
SCRIPTS = _commands_that("script")
SWEEPS = _commands_that("flush", "swap", "drop slots")  # They change keys that they do not name.
DEFINITIONS = _commands_that("define")  # They change a module's own data, and no key.
TRANSFERS = _commands_that("transfer")  # They can write a key in another database.
READS_SOME_KEYS = frozenset(name for name, reach in REACHES.items() if reach.written != slice(None))
PAYLOAD_AT = {name: reach.payload_at for name, reach in REACHES.items() if reach.payload_at}


class Sweep(NamedTuple):
    """Describes keys that a command changes without naming them. None means all databases, or all slots."""

    databases: frozenset[int] | None = None
    slots: frozenset[int] | None = None

    def covers(self, db: int) -> bool:
        return self.databases is None or db in self.databases

    def has(self, name: KeyName) -> bool:
        return self.covers(name[0]) and (self.slots is None or slot_of(name[1]) in self.slots)

    def swapped(self, db: int) -> int:
        """If this is a SWAPDB's sweep, returns the database that gets the keys of `db`."""
        pair = self.databases or frozenset()
        return sum(pair) - db if len(pair) == 2 and db in pair else db

    def chosen_from(self, keys: Iterable[bytes]) -> list[bytes]:
        return list(keys) if self.slots is None else [key for key in keys if slot_of(key) in self.slots]


def key_positions(signature: Signature | None, argv: Sequence[bytes], written: bool) -> list[int]:
    """The first argument of an unknown command counts as its key, as for nearly all module commands."""
    if signature is None:
        return [1] if len(argv) > 1 else []
    try:
        positions = signature.key_positions(argv)
    except ValueError:
        return []
    if written and signature.name in READS_SOME_KEYS:
        return positions[REACHES[signature.name].written]
    return positions


def named_databases(name: str, argv: Sequence[bytes]) -> list[int]:
    start = REACHES[name].databases_at if name in REACHES else None
    return [] if start is None else _numbers(argv[start:])


def written_and_read(
    signature: Signature, argv: Sequence[bytes], db: int
) -> tuple[list[KeyName], list[KeyName]]:
    """Returns the named keys that the command can change, and the keys that it only reads."""
    named = [(db, argv[at]) for at in key_positions(signature, argv, False)]
    written = [(db, argv[at]) for at in key_positions(signature, argv, True)]
    if signature.name in TRANSFERS and written:
        destination = [db, *named_databases(signature.name, argv)][-1], written[-1][1]
        if signature.name in READS_SOME_KEYS:  # COPY leaves its source alone, and MOVE deletes it.
            named, written = named[:1], []
        written.append(destination)
    return written, [each for each in named if each not in written]


def sweep_of(name: str, argv: Sequence[bytes], db: int) -> Sweep:
    """`name` is one of SWEEPS, and `db` is the selected database."""
    if name == "trimslots":
        ends = _numbers(argv[3:])
        ranges = zip(ends[::2], ends[1::2], strict=False)
        return Sweep(
            slots=frozenset(slot for first, last in ranges for slot in range(first, min(last + 1, SLOTS)))
        )
    reach = REACHES[name]
    if reach.action == "drop slots":
        return Sweep(slots=frozenset(_numbers(argv[2:])))
    if reach.action == "swap":
        return Sweep(frozenset(named_databases(name, argv)))
    return Sweep() if reach.in_every_database else Sweep(frozenset({db}))


def _numbers(words: Sequence[bytes]) -> list[int]:
    return [int(word) for word in words if _NUMBER.fullmatch(word)]


def sort_patterns(argv: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yields the prefix and the suffix of each pattern by which a SORT reads other keys."""
    for word, pattern in pairwise(argv[2:]):
        visible = pattern.partition(b"\0")[0]
        if word.lower() in (b"by", b"get") and (star := visible.find(b"*")) >= 0:
            arrow = visible.find(b"->", star + 1, len(visible) - 1)
            yield pattern[:star], pattern[star + 1 : arrow if arrow >= 0 else None]
