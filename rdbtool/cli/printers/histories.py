"""Formats the versions of a key as text and as JSON."""

import json
from collections.abc import Iterator

from rdbkit.aof.log import Gap
from rdbkit.protocol.reach import KeyName
from rdbkit.text import counted, printable, quoted, to_text
from rdbtool.common.units import moment_text
from rdbtool.diff.changes import EXCERPT_BYTES
from rdbtool.diff.describe import change_json, change_lines
from rdbtool.history.versions import Version

_UNITS = {
    "string": ("byte", None),
    "list": ("element", None),
    "hash": ("field", None),
    "stream": ("entry", "entries"),
}
_SNAPSHOTS = {
    "base": "in the base",
    "gap": "in a gap, before the base",
    "backup": "in the backup",
    "dump": "in",
}
_LARGEST_EXACT_INTEGER = 1 << 53


def version_lines(version: Version) -> Iterator[tuple[str, str]]:
    """Yields each line with its kind of change, which decides its colour."""
    origin = version.origin
    when = "time unknown" if origin.time_ms is None else moment_text(origin.time_ms)
    what = f"{_event_text(version)} {_origin_text(version)}{_size_text(version)}"
    yield "", f"{when}  {_name_text(version.name)}  {what}"
    if not version.is_compared and origin.command:
        words = [origin.command, *(quoted(each, EXCERPT_BYTES) for each in origin.arguments)]
        yield "", f"      {' '.join(words)}{' ...' if origin.more_arguments else ''}"
    yield from change_lines(version.changes, version.more_changes)


def _name_text(name: KeyName) -> str:
    return f"db {name[0]} {quoted(name[1], 400)}"


def _event_text(version: Version) -> str:
    if version.came_from:
        return f"{version.event} from {_name_text(version.came_from)}"
    if version.went_to:
        return f"{version.event} to {_name_text(version.went_to)}"
    if version.event != "expired":
        return version.event
    if version.type is not None:
        return "fields expired"
    return "expired, or was deleted," if _is_doubtful(version) else "expired"


def _is_doubtful(version: Version) -> bool:
    """Only the time of a logged deletion shows that the deadline had passed."""
    origin = version.origin
    return version.event == "expired" and (origin.time_ms is None or origin.kind in _SNAPSHOTS)


def _origin_text(version: Version) -> str:
    origin = version.origin
    if origin.kind == "deadline":
        return "at the deadline, with nothing logged"
    if origin.kind != "command":
        return f"{_SNAPSHOTS[origin.kind]} {printable(origin.place or '')}"
    text = f"{'as' if version.event == 'expired' else 'by'} {origin.command} at {origin.place}"
    return f"{text}, in a transaction" if origin.in_transaction else text


def _size_text(version: Version) -> str:
    if version.type is None:
        return ""
    if version.length is None:
        return f" ({version.type})"
    return f" ({version.type}, {counted(version.length, *_UNITS.get(version.type, ('member', None)))})"


def version_json(version: Version, *, with_value: bool) -> bytes:
    origin, deadline = version.origin, version.expires_at_ms
    is_exact = deadline is None or abs(deadline) <= _LARGEST_EXACT_INTEGER
    document = {
        "time_ms": origin.time_ms,
        "event": version.event,
        "is_certain": not _is_doubtful(version),
        "origin": origin.kind,
        **_name_json(version.name),
        "command": origin.command,
        "position": origin.place if origin.kind == "command" else None,
        "in_transaction": origin.in_transaction,
        "base": origin.place if origin.kind in ("base", "gap") else None,
        "backup": origin.place if origin.kind == "backup" else None,
        "from": version.came_from and _name_json(version.came_from),
        "to": version.went_to and _name_json(version.went_to),
        "type": version.type,
        "length": version.length,
        "expires_at_ms": deadline if is_exact else str(deadline),
        "changes": [change_json(each) for each in version.changes],
        "more_changes": version.more_changes,
        "is_compared": version.is_compared,
    }
    text = json.dumps(document, separators=(",", ":")).encode()
    return b"%b,%b}" % (text[:-1], version.members or b'"value":null') if with_value else text


def _name_json(name: KeyName) -> dict[str, object]:
    return {"db": name[0], "key": to_text(name[1])}


def gap_text(gap: Gap) -> str:
    effect = "Versions may be missing" if gap.kind == "lost" else "Times are uncertain"
    return f"{effect} from {moment_text(gap.first_ms)} to {moment_text(gap.last_ms)}: {gap.cause}."
