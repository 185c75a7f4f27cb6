"""Describes what a repair did to a dump. These fields are the JSON fields of the repair's report."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rdbkit.damage.decompressed import StoredDamage
from rdbkit.damage.holes import Look


class Hole(NamedTuple):
    """A hole reaches from one kept key to the next, so it includes the suspect keys."""

    offset: int
    length: int
    looks_like: Look
    key_before: bytes | None = None
    key_after: bytes | None = None


class Suspect(NamedTuple):
    db: int
    key: bytes
    offset: int
    reason: str  # The reason is edge, nested, island, conflict, stray, garbled or torn.


class Malformed(NamedTuple):
    key: bytes | None
    offset: int
    problem: str
    action: Literal["mended", "dropped"]


class Guess(NamedTuple):
    db: int
    offset: int
    keys: int


@dataclass
class Report:
    outcome: Literal["healthy", "exact", "probable", "salvaged"]
    keys: int | None = 0  # This is None if the records are too new to be read.
    expected_keys: int | None = None
    damage: list[Hole] = field(default_factory=list)
    compressed_damage: list[StoredDamage] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    malformed: list[Malformed] = field(default_factory=list)
    guessed_databases: list[Guess] = field(default_factory=list)
    unlocated: bool = False
    lost_bytes: int | None = 0  # This is None if the loss cannot be measured.
    false_fix_odds: float | None = None
    warnings: list[str] = field(default_factory=list)
