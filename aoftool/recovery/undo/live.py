"""Gives a running server what an undo brought back, other than keys."""

from collections.abc import Iterator

from aoftool.recovery.conflict import Conflict
from aoftool.recovery.swaps.live_server import LiveServer
from aoftool.recovery.undo.run import Undone
from rdbkit.client.connection import is_error


def load_definitions(undone: Undone, live: LiveServer) -> Iterator[Conflict]:
    """Yields what it could not load. No WATCH guards a library, so none is ever replaced."""
    live.destination.wake()
    held = live.destination.libraries() if undone.libraries else {}
    for name, source in undone.libraries:
        if held.get(name) != source and is_error(
            reply := live.destination.connection.call("FUNCTION", "LOAD", source)
        ):
            yield Conflict(None, name, problem=f"the server refused it: {reply}")
    if undone.has_definitions:
        yield Conflict(None, b"*", problem="it can be brought back only in a dump", kind="index")
