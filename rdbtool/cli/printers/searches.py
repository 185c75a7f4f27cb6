"""Shows matches, the values that could not be searched, and what a conversion removed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rdbkit.content.findings import Gaps, Incomplete, Match, Place
from rdbkit.text import counted, printable, quoted, to_text
from rdbtool.cli.framework.exits import fail
from rdbtool.cli.framework.printing import warn_all
from rdbtool.common.notices import inform

if TYPE_CHECKING:
    from rdbtool.convert.exclusion import Removed

_CONTEXT_BYTES = 40
_LONGEST_MATCH_BYTES = 200
_SHOWN = 30


def place_text(place: Place) -> str:
    where = f"db {place.db} {quoted(place.key, len(place.key))}"
    if place.part == "value":
        return where
    at = "" if place.at is None else f" {quoted(place.at) if place.part == 'field' else place.at.decode()}"
    return f"{where} {place.part.replace('_', ' ')}{at}"


def _place_json(place: Place) -> dict[str, object]:
    at = None if place.at is None else to_text(place.at)
    return {"db": place.db, "key": to_text(place.key), "type": place.type, "part": place.part, "at": at}


def _excerpt(match: Match) -> range:
    """The ends do not split a character."""
    text, start = match.text, max(match.start - _CONTEXT_BYTES, 0)
    end = min(min(match.end, match.start + _LONGEST_MATCH_BYTES) + _CONTEXT_BYTES, len(text))
    for _ in range(3):
        start -= start > 0 and text[start] & 0xC0 == 0x80
        end += end < len(text) and text[end] & 0xC0 == 0x80
    return range(start, end)


def match_line(match: Match) -> str:
    span, encodings = _excerpt(match), f" ({', '.join(match.encodings)})" if match.encodings else ""
    before, after = "..." if span.start else "", "..." if span.stop < len(match.text) else ""
    excerpt = printable(match.text[span.start : span.stop])
    return f"{place_text(match.place)}{encodings}: {before}{excerpt}{after}"


def match_json(match: Match) -> dict[str, object]:
    span = _excerpt(match)
    excerpt = to_text(match.text[span.start : span.stop])
    return {**_place_json(match.place), "encodings": match.encodings, "excerpt": excerpt}


def gaps_json(gaps: Gaps) -> dict[str, object]:
    listed = [{**_place_json(place), **gap._asdict()} for place, gap in gaps.listed]
    return {"unsearched": gaps.count, "unsearched_values": listed, "opaque_values": gaps.opaque}


def tell_gaps(gaps: Gaps, what: str = "searched") -> None:
    if gaps.opaque:
        values = counted(gaps.opaque, "binary value is", "binary values are")
        inform(f"{values} in no format that rdbkit knows, so only the stored bytes were searched.")
    warn_all(
        f"warning: not {what}: {place_text(place)}: {printable(gap.message)}"
        for place, gap in gaps.listed[:_SHOWN]
    )
    if gaps.count > _SHOWN:
        warn_all([f"warning: not {what}: {counted(gaps.count - _SHOWN, 'more value')}"])


@contextmanager
def refusing_gaps(*, as_json: bool) -> Iterator[None]:
    try:
        yield
    except Incomplete as error:
        tell_gaps(error.gaps)
        fail(error, as_json=as_json, fields=gaps_json(error.gaps))


def removed_json(removed: "Removed") -> dict[str, object]:
    return {
        "removed": removed.keys,
        "removed_elements": removed.elements,
        "trimmed_keys": removed.trimmed_keys,
        "removals": [{**each._asdict(), "key": to_text(each.key)} for each in removed.listed],
        **gaps_json(removed.gaps),
    }


def removed_lines(removed: "Removed") -> Iterator[str]:
    elements = (
        f", and {counted(removed.elements, 'element')} from {counted(removed.trimmed_keys, 'other key')}"
    )
    yield f"Removed {counted(removed.keys, 'key')}{elements if removed.trimmed_keys else ''}."
    for db, key, kind, count in removed.listed[:_SHOWN]:
        part = f"the whole {kind}" if count is None else counted(count, "element")
        yield f"  db {db} {quoted(key)}: {part}"
    if (more := removed.keys + removed.trimmed_keys - _SHOWN) > 0:
        yield f"  ... and {more:,} more; --json lists {len(removed.listed):,} in all"
