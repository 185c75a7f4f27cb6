"""Tracks the destroyed keys that later writes touched."""

from aoftool.recovery.conflict import HIDDEN_BY_GAP, Conflict
from aoftool.recovery.undo.destroyed import Destroyed
from rdbkit.protocol.reach import KeyName
from rdbtool.logs.writes import Write
from server.dataset import Replay

MAYBE_EXPIRED = "the old value can have expired before the transaction wrote the key anew"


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
            conflict.note(write.place)

    def note_gap(self) -> None:
        """The writes in a gap are not known. A destroyed key that existed at either end may have had some."""
        for number, kept in self._destroyed.databases.items():
            live = self._replay.database(number)
            for key in kept:
                if key in live or (number, key) in self._destroyed.overwritten:
                    self.setdefault((number, key), Conflict(number, key, problem=HIDDEN_BY_GAP))
