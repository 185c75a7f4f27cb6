"""Runs the command or transaction that is to be undone, and keeps what it deleted or overwrote."""

from collections.abc import Iterable, Iterator

from rdbkit.aof.log import Place
from rdbkit.protocol.reach import DELETIONS, FLUSHES, SCRIPTS, KeyName, Sweep
from rdbtool.logs.expiries import can_be_expiry
from rdbtool.logs.writes import Write
from server.dataset import Keys, Replay


class Destroyed:
    """`databases` has each changed key as it was before the first of the writes.

    `overwritten` lists the changed keys that still existed after the last write, and `created` lists the new
    keys.

    A server that meets an expired key logs its deletion in one transaction with the client's write. That old
    value is not kept. If the AOF has no timestamp to tell by, the value is kept, and the key is in
    `maybe_expired`.
    """

    def __init__(self, replay: Replay, writes: Iterable[Write], end: Place) -> None:
        self._replay = replay
        self._named: set[KeyName] = set()
        self._whole: set[int] = set()  # These databases have been set aside with all of their keys.
        self._expiries: dict[KeyName, Write] = {}
        self.databases: dict[int, Keys] = {}
        self.libraries_before, self.module_data_before = dict(replay.libraries), replay.module_data
        for write in writes:
            self._set_aside(write)
        replay.run_to(end)
        self.libraries_after, self.module_data_after = dict(replay.libraries), replay.module_data
        for (number, key), expiry in self._expiries.items():
            if expiry.earliest_ms is not None and key in replay.database(number):
                self.databases[number].remove(key)
        self.created = list(self._new_keys())
        self.overwritten = set(self._drop_unchanged())
        self.maybe_expired = [name for name in self._expiries if name in self.overwritten]

    @property
    def has_keys(self) -> bool:
        return any(map(len, self.databases.values()))

    def __contains__(self, name: KeyName) -> bool:
        kept = self.databases.get(name[0])
        return kept is not None and name[1] in kept

    def swept_by(self, sweep: Sweep) -> Iterator[KeyName]:
        for number, kept in self.databases.items():
            if sweep.covers(number):
                yield from ((number, key) for key in sweep.chosen_from(kept))

    def _set_aside(self, write: Write) -> None:
        sweep = Sweep() if write.name in SCRIPTS else write.sweep
        if sweep is None:
            for name in write.written:
                is_deletion = self._keep(name) and write.name in DELETIONS
                if is_deletion and can_be_expiry(write, self.databases[write.db]):
                    self._expiries[name] = write
            return
        if write.name in FLUSHES:  # The keys are moved and not copied, so the earlier writes must run first.
            self._replay.run_to(write.place)
        for number in sweep.databases or range(self._replay.database_count):
            if write.name in FLUSHES:
                self._take_all(number)
                continue
            for key in sweep.chosen_from(self._replay.database(number)):
                self._keep((number, key))
            if sweep.slots is None:
                self._whole.add(number)

    def _keep(self, name: KeyName) -> bool:
        """Returns whether the key was set aside just now."""
        number, key = name
        if name in self._named or number in self._whole:
            return False
        self._named.add(name)
        if key not in (live := self._replay.database(number)):
            return False
        if number not in self.databases:
            self.databases[number] = self._replay.spare_database(number)
        live.copy(key, self.databases[number])
        return True

    def _take_all(self, number: int) -> None:
        if number in self._whole:
            return
        self._whole.add(number)
        taken, earlier = self._replay.spare_database(number), self.databases.get(number)
        taken.exchange(self._replay.database(number))
        for key in (key for db, key in self._named if db == number):
            if earlier is not None and key in earlier:
                earlier.share(key, taken)
            else:
                taken.remove(key)
        self.databases[number] = taken

    def _new_keys(self) -> Iterator[KeyName]:
        live = self._replay.database
        names = [name for name in self._named if name[0] not in self._whole and name[1] in live(name[0])]
        names += ((number, key) for number in self._whole for key in live(number))
        return (name for name in names if name not in self)

    def _drop_unchanged(self) -> Iterator[KeyName]:
        """Yields the keys that are still there and did change."""
        for number, kept in self.databases.items():
            live = self._replay.database(number)
            for key in list(kept if len(kept) < len(live) else live):
                if key not in kept or key not in live:
                    continue
                if kept.has_same(key, live):
                    kept.remove(key)
                else:
                    yield number, key
