"""A sync that is not diskless makes a server overwrite its own dump, which can be the last good copy."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rdbkit.client.connection import Connection
from rdbkit.errors import Refused
from rdbkit.text import counted
from rdbtool.common.units import DAY, SECOND

DISK, DISKLESS = "disk", "diskless"
USUAL_MAX_SHRINK = 0.5
GRANT = "Grant the user +info and +config|get."
USE_DISKLESS = "Set repl-diskless-sync yes."

_SOON_MS = DAY
_SAME_SAVE_MS = 3 * SECOND


class LastCopy(NamedTuple):
    """Holds what the last kept snapshot says about its server. None stands for an unknown value."""

    sync: str | None = None
    created_at_ms: int | None = None
    keys: int | None = None  # A later snapshot is compared with this count.
    max_shrink: float = USUAL_MAX_SHRINK


def sync_kind(connection: Connection, *, takes_eof: bool) -> str | None:
    """`takes_eof` says whether the server accepted `capa eof`. Returns None if the server does not say."""
    if not takes_eof:
        return DISK
    setting = connection.setting("repl-diskless-sync")
    return None if setting is None else DISKLESS if setting == b"yes" else DISK


def protect_dump(connection: Connection, last: LastCopy, *, takes_eof: bool) -> bool:
    """Refuses a backup's sync if it could overwrite a dump that is worth keeping.

    Returns whether the server could be checked. If it cannot, only its first sync goes ahead.
    """
    kind, facts = sync_kind(connection, takes_eof=takes_eof) or last.sync, connection.info("persistence")
    hint = USE_DISKLESS
    if kind == DISKLESS:
        reason = None
    elif facts:
        reason = _collapse(connection, facts, last) or (kind and _keeps_its_dump(connection, facts, last))
    else:
        reason = kind and "this user cannot check that this is safe"
        hint = f"{GRANT} Or: {hint}"
    if reason:
        cause = f"a sync {'would' if kind else 'could'} make the server overwrite its own dump, and {reason}"
        raise Refused(cause, path=connection.name, hint=hint, remedy="disk_sync")
    return bool(facts)


def _collapse(connection: Connection, facts: Mapping[str, str], last: LastCopy) -> str | None:
    keys = _key_count(connection)
    if keys and _is_dump_current(facts):
        return None
    if last.keys is not None:
        is_collapsed = keys < last.keys * (1 - last.max_shrink)
        return (
            f"the server has {counted(keys, 'key')}, against {last.keys:,} before" if is_collapsed else None
        )
    if int(facts.get("rdb_changes_since_last_save", 0)) <= keys:
        return None
    was_flushed = any(name.startswith("cmdstat_flush") for name in connection.info("commandstats"))
    return f"the server has {counted(keys, 'key')} left after deletions" if was_flushed or not keys else None


def _keeps_its_dump(connection: Connection, facts: Mapping[str, str], last: LastCopy) -> str | None:
    """Says why the dump is worth keeping, unless it is current or the server would soon overwrite it."""
    saved_ms = SECOND * int(facts.get("rdb_last_save_time", 0))
    begun_ms = saved_ms - SECOND * max(int(facts.get("rdb_last_bgsave_time_sec", 0)), 0)
    is_ours = last.sync == DISK and abs(begun_ms - (last.created_at_ms or 0)) <= _SAME_SAVE_MS
    if is_ours or _is_dump_current(facts):
        return None
    if (setting := connection.setting("save")) is None:
        return (
            None
            if _has_saved_lately(connection, saved_ms)
            else "nothing shows that the server saves by itself"
        )
    numbers, changes = [*map(int, setting.split())], max(int(facts.get("rdb_changes_since_last_save", 0)), 1)
    rules = zip(numbers[::2], numbers[1::2], strict=True)
    is_due = any(seconds * SECOND <= _SOON_MS and needed <= changes for seconds, needed in rules)
    return None if is_due else "no `save` rule would do that within a day"


def _is_dump_current(facts: Mapping[str, str]) -> bool:
    """A server with an AOF has not loaded its dump, so the dump can hold other data."""
    return facts.get("rdb_changes_since_last_save") == "0" and facts.get("aof_enabled") == "0"


def _has_saved_lately(connection: Connection, saved_ms: int) -> bool:
    """Until its first save, a server reports its start time as the time of its last save."""
    about = connection.info("server")
    now_ms = int(about.get("server_time_usec", 0)) // 1000
    started_ms = now_ms - SECOND * int(about.get("uptime_in_seconds", 0))
    return max(started_ms + SECOND, now_ms - _SOON_MS) < saved_ms


def _key_count(connection: Connection) -> int:
    found = (re.match(r"keys=(\d+)", each) for each in connection.info("keyspace").values())
    return sum(int(each[1]) for each in found if each)
