"""Keeps the link to our primary.

A thread does the handshake and loads any snapshot, while the old data is still served.
"""

import asyncio
import io
import os
import ssl
import threading
import time
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple, cast

from rdbkit.client.addresses import Address, Tls
from rdbkit.client.connecting import connect
from rdbkit.client.connection import Connection, Declined
from rdbkit.client.sync import Position, Transfer, announce_stream, request_stream, stream_db
from rdbkit.errors import Denied, Error, Refused
from rdbkit.io.inputs import Input
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target, target_of_server
from server.core.engine import Engine
from server.dataset import Dataset
from server.process import log
from server.replication.applier import Applier
from server.replication.interfaces import Follower, Host
from server.replication.secure_stream import SecureStream

NOWHERE = ("?", 0)  # A cluster's replica follows this while its master has no known address.

_RETRY_SECONDS = (0.05, 0.2, 0.5, 1)
# After a diskless transfer, the stream starts only on an acknowledgement.
_EAGER_ACKNOWLEDGEMENTS = (0.01, 0.03, 0.1, 0.3)


class Takeover(Enum):
    """In a FAILOVER, our new primary is still our replica until we ask it to take over."""

    WANTED = auto()
    ASKED = auto()
    FAILED = auto()  # It is certain that the replica has not taken over.


class _Attached(NamedTuple):
    connection: Connection
    position: Position
    producer: Target | None
    loaded: Engine | None = None
    db: int = 0


class Upstream:
    def __init__(
        self, server: Host, follower: Follower, place: tuple[str, int], takeover: Takeover | None
    ) -> None:
        self._server, self._follower, self.takeover = server, follower, takeover
        self.host, self.port = place
        self._state, self.down_since = "connect", time.monotonic()
        self.has_been_up = self._is_cancelled = False
        self.drift: str | None = None
        self.applier: Applier | None = None
        self._connection: Connection | None = None
        self._task = asyncio.get_running_loop().create_task(self._keep_attached())

    @property
    def state(self) -> str:
        """Returns the state as ROLE names it. A full sync lasts until our own files have the new data."""
        return "sync" if self.applier and self._server.persistence.is_storing_new_data else self._state

    def cancel(self) -> None:
        self._is_cancelled = True
        self._task.cancel()
        self.drop_link()

    def drop_link(self) -> bool:
        if self.applier is not None:
            self.applier.end(None)
        elif self._connection is not None:
            self._connection.interrupt()
        return self.applier is not None

    async def _keep_attached(self) -> None:
        failures, told = 0, None
        while self.drift is None:
            try:
                self.drift, failures, told = await self._follow(await self._attach_in_thread()), 0, None
                log.warning("The link to the primary is down.")
            except (Error, OSError, MemoryError) as error:
                if str(error) != told:
                    log.warning("Cannot replicate, and the data stays as it is: %s", told := str(error))
                failures += 1
                if self.takeover is Takeover.WANTED or (
                    self.takeover and isinstance(error, Declined | Denied)
                ):
                    self.takeover = Takeover.FAILED
                    return
                self.takeover = None  # The answer may only be lost, and there must not be two primaries.
            self._state = "connect"
            await asyncio.sleep(0 if self.drift else _RETRY_SECONDS[min(failures, len(_RETRY_SECONDS) - 1)])
        log.warning(
            "REPLICATION HAS STOPPED, since %s. REPLICAOF starts it again, with a full sync.", self.drift
        )
        self._follower.forget_position()

    async def _follow(self, attached: _Attached) -> str | None:
        loop = asyncio.get_running_loop()
        link, self._connection = attached.connection.detach(), None
        try:
            self._follower.attached(attached.position, attached.producer, attached.loaded, attached.db)
            applier = Applier(self._server, self._follower, attached.producer)
            if isinstance(link, ssl.SSLSocket):
                SecureStream(link, applier)
            else:
                await loop.create_connection(lambda: applier, sock=link)
        except BaseException:
            link.close()
            raise
        self.applier, self._state, self.has_been_up = applier, "connected", True
        try:
            self._server.refresh_clients()
            for delay in _EAGER_ACKNOWLEDGEMENTS:
                loop.call_later(delay, applier.acknowledge)
            return await applier.ended
        finally:
            applier.end(None)
            self.applier, self._state, self.down_since = None, "connect", time.monotonic()
            self._server.refresh_clients()

    async def _attach_in_thread(self) -> _Attached:
        loop, bookmark = asyncio.get_running_loop(), self._follower.bookmark
        future: asyncio.Future[_Attached] = loop.create_future()
        reached = bookmark.position if bookmark else None

        def deliver(outcome: _Attached | Exception) -> None:
            if not future.done():
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

        def run() -> None:
            outcome: _Attached | Exception
            try:
                outcome = self._attach(reached)
            except Exception as error:
                outcome = error.with_traceback(None)  # The traceback would keep the loaded data alive.
            if self._connection is not None and (isinstance(outcome, Exception) or self._is_cancelled):
                self._connection.close()
            with suppress(RuntimeError):  # The event loop may have ended.
                loop.call_soon_threadsafe(deliver, outcome)

        self._state = "connecting"
        threading.Thread(target=run, name="sync", daemon=True).start()
        return await future

    def _attach(self, reached: Position | None) -> _Attached:
        settings, expected = self._server.settings, self._follower.primary_id
        if (self.host, self.port) == NOWHERE:
            raise Refused("the address of the primary is not known")
        user, password = (os.fsencode(settings[name]) or None for name in ("masteruser", "masterauth"))
        contexts = self._server.tls if settings.flag("tls-replication") else None
        tls = Tls(context=contexts.client_context if contexts else None)
        address = Address(
            f"{self.host}:{self.port}",
            ((self.host, self.port),),
            user=password and user,
            password=password,
            uses_tls=tls.context is not None,
        )
        connection = self._connection = connect(address, tls, max(settings.number("repl-timeout"), 1))
        about = connection.info("server")
        if expected and connection.optional("CLUSTER", "MYID") not in (None, expected.encode()):
            raise Refused(f"another node than {expected} answers at {address.name}")
        port = settings.number("replica-announce-port") or settings.own_port(is_tls=address.uses_tls)
        announce_stream(connection, port, settings["replica-announce-ip"])
        if self._is_cancelled:
            raise Refused("the server has another role by now")
        self.takeover = self.takeover and Takeover.ASKED
        position, has_transfer = request_stream(connection, reached, promotes=self.takeover is not None)
        self.takeover = None
        producer = None if "rdbserver_version" in about else target_of_server(about)
        if not has_transfer:
            return _Attached(connection, position, producer)
        self._state, fresh = "sync", Engine(len(self._server.engine.databases))
        fresh.shared.now_ms, fresh.shared.expires = time.time_ns() // 1_000_000, False
        try:
            reader = Reader(Input(cast(io.BufferedIOBase, Transfer(connection)), address.name))
            (dataset := Dataset(fresh)).load(reader)
        except BaseException:
            fresh.dismantle()
            raise
        for loss in dataset.ledger.losses:
            log.warning("Not kept: %s", loss)
        aux = reader.facts.aux
        db = stream_db(aux)
        producer = None if b"rdbkit-ver" in aux else reader.facts.own_target
        return _Attached(connection, position, producer, fresh, db if db < len(fresh.databases) else 0)
