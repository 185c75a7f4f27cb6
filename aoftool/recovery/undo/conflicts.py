"""Tracks the destroyed keys that later writes touched."""

from dataclasses import dataclass

from aoftool.recovery.undo.destroyed import Destroyed
from rdbkit.aof.log import Place
from rdbkit.protocol.reach import KeyName
from rdbtool.logs.writes import Write
from server.dataset import Replay

MAYBE_EXPIRED = "the old value can have expired before the transaction wrote the key anew"
HIDDEN_BY_GAP = "a gap can hide writes to it"


@dataclass(slots=True)
class Conflict:
    """`db` is None for what `kind` names, such as a library. `problem` says why the key was not merged."""

    db: int | None
    key: bytes
    first_write: Place | None = None
    writes: int = 0
    outcome: str = "kept-new"
    problem: str | None = None
    kind: str = "library"


class Conflicts(dict[KeyName, Conflict]):
    def __init__(self, replay: Replay, destroyed: Destroyed) -> None:
        self._replay, self._destroyed = replay, destroyed
        self.update((name, Conflict(*name, problem=MAYBE_EXPIRED)) for name in destroyed.maybe_expired)

    def note(self, write: Write) -> None:
        touched = [name for name in write.written if name in self._destroyed]
        if write.sweep is not None:
            touched += self._destroyed.swept_by(write.sweep)
        for name in dict.fromkeys(touched) if len(touched) > 1 else touched:
            if (conflict := self.get(name)) is None:
                conflict = self[name] = Conflict(*name)
            conflict.first_write = conflict.first_write or write.place
            conflict.writes += 1

    def note_gap(self) -> None:
        """The writes in a gap are not known. A destroyed key that existed at either end may have had some."""
        for number, kept in self._destroyed.databases.items():
            live = self._replay.database(number)
            for key in kept:
                if key in live or (number, key) in self._destroyed.overwritten:
                    self.setdefault((number, key), Conflict(number, key, problem=HIDDEN_BY_GAP))
