"""Runs threads that poll a server for its replication offset, or a Sentinel for the current master."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import cycle
from typing import Self

from aoftool.follow.replication_status import ReplicationStatus, read_status
from aoftool.follow.slots import SlotWatch
from rdbkit.client.addresses import Place
from rdbkit.client.connecting import master_named_by
from rdbkit.client.connection import Connection
from rdbkit.errors import Unreachable
from rdbtool.common.units import now_ms
from rdbtool.live.servers import Server

_PAUSE_SECONDS = 0.02  # This limits how exactly a command's time is known.
_RETRY_SECONDS = 0.2
_OTHER_SECTIONS: list[list[str]] = [["server"], [], [], [], []]  # The `server` section shows a shutdown.


class _Poller(ABC):
    """A poller has its own connection, and reconnects if that fails."""

    def __init__(self, connect: Callable[[], closing[Connection]]) -> None:
        self._connect, self._leaving = connect, threading.Event()
        self._connection: Connection | None = None

    def __enter__(self) -> Self:
        # The thread is never joined, since connecting to a server that is gone can take long.
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        if self._connection is not None:
            self._connection.interrupt()

    def _run(self) -> None:
        while not self._leaving.is_set():
            with suppress(Unreachable), self._connect() as self._connection:
                while not self._leaving.is_set():
                    self._ask(self._connection)
                    self._leaving.wait(_PAUSE_SECONDS)
            self._leaving.wait(_RETRY_SECONDS)

    @abstractmethod
    def _ask(self, connection: Connection) -> None: ...


class ServerPoller(_Poller):
    """`latest` is the server's last answer. Each answer is also appended to `samples`, if given."""

    def __init__(
        self,
        server: Server,
        first: ReplicationStatus,
        samples: "deque[ReplicationStatus] | None" = None,
        slots: SlotWatch | None = None,
    ) -> None:
        super().__init__(server.connection)
        self._slots = slots
        self.latest, self._samples, self._sections = first, samples, cycle(_OTHER_SECTIONS)
        self.replicas_seen = first.replicas
        self.is_shutting_down = first.is_shutting_down
        self.on_shutdown: Callable[[], None] | None = None

    def _ask(self, connection: Connection) -> None:
        status = read_status(connection, *next(self._sections))
        if self._slots is not None:  # No moment is confirmed before the slots at that moment are known.
            self._slots.ask(connection)
        if self._samples is not None and not status.has_lost_master:
            self._samples.append(status._replace(facts={}))
        if status.is_master:
            self.replicas_seen = self.replicas_seen | status.replicas
        self.latest = status
        self.is_shutting_down |= status.is_shutting_down
        if self.is_shutting_down and (react := self.on_shutdown):
            react()


class SentinelPoller(_Poller):
    """`confirmed_ms` is the last moment at which a Sentinel still named that master."""

    def __init__(self, server: Server, master: Place, confirmed_ms: int) -> None:
        super().__init__(server.sentinel_connection)
        assert server.sentinel is not None
        self._sentinel, self._master = server.sentinel, master
        self.confirmed_ms, self.has_switched = confirmed_ms, False

    def _ask(self, connection: Connection) -> None:
        asked_ms = now_ms()
        if master_named_by(connection, self._sentinel) != self._master:
            self.has_switched = True
        elif not self.has_switched:
            self.confirmed_ms = asked_ms
