"""Finds the place in an AOF that a position means, without ever splitting a transaction."""

import os
from contextlib import suppress

from rdbkit.aof._scan import Scanner
from rdbkit.aof._seek import seek_commit, seek_offset
from rdbkit.aof.archive.index import FILE_NAME
from rdbkit.aof.locate import PART_NAME
from rdbkit.aof.log import Log, LogFile, Place
from rdbkit.errors import BadArgument, Damaged, OutOfRange
from rdbkit.text import printable
from rdbtool.common.paths import is_address
from rdbtool.logs.stretch import Unit
from rdbtool.logs.times import OLDER_COPY

_LISTED_FILES = 10


def parse_position(log: Log, text: str) -> Place:
    name, _, digits = text.strip().rpartition(":")
    if not (name and digits.isascii() and digits.isdigit() and len(digits) < 19):
        raise BadArgument(f"{text!r} is not a position; write FILE:OFFSET, as `aoftool dump` prints it")
    names = [printable(part.name) for part in log.parts]
    if (name := printable(os.path.basename(name))) in names:
        return Place(names.index(name), int(digits))
    others = ", ".join(names) if len(names) <= _LISTED_FILES else f"{names[0]} to {names[-1]}"
    cause = f"the AOF has no {'such file' if is_address(text) else f'file {name}'}, only {others}"
    if (PART_NAME.fullmatch(name) and log.manifest is not None) or FILE_NAME.fullmatch(name):
        hint = f"A rewrite, or pruning, has probably dropped that history. {OLDER_COPY}"
        raise OutOfRange(cause, path=log.name, hint=hint)
    raise BadArgument(cause, path=log.name)


def command_at(log: Log, place: Place) -> tuple[Scanner, int]:
    """Returns a scanner that has just read the command, and the offset at which its unit begins."""
    scanner = log.commands(place.part)
    return scanner, _seek(log, place, scanner)


def _seek(log: Log, place: Place, scanner: Scanner) -> int:
    part = log.parts[place.part]
    if place.offset >= part.survey.end and (damage := log.damage_in(place.part)):
        raise damage
    unit = seek_offset(scanner, place.offset)
    if unit is not None and scanner.start == place.offset:
        return unit
    if place.offset < part.survey.start:
        hint = "That is inside the snapshot."
    elif unit is None:
        hint = "That is past the file's last command."
    else:
        hint = f"The nearest is at {log.position(Place(place.part, scanner.start))}."
    raise BadArgument(f"no command begins at {log.position(place)}", hint=hint)


def next_position(log: Log, place: Place) -> str:
    """A time leads to the place of its timestamp, but a position has to name the command after that."""
    part = log.parts[place.part]
    if not part.survey.start <= place.offset < (end := part.survey.end):
        return log.position(place)
    scanner = part.scanner(range(place.offset, end))
    has_command = seek_offset(scanner, place.offset) is not None
    return log.position(Place(place.part, scanner.start if has_command else end))


def boundary_at(log: Log, place: Place) -> Place:
    """Returns where the unit at `place` begins. A place that was once the end can have a timestamp by now."""
    part = log.parts[place.part]
    if place.offset == part.survey.end:
        return place
    if part.survey.start <= place.offset < part.survey.end:
        scanner = part.scanner(range(_landmark_before(part, place.offset), part.survey.end))
        scanner.end = place.offset
        with suppress(Damaged):  # The place is inside a record.
            scanner.skip_all()
            if scanner.offset == place.offset and not scanner.in_transaction:
                return place
    return unit_at(log, place).start


def _landmark_before(part: LogFile, offset: int) -> int:
    start, end, totals, _ = part.survey
    return max((each for each in totals.landmarks if each <= min(offset, end)), default=start)


def unit_at(log: Log, place: Place) -> Unit:
    """A unit needs no database and no time, so the search can begin near it."""
    part = log.parts[place.part]
    scanner = part.scanner(range(_landmark_before(part, place.offset), part.survey.end))
    start = _seek(log, place, scanner)
    is_transaction = scanner.in_transaction or start < place.offset
    is_select = not is_transaction and b"SELECT" in scanner.verb.names()
    return Unit(Place(place.part, start), seek_commit(scanner), is_transaction, is_select)
