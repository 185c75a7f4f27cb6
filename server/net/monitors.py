"""Shows each command to the clients that have sent MONITOR."""

import re
import time
from collections.abc import Sequence

from rdbkit.protocol.reach import SCRIPTS
from server.core._dispatch import Caller, Command
from server.core.keyspace.database import Trace
from server.core.observer import Observer
from server.core.replies import Status
from server.core.state import EngineState
from server.net.blocking import BlockedClients
from server.net.peer import Peer
from server.net.redaction import redacted

_UNPRINTABLE = re.compile(rb'[^ -~]|["\\]')
_ESCAPES = {bytes([code]): b"\\x%02x" % code for code in range(256)} | {
    bytes([code]): b"\\%c" % letter for code, letter in zip(b'\\"\n\r\t\a\b', b'\\"nrtab', strict=True)
}


class Monitors(Observer):
    def __init__(self, engine: EngineState, blocked: BlockedClients) -> None:
        self._engine, self._blocked = engine, blocked
        self._clients: dict[Peer, None] = {}

    def add(self, client: Peer) -> None:
        self._clients[client], client.is_monitor = None, True
        self._engine.set_observer("monitors", self)

    def forget(self, client: Peer) -> None:
        if client.is_monitor:
            del self._clients[client]
            client.is_monitor = False
            self._engine.set_observer("monitors", self if self._clients else None)

    def before(self, session: Caller, command: Command, argv: Sequence[bytes]) -> None:
        if _runs_script(command):
            self._show(session, command, argv)

    def after(self, session: Caller, command: Command, argv: Sequence[bytes], trace: Trace) -> None:
        """A blocked command was shown when it was sent."""
        is_woken = isinstance(session, Peer) and session in self._blocked
        if not (_runs_script(command) or "admin" in command.signature.flags or is_woken):
            self._show(session, command, argv)

    def _show(self, session: Caller, command: Command, argv: Sequence[bytes]) -> None:
        seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
        start = f"{seconds}.{microseconds:06} [{session.db.number} {self._origin(session)}]"
        words = (_UNPRINTABLE.sub(lambda it: _ESCAPES[it[0]], word) for word in redacted(command.name, argv))
        line = Status(b'%b "%b"' % (start.encode(errors="surrogateescape"), b'" "'.join(words)))
        for client in list(self._clients):
            client.connection.notify(line)

    def _origin(self, session: Caller) -> str:
        if self._engine.running is not None:
            return "lua"
        if not isinstance(session, Peer):
            return "primary"
        address = session.connection.address
        return f"unix:{address.removesuffix(':0')}" if session.connection.is_unix else address


def _runs_script(command: Command) -> bool:
    return command.name.removesuffix("_ro") in SCRIPTS
