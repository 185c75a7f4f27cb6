"""Leaves out the keys, or only the elements, in which `grep` would find a pattern."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple, TypeVar

from rdbkit.content._search import Matcher, Searcher
from rdbkit.content.findings import MAX_LISTED, Gaps, Incomplete, Match
from rdbkit.content.patterns import Pattern
from rdbkit.errors import BadArgument
from rdbkit.rdb.dialects import STRING
from rdbkit.rdb.grammar._pack import pack_strings
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Batch
from rdbkit.rdb.targets import UNIVERSAL
from rdbkit.rdb.write.encode import encode
from rdbkit.rdb.write.encode_stream import encode_stream
from rdbkit.text import counted
from rdbkit.values import Array, ExpiringSet, Group, Hash, PathHash, SortedSet, Stream, StreamId, Value
from rdbtool.convert.choices import OnUnsearched

_COLLECTIONS = ("list", "set", "zset", "hash", "stream", "array", "pathhash")
_OF_WHOLE_KEYS = ("name", "metadata")
_GONE = Packed(STRING, pack_strings([b""]))

Item = TypeVar("Item")


@dataclass(frozen=True)
class Exclusion:
    pattern: Pattern
    elements_only: bool = False
    decodes: bool = True
    on_unsearched: OnUnsearched = OnUnsearched.FAIL

    def __post_init__(self) -> None:
        for expression in self.pattern.expressions:
            one = replace(self.pattern, expressions=[expression])
            if not expression or (not one.is_one_literal and one.compiled()(b"\x01") == (0, 0)):
                hint = "Look for a `|` at one of its ends, or two in a row."
                cause = "the pattern is empty or matches any text, and so would remove every key"
                raise BadArgument(cause, hint=hint if b"|" in expression else None)


class Removal(NamedTuple):
    db: int
    key: bytes
    type: str
    elements: int | None  # This is None if the whole key is gone.


@dataclass
class Removed:
    """`listed` has the first MAX_LISTED keys that are gone or lost elements, under their old names."""

    keys: int = 0
    elements: int = 0
    trimmed_keys: int = 0
    listed: list[Removal] = field(default_factory=list)
    gaps: Gaps = field(default_factory=Gaps)


class Excluder:
    def __init__(self, exclusion: Exclusion) -> None:
        self._exclusion = exclusion
        self._drops_gaps = exclusion.on_unsearched is OnUnsearched.DROP
        self._matcher = Matcher(exclusion.pattern, decodes=exclusion.decodes)
        self._searcher = Searcher(self._matcher, self._note, first_only=not exclusion.elements_only)
        self._loses_whole_key = False
        self.removed = Removed(gaps=self._searcher.gaps)

    def marked(self, batch: Batch) -> Batch:
        """An unwanted key keeps its place for now, or a merge would put another source's value there."""
        for each in batch:
            if isinstance(each, Record) and not self._keeps(each):
                each._content, each.metadata = _GONE, ()
        return batch

    def without_marked(self, batch: Batch) -> Batch:
        return [each for each in batch if not isinstance(each, Record) or each._content is not _GONE]

    def require_completeness(self) -> None:
        if (gaps := self.removed.gaps).count and self._exclusion.on_unsearched is OnUnsearched.FAIL:
            cause = f"{counted(gaps.count, 'value')} could not be searched, so nothing was written"
            raise Incomplete(cause, gaps, remedy="settle_unsearched")

    def _note(self, match: Match) -> None:
        self._loses_whole_key |= match.place.part in _OF_WHOLE_KEYS

    def _keeps(self, record: Record) -> bool:
        gaps, self._loses_whole_key = self.removed.gaps, False
        earlier_gaps = gaps.count
        if not (self._searcher.search(record) or (self._drops_gaps and gaps.count > earlier_gaps)):
            if record.type == "stream" and _may_hide_entries(record._packed):
                record._content = encode_stream(_streams(record._packed), UNIVERSAL)
            return True
        trimmed, trimmer = None, _Trimmer(self._matcher, drops_gaps=self._drops_gaps)
        is_divisible = self._exclusion.elements_only and record.type in _COLLECTIONS
        if is_divisible and not (self._loses_whole_key or trimmer.is_unwanted(record.key)):
            trimmed = encode(lambda: trimmer.parts(record._packed), UNIVERSAL)
        if len(self.removed.listed) < MAX_LISTED:
            count = None if trimmed is None else trimmer.count
            self.removed.listed.append(Removal(record.db, record.key, record.type, count))
        if trimmed is None:
            self.removed.keys += 1
            if not self._drops_gaps:
                gaps.cut_back_to(earlier_gaps)
            return False
        self.removed.elements += trimmer.count
        self.removed.trimmed_keys += 1
        record._content = trimmed
        return True


