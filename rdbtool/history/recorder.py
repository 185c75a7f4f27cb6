"""Holds the state of each followed key during a replay, and records a version whenever one changes."""

from itertools import count

from rdbkit.aof.log import Place
from rdbkit.protocol.reach import KeyName
from rdbkit.rdb.payload import payload_value
from rdbkit.rdb.read._records import Record
from rdbkit.values import TYPE_NAMES
from rdbtool.history.probes import Probe
from rdbtool.history.spool import OWN_NAME, VersionSpool
from rdbtool.history.states import State, compare, version_of
from rdbtool.history.versions import Event, Origin, Query, Version
from server.dataset import Replay

# Copying a growing value at each write would take quadratic time. So the copies of values above the first
# weight share the second as an allowance, and after that a Probe takes their place.
_SMALL_WEIGHT = 4 << 10
_ALLOWANCE = 32 << 20


class Recorder:
    """A life is the time that a value spends under other names. It counts only if it ends in the key."""

    def __init__(self, replay: Replay, query: Query, names: dict[bytes, Place], spool: VersionSpool) -> None:
        self._replay, self._query, self._names, self._spool = replay, query, names, spool
        self.place = Place(0, 0)
        self.states: dict[KeyName, State] = {}
        self.has_existed = False
        self.is_in_period = True  # Outside the period, nothing is copied or written.
        self._lives: dict[KeyName, int] = {}
        self._counts: dict[KeyName, int] = {}  # The spool had this many versions after the key's last one.
        self._new_lives = count(OWN_NAME + 1)
        self._allowance = _ALLOWANCE

    def follows(self, key: bytes) -> bool:
        return key in self._names and self.place <= self._names[key]

    def held(self) -> list[KeyName]:
        """Searches the whole replay for the keys that are followed."""
        databases = ((number, self._replay.database(number)) for number in range(self._replay.database_count))
        return [
            (number, key)
            for number, db in databases
            if db
            for key in self._names
            if key in db and self.follows(key)
        ]

    def exists(self, name: KeyName) -> bool:
        return name[1] in self._replay.database(name[0])

    def prepare(self, name: KeyName, *, insists: bool = False) -> bool:
        """Call it before a key changes. Returns whether the whole value will be compared."""
        if not self.is_in_period or (state := self.states.get(name)) is None:
            return self.is_in_period
        if not (insists or self._can_afford(name)):
            return False
        state.record = state.record or self._copy(name)
        return True

    def note(
        self, name: KeyName, origin: Origin, event: Event, *, copies: bool = True, probe: Probe | None = None
    ) -> None:
        """Records the key as it is now, unless it is known to be as it was."""
        old, new = self.states.pop(name, None), self._state_of(name, origin, copies=copies)
        if new is not None:
            self.states[name] = new
        if self.is_in_period and (old or new):
            comparison = compare(old, new, self._query)
            may_differ = not comparison.is_whole and (probe is None or probe.add_changes(comparison.changes))
            if old is None or new is None or comparison.changes.count or may_differ:
                version = version_of(origin, event, name, new, comparison, self._query)
                self._add(version)
        if new is None:
            self._lives.pop(name, None)

    def note_gone(self, name: KeyName, origin: Origin, event: Event, went_to: KeyName | None = None) -> None:
        """Records the key as absent, whatever the replay holds."""
        if self.is_in_period:
            comparison = compare(None, None, self._query)
            version = version_of(origin, event, name, None, comparison, self._query, went_to=went_to)
            self._add(version)
        del self.states[name]
        self._lives.pop(name, None)

    def note_moves(self, moves: dict[KeyName, KeyName], origin: Origin, event: Event) -> None:
        """`moves` has the destination of each source, and they all happen at once."""
        lives = {source: self._lives.pop(source, None) for source in moves}
        for source in moves.keys() - moves.values():
            if self._query.asks_for(source):
                self.note_gone(source, origin, event, moves[source])
            self.states.pop(source, None)
            self._counts.pop(source, None)
        for source, name in moves.items():
            if not self.follows(name[1]):
                continue
            old, new = self.states.get(name), self._state_of(name, origin, copies=self._can_afford(name))
            assert new is not None
            self.states[name], life = new, lives[source] or next(self._new_lives)
            if self._query.asks_for(name):
                self._spool.kept_lives.add(life)
            else:
                self._lives[name] = life
            if self.is_in_period:
                comparison = compare(old, new, self._query)
                version = version_of(origin, event, name, new, comparison, self._query, came_from=source)
                self._add(version)

    def _add(self, version: Version) -> None:
        name, life = version.name, self._life_of(version.name)
        if version.origin.kind == "deadline":
            self._spool.add_late(version, life, self._counts.get(name, 0))
            return
        self._spool.add(version, life)
        if name in self.states:
            self._counts[name] = self._spool.count
        else:
            self._counts.pop(name, None)

    def _life_of(self, name: KeyName) -> int:
        if self._query.asks_for(name):
            return OWN_NAME
        return self._lives.get(name) or self._lives.setdefault(name, next(self._new_lives))

    def _can_afford(self, name: KeyName) -> bool:
        weight = self._replay.database(name[0]).weight(name[1]) if self.is_in_period else 0
        if weight <= _SMALL_WEIGHT or self._query.with_values:
            return True
        if weight > self._allowance:
            return False
        self._allowance -= weight
        return True

    def _state_of(self, name: KeyName, origin: Origin, *, copies: bool) -> State | None:
        db, key = self._replay.database(name[0]), name[1]
        if (kind := db.type_of(key)) is None:
            return None
        self.has_existed = self.has_existed or self._query.asks_for(name)
        record = self._copy(name) if copies and self.is_in_period else None
        type_name = text if (text := kind.decode()) in TYPE_NAMES else "module"
        return State(
            record.type if record else type_name, db.deadline(key), db.length(key), record, origin.time_ms
        )

    def _copy(self, name: KeyName) -> Record | None:
        db, key = self._replay.database(name[0]), name[1]
        if (payload := db.payload(key)) is None:
            return None
        return Record(key, payload_value(payload, is_from_server=True), expires_at_ms=db.deadline(key))
