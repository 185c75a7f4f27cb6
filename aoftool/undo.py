"""Everything as it is now, plus what one command destroyed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from aoftool.places import Unit, command_at, parse_position
from aoftool.policies import OnConflict
from rdbkit.aof._scan import Scanner
from rdbkit.aof._seek import offsets_of
from rdbkit.aof.log import Log, Place
from rdbkit.errors import BadArgument, OutOfRange
from rdbkit.rdb._packed import Packed
from rdbkit.text import printable
from rdbtool.log_times import OLDER_COPY, history_text
from rdbtool.logs import begin_replay
from server.core._numbers import parse_integer
from server.core.database import Database
from server.core.libraries import Library
from server.core.types.base import Collection, Stored
from server.core.types.kinds import to_value
from server.persistence.replay import Replay

_Name: TypeAlias = tuple[int, bytes]  # a database and a key

_FLUSHES = ("flushall", "flushdb")
_LOGGED_AS = {
    **dict.fromkeys((b"EXPIRE", b"PEXPIRE", b"EXPIREAT"), "PEXPIREAT, or DEL"),
    **dict.fromkeys((b"SETEX", b"PSETEX", b"GETSET"), "SET"),
    **dict.fromkeys((b"GETDEL", b"MIGRATE"), "DEL"),
    **dict.fromkeys((b"EVAL", b"EVALSHA", b"FCALL"), "the commands that it ran"),
}


@dataclass(slots=True)
class Conflict:
    """A destroyed key that later writes touched. `db` is None for a function library."""

    db: int | None
    key: bytes
    first_write: str | None = None
    first_write_ms: int = -1
    writes: int = 0
    outcome: str = "kept-new"
    problem: str | None = None


class Undone(NamedTuple):
    replay: Replay
    name: str
    time_ms: int | None
    restored: int  # those in conflict aside
    created: int  # by the command, and still there
    has_gap: bool  # after the command
    conflicts: list[Conflict]


@dataclass
class _Destroyed:
    databases: dict[int, Database] = field(default_factory=dict)
    libraries: dict[bytes, Library] = field(default_factory=dict)
    absent: list[_Name] = field(default_factory=list)  # keys that it names, and that were not there


def places_of(log: Log, name: bytes) -> list[Place]:
    """Not in a text base, whose commands no client sent; nor further back than the last one's base."""
    found: list[Place] = []
    for index, part in reversed(list(enumerate(log.parts))):
        if part.replaces_all and found:
            break
        if damage := log.damage_in(index):
            raise damage
        if not part.is_snapshot:
            found[:0] = (Place(index, offset) for offset in offsets_of(log.commands(index), name))
    if not found:
        cause = f"the log has no {printable(name)}{history_text(log, '; ')}"
        raise OutOfRange(cause, path=log.name, hint=" ".join(_where_else(log, name)) or None)
    return found


def _where_else(log: Log, name: bytes) -> Iterator[str]:
    if usual := _LOGGED_AS.get(name):
        yield f"Servers mostly log it as {usual}."
    base = log.manifest.base if log.manifest else None
    if log.manifest is None and log.base_facts is None:
        yield f"A rewrite as text leaves no trace, and drops the history. {OLDER_COPY}"
    elif log.manifest is None or (base is not None and base.sequence > 1):
        yield f"If there was one before that, a rewrite has dropped the history. {OLDER_COPY}"


def undo(log: Log, place: Place, policy: OnConflict) -> Undone:
    position, log = log.position(place), log.window(place.part, len(log.parts) - 1)
    command = _scanner_past(log, place := parse_position(log, position))
    name, end, time_ms = printable(command.verb.name), command.offset, command.time_ms
    if not command.verb.writes:
        raise BadArgument(f"the command at {position} is {name}, which changes no data")
    replay = begin_replay(log)
    replay.run_to(place)
    destroyed = _set_aside(replay, command)
    replay.run_to(Place(place.part, end))
    _forget_unchanged(destroyed, replay)
    created = [(db, key) for db, key in destroyed.absent if key in replay.database(db).keys]
    replay.run_to(log.end)

    conflicts, receivers = _conflicts(log, place.part, command, destroyed, len(replay.engine.databases))
    if has_gap := any(part.replaces_all for part in log.parts[place.part + 1 :]):
        _add_unseen_conflicts(replay, destroyed, conflicts)
    elif policy is OnConflict.MERGE and conflicts:
        _merge(replay, Unit(place, end, False, False), destroyed, conflicts, receivers)
    restored = _restore(replay, destroyed, conflicts, policy)
    libraries = list(_restore_libraries(replay, destroyed, policy))
    restored += len(destroyed.libraries) - len(libraries)
    remaining = sum(key in replay.database(db).keys for db, key in created)
    return Undone(
        replay,
        name,
        None if time_ms < 0 else time_ms,
        restored,
        remaining,
        has_gap,
        [*conflicts.values(), *libraries],
    )


