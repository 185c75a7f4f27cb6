"""Finds the times that an AOF can be replayed to, and the place in the AOF for each."""

from typing import NamedTuple

from rdbkit.aof._seek import seek_time
from rdbkit.aof.log import Lag, Log, Place
from rdbkit.errors import OutOfRange
from rdbtool.common.notices import notify
from rdbtool.common.units import iso_text, moment_text

OLDER_COPY = "What came earlier is only in a backup, or in an older copy of the AOF."

LONGEST_LAG_MS = 100


class Span(NamedTuple):
    first_ms: int
    last_ms: int

    def __str__(self) -> str:
        return f"{moment_text(self.first_ms)} to {moment_text(self.last_ms)}"


def time_span(log: Log) -> Span | None:
    """Returns the first and the last recoverable moment, or None if the commands have no timestamps."""
    return Span(spans[0][0], spans[-1][1]) if (spans := log.spans) else None


def required_span(log: Log) -> Span:
    if (span := time_span(log)) is None:
        cause = f"the AOF has no timestamps, so it cannot be replayed to a time{history_text(log, '; ')}"
        hint = "For the future, set `aof-timestamp-enabled yes`."
        raise OutOfRange(cause, path=log.name, hint=hint, remedy="by_position")
    return span


def history_text(log: Log, lead: str) -> str:
    """Returns an empty string if the AOF has never been rewritten."""
    if log.parts and (created_at_ms := log.parts[0].created_at_ms):
        return f"{lead}it begins with a snapshot of {moment_text(created_at_ms)}"
    is_rewritten = log.base_facts is not None or any(part.is_snapshot for part in log.parts)
    return f"{lead}it begins with a snapshot" if is_rewritten else ""


def place_after(log: Log, moment_ms: int) -> Place:
    """Returns the place of the first command that ran after the moment."""
    span = required_span(log)
    if moment_ms < span.first_ms:
        cause = f"{moment_text(moment_ms)} is too early: the AOF has data from {span}"
        raise OutOfRange(cause, path=log.name, hint=OLDER_COPY)
    _refuse_gaps(log, span, moment_ms)
    place, follows_untimed = log.end, False
    for index in range(len(log.parts)):
        if index and log.parts[index].replaces_all and (log.parts[index].created_at_ms or 0) > moment_ms:
            place = Place(index - 1, log.parts[index - 1].survey.end)
            follows_untimed = False
            break
        offset, follows_untimed = seek_time(log.commands(index), moment_ms, follows_untimed)
        if offset is not None:
            place = Place(index, offset)
            break
    if follows_untimed:
        where = "at its end" if place == log.end else f"before {log.position(place)}"
        cause = f"the commands {where} have no times, so a replay cannot stop at {moment_text(moment_ms)}"
        raise OutOfRange(f"{cause}; its times are from {span}", path=log.name, remedy="by_position")
    if lag := log.lag_at(place, moment_ms):
        _refuse_lag(log, lag, moment_ms)
    return place


def _refuse_gaps(log: Log, span: Span, moment_ms: int) -> None:
    moment = moment_text(moment_ms)
    for first_ms, last_ms, kind, cause in log.gaps:
        if first_ms < moment_ms < last_ms:
            hint = f"The nearest moments are {iso_text(first_ms)} and {iso_text(last_ms)}."
            remedy = "by_position" if kind == "untimed" else None
            raise OutOfRange(f"{moment} is in a gap: {cause}", path=log.name, hint=hint, remedy=remedy)
    if log.may_lack_writes_by(moment_ms):
        hint = f"Its last moment is {iso_text(span.last_ms)}. Leave the time out for all that it has."
        raise OutOfRange(f"{moment} is after the archive's end", path=log.name, hint=hint)


def _refuse_lag(log: Log, lag: Lag, moment_ms: int) -> None:
    if lag.after_ms is None:
        notify("This part of the archive has only the times of arrival, so a slow link has made them late.")
    elif moment_ms - lag.after_ms > LONGEST_LAG_MS:
        cause = f"the archive was behind its server at {moment_text(moment_ms)}, so the data then is unknown"
        known = f"after {iso_text(lag.after_ms)} and " if lag.after_ms else ""
        hint = f"The next commands ran {known}by {iso_text(lag.time_ms)}."
        raise OutOfRange(cause, path=log.name, hint=hint, remedy=f"before_position {log.position(lag.place)}")
