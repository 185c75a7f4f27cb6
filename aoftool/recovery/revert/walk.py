"""Walks the writes of one share, and finds what each key that a chosen write changed must become."""

from collections import Counter
from collections.abc import Iterator

from aoftool.choices import OnConflict
from aoftool.recovery.conflict import HIDDEN_BY_GAP, NEEDS_A_SERVER, Conflict
from aoftool.recovery.merging.merge import Merge
from aoftool.recovery.revert.moves import Moves
from aoftool.recovery.revert.window import Window
from aoftool.recovery.swaps.versions import means_the_same
from rdbkit.aof.log import Place
from rdbkit.errors import Unsupported
from rdbkit.protocol.reach import DELETIONS, SCRIPTS, KeyName, Sweep
from rdbkit.protocol.signatures import SIGNATURES
from rdbkit.text import printable, quoted
from rdbtool.logs.expiries import LOGGED_FOR_EXPIRY, can_be_expiry
from rdbtool.logs.replay.real_server import DelegatedReplay
from rdbtool.logs.writes import Write, run_script
from server.dataset import Dataset, Keys, Replay, is_beyond_us

_SEPARABLE = (*DELETIONS, "mset", "msetnx", "msetex", "json.mset", "ts.madd")
# These take data out of their first key, and put it into their second.
_WHOLE_MOVES = ("rename", "renamenx", "move")
_MOVES = (*_WHOLE_MOVES, "lmove", "lmovem", "rpoplpush", "smove")


