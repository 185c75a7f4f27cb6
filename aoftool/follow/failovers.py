"""Finds where an archive diverges from a new master after a failover.

A master that has been replaced can go on answering, and knows nothing of its successor's writes.
"""

from collections.abc import Iterator
from typing import NamedTuple

from aoftool.follow.archive_files import ArchiveFiles
from rdbkit.aof.archive.batches import batches_before, has_writes
from rdbkit.aof.archive.index import Segment
from rdbkit.aof.archive.pieces import pieces_in
from rdbkit.aof.archive.segments import load_segment
from rdbkit.client.sync import Position
from rdbkit.errors import Damaged
from rdbkit.io.inputs import Input


class Divergence(NamedTuple):
    last_common_ms: int  # The successor was still a replica at this time.
    has_lost_writes: bool  # The archive has commands that the successor never got.


def divergence_at(archive: ArchiveFiles, fork: Position) -> Divergence:
    """`fork` is the last place in the old master's stream that the successor has. No segment may be open."""
    has_lost_writes, common_offset, moment_ms = False, None, archive.segments[-1].first_ms
    for offset, time_ms, is_write in _steps_backwards(archive, fork.replication_id):
        if offset > fork.offset:
            has_lost_writes |= is_write
        elif common_offset is not None and offset < common_offset:
            break
        else:
            common_offset = offset
        moment_ms = time_ms
    return Divergence(moment_ms, has_lost_writes or common_offset is None)


def _steps_backwards(archive: ArchiveFiles, replication_id: str) -> Iterator[tuple[int, int, bool]]:
    """Yields each offset that the stream reached, its time, and whether data may have changed there."""
    for segment in reversed(archive.segments):
        if segment.replication_id != replication_id:
            return
        try:
            is_unread = False
            yield from (_steps_in_pieces if archive.layout.is_encrypted else _steps_in_batches)(
                archive, segment
            )
        except (Damaged, FileNotFoundError):
            is_unread = True
        yield segment.offset, segment.first_ms, segment.starts_anew or is_unread


def _steps_in_batches(archive: ArchiveFiles, segment: Segment) -> Iterator[tuple[int, int, bool]]:
    source = load_segment(archive.layout, segment)
    for batch in batches_before(source, segment.size):
        yield batch.offset, batch.time_ms, has_writes(source, batch)


def _steps_in_pieces(archive: ArchiveFiles, segment: Segment) -> Iterator[tuple[int, int, bool]]:
    """Only some of the steps are known without the private key, which can make a gap begin sooner."""
    with (archive.directory / archive.layout.growing(segment)).open("rb") as file:
        pieces = [each.piece for each in pieces_in(Input(file, file.name))]
    if segment.size != (pieces[-1].size if pieces else 0):
        raise Damaged("the segment is damaged", path=file.name)
    for piece in reversed(pieces):
        yield piece.offset, piece.offset_ms, False
        if piece.written_offset:
            yield piece.written_offset, piece.written_ms, True
