"""Turns the text of arguments into values."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from rdbkit.errors import BadArgument
from rdbkit.text import from_text, quoted
from rdbtool.common.notices import inform, notify
from rdbtool.common.paths import is_address
from rdbtool.common.units import CLOCK_SKEW_MS, duration_text, now_ms, parse_moment_ms, reading_notes


def parse_moment(text: str | None) -> int | None:
    """Tells the user how a time without a zone or a date was read."""
    for note in reading_notes(text):
        inform(note)
    return parse_past_moment(text)


def parse_past_moment(text: str | None) -> int | None:
    """A time in the future is most often a time in UTC that has lost its zone."""
    if text is None:
        return None
    if (ahead_ms := (moment_ms := parse_moment_ms(text)) - now_ms()) > CLOCK_SKEW_MS:
        notify(f"{text!r} is {duration_text(ahead_ms)} in the future. Check its time zone.")
    return moment_ms


def command_name(text: str) -> bytes:
    from rdbkit.protocol.signatures import table_name

    return table_name(parse_bytes(text))


def parse_bytes(text: str) -> bytes:
    try:
        return from_text(text)
    except ValueError as error:
        raise BadArgument(f"an argument begins with base64: but the rest is not Base64 ({error})") from None


Side = TypeVar("Side")


def parse_pairs(flag: str, given: Sequence[str] | None, parse: Callable[[str], Side]) -> dict[Side, Side]:
    pairs: dict[Side, Side] = {}
    for text in given or ():
        old, new = _split_pair(flag, text)
        if pairs.setdefault(parse(old), parse(new)) != parse(new):
            raise BadArgument(f"{flag} gives one name two different replacements")
    return pairs


def _split_pair(flag: str, text: str) -> tuple[str, str]:
    """Splits at the `=` that is not Base64 padding."""
    found = re.fullmatch(
        r"(base64:(?:[^=]{4})*(?:[^=]{2}==|[^=]{3}=)?|[^=]*)=(base64:.*|[^=]*)", text, re.DOTALL
    )
    if found is None:
        hint = "Write a side that has an = of its own as base64:..."
        raise BadArgument(f"{flag} takes the old and the new with one = between them", hint=hint)
    return found[1], found[2]


def absent_key_text(key: bytes) -> str:
    """A name such as user:ada@example.com is not repeated, since it could be a misplaced login."""
    return "of that name" if may_be_login(key) else quoted(key)


def may_be_login(key: bytes) -> bool:
    return is_address(key.decode(errors="replace").replace("\0", ""))
