"""Renders the report as one HTML page that needs no network. Key names are passed as JSON, never as HTML."""

import json
from importlib.resources import files
from string import Template

from rdbkit.text import from_text, printable
from rdbtool.report.summary import Summary

_SHOWN_NAME_BYTES = 500


def page_of(summary: Summary) -> bytes:
    def shown(name: str) -> str:
        return printable(from_text(name)[:_SHOWN_NAME_BYTES])

    report = {
        **summary,
        "source": printable(summary["source"]),
        "heaviest_prefixes": [
            {**each, "pattern": shown(each["pattern"])} for each in summary["heaviest_prefixes"]
        ],
        "heaviest_keys": [{**each, "key": shown(each["key"])} for each in summary["heaviest_keys"]],
        "findings": [{**each, "examples": [*map(shown, each["examples"])]} for each in summary["findings"]],
        "prefixes": [],
        "biggest_keys": [],
        "aux": {},
    }
    here = files(__package__)
    parts = {name: here.joinpath(f"page.{name}").read_text("utf-8") for name in ("html", "css", "js")}
    data = json.dumps(report).replace("<", "\\u003c")
    return Template(parts["html"]).substitute(parts, report=data).encode()
