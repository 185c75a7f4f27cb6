"""Runs the later writes on earlier values, beside the real replay, for as long as that is certain."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

from aoftool.recovery.merging.blocked_moves import BlockedMoves
from aoftool.recovery.merging.rules import (
    Case,
    Producer,
    doubt_about_form,
    doubt_about_inputs,
    is_plain_set,
)
from rdbkit.aof.log import Place
from rdbkit.protocol.reach import DELETIONS, SCRIPTS, TRANSFERS, KeyName, Sweep
from rdbkit.text import printable, quoted
from rdbtool.logs.writes import Write
from server.dataset import Dataset, Keys, Replay

# If one of these does nothing, the data that clients saw it move would be lost.
_MOVING_DATA = (*TRANSFERS, "renamenx", "lmove", "rpoplpush", "smove")


class _Doubt(NamedTuple):
    """The text is made only on demand, since most doubts concern keys that are never reported."""

    reason: str
    command: str = ""
    place: Place | None = None
    ends_with_deletion: bool = False


class Merge:
    """The keys with an earlier value, and the keys that their data reaches, are followed in a second dataset.

    Any other key is the same as in the real replay. A key that is in doubt is no longer kept up to date.
    With `is_by_key`, each key must be right on its own, so a write that involves another key is in doubt.
    """

    def __init__(self, replay: Replay, *, is_by_key: bool) -> None:
        self._real, self._merged, self._is_by_key = replay, Dataset(now_ms=replay.now_ms), is_by_key
        self._producer = cache(partial(Producer.of, replay.log))
        self._blocked_moves = BlockedMoves(replay)
        self._followed: defaultdict[int, set[bytes]] = defaultdict(set)
        self._doubts: defaultdict[int, dict[bytes, _Doubt]] = defaultdict(dict)
        # Data moved between a key and its partners.
        self._partners: defaultdict[KeyName, set[KeyName]] = defaultdict(set)
        self._doubt_about_all: _Doubt | None = None

    def database(self, number: int) -> Keys:
        return self._merged.database(number)

    def follow(self, name: KeyName, source: Keys) -> None:
        """From now on, the key is followed from its value in `source`, which may lack it."""
        self.forget(name)
        self._followed[name[0]].add(name[1])
        if name[1] in source:
            source.copy(name[1], self.database(name[0]))

    def forget(self, name: KeyName) -> None:
        number, key = name
        self._followed[number].discard(key)
        self._doubts[number].pop(key, None)
        self.database(number).remove(key)

    def doubt(self, names: Iterable[KeyName], reason: str) -> None:
        self._doubt(names, _Doubt(reason))

    def problem_of(self, name: KeyName) -> str | None:
        return dict(self.problems([name])).get(name)

    def give_up(self, reason: str) -> None:
        self._doubt_about_all = self._doubt_about_all or _Doubt(reason)

    def take(self, write: Write) -> None:
        """The real replay must not have run this write yet."""
        if self._doubt_about_all is not None:
            return
        if write.name in SCRIPTS:
            self._doubt_about_all = _doubt_from(write, "is a script, which can read and write any key")
        elif write.sweep is not None:
            self._take_sweep(write, write.sweep)
        else:
            for each in _one_key_at_a_time(write):
                self._take_write(each)

    def _take_write(self, write: Write) -> None:
        names = write.written + write.read
        if self._is_by_key and len(set(names)) > 1:
            self._doubt(filter(self._follows, write.written), _doubt_from(write, "involves another key"))
            return
        if self._is_by_key and not any(map(self._follows, names)):
            return
        doubt = self._doubt_so_far(write, names)
        followed = [] if doubt else [name for name in names if self._follows(name)]
        if followed:
            self._real.run_to(write.place)
            doubt = self._judge(write, followed) or self._run(write)
        elif doubt is not None and doubt.ends_with_deletion:
            doubt = self._after_plain_set(write, doubt)
        if doubt is not None:
            self._doubt(write.written, doubt)
        self._blocked_moves.note(write, is_followed=bool(followed))

    def _doubt_so_far(self, write: Write, names: list[KeyName]) -> _Doubt | None:
        earlier = [doubt for db, key in names if (doubt := self._doubts[db].get(key))]
        if reason := doubt_about_inputs(write, self._producer(write.place.part)):
            earlier.append(_doubt_from(write, reason))
        return next(
            (each for each in earlier if not each.ends_with_deletion), earlier[0] if earlier else None
        )

    def _after_plain_set(self, write: Write, doubt: _Doubt) -> _Doubt | None:
        if write.name in DELETIONS:
            del self._doubts[write.db][write.argv[1]]
            self._merged.database(write.db).remove(write.argv[1])
            return None
        return (
            doubt
            if write.name == "set" and len(write.argv) == 3
            else doubt._replace(ends_with_deletion=False)
        )

    def _judge(self, write: Write, followed: list[KeyName]) -> _Doubt | None:
        producer = self._producer(write.place.part)
        case = Case(write, self._real.database(write.db), self._merged.database(write.db), producer)
        if reason := doubt_about_form(case) or self._blocked_moves.doubt_about(write):
            return _doubt_from(write, reason)._replace(ends_with_deletion=is_plain_set(case))
        if write.name in DELETIONS or not any(self._may_have_expired(each, write) for each in followed):
            return None
        if write.earliest_ms is None:
            return _doubt_from(write, "has no timestamp, and an expiry time of the old value has passed")
        return _doubt_from(write, "can have come after an expiry time of the old value")

    def _may_have_expired(self, name: KeyName, write: Write) -> bool:
        number, key = name
        merged = self._merged.database(number)
        deadline = merged.deadline(key)
        # With the same expiry time, the real key would have expired too, and the AOF would say so.
        is_its_own = deadline != self._real.database(number).deadline(key)
        if deadline is not None and is_its_own and deadline <= write.latest_ms:
            return True
        soonest = merged.soonest_field_deadline(key)
        return soonest is not None and soonest <= write.latest_ms

    def _run(self, write: Write) -> _Doubt | None:
        real, merged = self._real.database, self._merged.database
        borrowed = [(db, key) for db, key in write.read if key not in self._followed[db] and key in real(db)]
        for db, key in borrowed:
            real(db).share(key, merged(db))
        for db, key in write.written:
            target = merged(db)
            if key not in self._followed[db] and key in real(db):
                real(db).copy(key, target)
            self._followed[db].add(key)
        has_changed, error = self._merged.apply(write.db, write.name, write.argv, self._real.producer)
        for db, key in borrowed:
            merged(db).remove(key)
        if error is not None:
            return _doubt_from(write, f"would have failed: {printable(error[:200])}")
        if not has_changed and write.name in _MOVING_DATA:
            return _doubt_from(write, "would have moved nothing")
        for other in write.written[1:]:
            self._link(write.written[0], other)
        return None

    def _take_sweep(self, write: Write, sweep: Sweep) -> None:
        if reason := doubt_about_inputs(write, self._producer(write.place.part)):
            self._doubt_about_all = _doubt_from(write, reason)
            return
        if write.name != "swapdb":
            for number in filter(sweep.covers, {*self._followed, *self._doubts}):
                for key in sweep.chosen_from({*self._followed[number], *self._doubts[number]}):
                    self._merged.database(number).remove(key)
                    self._doubts[number].pop(key, None)
        elif self._is_by_key:
            followed = ((number, key) for number in sweep.databases or () for key in self._followed[number])
            self._doubt(followed, _doubt_from(write, "involves another key"))
        elif sweep.databases is not None and len(sweep.databases) == 2:
            first, second = sweep.databases
            self._merged.database(first).exchange(self._merged.database(second))
            self._followed[first], self._followed[second] = self._followed[second], self._followed[first]
            self._doubts[first], self._doubts[second] = self._doubts[second], self._doubts[first]
            for key in self._followed[first] | self._followed[second]:
                self._link((first, key), (second, key))

    def _follows(self, name: KeyName) -> bool:
        return name[1] in self._followed[name[0]]

    def _doubt(self, names: Iterable[KeyName], doubt: _Doubt) -> None:
        for number, key in names:
            self._doubts[number][key] = doubt

    def _link(self, first: KeyName, second: KeyName) -> None:
        self._partners[first].add(second)
        self._partners[second].add(first)

    def group_of(self, name: KeyName) -> list[KeyName]:
        group, seen = [name], {name}
        for member in group:
            added = sorted(self._partners.get(member, set()) - seen)
            group += added
            seen.update(added)
        return group

    def problems(self, group: list[KeyName]) -> Iterator[tuple[KeyName, str]]:
        """Yields a problem for every member of the group, or for none."""
        doubts = {(db, key): self._doubts[db].get(key, self._doubt_about_all) for db, key in group}
        texts = {name: self._text(doubt) for name, doubt in doubts.items() if doubt is not None}
        if texts:
            (db, key), text = next(iter(texts.items()))
            shared = f"data moved between it and {quoted(key)} in db {db}, where {text}"
            yield from ((name, texts.get(name, shared)) for name in group)

    def _text(self, doubt: _Doubt) -> str:
        if doubt.place is None:
            return doubt.reason
        return f"the {doubt.command} at {self._real.log.position(doubt.place)} {doubt.reason}"


def _doubt_from(write: Write, reason: str) -> _Doubt:
    command = write.name.upper().replace("|", " ") or printable(write.argv[0][:100])
    return _Doubt(reason, command, write.place)


def _one_key_at_a_time(write: Write) -> list[Write]:
    """The keys of a DEL or an MSET are independent, so a doubt must not spread among them."""
    if len(write.written) > 1 and write.name in DELETIONS:
        # The name is in lower case, which marks a client's command. A server deletes only one key at a time.
        return [write._replace(argv=[b"del", name[1]], written=[name]) for name in write.written]
    if write.name == "mset":
        pairs = zip(write.written, write.argv[2::2], strict=False)
        return [
            write._replace(name="set", argv=[b"set", name[1], value], written=[name]) for name, value in pairs
        ]
    return [write]
