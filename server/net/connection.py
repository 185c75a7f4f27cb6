"""One socket: its turn at running commands, its buffers, and their limits."""

import asyncio
import ipaddress
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from rdbkit.errors import Damaged
from rdbkit.protocol.reach import SCRIPTS
from server.core._dispatch import Command
from server.core.registry import find_command
from server.core.replies import Block, Push, Reply, ReplyError
from server.net._pump import Pump
from server.net._replies import TooMuchOutput
from server.net.client import Client
from server.process import VERBOSE, log

if TYPE_CHECKING:
    from server.net.server import Server

MAX_ARGUMENTS = 1 << 24
MAX_OUTPUT_BYTES = 2 << 30  # where the setting says that there is no limit

_UNTRUSTED_BUFFER_BYTES = 1 << 20
_STALLING_OUTPUT_BYTES = 8 << 20
_LARGE_READ_BYTES = 64 << 10  # more is waiting, and the event loop would read it at once
_MAY_WRITE = ("publish", "spublish", "pfcount", *SCRIPTS)
_PROTECTED_MODE = (
    "rdbserver is running in protected mode: it has no password, so it accepts only connections from this "
    "machine. Set requirepass; or, if the network is trusted, set protected-mode to no."
)


class Connection(asyncio.Protocol):
    """While it is blocked or paused, or its replies pile up, its commands wait but are still read.

    That way a client that sends a whole pipeline before it reads does not deadlock.
    """

    def __init__(self, server: "Server") -> None:
        self._server = server
        self.pump = Pump(server.engine, server.statistics, MAX_ARGUMENTS)
        self._held: Sequence[bytes] | None = None  # by CLIENT PAUSE
        self._has_sent_all = False
        self._is_stalled = self.is_withheld = self._is_resting = self.is_closing = False
        self._over_soft_limit_since: float | None = None
        self.query_limit = 0
        self.opened_at = time.time()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        server = self._server
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_STALLING_OUTPUT_BYTES)
        if hasattr(self, "_client"):  # it was made while a script held up the event loop
            return
        self._describe(transport.get_extra_info("peername"), transport.get_extra_info("sockname"))
        self._client = Client(server, self)
        server.statistics.counters["total_connections_received"] += 1
        if server.is_stopping:
            self.close()
        elif len(server.clients) >= server.settings.number("maxclients"):
            self._refuse(ReplyError("max number of clients reached"))
        elif server.settings.flag("protected-mode") and not (server.password or self.is_local):
            self._refuse(ReplyError(_PROTECTED_MODE, "DENIED"))
        else:
            server.clients[self._client.id] = self._client
            log.log(VERBOSE, "Accepted %s", self.address)

    def _describe(self, peer: Any, own: Any) -> None:
        self.is_unix = not isinstance(own, tuple)
        if self.is_unix:
            self.address = self.own_address = f"{own}:0"
            self.is_local = True
        else:
            peer = peer or ("0.0.0.0", 0)  # gone already
            self.address, self.own_address = (
                f"[{h}]:{p}" if ":" in h else f"{h}:{p}" for h, p, *_ in (peer, own)
            )
            self.is_local = ipaddress.ip_address(peer[0]).is_loopback
        self.descriptor = -1
        if (handle := self._transport.get_extra_info("socket")) is not None:
            self.descriptor = handle.fileno()
            if not self.is_unix and (seconds := self._server.settings.number("tcp-keepalive")):
                with suppress(OSError, AttributeError):
                    handle.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                    handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, seconds)

    def _refuse(self, error: ReplyError) -> None:
        self._server.statistics.counters["rejected_connections"] += 1
        self.send(error)
        self.close()

    def configure(self, client: Client, *, is_special: bool) -> None:
        server, pump = self._server, self.pump
        self._limit = server.output_limits[client.kind]
        pump.is_special = is_special
        pump.requests.is_trusted = is_trusted = not client.needs_password
        pump.requests.max_argument_bytes = server.engine.max_string_bytes
        pump.output.limit = (self._limit.hard or MAX_OUTPUT_BYTES) if is_trusted else _UNTRUSTED_BUFFER_BYTES
        self.query_limit = server.query_limit if is_trusted else _UNTRUSTED_BUFFER_BYTES

    def data_received(self, data: bytes) -> None:
        self.pump.feed(data)
        self._take_turn(len(data) >= _LARGE_READ_BYTES)
        if (
            not self.is_closing
            and self.pump.requests.held_bytes + self._client.queued_bytes > self.query_limit
        ):
            self._drop("query")

    def _take_turn(self, must_rest: bool = False) -> None:
        try:
            must_rest |= self.pump.run(self._client)
        except Damaged as error:
            log.log(VERBOSE, "Protocol error (%s) from %s", error.cause, self.address)
            self.send(ReplyError(f"Protocol error: {error.cause}"))
            self.close()
        except TooMuchOutput:
            self._drop("output")
        except Exception:
            log.exception("Closing the connection from %s after an unexpected error", self.address)
            self.abort()
        server = self._server
        if must_rest or self._client.replica is not None:
            self.flush()
        else:
            server.flush_soon(self)
        if server.unflushed or server.engine.ready:
            server.settle()
        if must_rest and not (self._is_resting or self.is_closing):
            self._is_resting = True
            self._transport.pause_reading()
            asyncio.get_running_loop().call_soon(self._end_rest)
        elif self._has_sent_all and not (self._is_resting or self.is_closing):
            self.eof_received()

    def _end_rest(self) -> None:
        self._is_resting = False
        if not self.is_closing:
            self._transport.resume_reading()
            self._take_turn()

    def run_specially(self, argv: Sequence[bytes]) -> None:
        """In place of the pump's own way, while replies are off, keys go untouched or clients are paused."""
        client, shared = self._client, self._server.engine.shared
        is_paused = self._server.paused_until and client.replica is None
        if is_paused and (self._server.pauses_reads or self._would_write(argv)):
            self._held = argv
            self.update_flow()
            return
        shared.touches = client.touches_keys
        try:
            reply = self.pump.execute(client, argv)
        finally:
            shared.touches = True
        if client.silent_replies and not isinstance(reply, Block):
            client.silent_replies -= client.silent_replies > 0
            client.refresh()
        else:
            self.pump.answer(client, argv, reply)

    def _would_write(self, argv: Sequence[bytes]) -> bool:
        try:
            commands: list[Command] = [find_command(argv)]
        except ReplyError:
            return False
        if commands[0].name == "exec":
            commands = [queued for queued, _ in self._client.queue or ()]
        return any(each.writes or each.name in _MAY_WRITE for each in commands)

    def retry_held(self) -> None:
        if self._held is not None:
            asyncio.get_running_loop().call_soon(self._run_held)

    def _run_held(self) -> None:
        if self._held is not None and not self.is_closing:
            self.pump.put_back(self._held)
            self._held = None
            self.update_flow()

    def block(self, argv: Sequence[bytes], block: Block) -> None:
        self._server.waiting.add(self._client, argv, block)
        self.update_flow()

    def update_flow(self) -> None:
        """After anything that stops or frees its commands."""
        was_stopped, is_stalled = self.pump.is_stopped, self._is_stalled and self._client.replica is None
        is_held = self._held is not None or self._client in self._server.waiting
        self.pump.is_stopped = is_held or is_stalled or self.is_withheld or self.is_closing
        if was_stopped and not self.pump.is_stopped:
            asyncio.get_running_loop().call_soon(self._take_turn)

    def pause_writing(self) -> None:
        self._is_stalled = True
        self.update_flow()

    def resume_writing(self) -> None:
        self._is_stalled = False
        self.update_flow()
        if (replica := self._client.replica) is not None:
            asyncio.get_running_loop().call_soon(replica.send_more)

    def take_turn_soon(self) -> None:
        asyncio.get_running_loop().call_soon(self._take_turn)

    @property
    def has_room(self) -> bool:
        return not (self._is_stalled or self.is_closing)

    @property
    def is_idle(self) -> bool:
        """It waits for no reply."""
        is_answered = not (self.pump.output_size or self.output_bytes or self.pump.requests.unread_bytes)
        return is_answered and not (self.pump.is_stopped or self._is_resting)

    def write_raw(self, data: bytes) -> None:
        """To a replica."""
        if not (self.is_closing or self._transport.is_closing()):
            self._server.statistics.counters["total_net_repl_output_bytes"] += len(data)
            self._transport.write(data)
            self.check_output()

    def check_output(self) -> None:
        """A partial sync can send the whole backlog at once."""
        replica = self._client.replica
        if replica is not None and self.output_bytes > max(
            self.pump.output.limit, replica.feed.backlog_bytes
        ):
            self._drop("output")

    def withhold(self) -> None:
        """Until `release`, while the disk catches up."""
        self.is_withheld = True
        self.update_flow()

    def release(self) -> None:
        self.write_out()
        if self.is_withheld:
            self.is_withheld = False
            self.update_flow()

    def send(self, reply: Reply) -> None:
        """Apart from the replies that its own turn makes. It may tell of a write, so it waits for the log."""
        if self.is_closing:
            return
        try:
            self.pump.output.add(
                reply, self._client.resp3, self._server.statistics.promises > isinstance(reply, Push)
            )
        except TooMuchOutput:
            self._drop("output")
        self._server.unflushed.add(self)

    @property
    def output_bytes(self) -> int:
        buffered, replica = self._transport.get_write_buffer_size(), self._client.replica
        return buffered if replica is None else replica.stream_in(buffered)

    def flush(self) -> None:
        if not self._server.durability.holds(self):
            self.write_out()

    def write_out(self) -> None:
        """Whatever it promises."""
        if not self.pump.write_to(self._transport):
            self._drop("output")
        if self.is_closing:
            self._transport.close()

    def check_up(self, idle_limit_seconds: int) -> None:
        """Once a second."""
        now, client = time.time(), self._client
        if not 0 < self._limit.soft < self.output_bytes:
            self._over_soft_limit_since = None
        elif self._over_soft_limit_since is None:
            self._over_soft_limit_since = now
        elif now - self._over_soft_limit_since >= self._limit.soft_seconds:
            self._drop("output")
        is_waiting = client.kind != "normal" or client in self._server.waiting or self._held is not None
        if 0 < idle_limit_seconds < self.idle_seconds and not is_waiting:
            self.abort()

    @property
    def idle_seconds(self) -> float:
        return time.time() - max(self.pump.last_active_ms / 1000, self.opened_at)

    def close(self) -> None:
        """Once the replies so far have gone out, the running command's too."""
        self.is_closing = self.pump.is_stopped = True
        asyncio.get_running_loop().call_soon(self.flush)

    def finish(self) -> asyncio.Future[None]:
        """Done when the peer has read it all and hung up. Closing first could reset what is on its way."""
        self.is_closing = self.pump.is_stopped = True
        self._leave()
        self._transport.set_protocol(parting := _Parting())
        self._transport.write_eof()
        return parting.ended

    def abort(self) -> None:
        self.is_closing = self.pump.is_stopped = True
        self._transport.abort()
        self._leave()

    def _drop(self, buffer: str) -> None:
        log.warning("Closing the connection from %s, which is over its %s buffer limit", self.address, buffer)
        self._server.statistics.counters[f"client_{buffer}_buffer_limit_disconnections"] += 1
        self.abort()

    def eof_received(self) -> bool:
        """The transport stays open for replies that still wait for the log, or for room."""
        if self._is_stalled or self.is_withheld:
            self._has_sent_all = True
            return True
        self.close()
        self._server.waiting.discard(self._client)  # or it would take an element that it can never get
        return True

    def _leave(self) -> None:
        server, client = self._server, self._client
        server.clients.pop(client.id, None)
        server.waiting.discard(client)
        server.pubsub.forget(client)
        server.durability.forget(client)
        server.replication.forget(client)
        client.end_transaction()

    def connection_lost(self, _: Exception | None) -> None:
        self.is_closing = self.pump.is_stopped = True
        self._leave()
        self._server.unflushed.discard(self)
        self._client.replica = None
        del self._client.connection  # the two would keep each other alive


class _Parting(asyncio.Protocol):
    def __init__(self) -> None:
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_lost(self, _: Exception | None) -> None:
        self.ended.set_result(None)