def _may_hide_entries(packed: Packed) -> bool:
    """A server only flags a deleted entry, so its bytes would be copied although no search sees them."""
    outline = packed.stream_outline()
    return outline.entries_added != packed.elements or outline.max_deleted_id != StreamId(0, 0)


def _streams(packed: Packed) -> Iterator[Stream]:
    return (part for part in packed.parts() if isinstance(part, Stream))


class _Trimmer:
    def __init__(self, matcher: Matcher, *, drops_gaps: bool) -> None:
        self._matcher, self._drops_gaps = matcher, drops_gaps
        self._last_deleted = StreamId(0, 0)
        self.count = 0

    def is_unwanted(self, text: bytes) -> bool:
        return self._matcher.finds(text) or (self._drops_gaps and self._matcher.gap is not None)

    def parts(self, packed: Packed) -> Iterator[Value]:
        """The encoder may begin a second pass before it ends the first, so the count is taken at the end."""
        own = _Trimmer(self._matcher, drops_gaps=self._drops_gaps)
        yield from map(own._trimmed, packed.parts())
        self.count = own.count

    def _keeps(self, *texts: bytes) -> bool:
        is_dropped = any(map(self.is_unwanted, texts))
        self.count += is_dropped
        return not is_dropped

    def _fields(self, fields: dict[bytes, bytes], *path: bytes) -> dict[bytes, bytes]:
        return {name: value for name, value in fields.items() if self._keeps(*path, name, value)}

    def _trimmed(self, part: Value) -> Value:
        match part:
            case list():
                return [*filter(self._keeps, part)]
            case ExpiringSet():
                members = {*filter(self._keeps, part)}
                return ExpiringSet(members, _among(part.expires_at_ms, members))
            case set():
                return {*filter(self._keeps, part)}
            case Hash():
                fields = self._fields(part.fields)
                return Hash(fields, _among(part.expires_at_ms, fields))
            case SortedSet():
                return SortedSet(_among(part.scores, filter(self._keeps, part.scores)))
            case Array():
                return replace(part, items={at: item for at, item in part.items.items() if self._keeps(item)})
            case PathHash():
                paths = {path: self._fields(fields, path) for path, fields in part.paths.items()}
                return PathHash({path: fields for path, fields in paths.items() if fields})
        assert isinstance(part, Stream)
        return self._stream(part)

    def _stream(self, part: Stream) -> Stream:
        """The result is what XDEL, XGROUP DESTROY and XGROUP DELCONSUMER would leave."""
        entries, part.entries = part.entries, []
        for entry in entries:
            if self._keeps(*chain.from_iterable(entry.fields)):
                part.entries.append(entry)
            else:
                self._last_deleted = entry.id
        if part.max_deleted_id is not None:
            part.max_deleted_id = max(part.max_deleted_id, self._last_deleted)
        part.groups = [self._group(group) for group in part.groups if self._keeps(group.name)]
        if part.idempotency is not None:
            part.idempotency.producers = {
                name: [record for record in records if self._keeps(record[0])]
                for name, records in part.idempotency.producers.items()
                if self._keeps(name)
            }
        return part

    def _group(self, group: Group) -> Group:
        consumers, group.consumers, orphans = group.consumers, [], set[StreamId]()
        for consumer in consumers:
            if self._keeps(consumer.name):
                group.consumers.append(consumer)
            else:
                orphans.update(consumer.pending)
        if orphans:
            group.pending = [each for each in group.pending if each.id not in orphans]
        return group


def _among(mapping: dict[bytes, Item], names: Iterable[bytes]) -> dict[bytes, Item]:
    return {name: mapping[name] for name in names if name in mapping}
