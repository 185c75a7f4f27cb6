"""Renders a change in memory as an HTML page."""

from rdbkit.text import printable
from rdbtool.diff.memory import MemoryDiff
from rdbtool.report.pages import filled_page, shown
from rdbtool.report.prefixes import largest_changes

_LISTED = 1000


def page_of(found: MemoryDiff) -> bytes:
    prefixes = largest_changes(found["prefixes"], _LISTED, lambda each: each["delta_bytes"])
    report = {
        **found,
        "before": {**found["before"], "source": printable(found["before"]["source"])},
        "after": {**found["after"], "source": printable(found["after"]["source"])},
        "prefixes": [{**each, "prefix": shown(each["prefix"])} for each in prefixes],
        "unlisted_prefixes": len(found["prefixes"]) - len(prefixes),
        "grown": [{**each, "key": shown(each["key"])} for each in found["grown"]],
    }
    return filled_page(__package__, report)