def _scanner_past(log: Log, place: Place) -> Scanner:
    """One that has all of the command's arguments."""
    command_at(log, place)
    scanner = log.commands(place.part)
    end, scanner.end = scanner.end, place.offset
    scanner.skip_all()
    scanner.end = end
    next(scanner)
    return scanner


def _reach(scanner: Scanner, databases: int) -> list[tuple[int, bytes | None]]:
    """The keys that the latest command may change; None stands for a whole database."""
    signature, db = scanner.verb.signature, scanner.db
    name = "" if signature is None else signature.name
    keys = scanner.written_keys()
    if name in ("move", "copy", "swapdb"):
        argv = scanner.argv()
        numbers = (parse_integer(word) for word in argv[{"swapdb": 1, "move": 2, "copy": 3}[name] :])
        others = [number for number in numbers if number is not None and number >= 0]
        if name == "swapdb":
            return [(number, None) for number in others]
        return [(number, keys[0]) for number in ([db, *others] if name == "move" else others[-1:] or [db])]
    if name == "flushall":
        return [(number, None) for number in range(databases)]
    if signature is not None and not any(signature.key_range) and signature.key_rule is None:
        return [] if signature.group == "scripting" else [(db, None)]
    return [(db, key) for key in keys]


def _set_aside(replay: Replay, command: Scanner) -> _Destroyed:
    """All that the command may change, as it is before it runs."""
    aside = _Destroyed(libraries=dict(replay.engine.libraries))
    is_flush = command.verb.signature is not None and command.verb.signature.name in _FLUSHES
    for number, only in _reach(command, len(replay.engine.databases)):
        live = replay.database(number)
        kept = aside.databases.setdefault(number, Database(replay.engine, number))
        if is_flush:
            kept.exchange(live)
        for key in live.keys if only is None else [only]:
            if (value := live.probe(key)) is None:
                aside.absent.append((number, key))
            else:
                kept.put(
                    key,
                    value.copy() if isinstance(value, Collection | bytearray) else value,
                    live.deadline(key),
                )
    return aside


def _forget_unchanged(aside: _Destroyed, replay: Replay) -> None:
    def is_same(old: Stored | Packed, new: Stored | Packed) -> bool:
        return old is new or to_value(old) == to_value(new)

    for number, kept in aside.databases.items():
        live = replay.database(number)
        for key in min(kept.keys, live.keys, key=len):
            is_in_both = key in kept.keys and key in live.keys and kept.deadline(key) == live.deadline(key)
            if is_in_both and is_same(kept.keys[key], live.keys[key]):
                kept.remove(key)
    now = replay.engine.libraries
    aside.libraries = {name: old for name, old in aside.libraries.items() if now.get(name) != old}


def _conflicts(
    log: Log, part: int, scanner: Scanner, destroyed: _Destroyed, databases: int
) -> tuple[dict[_Name, Conflict], dict[_Name, _Name]]:
    """From the commands that `scanner` has yet to read, and those of the later parts.

    With them come the other keys that their data can have moved to, each with the conflict that it is from.
    """
    found: dict[_Name, Conflict] = {}
    receivers: dict[_Name, _Name] = {}
    for index in range(part, len(log.parts)):
        scanner = scanner if index == part else log.commands(index)
        for _ in scanner:
            if not scanner.verb.writes or scanner.verb.is_skipped:
                continue
            for db, only in (reach := _reach(scanner, databases)):
                if (kept := destroyed.databases.get(db)) is None or not (only is None or only in kept.keys):
                    continue
                for key in kept.keys if only is None else [only]:
                    if (db, key) not in found:
                        position = log.position(Place(index, scanner.start))
                        found[db, key] = Conflict(db, key, position, scanner.time_ms)
                    found[db, key].writes += 1
            if len(reach) > 1:
                _follow_data(scanner, reach, found, receivers)
    return found, receivers


