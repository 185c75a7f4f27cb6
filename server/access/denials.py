"""Words what a user was denied, and keeps the ACL log of it."""

import itertools
from collections import deque
from dataclasses import dataclass

from server.access.selector import Denial, Reason
from server.core.replies import Reply

_SAME_WITHIN_MS = 60_000
_SAME_AMONG = 10
_KEPT_BYTES = 16 << 10


def explanation(user: bytes, denial: Denial, *, names_subject: bool = False) -> bytes:
    """The name of a key or a channel can be a secret from the client, as it is inside a script."""
    kind = denial.reason.name.lower().encode()
    if denial.reason is Reason.COMMAND:
        return b"User %b has no permissions to run the '%b' command" % (user, denial.subject)
    if names_subject:
        return b"User %b has no permissions to access the '%b' %b" % (user, denial.subject, kind)
    return b"No permissions to access a %b" % kind


@dataclass
class _Entry:
    case: tuple[str, str, bytes, bytes]
    id: int
    created_ms: int
    updated_ms: int = 0
    client: bytes = b""
    count: int = 0


class DenialLog:
    def __init__(self) -> None:
        self._entries, self._ids = deque[_Entry](), itertools.count()

    def resize(self, length: int) -> None:
        self._entries = deque(itertools.islice(self._entries, length), length)

    def clear(self) -> None:
        self._entries.clear()

    def add(self, user: bytes, denial: Denial, context: str, client: bytes, now_ms: int) -> None:
        """A denial like a recent one is counted in its entry."""
        case = denial.reason.name.lower(), context, denial.subject[:_KEPT_BYTES], user[:_KEPT_BYTES]
        for entry in itertools.islice(self._entries, _SAME_AMONG):
            if entry.case == case and now_ms - entry.updated_ms <= _SAME_WITHIN_MS:
                self._entries.remove(entry)
                break
        else:
            entry = _Entry(case, next(self._ids), now_ms)
        entry.updated_ms, entry.client, entry.count = now_ms, client, entry.count + 1
        self._entries.appendleft(entry)

    def latest(self, count: int, now_ms: int) -> Reply:
        return [
            {
                "count": each.count,
                **dict(zip(("reason", "context", "object", "username"), each.case, strict=True)),
                "age-seconds": (now_ms - each.updated_ms) / 1000,
                "client-info": each.client,
                "entry-id": each.id,
                "timestamp-created": each.created_ms,
                "timestamp-last-updated": each.updated_ms,
            }
            for each in itertools.islice(self._entries, count)
        ]
