"""Finds the list moves that can stand for a BLMOVE or a BRPOPLPUSH that waited for an element.

A server logs such a move right after the write that filled the list. With the destroyed list in place, the
client would not have waited, so the move would have run at some unknown moment before that write.
"""

from rdbkit.protocol.reach import KeyName
from rdbtool.logs.writes import Write
from server.dataset import Replay

_MOVES = ("lmove", "rpoplpush")
_SERVED = (*_MOVES, "lpop", "rpop", "zpopmin", "zpopmax", "xclaim", "xgroup|setid", "xgroup|createconsumer")
_PUSH_AT_OTHER_END = {b"left": "rpush", b"right": "lpush"}


class BlockedMoves:
    def __init__(self, real: Replay) -> None:
        self._real = real
        self._just_filled: dict[KeyName, str] = {}  # Each key maps to the command that filled it.
        self._written: set[KeyName] = set()

    def doubt_about(self, write: Write) -> str | None:
        if write.name not in _MOVES or write.is_as_sent:
            return None
        source, destination = write.written[0], write.written[-1]
        if source not in self._just_filled:
            return None
        end = write.argv[3].lower() if write.name == "lmove" else b"right"
        # A queue gives up the same element before and after a push, so then the moment does not matter.
        is_queue = self._just_filled[source] == _PUSH_AT_OTHER_END.get(end)
        if is_queue and destination not in self._written:
            return None
        return "can stand for a move that waited, and that would have run sooner"

    def note(self, write: Write, *, is_followed: bool) -> None:
        """Call it for every write, before the replay runs it.

        For a followed write, the replay must have reached the write.
        """
        if write.name not in _SERVED:
            self._just_filled.clear()
        if is_followed:
            absent = (name for name in write.written if name[1] not in self._real.database(name[0]))
            self._just_filled.update(dict.fromkeys(absent, write.name))
        self._written.update(write.written)
