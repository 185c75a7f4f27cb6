"""Merges the later writes into the values that the undone command destroyed."""

from collections.abc import Callable

from aoftool.recovery.merging.merge import Merge
from aoftool.recovery.undo.conflicts import MAYBE_EXPIRED, Conflicts
from aoftool.recovery.undo.destroyed import Destroyed
from rdbkit.protocol.reach import KeyName, Sweep
from rdbtool.logs.writes import Write
from server.dataset import Keys, Replay


class MergeOfDestroyed(Merge):
    def __init__(self, replay: Replay, destroyed: Destroyed, *, is_by_key: bool) -> None:
        super().__init__(replay, is_by_key=is_by_key)
        self._destroyed = destroyed
        self._adopted: set[KeyName] = set()
        self.doubt(destroyed.created, "its data comes from a key that the undone command created")
        self.doubt(destroyed.maybe_expired, MAYBE_EXPIRED)
        self.doubt(replay.skipped_keys, "an earlier write to it was skipped")

    def settle(self, conflicts: Conflicts, put: Callable[[KeyName, Keys], None]) -> list[KeyName]:
        """Puts what is certain. Returns the other keys that changed with the conflicts.

        Keys that data moved between are merged together or not at all, so that no element is lost or doubled.
        """
        settled: set[KeyName] = set()
        others: list[KeyName] = []
        for name in conflicts:
            if name in settled:
                continue
            settled.update(group := self.group_of(name))
            problems = dict(self.problems(group))
            for member in group:
                if member in conflicts:
                    conflicts[member].outcome = "kept-new" if problems else "merged"
                    conflicts[member].problem = problems.get(member)
                number, key = member
                if problems or key not in self._followed[number]:
                    continue
                merged = self.database(number)
                if member not in conflicts and (key in merged or key in self._real.database(number)):
                    others.append(member)
                put(member, merged)
        return others

    def _take_sweep(self, write: Write, sweep: Sweep) -> None:
        for name in self._destroyed.swept_by(sweep):
            self._follows(name)
        super()._take_sweep(write, sweep)

    def _follows(self, name: KeyName) -> bool:
        """A destroyed key enters the second dataset when a write first reaches it."""
        number, key = name
        if name not in self._adopted and name in self._destroyed:
            self._adopted.add(name)
            self._followed[number].add(key)
            self._destroyed.databases[number].share(key, self.database(number))
        return super()._follows(name)
