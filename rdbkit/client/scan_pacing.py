"""Keeps a scan's replies small. They count toward `maxmemory`, so a server would evict keys for them."""

from collections.abc import Iterator, Mapping
from typing import Any

from rdbkit.client.connection import Connection
from rdbkit.errors import Refused
from rdbkit.text import quoted

_MOST_BYTES = 4 << 20
_BYTES_IF_BLIND = 64 << 10
_FREE_BYTES = 16 << 10  # Every client has a buffer of this size anyway.
_SHARE_OF_ROOM = 4
_WAY_OUT = "Raise maxmemory, or read the server by a sync, which does not count toward maxmemory."


def free_memory(facts: Mapping[str, str]) -> int | None:
    """Returns the bytes left under `maxmemory` according to INFO, or None if there is no limit."""
    used = int(facts["used_memory"]) - int(facts.get("mem_not_counted_for_evict", 0))
    return limit - used if (limit := int(facts.get("maxmemory", 0))) else None


class Pace:
    """A cache that evicts anyway is read in small steps. Any other server must not evict at all."""

    def __init__(self, connection: Connection) -> None:
        facts = connection.info("memory") | connection.info("stats")
        self._is_blind = "used_memory" not in facts
        self._is_limited = not self._is_blind and free_memory(facts) is not None
        may_evict = self._is_limited and facts.get("maxmemory_policy") != "noeviction"
        self._must_not_evict = may_evict and facts.get("evicted_keys") == "0"
        self._largest_payload: int | None = None

    def payloads(self, connection: Connection, keys: list[bytes]) -> Iterator[Any]:
        """Yields the reply to DUMP for each key."""
        room = free_memory(connection.info("memory")) if self._is_limited else None
        budget, group, size = self._budget(room), list[bytes](), 0
        for key, usage in zip(
            keys, connection.call_all(("MEMORY", "USAGE", key) for key in keys), strict=True
        ):
            is_weighed = isinstance(usage, int)
            if self._must_not_evict and is_weighed and room is not None and usage > max(room, _FREE_BYTES):
                cause = f"the server would have to evict keys to send the value of {quoted(key)}"
                raise Refused(cause, path=connection.name, hint=_WAY_OUT)
            weight = usage if is_weighed else self._largest_payload or budget
            if size + weight > budget:
                yield from self._dump(connection, group)
                group, size = [], 0
            group.append(key)
            size += weight
        yield from self._dump(connection, group)
        if self._must_not_evict and connection.info("stats").get("evicted_keys") != "0":
            cause = "the server began to evict keys during the scan, so some are missing"
            raise Refused(cause, path=connection.name, hint=_WAY_OUT)

    def _budget(self, room: int | None) -> int:
        if room is None:
            return _BYTES_IF_BLIND if self._is_blind else _MOST_BYTES
        return min(max(room // _SHARE_OF_ROOM, _FREE_BYTES), _MOST_BYTES)

    def _dump(self, connection: Connection, keys: list[bytes]) -> list[Any]:
        replies = connection.call_all(("DUMP", key) for key in keys)
        if sizes := [len(each) for each in replies if isinstance(each, bytes)]:
            self._largest_payload = max(self._largest_payload or 0, *sizes)
        return replies
