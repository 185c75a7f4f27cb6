"""Holds the clients that are blocked on keys, and serves them in the order in which they blocked."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from server.core.engine import Engine
from server.core.keyspace.database import Database
from server.core.replies import Block, Reply, ReplyError
from server.net.peer import Peer
from server.net.statistics import Statistics

_LONGEST_TIMER_SECONDS = 10**9


@dataclass(slots=True)
class _Wait:
    argv: Sequence[bytes]
    block: Block
    timer: asyncio.TimerHandle | None


class BlockedClients:
    def __init__(self, engine: Engine, statistics: Statistics, settle: Callable[[], None]) -> None:
        self._engine, self._statistics, self._settle = engine, statistics, settle
        self._waits: dict[Peer, _Wait] = {}
        self._wake_when_gone: dict[tuple[Database, bytes], set[Peer]] = {}

    def __contains__(self, client: Peer) -> bool:
        return client in self._waits

    def __len__(self) -> int:
        return len(self._waits)

    @property
    def total_blocking_keys(self) -> int:
        return sum(len(db.waiters) for db in self._engine.databases)

    @property
    def total_blocking_keys_on_nokey(self) -> int:
        """Counts the keys whose deletion would wake a client."""
        return len(self._wake_when_gone)

    def add(self, client: Peer, argv: Sequence[bytes], block: Block) -> None:
        timer = None
        if block.timeout_ms:
            # The loop's clock is in whole milliseconds, and a timeout must never come early.
            seconds = min((block.timeout_ms + 1) / 1000, _LONGEST_TIMER_SECONDS)
            timer = asyncio.get_running_loop().call_later(seconds, self._time_out, client)
        self._waits[client] = _Wait(block.argv or argv, block, timer)
        for key in block.keys:
            client.db.waiters.setdefault(key, OrderedDict())[client] = None
            if block.wakes_when_gone:
                self._wake_when_gone.setdefault((client.db, key), set()).add(client)

    def discard(self, client: Peer) -> None:
        if (wait := self._waits.pop(client, None)) is None:
            return
        if wait.timer is not None:
            wait.timer.cancel()
        for key in set(wait.block.keys):
            del client.db.waiters[key][client]
            if not client.db.waiters[key]:
                del client.db.waiters[key]
            if wait.block.wakes_when_gone:
                self._wake_when_gone[client.db, key].remove(client)
                if not self._wake_when_gone[client.db, key]:
                    del self._wake_when_gone[client.db, key]

    def release(self, client: Peer, reply: Reply) -> None:
        self.discard(client)
        if isinstance(reply, ReplyError):
            self._statistics.note_error(reply)
        if client.silent_replies:  # CLIENT REPLY also applies to a delayed reply.
            client.skip_reply()
        else:
            client.connection.send(reply)
        client.connection.update_flow()

    def give_up(self, client: Peer) -> None:
        self.release(client, self._waits[client].block.on_timeout)

    def release_all(self, reply: Reply) -> None:
        for client in list(self._waits):
            self.release(client, reply)

    def block_of(self, client: Peer) -> Block | None:
        return self._waits[client].block if client in self._waits else None

    def reply_on_timeout(self, client: Peer) -> Reply:
        return self._waits[client].block.on_timeout if client in self._waits else None

    def serve(self) -> None:
        """Serving one client can make more keys ready, as BLMOVE does."""
        while ready := list(self._engine.ready):
            self._engine.ready.clear()
            # A key can have expired during the transaction that made it ready.
            self._engine.shared.now_ms = self._statistics.stopped_at_ms or time.time_ns() // 1_000_000
            for db, key in ready:
                self._serve_key(db, key)

    def _serve_key(self, db: Database, key: bytes) -> None:
        """Stops when the key is used up, so that the thousands of clients behind need no check."""
        passed_over = 0
        if db.is_overdue(key):
            db.probe(key)
            self._engine.commit()
        while key in db.keys or (db, key) in self._wake_when_gone:
            # Serving changes the queue, so it is copied, in parts that grow with what has to be skipped.
            if not (clients := list(islice(db.waiters.get(key, ()), passed_over, 2 * passed_over + 1))):
                return
            passed_over += sum(not self._offer(client, db, key) for client in clients)

    def _offer(self, client: Peer, db: Database, key: bytes) -> bool:
        wait = self._waits.get(client)
        if wait is None or not (wait.block.wakes_when_gone or type(db.peek(key)) is wait.block.kind):
            return False
        command = client.last_command
        assert command is not None
        link, calls = client.connection, command.calls
        link.is_being_served = True
        try:
            reply = self._engine.execute(client, wait.argv)
        finally:
            link.is_being_served = False
        command.calls = calls  # The call was counted when it was sent.
        if is_served := not isinstance(reply, Block):
            self.release(client, reply)
        link.send_postponed()
        return is_served

    def _time_out(self, client: Peer) -> None:
        self.give_up(client)
        self._settle()
