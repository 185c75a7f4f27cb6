"""Manages one socket's buffers, limits and closing. connection.py runs the commands that come in."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Sequence

from rdbkit.config.directives import OutputLimit
from server.core.engine import Engine
from server.core.replies import Push, Reply
from server.core.session import Session
from server.net._pump import Pump, Traffic, Turns
from server.net._replies import TooMuchOutput
from server.net.secured import Secured
from server.process import log
from server.replication.replica import Replica

MAX_ARGUMENTS = 1 << 24
MAX_OUTPUT_BYTES = 2 << 30  # This applies where the setting says that there is no limit.
_UNTRUSTED_BUFFER_BYTES = 1 << 20


class Link(Turns, asyncio.Protocol):
    """While a client is blocked or paused, or its replies pile up, its commands wait but are still read.

    That way a client that sends a whole pipeline before it reads does not deadlock.
    """

    address: str
    own_address: str
    descriptor: int
    is_unix: bool
    is_local: bool
    secured: Secured | None
    _client: Session
    replica: Replica | None
    _unflushed: set["Link"]

    def __init__(self, engine: Engine, traffic: Traffic, unflushed: set["Link"]) -> None:
        super().__init__(Pump(engine, traffic, MAX_ARGUMENTS))
        self._counters, self._traffic, self._unflushed = engine.counters, traffic, unflushed
        self.is_being_served = False  # Its blocked command is running again.
        self._held: Sequence[bytes] | None = None  # CLIENT PAUSE holds this command back.
        self._is_stalled = self.is_withheld = self._is_resting = self.is_closing = False
        self._over_soft_limit_since: float | None = None
        self.opened_at = time.time()

    @property
    def is_tls(self) -> bool:
        return self.secured is not None

    @property
    @abstractmethod
    def is_blocked(self) -> bool:
        """Returns whether the client waits in a command such as BLPOP."""

    @abstractmethod
    def flush(self) -> None:
        """Sends the replies so far, unless they must wait for the AOF."""

    @abstractmethod
    def _fail(self, error: Exception) -> None:
        """Ends the connection after an error in its turn."""

    @abstractmethod
    def _end_turn(self, must_rest: bool) -> None:
        """Sees to the replies, and to the other clients that the turn has affected."""

    @abstractmethod
    def _leave(self) -> None:
        """Makes the rest of the server forget the client."""

    def set_limits(self, output: OutputLimit, query_bytes: int, backlog_bytes: int) -> None:
        is_trusted = self.pump.requests.is_trusted
        self._limit, self._backlog_bytes = output, backlog_bytes
        self.pump.output.limit = (output.hard or MAX_OUTPUT_BYTES) if is_trusted else _UNTRUSTED_BUFFER_BYTES
        self.query_limit = query_bytes if is_trusted else _UNTRUSTED_BUFFER_BYTES

    @property
    def is_paused(self) -> bool:
        return self._held is not None

    def retry_held(self) -> None:
        if self._held is not None:
            asyncio.get_running_loop().call_soon(self._run_held)

    def _run_held(self) -> None:
        if self._held is not None and not self.is_closing:
            self.pump.put_back(self._held)
            self._held = None
            self.update_flow()

    def update_flow(self) -> None:
        """Call it after anything that stops or resumes the client's commands."""
        was_stopped, is_stalled = self.pump.is_stopped, self._is_stalled and self.replica is None
        is_held = self.is_paused or self.is_blocked
        self.pump.is_stopped = is_held or is_stalled or self.is_withheld or self.is_closing
        if was_stopped and not self.pump.is_stopped:
            asyncio.get_running_loop().call_soon(self._take_turn)

    def pause_writing(self) -> None:
        self._is_stalled = True
        self.update_flow()

    def resume_writing(self) -> None:
        self._is_stalled = False
        self.update_flow()
        if (replica := self.replica) is not None:
            asyncio.get_running_loop().call_soon(replica.send_more)

    def take_turn_soon(self) -> None:
        asyncio.get_running_loop().call_soon(self._take_turn)

    @property
    def has_room(self) -> bool:
        return not (self._is_stalled or self.is_closing)

    @property
    def is_idle(self) -> bool:
        """Returns whether the client is waiting for no reply."""
        is_answered = not (self.pump.output_size or self.output_bytes or self.pump.requests.unread_bytes)
        return is_answered and not (self.pump.is_stopped or self._is_resting)

    def write_raw(self, data: bytes) -> None:
        """Sends bytes to a replica."""
        if not (self.is_closing or self._transport.is_closing()):
            self._counters["total_net_repl_output_bytes"] += len(data)
            self._transport.write(data)
            self.check_output()

    def check_output(self) -> None:
        """The limit is at least the backlog's size, since a partial sync can send all of it at once."""
        if self.replica is not None and self.output_bytes > max(self.pump.output.limit, self._backlog_bytes):
            self._drop("output")

    def withhold(self) -> None:
        """Stops the client's commands until `release`, while the disk catches up."""
        self.is_withheld = True
        self.update_flow()

    def release(self) -> None:
        self.write_out()
        if self.is_withheld:
            self.is_withheld = False
            self.update_flow()

    def notify(self, message: Reply) -> None:
        """Sends what the client did not ask for. If its own command is the cause, the reply goes first."""
        if not (self.pump.is_executing or self.is_being_served):
            self._add(message, is_promise=self._traffic.promises > 1)
        elif self.pump.postponed is None:
            self.pump.postponed = [message]
        else:
            self.pump.postponed.append(message)

    def send_postponed(self) -> None:
        messages, self.pump.postponed = self.pump.postponed, None
        for message in messages or ():
            self.notify(message)

    def send(self, reply: Reply) -> None:
        """Adds a reply outside the client's own turn. It may report a write, so it waits for the AOF."""
        self._add(reply, is_promise=self._traffic.promises > isinstance(reply, Push))

    def _add(self, reply: Reply, *, is_promise: bool) -> None:
        if self.is_closing:
            return
        try:
            self.pump.output.add(reply, self._client.resp3, is_promise)
        except TooMuchOutput:
            self._drop("output")
        self._unflushed.add(self)

    @property
    def output_bytes(self) -> int:
        buffered, replica = self._transport.get_write_buffer_size(), self.replica
        return buffered if replica is None else replica.stream_in(buffered)

    def check_up(self, idle_limit_seconds: int) -> None:
        """The server calls this once a second."""
        now = time.time()
        if not 0 < self._limit.soft < self.output_bytes:
            self._over_soft_limit_since = None
        elif self._over_soft_limit_since is None:
            self._over_soft_limit_since = now
        elif now - self._over_soft_limit_since >= self._limit.soft_seconds:
            self._drop("output")
        if 0 < idle_limit_seconds < self.idle_seconds and not (self.is_blocked or self.is_paused):
            self.abort()

    @property
    def idle_seconds(self) -> float:
        return time.time() - max(self.pump.last_active_ms / 1000, self.opened_at)

    def close(self) -> None:
        """Closes once the replies so far have been sent, including that of the running command."""
        self.is_closing = self.pump.is_stopped = True
        asyncio.get_running_loop().call_soon(self.flush)

    def finish(self) -> asyncio.Future[None]:
        """The future is done when the peer hangs up. Closing first could discard data in transit."""
        self.is_closing = self.pump.is_stopped = True
        self._leave()
        self._transport.set_protocol(awaiting := _AwaitingHangUp())
        self._transport.write_eof()
        return awaiting.ended

    def abort(self) -> None:
        self.is_closing = self.pump.is_stopped = True
        self._transport.abort()
        self._leave()

    def _drop(self, buffer: str) -> None:
        log.warning("Closing the connection from %s, which is over its %s buffer limit", self.address, buffer)
        self._counters[f"client_{buffer}_buffer_limit_disconnections"] += 1
        self.abort()


class _AwaitingHangUp(asyncio.Protocol):
    def __init__(self) -> None:
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_lost(self, _: Exception | None) -> None:
        self.ended.set_result(None)
