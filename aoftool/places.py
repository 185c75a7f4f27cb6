"""Finds the place in a log that a position or a time means, without ever splitting a transaction."""

import os
from typing import NamedTuple

from rdbkit.aof._scan import Scanner
from rdbkit.aof._seek import seek_commit, seek_offset, seek_time
from rdbkit.aof.locate import PART_NAME
from rdbkit.aof.log import Log, Place
from rdbkit.errors import BadArgument, OutOfRange
from rdbkit.text import printable
from rdbtool.units import moment_text

_BY_POSITION = "Find the place with `aoftool inspect` or `aoftool dump`, and use --before POSITION."
OLDER_COPY = "What came earlier is only in a backup, or in an older copy of the log."


class Span(NamedTuple):
    first_ms: int
    last_ms: int

    def __str__(self) -> str:
        return f"{moment_text(self.first_ms)} to {moment_text(self.last_ms)}"


class Unit(NamedTuple):
    """A command, or the transaction that it is in."""

    start: Place
    end: int
    is_transaction: bool
    is_choice_of_database: bool


def time_span(log: Log) -> Span | None:
    """The moments that can be recovered. None if its commands have no times."""
    created_ms = log.base_facts.created_at_ms if log.base_facts else None
    timed = [part.survey.totals for part in log.parts if part.survey.totals.first_ms >= 0]
    scanners = map(log.commands, range(len(log.parts)))
    first = next((each for each in scanners if seek_offset(each, 0) is not None), None)
    if not timed:
        return Span(created_ms, created_ms) if created_ms and first is None else None
    first_ms = created_ms if created_ms and (first is None or first.time_ms >= 0) else timed[0].first_ms
    return Span(first_ms, max(first_ms, *(totals.last_ms for totals in timed)))


def required_span(log: Log) -> Span:
    if (span := time_span(log)) is None:
        cause = f"the log has no timestamps, so it can answer for no time{history_text(log, '; ')}"
        hint = f"{_BY_POSITION} For the future, set `aof-timestamp-enabled yes`."
        raise OutOfRange(cause, path=log.name, hint=hint)
    return span


def history_text(log: Log, lead: str) -> str:
    """Empty if no rewrite has been at it."""
    if log.base_facts and log.base_facts.created_at_ms:
        return f"{lead}it begins with a snapshot of {moment_text(log.base_facts.created_at_ms)}"
    is_rewritten = log.base_facts is not None or any(part.is_snapshot for part in log.parts)
    return f"{lead}it begins with a snapshot" * is_rewritten


def place_after(log: Log, moment_ms: int) -> Place:
    """Where the commands later than that moment begin."""
    span = required_span(log)
    if moment_ms < span.first_ms:
        cause = f"{moment_text(moment_ms)} is too early: the log can answer from {span}"
        raise OutOfRange(cause, path=log.name, hint=OLDER_COPY)
    place, follows_untimed = log.end, False
    for index in range(len(log.parts)):
        offset, follows_untimed = seek_time(log.commands(index), moment_ms, follows_untimed)
        if offset is not None:
            place = Place(index, offset)
            break
    if follows_untimed:
        where = "at its end" if place == log.end else f"before {log.position(place)}"
        cause = f"the commands {where} have no times, so it cannot answer for {moment_text(moment_ms)}"
        raise OutOfRange(f"{cause}; its times are from {span}", path=log.name, hint=_BY_POSITION)
    return place


def parse_position(log: Log, text: str) -> Place:
    name, _, digits = text.strip().rpartition(":")
    if not (name and digits.isascii() and digits.isdigit() and len(digits) < 19):
        raise BadArgument(f"{text!r} is not a position; write FILE:OFFSET, as `aoftool dump` prints it")
    names = [printable(part.name) for part in log.parts]
    if (name := printable(os.path.basename(name))) in names:
        return Place(names.index(name), int(digits))
    cause = f"the log has no file {name}, only {', '.join(names)}"
    if PART_NAME.fullmatch(name) and log.manifest is not None:
        raise OutOfRange(
            cause, path=log.name, hint=f"A rewrite has probably dropped that history. {OLDER_COPY}"
        )
    raise BadArgument(cause, path=log.name)


def command_at(log: Log, place: Place) -> tuple[Scanner, int]:
    """A scanner that has just passed the command, and where the command's transaction, or itself, begins."""
    part, scanner = log.parts[place.part], log.commands(place.part)
    if place.offset >= part.survey.end and (damage := log.damage_in(place.part)):
        raise damage
    unit = seek_offset(scanner, place.offset)
    if unit is not None and scanner.start == place.offset:
        return scanner, unit
    if place.offset < part.survey.start:
        hint = "That is inside the snapshot."
    elif unit is None:
        hint = "That is past the file's last command."
    else:
        hint = f"The nearest is at {log.position(Place(place.part, scanner.start))}."
    raise BadArgument(f"no command begins at {log.position(place)}", hint=hint)


def unit_at(log: Log, place: Place) -> Unit:
    scanner, start = command_at(log, place)
    is_transaction = scanner.in_transaction or start < place.offset
    is_select = not is_transaction and b"SELECT" in scanner.verb.names()
    return Unit(Place(place.part, start), seek_commit(scanner), is_transaction, is_select)