class Walk:
    """`changed` has the keys that are to be taken back, and `_earlier` has their values from before."""

    def __init__(self, window: Window, policy: OnConflict, replay: Replay) -> None:
        self._window, self._policy, self._replay = window, policy, replay
        self._earlier = Dataset(now_ms=replay.now_ms)
        self._merge = Merge(replay, is_by_key=True) if policy is OnConflict.MERGE else None
        if self._merge and isinstance(replay, DelegatedReplay):
            self._merge.give_up(NEEDS_A_SERVER)
        self._of_other_type: set[KeyName] = set()
        # An earlier run has put these keys back. A rollback would give them what is in `_replaced`.
        self._put_back, self._replaced = set[KeyName](), Dataset(now_ms=replay.now_ms)
        # The replay runs only when it must, since a real server starts anew each time. None means any key.
        self._written_since_run: dict[KeyName, Place] | None = {}
        self._timed_since_run: set[KeyName] = set()  # The TTLs of these keys can have changed too.
        self.moves = Moves()
        # For each key that the window wrote but the filters leave out, this says if it has older data.
        self._has_older_data: dict[KeyName, bool] = {}
        self._expired_fields: tuple[int, KeyName] | None = None  # This is the latest such unit, and its key.
        self.changed: dict[KeyName, None] = {}
        self.conflicts: dict[KeyName, Conflict] = {}
        self.writes = Counter[str]()
        self.taken_units, self.passed_units = set[Place](), set[Place]()
        self.has_flush = False

    def take(self, write: Write) -> None:
        if self._put_back and self._rolls_back(write):
            self._put_back.remove(write.written[0])
        elif self._is_expiry(write):
            self._take_expiry(write)
        elif self._window.chooses(write):
            self._take_chosen(write)
        elif self._puts_back(write):
            self._note_put_back(write)
        else:
            self._take_other(write)
        if self._window.keys and write.place < self._window.stop:
            self._follow_left_out_data(write)
        if write.sweep is not None or write.name in SCRIPTS:
            self._written_since_run = None
        elif self._written_since_run is not None:
            is_late = not write.place < self._window.stop
            for name in write.written:
                if not is_late or name in self.changed:
                    self._written_since_run[name] = write.place
                    self._timed_since_run.update(() if is_beyond_us(SIGNATURES.get(write.name)) else [name])

    def cross_gap(self, part: int) -> None:
        """The base after a gap shows whether the unknown writes changed a key."""
        replay, last = self._replay, Dataset(now_ms=self._replay.now_ms)
        replay.run_to(Place(part - 1, replay.log.parts[part - 1].survey.end))
        for number, key in self.changed:
            if key in (live := replay.database(number)):
                live.copy(key, last.database(number))
        self._run_to(Place(part, 0))
        for number, key in self.changed:
            if not replay.database(number).agrees_on(key, last.database(number)):
                self._conflict((number, key)).problem = HIDDEN_BY_GAP
                if self._merge:
                    self._merge.doubt([(number, key)], HIDDEN_BY_GAP)

    def settle(self) -> dict[KeyName, Keys]:
        """Returns each key that is to change, with the database that has it as it must become.

        If data moved between two keys and one stays, so does the other, or the data would be lost or doubled.
        """
        sources = {name: source for name in self.changed if (source := self._source_of(name)) is not None}
        staying = [name for name, conflict in self.conflicts.items() if conflict.outcome == "kept-new"]
        for name, problem in self.moves.tied_to(staying, among=sources).items():
            del sources[name]
            conflict = self._conflict(name)
            conflict.outcome, conflict.problem = "kept-new", problem
        return sources

    def _source_of(self, name: KeyName) -> Keys | None:
        number, key = name
        earlier, live = self._earlier.database(number), self._replay.database(number)
        is_of_other_type = key not in earlier and key in live and not self._has_chosen_type(live, key)
        if is_of_other_type or name in self._put_back:
            self.conflicts.pop(name, None)
            return None
        if (conflict := self.conflicts.get(name)) is None:
            return earlier
        if self._policy is OnConflict.KEEP_OLD:
            conflict.outcome = "kept-old"
            return earlier
        if self._merge:
            conflict.problem = self._merge.problem_of(name)
            if conflict.problem is None:
                conflict.outcome, merged = "merged", self._merge.database(number)
                if live.agrees_on(key, merged):  # The later writes have left nothing to take back.
                    del self.conflicts[name]
                return merged
        return None

    def _run_to(self, place: Place) -> None:
        """The keys of a DEL or an MSET come one at a time, all with one place."""
        self._replay.run_to(place)
        self._written_since_run = {
            name: at for name, at in (self._written_since_run or {}).items() if at == place
        }
        self._timed_since_run.intersection_update(self._written_since_run)

    def _before(self, write: Write, name: KeyName) -> Keys:
        """Returns the key's database, in which at least that key is as it was before the write."""
        if self._written_since_run is None or name in self._written_since_run:
            self._run_to(write.place)
        return self._replay.database(name[0])

    def _is_expiry(self, write: Write) -> bool:
        """Without a timestamp, the deletion of a changed key counts as a client's."""
        if write.name not in LOGGED_FOR_EXPIRY or write.is_as_sent or len(write.written) != 1:
            return False
        name = write.written[0]
        is_open = write.earliest_ms is not None if name in self.changed else write.place < self._window.stop
        if not is_open:
            return False
        # When the last fields of a hash expire, Valkey logs the deletion of the key after theirs.
        if self._expired_fields == (write.unit, name) and name[1] not in self._before(write, name):
            return True
        # A module's command sets no TTL, so the replay need not run for it.
        is_due = self._written_since_run is None or name in self._timed_since_run
        return can_be_expiry(write, self._before(write, name) if is_due else self._replay.database(write.db))

    def _take_expiry(self, write: Write) -> None:
        name = write.written[0]
        self._expired_fields = (write.unit, name) if write.name == "hdel" else None
        if write.name in DELETIONS and name in self.changed and name not in self.conflicts:
            earlier = self._earlier.database(write.db)
            if name[1] not in earlier or can_be_expiry(write, earlier):  # It would be gone in any case.
                self._forget(name)

    def _take_chosen(self, write: Write) -> None:
        if write.name in SCRIPTS:
            raise Unsupported(
                f"the script at {self._window.log.position(write.place)} was logged without its effects",
                hint="Choose other commands, or another window. `aoftool undo` takes back one script.",
            )
        names = write.written if write.sweep is None else [*self._swept_by(write, write.sweep)]
        chosen = [name for name in dict.fromkeys(names) if self._window.keys.has_name(*name)]
        taken = [name for name in chosen if name in self.changed or self._begin(write, name)]
        self.has_flush |= write.sweep is not None
        self.writes[write.name.upper().replace("|", " ") or printable(write.argv[0].upper())] += len(taken)
        if write.name == "swapdb":
            self._note_swap(write, taken)
        is_move = len(write.written) > 1 and write.name not in _SEPARABLE
        self.moves.add(taken if is_move else ())
        if write.in_transaction or is_move:
            unit = Place(write.place.part, write.unit)
            self.taken_units.update([unit] if taken else ())
            self.passed_units.update([unit] if len(taken) < len(chosen) else ())

    def _note_swap(self, write: Write, taken: list[KeyName]) -> None:
        """A swap moves each key to the other database."""
        assert write.sweep is not None
        for number, key in taken:
            other = write.sweep.swapped(number)
            if (other, key) in self.changed:
                self.moves.add_swap(number, other)
            elif key in self._replay.database(other):
                self._note_left_out_source((number, key), f"database {other}")

    def _note_left_out_source(self, destination: KeyName, source: str) -> None:
        problem = f"the window moved data into it from {source}, which the filters leave out"
        self._conflict(destination).problem = problem
        if self._merge:
            self._merge.doubt([destination], problem)

    def _follow_left_out_data(self, write: Write) -> None:
        """A chosen key stays if data moved into it from a key that will not get that data back.

        A key that the window built only to rename it, as many deploys do, has nothing to lose.
        """
        older = self._has_older_data
        for name in write.written:
            if name not in self.changed and name not in older:
                older[name] = name[1] in self._before(write, name)
        if write.name not in _MOVES or len(set(write.written)) != 2 or write.written[0] in self.changed:
            return
        (source, destination), is_older = write.written, True
        if write.name in _WHOLE_MOVES:
            is_older, older[source] = older[source], False
        if is_older and destination in self.changed:
            self._note_left_out_source(destination, quoted(source[1]))
        elif is_older:
            older[destination] = True

    def _swept_by(self, write: Write, sweep: Sweep) -> Iterator[KeyName]:
        self._run_to(write.place)
        numbers = sweep.databases or range(self._replay.database_count)
        for number in numbers:
            for key in self._replay.database(number):
                yield from ((each, key) for each in (numbers if write.name == "swapdb" else [number]))

    def _begin(self, write: Write, name: KeyName) -> bool:
        """Keeps the key's earlier value. Returns False if it has another type than was asked for."""
        number, key = name
        live = self._before(write, name)
        if name in self._of_other_type or (key in live and not self._has_chosen_type(live, key)):
            self._of_other_type.add(name)
            return False
        self.changed[name] = None
        if key in live:
            live.copy(key, self._earlier.database(number))
        if self._merge:
            self._merge.follow(name, live)
        return True

    def _has_chosen_type(self, keys: Keys, key: bytes) -> bool:
        return self._window.keys.has_type((keys.type_of(key) or b"").decode())

    def _puts_back(self, write: Write) -> bool:
        """Says whether the write makes the key what we would, as an earlier run of ours does."""
        if len(write.written) != 1 or (name := write.written[0]) not in self.changed:
            return False
        is_in_doubt = self._merge is not None and self._merge.problem_of(name) is not None
        return not is_in_doubt and _installs(write, (self._merge or self._earlier).database(write.db))

    def _note_put_back(self, write: Write) -> None:
        number, key = name = write.written[0]
        self._put_back.add(name)
        self._replaced.database(number).remove(key)
        if key in (live := self._before(write, name)):
            live.copy(key, self._replaced.database(number))

    def _rolls_back(self, write: Write) -> bool:
        """After any other write, a key that was put back is no longer our concern."""
        names = [name for name in write.written if name in self._put_back]
        if names and len(write.written) == 1 and _installs(write, self._replaced.database(write.db)):
            return True
        if (sweep := Sweep() if write.name in SCRIPTS else write.sweep) is not None:
            names += filter(sweep.has, self._put_back)
        for name in set(names):
            self._forget(name)
        return False

    def _take_other(self, write: Write) -> None:
        if self._merge:
            self._merge.take(write)
        if write.name in SCRIPTS:
            write = run_script(self._replay, write)
        names = [name for name in write.written if name in self.changed]
        if write.sweep is not None:
            names += (name for name in self.changed if write.sweep.has(name))
        for name in dict.fromkeys(names):
            self._conflict(name).note(write.place)

    def _conflict(self, name: KeyName) -> Conflict:
        if name not in self.conflicts:
            self.conflicts[name] = Conflict(*name)
        return self.conflicts[name]

    def _forget(self, name: KeyName) -> None:
        del self.changed[name]
        self._put_back.discard(name)
        self.conflicts.pop(name, None)
        self._earlier.database(name[0]).remove(name[1])
        if self._merge:
            self._merge.forget(name)


def _installs(write: Write, source: Keys) -> bool:
    """Says whether the write is a swap that gives its one key the state that it has in `source`."""
    if write.name not in ("restore", *DELETIONS) or write.is_skipped:
        return False
    result = Dataset()
    has_failed = result.apply(write.db, write.name, write.argv, None).error is not None
    return not has_failed and means_the_same(write.argv[1], result.database(write.db), source)
