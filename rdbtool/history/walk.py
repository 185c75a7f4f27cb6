"""Steps through one share of a replay, and stops at each write that can change a followed key."""

from rdbkit.aof.log import Place
from rdbkit.protocol.reach import DELETIONS, READS_SOME_KEYS, SCRIPTS, KeyName
from rdbkit.text import printable
from rdbtool.diff.changes import EXCERPT_BYTES
from rdbtool.history.lineage import RENAMES
from rdbtool.history.probes import Probe
from rdbtool.history.recorder import Recorder
from rdbtool.history.states import event_between
from rdbtool.history.versions import Event, Origin, Query
from rdbtool.logs.expiries import can_be_expiry
from rdbtool.logs.replay.real_server import DelegatedReplay
from rdbtool.logs.writes import Write, WriteReader
from server.dataset import Replay

_SHOWN_ARGUMENTS = 12
_REST_OF_SECOND_MS = 999
_SETS = ("set", "setex", "psetex", "mset")
# These make a new value, so comparing all of it costs no more than they do.
_OVERWRITES = {*READS_SOME_KEYS, *_SETS, "getset", "restore", "restore-asking"}


class Walk:
    def __init__(self, replay: Replay, query: Query, recorder: Recorder) -> None:
        self._replay, self._log, self._query, self._recorder = replay, replay.log, query, recorder
        self._is_delegated = isinstance(replay, DelegatedReplay)

    def run_to(self, stop: Place) -> None:
        for index, part in enumerate(self._log.parts[: stop.part + 1]):
            end = min(stop, Place(index, part.survey.end))
            if part.has_preamble or part.is_snapshot:
                self._take_base(index, end if part.is_snapshot else Place(index, 0))
            if not part.is_snapshot:
                for write in WriteReader(self._log, index, self._replay.now_ms).writes_between(0, end.offset):
                    self._take(write)

    def expire_by(self, moment_ms: int) -> None:
        """Records the deadlines that passed after the last write, of keys and of their fields."""
        for name in filter(self._query.asks_for, self._followed()):
            deadline_ms = self._recorder.states[name].expires_at_ms
            for at, fields in self._field_deadlines(name):
                if at <= moment_ms and (deadline_ms is None or at < deadline_ms):
                    self._expire_fields(name, at, fields)
            self._expire_if_due(name, moment_ms)

    def _field_deadlines(self, name: KeyName) -> list[tuple[int, list[bytes]]]:
        db, key, groups = self._replay.database(name[0]), name[1], dict[int, list[bytes]]()
        if db.soonest_field_deadline(key) is not None:
            for field in db.field_names(key) or ():
                if (at := db.field(key, field)[1]) is not None:
                    groups.setdefault(at, []).append(field)
        return sorted(groups.items())

    def _expire_if_due(self, name: KeyName, moment_ms: int) -> None:
        state = self._recorder.states.get(name)
        if state is not None and state.expires_at_ms is not None and state.expires_at_ms <= moment_ms:
            self._recorder.note_gone(name, self._begin_deadline(name, state.expires_at_ms), "expired")

    def _expire_fields(self, name: KeyName, deadline_ms: int, fields: list[bytes]) -> None:
        origin, argv = self._begin_deadline(name, deadline_ms), [b"HDEL", name[1], *fields]
        copies = self._recorder.prepare(name)
        probe = None if copies else self._probe(name, "hdel", argv)
        self._replay.apply(name[0], "hdel", argv, None)
        self._recorder.note(name, origin, "expired", copies=copies, probe=probe)

    def _begin_deadline(self, name: KeyName, deadline_ms: int) -> Origin:
        """A key can be written with a deadline that has passed already."""
        time_ms = max(deadline_ms, self._recorder.states[name].written_at_ms or 0)
        self._recorder.is_in_period = self._query.overlaps(time_ms, time_ms)
        return Origin("deadline", time_ms)

    def _take_base(self, index: int, end: Place) -> None:
        """A base after the first follows a gap, so a key can differ in any way."""
        recorder, part = self._recorder, self._log.parts[index]
        time_ms = part.created_at_ms
        is_rounded = self._log.is_loadable and time_ms is not None and not time_ms % 1000
        latest_ms = time_ms and time_ms + (_REST_OF_SECOND_MS if is_rounded else 0)
        recorder.place, recorder.is_in_period = Place(index, 0), self._query.overlaps(time_ms, latest_ms)
        before = self._followed()
        for name in before:
            recorder.prepare(name, insists=True)
        self._replay.run_to(end)
        origin = Origin("gap" if index else "base", time_ms, printable(part.name))
        for name in sorted({*before, *recorder.held()}):
            old = recorder.states.get(name)
            recorder.note(name, origin, event_between(old, recorder.exists(name), origin, is_first=not index))

    def _take(self, write: Write) -> None:
        recorder = self._recorder
        recorder.place = write.place
        if write.is_skipped:
            return
        # A time series has rules that write to other series.
        if write.name in SCRIPTS or not write.name or write.name.startswith("ts."):
            self._take_unknown(write)
        elif write.sweep is not None:
            self._take_sweep(write)
        elif names := [name for name in dict.fromkeys(write.written) if recorder.follows(name[1])]:
            self._begin(write, names)
            if write.name in RENAMES or write.name == "move":
                self._take_move(write, names)
            else:
                self._take_plain(write, names)

    def _begin(self, write: Write, names: list[KeyName]) -> None:
        """Brings the replay up to the write, after recording any deadline that passed unlogged before it."""
        self._replay.run_to(write.place)
        if write.earliest_ms is not None and self._ignores_old_value(write):
            for name in names:
                self._expire_if_due(name, write.earliest_ms - 1)
        latest_ms = None if write.earliest_ms is None else write.latest_ms
        self._recorder.is_in_period = self._query.overlaps(write.earliest_ms, latest_ms)

    def _ignores_old_value(self, write: Write) -> bool:
        """Any other write shows that the server still had the key. An archive's times can be late."""
        if write.sweep is not None:
            return write.name != "swapdb"
        keeps_ttl = b"keepttl" in map(bytes.lower, write.argv[3:])
        return self._log.is_loadable and write.name in _SETS and not keeps_ttl

    def _take_plain(self, write: Write, names: list[KeyName]) -> None:
        recorder = self._recorder
        is_expiry = can_be_expiry(write, self._replay.database(write.db))
        copies = {
            name: write.name in DELETIONS or recorder.prepare(name, insists=write.name in _OVERWRITES)
            for name in names
        }
        probes = {name: self._probe(name, write.name, write.argv) for name in names if not copies[name]}
        origin = self._run(write)
        for name in names:
            event = "expired" if is_expiry else self._event(name)
            recorder.note(name, origin, event, copies=copies[name], probe=probes.get(name))

    def _take_move(self, write: Write, names: list[KeyName]) -> None:
        recorder, source, destination = self._recorder, write.written[0], write.written[-1]
        was_there = recorder.exists(source)
        if destination in names:
            recorder.prepare(destination, insists=True)
        origin = self._run(write)
        if was_there and not recorder.exists(source):
            recorder.note_moves({source: destination}, origin, "moved" if write.name == "move" else "renamed")

    def _take_sweep(self, write: Write) -> None:
        recorder, sweep = self._recorder, write.sweep
        assert sweep is not None
        names = [name for name in self._followed() if sweep.covers(name[0]) and sweep.chosen_from(name[1:])]
        if not names or (write.name == "swapdb" and len(sweep.databases or ()) != 2):
            return
        self._begin(write, names)
        if write.name == "swapdb":
            for name in names:
                recorder.prepare(name)
            both = sum(sweep.databases or ())
            recorder.note_moves(
                {name: (both - name[0], name[1]) for name in names}, self._run(write), "swapped"
            )
            return
        origin = self._run(write)
        for name in names:
            recorder.note(name, origin, "flushed")

    def _take_unknown(self, write: Write) -> None:
        """The command can change keys that it does not name."""
        recorder, before = self._recorder, self._followed()
        self._begin(write, [])
        copies = {name: recorder.prepare(name, insists=self._is_delegated) for name in before}
        written, swept = self._replay.run_and_watch(Place(write.place.part, write.end))
        if swept or self._is_delegated:
            written = [*before, *recorder.held()]
        for name in sorted({each for each in written if recorder.follows(each[1])}):
            recorder.note(name, self._origin_of(write), self._event(name), copies=copies.get(name, True))

    def _followed(self) -> list[KeyName]:
        return sorted(name for name in self._recorder.states if self._recorder.follows(name[1]))

    def _event(self, name: KeyName) -> Event:
        if name not in self._recorder.states:
            return "created"
        return "changed" if self._recorder.exists(name) else "deleted"

    def _probe(self, name: KeyName, command: str, argv: list[bytes]) -> Probe | None:
        if not self._recorder.is_in_period:
            return None
        db, kind = self._replay.database(name[0]), self._recorder.states[name].type
        return Probe(db, name[1], kind, command, argv, self._query.max_changes)

    def _run(self, write: Write) -> Origin:
        self._replay.run_to(Place(write.place.part, write.end))
        return self._origin_of(write)

    def _origin_of(self, write: Write) -> Origin:
        _, *arguments = write.argv
        return Origin(
            "command",
            write.earliest_ms,
            self._log.position(write.place),
            printable(write.argv[0].upper()),
            tuple(each[: EXCERPT_BYTES + 1] for each in arguments[:_SHOWN_ARGUMENTS]),
            max(len(arguments) - _SHOWN_ARGUMENTS, 0),
            write.in_transaction,
        )