def _add_unseen_conflicts(replay: Replay, destroyed: _Destroyed, conflicts: dict[_Name, Conflict]) -> None:
    """What was written in a gap is not known, so any destroyed key that is there now may have been."""
    for number, kept in destroyed.databases.items():
        for key in filter(replay.database(number).keys.__contains__, kept.keys):
            conflicts.setdefault((number, key), Conflict(number, key, problem="a gap can hide writes to it"))


def _follow_data(
    scanner: Scanner,
    reach: list[tuple[int, bytes | None]],
    conflicts: dict[_Name, Conflict],
    receivers: dict[_Name, _Name],
) -> None:
    if b"SWAPDB" in scanner.verb.names():
        (first, _), (second, _) = reach
        for db, key in [name for name in (*conflicts, *receivers) if name[0] in (first, second)]:
            receivers.setdefault((first + second - db, key), receivers.get((db, key), (db, key)))
        return
    names = [(db, key) for db, key in reach if key is not None]
    if source := next((name for name in names if name in conflicts or name in receivers), None):
        for name in names:
            receivers.setdefault(name, receivers.get(source, source))


def _merge(
    replay: Replay,
    undone: Unit,
    destroyed: _Destroyed,
    conflicts: dict[_Name, Conflict],
    receivers: dict[_Name, _Name],
) -> None:
    """Each of these keys becomes what it would be had the command never run."""
    other, place = begin_replay(replay.log), undone.start
    other.run_to(place)
    other.pass_over(undone.end)
    other.run_to(replay.log.end)
    for (db, key), conflict in conflicts.items():
        deadline = destroyed.databases[db].deadline(key)
        if deadline is not None and deadline < conflict.first_write_ms:
            conflict.problem = "the old value would have expired before the first later write"
        elif deadline is not None and conflict.first_write_ms < 0 and deadline < replay.engine.shared.now_ms:
            conflict.problem = "the old value has expired, and the log does not say whether that came first"
        else:
            conflict.outcome = "merged"
    for (db, key), source in (receivers | {name: name for name in conflicts}).items():
        if conflicts[source].outcome != "merged":
            continue
        if key in other.database(db).keys:
            _copy_key(key, other.database(db), replay.database(db))
        else:
            replay.database(db).remove(key)
    for failure in reversed(other.failures):
        for key in failure.keys if failure.place > place else ():
            if (failed := conflicts.get((failure.db, key))) and failed.outcome == "merged":
                failed.problem = (
                    f"the write at {replay.log.position(failure.place)} failed: {failure.message}"
                )


def _restore(
    replay: Replay, destroyed: _Destroyed, conflicts: dict[_Name, Conflict], policy: OnConflict
) -> int:
    restored = 0
    for number, kept in destroyed.databases.items():
        live = replay.database(number)
        for key in kept.keys:
            conflict = conflicts.get((number, key))
            if conflict is None or policy is OnConflict.KEEP_OLD:
                _copy_key(key, kept, live)
            if conflict is None:
                restored += 1
            elif policy is OnConflict.KEEP_OLD:
                conflict.outcome = "kept-old"
    return restored


def _copy_key(key: bytes, source: Database, target: Database) -> None:
    target.put(key, source.keys[key], source.deadline(key))
    target.set_usage(key, *source.usage(key))


def _restore_libraries(replay: Replay, destroyed: _Destroyed, policy: OnConflict) -> Iterator[Conflict]:
    """Yields those whose name, or a function's, has been taken since. Merging keeps the new one."""
    libraries = replay.engine.libraries
    for name, old in destroyed.libraries.items():
        functions = {function.name.lower() for function in old.functions}
        rivals = [
            other.name
            for other in libraries.values()
            if other != old
            and (other.name == name or functions & {each.name.lower() for each in other.functions})
        ]
        if rivals:
            yield Conflict(None, name, outcome="kept-old" if policy is OnConflict.KEEP_OLD else "kept-new")
        if not rivals or policy is OnConflict.KEEP_OLD:
            for rival in rivals:
                del libraries[rival]
            libraries[name] = old
