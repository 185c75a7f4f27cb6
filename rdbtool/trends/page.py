"""Plots the size and the keys of backups over time, as an HTML page."""

from collections.abc import Iterable

from rdbkit.text import printable
from rdbtool.report.pages import filled_page
from rdbtool.sources.backup_catalog import Backup

_PLOTTED = ("name", "taken_at_ms", "kind", "keys", "bytes", "rdb_bytes", "shrunk")


def page_of(store_name: str, backups: Iterable[Backup]) -> bytes:
    """Each name gets charts of its own."""
    ordered = sorted(backups, key=lambda each: (each.name, each.taken_at_ms))
    rows = [{name: getattr(each, name) for name in _PLOTTED} for each in ordered]
    return filled_page(__package__, {"store": printable(store_name), "backups": rows})
