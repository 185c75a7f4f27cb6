"""Follows a running server's AOF from file to file."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import singledispatch
from pathlib import Path

from rdbkit.aof._scan import Scanner
from rdbkit.aof.archive.index import read_index
from rdbkit.aof.archive.reading import Archive
from rdbkit.aof.archive.segments import load_segment, survey_segment
from rdbkit.aof.log import Log, LogFile, open_parts
from rdbkit.aof.manifest import read_manifest
from rdbkit.aof.reader import survey, valid_commands
from rdbkit.damage.ranges import read_range
from rdbkit.errors import BadArgument, Damaged
from rdbkit.io.stores import is_store_url
from rdbkit.text import printable

_POLL_SECONDS, _COPY_POLL_SECONDS = 0.02, 1
_SELECT = b"*2\r\n$6\r\nSELECT\r\n"
_MOST_REPEATED_BYTES = 64 << 20


class _Growing:
    def __init__(self, file: LogFile, offset: int, stamp_ms: int, db: int = 0) -> None:
        self.file, self.offset, self.stamp_ms, self._db = file, offset, stamp_ms, db
        self._size = offset
        self._damage: Damaged | None = None

    def new_commands(self) -> Iterator[tuple[Scanner, str]]:
        source, vocabulary = self.file.source, self.file.vocabulary
        if (size := source.size_now()) < self.offset:
            raise Damaged("the file has been cut back", path=source.name, offset=size)
        # The damage is real, and not a write in progress.
        if size == self._size and self._damage is not None:
            raise self._damage
        if size != self._size:
            surveyed = survey(source, self.offset, vocabulary, size=size)
            damage = surveyed.damage
            self._size = size
            self._damage = None if damage is None or damage.flaw.is_left_by_a_crash else damage
            scanner = valid_commands(source, surveyed, vocabulary, stamp_ms=self.stamp_ms, db=self._db)
            yield scanner, self.file.name
            self.offset, self.stamp_ms, self._db = surveyed.end, scanner.stamp_ms, scanner.db


@singledispatch
def follow(log: Log, last: Scanner, on_gap: Callable[[str], None]) -> Iterator[tuple[Scanner, str]]:
    """Yields scanners for ever, which the caller reads to their ends. `last` has read the AOF's last file."""
    current = _Growing(log.parts[-1], last.end, last.stamp_ms, last.db)
    sequence = max((part.sequence for part in log.manifest.incrementals), default=0) if log.manifest else 0
    vocabulary, held = current.file.vocabulary, ExitStack()
    try:
        while True:
            file, stack = None, ExitStack()
            with suppress(FileNotFoundError):  # After another rewrite, the next poll finds the newer file.
                if found := _successor(log, current.file, sequence):
                    (file,) = stack.enter_context(open_parts([found[0]], vocabulary))
            yield from current.new_commands()  # Once there is a successor, this file is complete.
            if file is None or found is None:
                time.sleep(_POLL_SECONDS)
                continue
            if found[1] > sequence + 1:
                on_gap(
                    f"Commands before {file.name} are missing: a rewrite removed them before they were read."
                )
            start = 0 if log.manifest else _end_of_repeats(current, file, on_gap)
            current, sequence = _Growing(file, start, current.stamp_ms), found[1]
            held.close()
            held = stack
    finally:
        held.close()


@follow.register
def _follow_archive(
    archive: Archive, last: Scanner, on_gap: Callable[[str], None]
) -> Iterator[tuple[Scanner, str]]:
    archive.allow_pruning()
    layout, vocabulary = archive.layout, archive.parts[-1].vocabulary
    number, offset, db = archive.parts[-1].segment.number, last.end, last.db
    while True:
        time.sleep(_COPY_POLL_SECONDS if layout.is_copy else _POLL_SECONDS)
        for segment in (each for each in read_index(layout.store).segments if each.number >= number):
            if segment.number > number + 1:
                on_gap(f"Commands before {segment.name} are missing: they were pruned before they were read.")
            if segment.number > number:
                if segment.base is not None and segment.base.cause:
                    on_gap(gap_warning(segment.name, segment.base.cause))
                number, offset, db = segment.number, 0, 0
            if segment.last_ms is None or offset < segment.size:
                source = load_segment(layout, segment, offset)
                if (surveyed := survey_segment(source, segment, vocabulary)).damage:
                    raise surveyed.damage
                yield (
                    (scanner := valid_commands(source, surveyed, vocabulary, stamp_ms=-1, db=db)),
                    segment.name,
                )
                offset, db = surveyed.end, scanner.db


def gap_warning(name: str, cause: str) -> str:
    return f"Commands before {name} can be missing: {printable(cause)}."


def refuse_to_follow(log: Log) -> None:
    if not log.is_loadable and (is_store_url(log.name) or Path(log.name).exists()):
        return
    if (
        not Path(log.name).exists()
        or not log.parts
        or log.parts[-1].source.compression
        or not Path(log.parts[-1].source.name).is_file()
    ):
        raise BadArgument(
            "following an AOF needs the files that a server writes, not a pipe, a tar or a compressed copy"
        )


def _successor(log: Log, file: LogFile, sequence: int) -> tuple[Path, int] | None:
    if log.manifest_path is None:
        path = Path(file.source.name)
        return None if os.path.samestat(path.stat(), file.source.status()) else (path, 0)
    later = (part for part in read_manifest(log.manifest_path).incrementals if part.sequence > sequence)
    return next(((log.manifest_path.with_name(name), number) for name, number in later), None)


def _end_of_repeats(old: _Growing, new: LogFile, on_gap: Callable[[str], None]) -> int:
    """Redis 6.2 writes the commands from during a rewrite to both files, beginning with a SELECT."""
    if new.facts is None:
        on_gap(
            "The AOF was rewritten as text, where new commands cannot be told from old. Some may be missing."
        )
        return new.survey.end
    start = new.facts.size
    size = min(new.size - start, old.offset, _MOST_REPEATED_BYTES)
    ending = read_range(old.file.source, old.offset - size, old.offset)
    opening = read_range(new.source, start, start + size)
    repeats = (size - found.start() for found in re.finditer(re.escape(_SELECT), ending))
    return start + next((count for count in repeats if opening.startswith(memoryview(ending)[-count:])), 0)
