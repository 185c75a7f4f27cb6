"""Builds HTML pages that need no network. Key names are passed as JSON, never as HTML."""

import json
from collections.abc import Mapping
from importlib.resources import files
from string import Template

from rdbkit.text import from_text, printable

_SHOWN_NAME_BYTES = 500


def shown(name: str) -> str:
    return printable(from_text(name)[:_SHOWN_NAME_BYTES])


def filled_page(package: str, report: Mapping[str, object]) -> bytes:
    """Puts the package's `page.html` and `page.js` into the frame that all pages share."""
    own, shared = files(package), files(__package__)
    parts = {
        "body": own.joinpath("page.html").read_text("utf-8"),
        "js": shared.joinpath("frame.js").read_text("utf-8") + own.joinpath("page.js").read_text("utf-8"),
        "css": shared.joinpath("frame.css").read_text("utf-8"),
        "report": json.dumps(report).replace("<", "\\u003c"),
    }
    return Template(shared.joinpath("frame.html").read_text("utf-8")).substitute(parts).encode()
