"""Renders the report of `inspect` as an HTML page."""

import re

from rdbkit.text import printable
from rdbtool.report._patterns import PrefixRules
from rdbtool.report.pages import filled_page, shown
from rdbtool.report.summary import Summary


def page_of(summary: Summary, rules: PrefixRules | None = None) -> bytes:
    separators = re.escape((rules or PrefixRules()).separators.decode())

    def segments(pattern: str) -> list[str]:
        return re.findall(f"[^{separators}]*[{separators}]|[^{separators}]+", shown(pattern)) or ['""']

    report = {
        **summary,
        "source": printable(summary["source"]),
        "heaviest_prefixes": [
            {**each, "pattern": "", "segments": segments(each["pattern"])}
            for each in summary["heaviest_prefixes"]
        ],
        "heaviest_keys": [{**each, "key": shown(each["key"])} for each in summary["heaviest_keys"]],
        "findings": [{**each, "examples": [*map(shown, each["examples"])]} for each in summary["findings"]],
        "prefixes": [],
        "biggest_keys": [],
        "aux": {},
    }
    return filled_page(__package__, report)
