"""Accepts a client, gives it turns at running its commands, and removes it when it goes."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from rdbkit.errors import Damaged
from rdbkit.protocol.reach import SCRIPTS
from server.core._dispatch import Command
from server.core.commands.scripts import declares_no_writes
from server.core.registry import find_command
from server.core.replies import Block, ReplyError
from server.net._replies import TooMuchOutput
from server.net.client import Client
from server.net.link import Link
from server.net.listeners import is_for_tls
from server.net.secured import Secured
from server.net.state import ServerState
from server.process import VERBOSE, log

_STALLING_OUTPUT_BYTES = 8 << 20
_MAY_WRITE = ("publish", "spublish", "pfcount")
_PROTECTED_MODE = (
    "rdbserver is running in protected mode: it has no password, so it accepts only connections from this "
    "machine. Set requirepass; or, if the network is trusted, set protected-mode to no."
)


class Connection(Link):
    _client: Client

    def __init__(self, server: ServerState) -> None:
        super().__init__(server.engine, server.statistics, server.unflushed)
        self._server = server

    @property
    def is_blocked(self) -> bool:
        return self._client in self._server.blocked

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        server = self._server
        self._transport = cast(asyncio.Transport, transport)
        self.secured = transport if isinstance(transport, Secured) else None
        self._transport.set_write_buffer_limits(_STALLING_OUTPUT_BYTES)
        if self._client is not None:  # The watchdog accepted this connection during a busy script.
            return
        self._describe(transport.get_extra_info("peername"), transport.get_extra_info("sockname"))
        self._client = Client(server, self)
        server.statistics.counters["total_connections_received"] += 1
        if server.is_stopping:
            self.close()
        elif len(server.clients) >= server.settings.number("maxclients"):
            self._refuse(ReplyError("max number of clients reached"))
        elif server.is_protected and not self.is_local:
            self._refuse(ReplyError(_PROTECTED_MODE, "DENIED"))
        else:
            server.clients[self._client.id] = self._client
            log.log(VERBOSE, "Accepted %s", self.address)
            if self.is_tls and server.settings["tls-auth-clients-user"] == "cn":
                self._log_in_by(transport.get_extra_info("peercert") or {})

    def _log_in_by(self, certificate: Mapping[str, Any]) -> None:
        names = [
            value for part in certificate.get("subject", ()) for kind, value in part if kind == "commonName"
        ]
        if len(names) == 1 and (user := self._server.users.get(names[0].encode())) and user.is_on:
            self._client.log_in(user)

    def _describe(self, peer: Any, own: Any) -> None:
        self.is_unix = not isinstance(own, tuple)
        if self.is_unix:
            self.address = self.own_address = f"{own}:0"
            self.is_local = True
        else:
            peer = peer or ("0.0.0.0", 0)  # The client has gone already.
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

    def _fail(self, error: Exception) -> None:
        if isinstance(error, Damaged):
            log.log(VERBOSE, "Protocol error (%s) from %s", error.cause, self.address)
            self.send(ReplyError(f"Protocol error: {error.cause}"))
            self.close()
        elif isinstance(error, TooMuchOutput):
            self._drop("output")
        else:
            log.error(
                "Closing the connection from %s after an unexpected error", self.address, exc_info=error
            )
            self.abort()

    def _end_turn(self, must_rest: bool) -> None:
        server = self._server
        if must_rest or self.replica is not None:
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
        """The pump calls this under CLIENT REPLY, NO-TOUCH and PAUSE, and tracking's OPTIN and OPTOUT."""
        client, engine, shared = self._client, self._server.engine, self._server.engine.shared
        is_paused = bool(self._server.paused_until) and self.replica is None
        if is_paused and (self._server.pauses_reads or self._would_write(argv)):
            self._held = argv
            self.update_flow()
            return
        if client.caching and client.queue is None and argv[0].lower() != b"client":
            client.caching.begin_command()
        usual, shared.touches = shared.touches, shared.touches and client.touches_keys
        engine.is_paused = is_paused
        try:
            reply = self.pump.execute(client, argv)
        finally:
            shared.touches, engine.is_paused = usual, False
        if client.silent_replies and not isinstance(reply, Block):
            client.skip_reply()
        else:
            self.pump.answer(client, argv, reply)

    def _would_write(self, argv: Sequence[bytes]) -> bool:
        try:
            command = find_command(argv)
            batch = self._client.queue or () if command.name == "exec" else [(command, argv)]
            return any(self._may_write(*each) for each in batch)
        except ReplyError:  # Running it gives the same error, unless it is one of a transaction's commands.
            return argv[0].lower() == b"exec"

    def _may_write(self, command: Command, argv: Sequence[bytes]) -> bool:
        if command.name in SCRIPTS and len(argv) > 1:
            return not declares_no_writes(self._client, command.name, argv[1])
        if command.name == "debug":
            return b"populate" in map(bytes.lower, argv[1:2])
        return command.writes or command.name in _MAY_WRITE

    def block(self, argv: Sequence[bytes], block: Block) -> None:
        self._server.blocked.add(self._client, argv, block)
        self.update_flow()

    def flush(self) -> None:
        if not self._server.durability.holds(self):
            self.write_out()

    def eof_received(self) -> bool:
        """The transport stays open for replies that still wait for the AOF, or for buffer space."""
        if self._is_stalled or self.is_withheld:
            self._has_sent_all = True
            return True
        self.close()
        # The client would pop an element that it can never receive.
        self._server.blocked.discard(self._client)
        return True

    def _leave(self) -> None:
        server, client = self._server, self._client
        server.clients.pop(client.id, None)
        server.blocked.discard(client)
        client.stop_listening()
        server.durability.forget(client)
        server.replica_waits.forget(client)
        if self.replica is not None:
            server.replication.forget(self.replica)
        client.end_transaction()

    def connection_lost(self, _: Exception | None) -> None:
        self.is_closing = self.pump.is_stopped = True
        self._leave()
        self._server.unflushed.discard(self)
        self.replica = None
        del self._client.connection  # The client and the connection would keep each other alive.


def protocol_for(server: ServerState, listener: socket.socket) -> Callable[[], Connection | Secured]:
    """Each TLS client gets the present context, so CONFIG SET can renew a certificate."""
    if not is_for_tls(listener, server.settings):
        return lambda: Connection(server)

    def secured() -> Secured:
        assert server.tls is not None
        return Secured(Connection(server), server.tls.server_context, server.handshakes)

    return secured
