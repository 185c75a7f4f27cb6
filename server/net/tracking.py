"""Tells the clients that cache keys when those keys change. As in Redis, databases are not told apart."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence

from rdbkit.protocol.reach import key_positions
from server.core._dispatch import Caller, Command
from server.core.keyspace.database import Database, Event, Trace
from server.core.observer import Observer
from server.core.replies import Push
from server.core.state import EngineState
from server.net.caching import Caching
from server.net.peer import Peer

_CHANNEL = b"__redis__:invalidate"
_CHANGES = ("changed", "removed", "timed")


class Tracking(Observer):
    def __init__(self, engine: EngineState, clients: Mapping[int, Peer], settle: Callable[[], None]) -> None:
        self._engine, self._clients, self._settle = engine, clients, settle
        self.most_keys = 0  # 0 means no limit.
        self.caching: dict[int, Peer] = {}
        self.readers = OrderedDict[bytes, set[int]]()  # An ID stays until its key changes.
        self.prefixes: dict[bytes, dict[Peer, None]] = {}
        self._unannounced: dict[bytes, dict[bytes, Caller | None]] = {}  # A key has its only writer.

    def start(self, client: Peer, caching: Caching) -> None:
        client.caching, self.caching[client.id] = caching, client
        for prefix in caching.prefixes:
            self.prefixes.setdefault(prefix, {})[client] = None
        self._engine.set_observer("tracking", self)

    def forget(self, client: Peer) -> None:
        if client.caching is None:
            return
        for prefix in client.caching.prefixes:
            del self.prefixes[prefix][client]
            if not self.prefixes[prefix]:
                del self.prefixes[prefix]
        client.caching = None
        del self.caching[client.id]
        if not self.caching:
            self.readers.clear()
            self._engine.set_observer("tracking", None)

    def after(self, session: Caller, command: Command, argv: Sequence[bytes], trace: Trace) -> None:
        for key in dict.fromkeys(key for touch, _, key in trace if touch in _CHANGES):
            self._invalidate(key, session)
        signature = command.signature
        if not (isinstance(session, Peer) and session.caching and session.caching.remembers_reads):
            return
        if "readonly" in signature.flags and signature.group != "scripting":
            for at in key_positions(signature, argv, False):
                self.readers.setdefault(argv[at], set()).add(session.id)
            self.trim()

    def trim(self) -> None:
        while 0 < self.most_keys < len(self.readers):
            self._tell_readers(next(iter(self.readers)), None)

    def unasked(self, db: Database, key: bytes, event: Event) -> None:
        self._invalidate(key, None)

    def swept(self) -> None:
        self.readers.clear()
        for client in list(self.caching.values()):
            self._tell(client, None)

    def _invalidate(self, key: bytes, writer: Caller | None) -> None:
        for prefix in filter(key.startswith, self.prefixes):
            if not self._unannounced:
                asyncio.get_running_loop().call_soon(self._broadcast)
            keys = self._unannounced.setdefault(prefix, {})
            keys[key] = writer if keys.get(key, writer) is writer else None
        self._tell_readers(key, writer)

    def _tell_readers(self, key: bytes, writer: Caller | None) -> None:
        for id in self.readers.pop(key, ()):
            client = self.caching.get(id)
            if client and client.caching and not client.caching.prefixes and _is_told(client, writer):
                self._tell(client, [key])

    def _broadcast(self) -> None:
        unannounced, self._unannounced = self._unannounced, {}
        for prefix, writers in unannounced.items():
            for client in list(self.prefixes.get(prefix, ())):
                if keys := sorted(key for key, writer in writers.items() if _is_told(client, writer)):
                    self._tell(client, keys)
        self._settle()

    def _tell(self, client: Peer, keys: list[bytes] | None) -> None:
        if (caching := client.caching) is None:
            return
        if (receiver := self._clients.get(caching.redirect or client.id)) is None:
            caching.is_redirect_broken = True
            if client.speaks_resp3:
                client.connection.notify(Push([b"tracking-redir-broken", caching.redirect]))
        elif receiver.speaks_resp3:
            receiver.connection.notify(Push([b"invalidate", keys]))
        elif caching.redirect and receiver.is_subscribed:
            receiver.connection.notify(Push([b"message", _CHANNEL, keys]))


def _is_told(client: Peer, writer: Caller | None) -> bool:
    return client is not writer or not (client.caching and client.caching.skips_own_writes)
