"""Runs the primary's stream in whole transactions, and stops if it cannot run one exactly."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import cast

from rdbkit.aof.vocabulary import UnknownCommand
from rdbkit.client.connection import packed_command
from rdbkit.errors import Damaged
from rdbkit.protocol._requests import RequestParser
from rdbkit.protocol.signatures import find_signature
from rdbkit.rdb.targets import Target
from rdbkit.text import quoted
from server.core._dispatch import Command
from server.core.registry import COMMANDS
from server.core.replies import ReplyError
from server.dataset.logged_commands import command_to_run, harmless_failure
from server.process import log
from server.replication._plain import run_plain
from server.replication.interfaces import Follower, Host

_UNLIMITED = 1 << 62
_LARGE_READ_BYTES = 64 << 10

_Step = Command | Callable[[Sequence[bytes]], None]


class Drift(Exception):
    """Continuing would make the data here differ from the primary's."""


class ScriptMissing(Drift):
    """A restart forgets the scripts that Redis 6.2 has sent, which it sends again only after a full sync."""


class Applier(asyncio.Protocol):
    """`producer` is None for another rdbserver.

    The result of `ended` is the reason why replication must not resume, or None.
    """

    def __init__(self, server: Host, follower: Follower, producer: Target | None) -> None:
        self._server, self._follower, self._producer = server, follower, producer
        self._session = follower.session
        self._requests, self._unapplied = RequestParser(_UNLIMITED, _UNLIMITED), bytearray()
        self._steps: dict[bytes, _Step] = {}
        self._transaction: list[tuple[_Step, Sequence[bytes]]] | None = None
        self._owes_acknowledgement = False
        self._stored_offset = self._synced_offset = 0
        # This is a stream offset, and the AOF's size at that offset.
        self._unsynced: tuple[int, int] | None = None
        self.heard_at = time.monotonic()
        self.ended: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.acknowledge()

    def connection_lost(self, _: Exception | None) -> None:
        self.end(None)

    def end(self, drift: str | None) -> None:
        self._transport.abort()
        if not self.ended.done():
            self.ended.set_result(drift)

    def acknowledge(self) -> None:
        """ACK is the offset that our files have reached, and FACK is the offset that is synced to disk."""
        if self.ended.done():
            return
        offset, persistence = self._follower.feed.offset, self._server.persistence
        if (appender := persistence.aof.appender) is not None and not len(appender.pending):
            self._unsynced = self._unsynced or (offset, appender.written)
            for reached, written in (self._unsynced, (offset, appender.written)):
                if persistence.aof.is_synced(written):
                    self._synced_offset, self._unsynced = reached, None
        has_all_data = persistence.aof.is_complete if appender else not persistence.is_storing_new_data
        self._owes_acknowledgement = not (has_all_data and self._server.durability.is_up_to_date)
        if not self._owes_acknowledgement:
            self._stored_offset = offset
        self._transport.write(
            packed_command(("REPLCONF", "ACK", self._stored_offset, "FACK", self._synced_offset))
        )

    def acknowledge_if_owed(self) -> None:
        if self._owes_acknowledgement:
            self.acknowledge()

    def data_received(self, data: bytes) -> None:
        if self.ended.done() or self._server.is_stopping:
            return
        try:
            self._take(data)
        except MemoryError:  # The data may be halfway through a write, which no offset describes.
            self.end(None)
            log.warning("There is no memory left for a write of the primary.")
            if (start_anew := self._server.engine.on_lost_effects) is not None:
                start_anew()
            self._follower.is_between_transactions = False

    def _take(self, data: bytes) -> None:
        server, engine = self._server, self._server.engine
        self._requests.feed(data)
        self._unapplied += data
        self.heard_at, engine.shared.now_ms = time.monotonic(), time.time_ns() // 1_000_000
        engine.shared.expires, engine.log_producer = False, self._producer
        self.unapplied_bytes, self._follower.is_between_transactions = len(self._unapplied), False
        try:
            self._apply()
        except (Drift, Damaged, UnknownCommand) as error:
            self.end(None if isinstance(error, ScriptMissing) else str(error))
        finally:
            engine.shared.expires, engine.log_producer = True, None
        if applied := len(self._unapplied) - self.unapplied_bytes:
            self._follower.relay(bytes(self._unapplied[:applied]))
            del self._unapplied[:applied]
        # A drift or a forced shutdown ends the link in the middle of a command.
        self._follower.is_between_transactions = not self.ended.done()
        server.settle()
        server.durability.commit()
        self.acknowledge_if_owed()
        if len(data) >= _LARGE_READ_BYTES and not self.ended.done():  # Clients get their turns.
            self._transport.pause_reading()
            asyncio.get_running_loop().call_soon(self._resume)

    def _resume(self) -> None:
        if not self.ended.done():
            self._transport.resume_reading()

    def _apply(self) -> None:
        while (argv := self._next()) is not None:
            step = self._steps.get(argv[0]) or self._step_for(argv)
            if self._transaction is None or step == self._exec:
                try:
                    self._run(step, argv)
                finally:
                    self._server.engine.commit()
            else:
                self._transaction.append((step, argv))
            if self._transaction is None:
                self.unapplied_bytes = self._requests.unread_bytes

    def _next(self) -> list[bytes] | None:
        if self._transaction is not None:
            return self._requests.next()
        return run_plain(self._requests, self._steps, self._server.engine, self._session, self)

    def _run(self, step: _Step, argv: Sequence[bytes]) -> None:
        if not isinstance(step, Command):
            step(argv)
        elif not step.signature.accepts(len(argv)):
            raise Drift(f"{quoted(argv[0])} came with the wrong number of arguments")
        elif type(reply := self._server.engine.call(self._session, step, argv)) is ReplyError:
            self.failed(argv, reply)

    def failed(self, argv: Sequence[bytes], error: ReplyError) -> None:
        if error.line.startswith(b"NOSCRIPT"):
            raise ScriptMissing
        message = harmless_failure(argv[0], error)
        self._server.engine.counters["unexpected_error_replies"] += 1
        log.warning("%s from the primary failed: %s", quoted(argv[0]), message)

    def _step_for(self, argv: Sequence[bytes]) -> _Step:
        own: dict[bytes, _Step] = {b"multi": self._multi, b"exec": self._exec, b"replconf": self._replconf}
        own |= {b"publish": self._publish, b"spublish": self._publish}
        if (name := argv[0].lower()) in own:
            return self._steps.setdefault(argv[0], own[name])
        if (signature := find_signature(argv)) and signature.name == "cluster|flushslot":
            return COMMANDS["cluster"]
        if (command := command_to_run(argv[0], signature)) is None:
            return lambda _: None
        return self._steps.setdefault(argv[0], command) if command.words == 1 else command

    def _multi(self, _: Sequence[bytes]) -> None:
        self._transaction = []

    def _exec(self, _: Sequence[bytes]) -> None:
        for step, argv in self._transaction or ():
            self._run(step, argv)
        self._transaction = None

    def _replconf(self, _: Sequence[bytes]) -> None:
        self._owes_acknowledgement = True

    def _publish(self, argv: Sequence[bytes]) -> None:
        if len(argv) == 3:
            self._server.pubsub.publish(argv[0].lower().removesuffix(b"publish"), argv[1], argv[2])
            self._follower.pass_on_message(self._session.db.number, argv)
