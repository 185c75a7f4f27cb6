"""Loads a segment, and checks it against its seals and the index."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import lz4.frame

from rdbkit.aof._scan import Scanner
from rdbkit.aof.archive.batches import batches_before
from rdbkit.aof.archive.index import Segment
from rdbkit.aof.archive.layout import Chunk, Layout
from rdbkit.aof.archive.pieces import has_piece_after, pieces_in
from rdbkit.aof.flaws import Flaw, LogDamage
from rdbkit.aof.reader import Survey, survey
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.ranges import Fragment, InFile, InMemory, read_range
from rdbkit.errors import Damaged
from rdbkit.io.encryption import decrypted_bytes
from rdbkit.io.inputs import Input, copied, open_input
from rdbkit.scratch import duplicate
from rdbkit.stored.reading import open_decrypted

_HELD_BYTES = 2 << 20  # A larger segment is read from a file.
_CHUNKS_AT_ONCE = 16
_WHAT_IS_LEFT = "Moments before this segment, and from the archive's next base on, can still be recovered."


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


def load_segment(layout: Layout, segment: Segment, start: int = 0) -> Fragment:
    """Reads a segment from `start` on. Its other forms are deleted only after its closed file exists."""
    forms = [_from_pieces if layout.is_encrypted else _from_plain_file, _from_closed_file]
    if layout.is_copy and segment.last_ms is None:
        forms.insert(0, _from_chunks)
    elif layout.is_copy or (layout.is_encrypted and segment.last_ms is not None):
        forms = [*reversed(forms), *([_from_chunks] if layout.is_copy else [])]
    for load in forms:
        with suppress(FileNotFoundError):
            return _as_listed(load(layout, segment, start), layout, segment)
    is_plain = not (layout.is_copy or layout.is_encrypted)
    raise missing(layout.store.locate(segment.name if is_plain else layout.closed(segment)))


def _as_listed(source: Fragment, layout: Layout, segment: Segment) -> Fragment:
    """A lost host can have sent more of its last segment than its successor saw when it closed that."""
    if not layout.is_copy or segment.last_ms is None or source.size <= segment.size:
        return source
    return InMemory(read_range(source, source.origin, segment.size), source.name, origin=source.origin)


def _from_plain_file(layout: Layout, segment: Segment, start: int) -> Fragment:
    with layout.store.read(name := layout.growing(segment)) as file:
        if not layout.store.is_local:
            return InMemory(file.read()[start:], layout.store.locate(name), origin=start)
        size = file.seek(0, os.SEEK_END)
        if size - start > _HELD_BYTES and isinstance(getattr(file, "raw", None), io.FileIO):
            return InFile(duplicate(file), size, layout.store.locate(name), origin=start)
        file.seek(start)
        return InMemory(file.read(), layout.store.locate(name), origin=start)


def _from_closed_file(layout: Layout, segment: Segment, start: int) -> Fragment:
    name = layout.closed(segment)
    if segment.last_ms is None or segment.size > _HELD_BYTES:
        # Where no temporary file can be written, the segment is held in memory after all.
        with suppress(OSError), _unpacked(layout, name) as source, copied(source) as copy:
            return InFile(copy.duplicate(), copy.size or 0, source.name, origin=start)
    with _unpacked(layout, name) as source:
        return InMemory(source.readall()[start:], source.name, origin=start)


@contextmanager
def _unpacked(layout: Layout, name: str) -> Iterator[Input]:
    place = layout.store.locate(name)
    with layout.store.read(name) as file, open_decrypted(file, place, layout.identities) as source:
        yield source


def _from_pieces(layout: Layout, segment: Segment, start: int) -> Fragment:
    stored = _from_plain_file(layout, segment, 0)
    return _joined(_decrypted_pieces(layout, stored, start), stored.name, start)


def _decrypted_pieces(layout: Layout, stored: Fragment, start: int) -> Iterator[tuple[int, bytes]]:
    end = 0
    for piece, data, end in pieces_in(stored):  # noqa: B007
        if piece.size > start:
            yield piece.start, lz4.frame.decompress(decrypted_bytes(data, layout.identities, stored.name))
    if has_piece_after(stored, end):
        raise Damaged("a piece of the segment is damaged", path=stored.name, offset=end, hint=_WHAT_IS_LEFT)


def _from_chunks(layout: Layout, segment: Segment, start: int) -> Fragment:
    from concurrent.futures import ThreadPoolExecutor

    def fetch(chunk: Chunk) -> list[tuple[int, bytes]]:
        with layout.store.access(name := f"{folder}/{chunk.name}") as file:
            stored = InMemory(data := file.read(0, file.size), layout.store.locate(name))
        if layout.is_encrypted:
            parts = [*_decrypted_pieces(layout, stored, 0)]
        else:
            with open_input(io.BytesIO(data), name=stored.name) as source:
                parts = [(chunk.start, source.readall())]
        if chunk.start + sum(len(each) for _, each in parts) != chunk.extent.size:
            raise Damaged("the chunk is damaged", path=stored.name, hint=_WHAT_IS_LEFT)
        return parts

    folder, chunks = layout.tail(segment), layout.chunks(segment)
    # Once a whole file is there, the chunks are being deleted, and the listing may lack some.
    if not chunks or any(
        layout.store.size(name(segment)) is not None for name in (layout.closed, layout.growing)
    ):
        raise FileNotFoundError(folder)
    with ThreadPoolExecutor(_CHUNKS_AT_ONCE) as pool:
        fetched = pool.map(fetch, (each for each in chunks if each.extent.size > start))
        return _joined((each for parts in fetched for each in parts), layout.store.locate(folder), start)


def _joined(parts: Iterator[tuple[int, bytes]], name: str, start: int) -> Fragment:
    """Each part comes with its offset in the segment. They are in order, and can overlap."""
    joined = io.BytesIO()
    for offset, data in parts:
        if offset > (end := start + joined.tell()):
            raise Damaged("a part of the segment is missing", path=name, offset=end, hint=_WHAT_IS_LEFT)
        joined.write(memoryview(data)[end - offset :])
    return InMemory(joined.getvalue(), name, origin=start)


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
