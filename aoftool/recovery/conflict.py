"""Describes a key that a recovery would change, but that was written again."""

from dataclasses import dataclass

from rdbkit.aof.log import Place

HIDDEN_BY_GAP = "a gap can hide writes to it"
NEEDS_A_SERVER = "it is among keys whose commands only a real server can run"


@dataclass(slots=True)
class Conflict:
    """`db` is None for what `kind` names, such as a library. `problem` says why the key was not changed."""

    db: int | None
    key: bytes
    first_write: Place | None = None
    writes: int = 0
    outcome: str = "kept-new"
    problem: str | None = None
    kind: str = "library"

    def note(self, place: Place) -> None:
        self.first_write = self.first_write or place
        self.writes += 1

    @property
    def rank(self) -> tuple[object, ...]:
        return self.db is None, self.first_write or (), self.db, self.key
