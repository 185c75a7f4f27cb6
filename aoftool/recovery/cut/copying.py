"""Checks and copies the parts of an AOF that go into one file of a cut."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from aoftool.recovery.cut.checks import checked_commands, torn_tail_of
from aoftool.recovery.cut.layout import Piece
from aoftool.recovery.selection import Selection
from rdbkit.aof._seek import seek_offset
from rdbkit.aof.excerpts import bare_excerpt, excerpt
from rdbkit.aof.flaws import LogDamage
from rdbkit.aof.log import LogFile
from rdbkit.aof.salvage.gaps import select_command
from rdbkit.aof.unloadable import cas_edits
from rdbkit.damage.ranges import copy_next, copy_range
from rdbkit.rdb.read.facts import Facts

Write: TypeAlias = Callable[[bytes | memoryview], object]


@dataclass
class Contents:
    """Describes what has been copied so far."""

    commands: Counter[bytes] = field(default_factory=Counter)
    base: Facts | None = None
    is_base_unread: bool = False
    highest_db: int = 0  # This can also be the database of a command that was left out.
    torn_tail: LogDamage | None = None
    torn_bytes: int = 0


def copy_piece(
    selection: Selection, piece: Piece, write: Write, contents: Contents, *, has_annotations: bool
) -> None:
    parts, db = selection.log.parts, 0
    if piece.snapshot_of is not None:
        _copy_snapshot(parts[piece.snapshot_of], write, contents)
    for index in piece.commands_of:
        part, end = parts[index], selection.end_in(index)
        if torn := torn_tail_of(selection, index):
            contents.torn_tail, contents.torn_bytes = torn, part.size - end
        contents.commands += checked_commands(selection, index)
        contents.highest_db = max(contents.highest_db, part.survey.totals.highest_db)
        if part.survey.totals.commands:
            # Every part begins in database 0, which a server cannot know once the parts are joined.
            if db and not _begins_with_select(part):
                write(select_command(0))
            db = part.survey.totals.db
        skipped = selection.skipped_in(index)
        edits = dict(edit for span in selection.ranges_in(index) for edit in cas_edits(part, span))
        for each in (
            excerpt(part, end, skipped, edits) if has_annotations else bare_excerpt(part, end, skipped)
        ):
            if isinstance(each, range):
                copy_range(part.source, each.start, each.stop, write)
            else:
                write(each)


def _copy_snapshot(part: LogFile, write: Write, contents: Contents) -> None:
    if (facts := part.checked_facts()) is None:
        return
    contents.base = contents.base or facts
    contents.is_base_unread |= part.is_snapshot_unread
    contents.highest_db = max(contents.highest_db, facts.highest_db)
    source = part.preamble().source
    copy_next(source, facts.size, write, source.name)


def _begins_with_select(part: LogFile) -> bool:
    scanner = part.scanner(range(part.survey.start, part.survey.end))
    return seek_offset(scanner, 0) is not None and b"SELECT" in scanner.verb.names()
