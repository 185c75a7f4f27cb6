"""Parses and prints durations, times and sizes."""

import re
import time
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day

from rdbkit.errors import BadArgument
from rdbkit.protocol.quoted_words import memory_size

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
YEAR = 365 * DAY
CLOCK_SKEW_MS = 5 * MINUTE  # Two machines' clocks may differ by this much before one counts as wrong.

_UNITS = {
    spelling: size
    for spellings, size in (
        ("ms millisecond milliseconds", 1),
        ("s sec secs second seconds", SECOND),
        ("m min mins minute minutes", MINUTE),
        ("h hr hrs hour hours", HOUR),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
    )
    for spelling in spellings.split()
}
_AMOUNT = r"(\d{1,12}(?:\.\d+)?)\s*([a-z]+)\s*"
_RECENT = (
    r"(?P<day>TODAY|YESTERDAY)?(\s*(AT\s+)?(?P<clock>\d\d?:\d\d(:\d\d(\.\d+)?)?)"
    r"\s*(?P<half>[AP]M)?\s*(?P<zone>Z|UTC|[+-]\d\d(:?\d\d)?)?)?"
)
_FIRST_MILLISECOND_COUNT = 10**11  # As seconds, this number would be in the year 5138.


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def parse_duration_ms(text: str) -> int:
    lowered = text.strip().lower()
    amounts = re.findall(_AMOUNT, lowered)
    if lowered == "0" or (re.fullmatch(f"({_AMOUNT})+", lowered) and all(u in _UNITS for _, u in amounts)):
        return round(sum(float(number) * _UNITS[unit] for number, unit in amounts))
    raise BadArgument(
        f"{text!r} is not a duration; give a number and a unit, as in 500ms, 90s, 10m, 26h or 7d"
    )


def parse_moment_ms(text: str) -> int:
    """Takes ISO 8601, Unix seconds or milliseconds, `10m ago`, `14:17` or `yesterday`.

    A time without a zone is local time.
    """
    cleaned = text.strip().upper()
    if (recent := _recent_moment(cleaned)) is not None:
        return round(recent.timestamp() * SECOND)
    if cleaned.endswith("AGO"):
        if (moment_ms := now_ms() - parse_duration_ms(text.strip()[:-3])) < 0:
            raise BadArgument(f"{text!r} is before 1970")
        return moment_ms
    if re.fullmatch(r"\d{9,14}(\.\d+)?", cleaned):
        number = float(cleaned)
        return round(number if number >= _FIRST_MILLISECOND_COUNT else number * SECOND)
    try:
        return round(datetime.fromisoformat(re.sub(r"\s*UTC$", "Z", cleaned)).timestamp() * SECOND)
    except ValueError:
        raise BadArgument(
            f"{text!r} is not a time; write 2026-12-25T18:30:00Z, 14:17, yesterday, '10m ago' or Unix time"
        ) from None


def _recent_moment(text: str) -> datetime | None:
    """A time of day alone means its latest occurrence, and `yesterday` alone means this time yesterday."""
    if text == "NOW":
        return datetime.now()
    if not (found := re.fullmatch(_RECENT, text)) or not (found["day"] == "YESTERDAY" or found["clock"]):
        return None
    try:
        clock = time_of_day.fromisoformat(_as_iso_clock(found)) if found["clock"] else datetime.now().time()
    except ValueError:
        return None
    now = datetime.now(clock.tzinfo)
    moment = datetime.combine(now.date(), clock)
    is_yesterdays = found["day"] == "YESTERDAY" or (not found["day"] and moment > now)
    return moment - timedelta(days=1) if is_yesterdays else moment


def _as_iso_clock(found: re.Match[str]) -> str:
    hours, _, rest = found["clock"].partition(":")
    hour = int(hours)
    if found["half"] and hour <= 12:
        hour = hour % 12 + (12 if found["half"] == "PM" else 0)
    return f"{hour:02}:{rest}{(found['zone'] or '').replace('UTC', 'Z')}"


def parse_size(text: str) -> int:
    """Reads a size as redis.conf does, and takes `64Ki` and `64 KiB` for `64kb`."""
    try:
        return memory_size(re.sub(r"(?i)(?<=[kmg])ib?$", "b", "".join(text.split())))
    except ValueError:
        raise BadArgument(f"{text!r} is not a size; write it as in redis.conf: 0, 64k, 64kb, 1GB") from None


def duration_text(duration_ms: int) -> str:
    """Uses the largest unit that fits and the next smaller one."""
    for size, unit, smaller, smaller_unit in (
        (YEAR, "y", DAY, "d"),
        (DAY, "d", HOUR, "h"),
        (HOUR, "h", MINUTE, "m"),
        (MINUTE, "m", SECOND, "s"),
    ):
        if duration_ms >= size:
            rest = duration_ms % size // smaller
            return f"{duration_ms // size}{unit}" + (f" {rest}{smaller_unit}" if rest else "")
    return f"{duration_ms // SECOND}s" if duration_ms >= SECOND or not duration_ms else f"{duration_ms}ms"


def moment_text(moment_ms: int) -> str:
    try:
        moment = datetime.fromtimestamp(moment_ms // SECOND, UTC)
    except (OverflowError, OSError, ValueError):
        return f"Unix time {moment_ms} ms"
    fraction = f".{moment_ms % SECOND:03}" if moment_ms % SECOND else ""
    return f"{moment:%Y-%m-%d %H:%M:%S}{fraction} UTC"


def iso_text(moment_ms: int) -> str:
    """Returns the time as one word that `parse_moment_ms` can read."""
    text = moment_text(moment_ms)
    return text.replace(" UTC", "Z").replace(" ", "T") if text.endswith("UTC") else str(moment_ms)


def size_text(size: int) -> str:
    if size < 1024:
        return f"{size} B"
    power = min((size.bit_length() - 1) // 10, 4)
    return f"{size / 1024**power:.1f} {'KMGT'[power - 1]}iB"


def change_text(size: int) -> str:
    return f"{'+' if size > 0 else '-' if size else ''}{size_text(abs(size))}"


def reading_notes(*texts: str | None) -> list[str]:
    """Says how each time without a zone or a date was understood."""
    notes = []
    for text in filter(None, texts):
        moment = moment_text(parse_moment_ms(text))
        if re.fullmatch(r"\d{4}-?\d\d-?\d\d([Tt ][\d:.,]+)?", text.strip()):
            notes.append(f"{text!r} has no time zone, and was read as local time: {moment}.")
        elif re.fullmatch(_RECENT, text.strip().upper()):
            notes.append(f"{text!r} was read as {moment}.")
    return notes
