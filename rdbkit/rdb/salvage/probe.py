"""Tries the walk at any offset of a damaged file, and finds where the real records begin again."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from rdbkit.damage.ranges import Spliced
from rdbkit.damage.similarity import SAMPLED_AT_AN_END, Sample, Similarity
from rdbkit.errors import Error
from rdbkit.io.limits import StringTooLong
from rdbkit.rdb.dialects import Dialect
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._visitor import Encoding, Visitor
from rdbkit.rdb.grammar._walk import Walker
from rdbkit.rdb.read._records import Collector, Record
from rdbkit.rdb.read.facts import Facts, faults_in
from rdbkit.rdb.salvage._index import HeadRead, HeadReader, Index
from rdbkit.rdb.salvage._skim import CHAIN_KEYS, Skimmer
from rdbkit.rdb.salvage.templates import Templates
from rdbkit.rdb.targets import Target, own_target
from rdbkit.values import Extra

_TRIAL_WINDOW_BYTES = 16 << 10
_SEARCHED_TAIL_BYTES = 256 << 10
_SWALLOWED_KEYS = 3


class Trial(NamedTuple):
    end: int  # The last whole record ends here.
    keys: int
    has_ended: bool  # The end opcode is at `end`.
    starts: set[int]


class Probe:
    """`is_end` says whether an end opcode at that offset can be the file's own."""

    def __init__(
        self,
        source: Spliced,
        dialect: Dialect,
        version: int,
        is_end: Callable[[int], bool],
        templates: Templates,
    ) -> None:
        self.source, self.dialect, self.version, self.is_end = source, dialect, version, is_end
        self.templates = templates
        self._cursor = Cursor.over_stream(
            source.section(0), size=source.size, window_bytes=_TRIAL_WINDOW_BYTES
        )
        self._cursor.long_strings = []  # Only the survey can tell whether such a length is damaged.
        self._index, self._heads, self._collector = (
            self.new_index(),
            HeadReader(self._cursor, dialect.encoding_table(version)),
            Collector(),
        )
        self._trying, self._peeking, self._collecting = (
            self.walker(self._cursor, each) for each in (self._index, self._heads, self._collector)
        )

    @cached_property
    def skimmer(self) -> Skimmer:
        return Skimmer(self.source.section(0), self.source.size, self.dialect, self.version)

    @property
    def target(self) -> Target:
        return own_target(self.dialect, self.version, self.dialect.name.lower(), None)

    def over(self, source: Spliced) -> "Probe":
        return Probe(source, self.dialect, self.dialect.versions[-1], self.is_end, self.templates)

    def new_index(self, *, is_wary: bool = True) -> Index:
        return Index(self.dialect, self.version, faults_in(self.dialect), is_wary=is_wary)

    def walker(self, cursor: Cursor, visitor: Visitor, facts: Facts | None = None) -> Walker:
        """Garbage can parse as a template, so the walker knows only those that were found beforehand."""
        facts = facts or Facts(self.dialect, self.version)
        facts.templates = self.templates
        walker = Walker(cursor, self.dialect, facts, visitor)
        walker.learns_templates, walker.orphans = False, {}
        return walker

    def trial(self, offset: int, limit: int, most_keys: int | None = None) -> Trial:
        """Walks with all checks until an error, the offset `limit`, or `most_keys` keys."""
        index, starts, has_ended = self._index, set(), False
        index.truncate(0)
        index.resume(offset)
        index.interludes.clear()
        index.bulky.clear()
        self._trying.jump(offset, 0)
        with suppress(Error):
            while offset < limit and len(index) != most_keys:
                starts.add(offset)
                if has_ended := not self._trying.advance(1):
                    break
                offset = self._cursor.offset
        return Trial(offset, len(index), has_ended, starts)

    def chain_at(self, offset: int, limit: int | None = None) -> Trial | None:
        trial = self.trial(offset, self.source.size if limit is None else limit, CHAIN_KEYS)
        return trial if trial.keys == CHAIN_KEYS or (trial.has_ended and self.is_end(trial.end)) else None

    def next_chain(self, offset: int) -> int | None:
        """Returns the chain that ends earliest, since the first chain to begin may swallow real records."""
        best, limit, passed = None, self.source.size, set[int]()
        while (found := self.skimmer.next_start(offset, limit)) is not None:
            offset = found + 1
            if found not in passed and (chain := self.chain_at(found, limit)) and chain.end < limit:
                best, limit = found, chain.end
                passed |= chain.starts
        return best

    def swallows_records(self, record: range) -> bool:
        """Returns whether records inside this record chain into those after it, as an inner dump's do not."""
        offset = max(record.start + 1, record.stop - _SEARCHED_TAIL_BYTES)
        while (found := self.skimmer.next_start(offset, record.stop)) is not None:
            trial = self.trial(found, record.stop)
            if trial.end >= record.stop and trial.keys >= _SWALLOWED_KEYS and self.chain_at(trial.end):
                return self.chain_at(record.stop) is None or self._is_like_what_follows(trial)
            # A second wrong length can jump over the records that chain on.
            passed = trial.end if trial.end <= record.stop else max(trial.starts) + 1
            offset = passed if trial.keys >= CHAIN_KEYS else found + 1
        return False

    def sample_at(self, span: range) -> Sample:
        head = self.head_at(span.start)
        return Sample(head[1].code, head[0].key, len(span)) if head else Sample(None, b"", len(span))

    def _is_like_what_follows(self, inner: Trial) -> bool:
        """A value that holds part of a dump can chain into the real records by chance."""
        later = self.trial(inner.end, self.source.size, SAMPLED_AT_AN_END)
        last, following = (
            [self.sample_at(range(*span)) for span in pairwise([*sorted(each.starts), each.end][-count:])]
            for each, count in ((inner, CHAIN_KEYS), (later, SAMPLED_AT_AN_END))
        )
        return any(map(Similarity(following).fits, last))

    def apply_limit(self, offset: int) -> None:
        """Reads the record as any reader does, which refuses a string past the limit."""
        cursor = Cursor.over_stream(self.source.section(offset), size=self.source.size, offset=offset)
        try:
            self.walker(cursor, Visitor()).advance(1)
        except StringTooLong as error:
            error.path = self.source.name
            raise

    def head_at(self, offset: int) -> tuple[Record, Encoding, int] | None:
        """Returns the key with its expiry time, the value's encoding, and the value's offset."""
        self._peeking.jump(offset, 0)
        try:
            self._peeking.advance(1)
        except Error as error:
            return self._heads.found if isinstance(error, HeadRead) else None
        return None

    def key_at(self, offset: int) -> bytes:
        head = self.head_at(offset)
        return b"" if head is None else head[0].key

    def record_at(self, offset: int) -> tuple[Record | Extra | None, int] | None:
        """Returns the record and its end offset, without the deep checks."""
        self._collecting.jump(offset, 0)
        try:
            self._collecting.advance(1)
        except Error:
            return None
        return self._collector.batch.pop() if self._collector.batch else None, self._cursor.offset
