"""Loads a segment, and checks it against its seals and the index."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rdbkit.aof._scan import Scanner
from rdbkit.aof.archive.batches import batches_before
from rdbkit.aof.archive.index import Segment
from rdbkit.aof.flaws import Flaw, LogDamage
from rdbkit.aof.reader import Survey, survey
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.ranges import Fragment, InFile, InMemory
from rdbkit.errors import Damaged
from rdbkit.io.inputs import Input, copied, open_input
from rdbkit.io.stores import Store

_HELD_BYTES = 2 << 20  # A larger segment is read from a file.


def reached(source: Input, end: int, segment: Segment) -> tuple[int, int]:
    """Returns the replication offset and the time of the batch that ends at `end`."""
    last = next(batches_before(source, end), None)
    return (last.offset, last.time_ms) if last else (segment.offset, segment.first_ms)


def lag_in(source: Input, end: int, segment: Segment) -> int | None:
    """Computes the lag of a segment that its follower has not closed."""
    if segment.lag_ms is None:
        return None
    return max((each.lag_ms for each in batches_before(source, end)), default=0)


def writes_in(totals: Scanner) -> int:
    return totals.commands - sum(verb.count for name, verb in totals.verbs.items() if name == b"SELECT")


def load_segment(store: Store, segment: Segment, start: int = 0) -> Fragment:
    """Reads a segment from `start` on. The plain file is deleted only after the compressed file exists."""
    with suppress(FileNotFoundError), store.read(segment.name) as file:
        size = file.seek(0, os.SEEK_END)
        if size - start > _HELD_BYTES and isinstance(getattr(file, "raw", None), io.FileIO):
            return InFile(file.fileno(), size, store.locate(segment.name), origin=start)
        file.seek(start)
        return InMemory(file.read(), store.locate(segment.name), origin=start)
    name = f"{segment.name}.lz4"
    try:
        if segment.last_ms is None or segment.size > _HELD_BYTES:
            # Where no temporary file can be written, the segment is held in memory after all.
            with suppress(OSError), _decompressed(store, name) as source, copied(source) as copy:
                return InFile(copy.fileno(), copy.size or 0, source.name, origin=start)
        with _decompressed(store, name) as source:
            return InMemory(source.readall()[start:], source.name, origin=start)
    except FileNotFoundError:
        raise missing(store.locate(segment.name)) from None


@contextmanager
def _decompressed(store: Store, name: str) -> Iterator[Input]:
    with store.read(name) as file, open_input(file, name=store.locate(name)) as source:
        yield source


def missing(path: str) -> Damaged:
    hint = "Put the file back. Moments before it, and from the next base on, can be recovered without it."
    return Damaged("the archive's index names this file, but it is missing", path=path, hint=hint)


def survey_segment(source: Fragment, segment: Segment, vocabulary: Vocabulary) -> Survey:
    """In an open segment, bytes after the last seal are a write in progress or were torn by a crash."""
    found = survey(source, source.origin, vocabulary)
    damage, end = found.damage, min(found.end, found.totals.sealed)
    if segment.last_ms is None and (damage is None or damage.flaw.is_left_by_a_crash):
        if end < source.size:
            found = survey(source, source.origin, vocabulary, size=end)
        damage = None
    elif damage is None and found.totals.unsealed:
        end = found.totals.unsealed[0].start
        damage = LogDamage(Flaw.SEAL, "a seal is missing", path=source.name, offset=end)
    elif (damage is None and not end == source.size == segment.size) or (
        damage is not None and damage.flaw.is_left_by_a_crash
    ):
        cause = (
            f"the segment was closed with {segment.size:,} sealed bytes, and has {end:,} of {source.size:,}"
        )
        damage = LogDamage(Flaw.SEAL, cause, path=source.name, offset=end)
    if damage is not None:
        damage.hint = "Moments before this, and from the archive's next base on, can still be recovered."
    return Survey(source.origin, end, found.totals, damage)
