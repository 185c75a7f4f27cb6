"""Plans again for the keys that a running server has changed since the AOF was read."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from aoftool.choices import OnConflict
from aoftool.recovery.revert.run import Reversal, reversal
from aoftool.recovery.swaps.run import Plan
from rdbkit.aof.log import Log
from rdbkit.errors import Error
from rdbkit.protocol.reach import KeyName
from rdbtool.common.notices import notify
from rdbtool.logs.replay.settings import Settings


class CatchUp:
    """Only a merge gains from it, since the other policies would keep or destroy the newest writes."""

    def __init__(
        self,
        first: Reversal,
        policy: OnConflict,
        settings: Settings,
        opening: Callable[[], AbstractContextManager[Log]],
        stack: ExitStack,
    ) -> None:
        self._window, self._policy, self._settings = first.window, policy, settings
        self._opening, self._stack = opening, stack
        self.conflicts = first.conflicts

    def __call__(self, names: set[KeyName]) -> Plan | None:
        path = Path(self._window.log.name)  # A pipe cannot be read again.
        if self._policy is not OnConflict.MERGE or not (path.is_file() or path.is_dir()):
            return None
        try:
            log = self._stack.enter_context(self._opening())
            window = self._window.in_newer(log, {key for _, key in names})
            newer = self._stack.enter_context(
                reversal(window, self._policy, self._settings, keeps_keys=False)
            )
        except (Error, OSError) as error:
            notify(f"The AOF could not be read again, so keys that were written meanwhile stay: {error}.")
            return None
        # Positions are printed by the first AOF's parts, and a rewrite that has begun has added one.
        known = self._window.log.end
        found = [each for each in newer.conflicts if (each.db, each.key) in names]
        for each in found:
            each.first_write = each.first_write if each.first_write and each.first_write < known else None
        self.conflicts = [each for each in self.conflicts if (each.db, each.key) not in names] + found
        return lambda: (swap for swap in newer.swaps() if (swap.db, swap.key) in names)
