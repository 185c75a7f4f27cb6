"""Makes a version out of a key's state before and after."""

from dataclasses import dataclass
from typing import NamedTuple

from rdbkit.jsonl.single import value_members
from rdbkit.protocol.reach import KeyName
from rdbkit.rdb.read._records import Record
from rdbtool.diff.changes import EXCERPT_BYTES, Change, Changes, key_changes, key_contents
from rdbtool.diff.facets import Rules
from rdbtool.history.versions import Event, Origin, Query, Version


@dataclass(slots=True)
class State:
    """Describes a key that exists. `record` is None while its value has not been copied."""

    type: str
    expires_at_ms: int | None
    length: int | None
    record: Record | None = None
    written_at_ms: int | None = None

    @classmethod
    def of(cls, record: Record) -> "State":
        packed, length = record._packed, None
        if record.type == "string":
            length = len(packed.decode())  # type: ignore[arg-type]
        elif record.type in ("list", "hash", "set", "zset", "stream"):
            length = packed.elements
        return cls(record.type, record.expires_at_ms, length, record)

    def has_expired_by(self, moment_ms: int | None) -> bool:
        return self.expires_at_ms is not None and moment_ms is not None and self.expires_at_ms <= moment_ms


class Comparison(NamedTuple):
    changes: Changes
    is_whole: bool


def compare(old: State | None, new: State | None, query: Query) -> Comparison:
    """Without both values, only the type, the length and the TTL are compared."""
    rules, changes = Rules(max_changes=query.max_changes), Changes(query.max_changes)
    if new is None:
        return Comparison(changes, True)
    if new.record is not None and old is None:
        return Comparison(key_contents(new.record, rules), True)
    if new.record is not None and old is not None and old.record is not None:
        changes = key_changes(old.record, new.record, rules)
        if old.type != new.type:
            contents = key_contents(new.record, rules._replace(tolerance_ms=None))
            changes.extend(contents.shown)
            changes.count += contents.count - len(contents.shown)
        return Comparison(changes, True)
    facts = (
        Change(("type",), old and old.type.encode(), new.type.encode()),
        Change(("length",), old and old.length, new.length),
        Change(("ttl",), old and old.expires_at_ms, new.expires_at_ms),
    )
    changes.extend(each for each in facts if each.a != each.b)
    return Comparison(changes, False)


def version_of(
    origin: Origin,
    event: Event,
    name: KeyName,
    state: State | None,
    comparison: Comparison,
    query: Query,
    *,
    came_from: KeyName | None = None,
    went_to: KeyName | None = None,
) -> Version:
    changes, record = comparison.changes, state.record if state and query.with_values else None
    return Version(
        origin,
        event,
        name,
        state.type if state else None,
        state.expires_at_ms if state else None,
        state.length if state else None,
        [Change(name, _excerpt(a), _excerpt(b)) for name, a, b in changes.shown],
        changes.count - len(changes.shown),
        comparison.is_whole,
        came_from,
        went_to,
        None if record is None else value_members(record._packed),
    )


def _excerpt(side: object) -> object:
    """The one byte beyond the excerpt shows that there is more."""
    return side[: EXCERPT_BYTES + 1] if isinstance(side, bytes) else side


def event_between(old: State | None, exists: bool, origin: Origin, *, is_first: bool) -> Event:
    """Names the difference between two snapshots, which do not say what caused it."""
    if old is None:
        return "present" if is_first else "created"
    if not exists:
        return "expired" if old.has_expired_by(origin.time_ms) else "deleted"
    return "changed"
