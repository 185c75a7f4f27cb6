"""Answers other clients while a script has run for too long.

The event loop is inside that script, so this module reads and writes their sockets itself. It runs only the
few commands that touch no data.
"""

import asyncio
import os
import select
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, cast

from rdbkit.errors import Damaged
from server.core.commands.scripts import busy_error
from server.core.registry import find_command
from server.core.replies import Reply, ReplyError, Several, wrong_arity
from server.core.state import ScriptStatus
from server.net._replies import encode_reply
from server.net.connection import protocol_for
from server.net.peer import Peer
from server.net.secured import Secured
from server.net.state import ServerState
from server.process import log

_LOOK_SECONDS = 0.002
_HANDSHAKE_SECONDS = 2
_READ_BYTES = 64 << 10
_ALLOWED = frozenset({"auth", "hello", "multi", "discard", "script|kill", "function|kill", "function|stats"})


class _StandIn(asyncio.Transport):
    """This transport serves a new connection until the event loop can take it over."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        with suppress(OSError):
            return {"socket": lambda: self._link, "peername": self._link.getpeername}.get(
                name, self._link.getsockname
            )()
        return default

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        pass

    def get_write_buffer_size(self) -> int:
        return 0

    def is_closing(self) -> bool:
        return False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        with suppress(OSError):
            self._link.send(data)

    def close(self) -> None:
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)

    abort = close


def _shake_hands(link: socket.socket, secured: Secured) -> None:
    """Reads byte by byte, so that the client's first command stays in the socket. Raises OSError."""
    deadline, waiting = time.monotonic() + _HANDSHAKE_SECONDS, select.poll()
    waiting.register(link, select.POLLIN)
    while not secured.is_established:
        left_ms = 1000 * (deadline - time.monotonic())
        if left_ms <= 0 or not waiting.poll(left_ms) or not (byte := link.recv(1)):
            raise TimeoutError
        secured.decrypt(byte)


class Watchdog:
    def __init__(self, server: ServerState) -> None:
        self._server, self._next_look = server, 0.0
        self.listeners: Sequence[socket.socket] = ()
        self._adoptions: set[asyncio.Task[object]] = set()

    def __call__(self, running: ScriptStatus) -> None:
        now, server = time.monotonic(), self._server
        if running.started_at is None:
            threshold_ms = server.settings.number("busy-reply-threshold")
            running.started_at, self._is_told = now, False
            self._next_look = now + threshold_ms / 1000 if threshold_ms else float("inf")
        if now < self._next_look:
            return
        if not self._is_told:
            self._is_told = True
            server.flush_answered()
            log.warning(
                "The script %s is still running, so other clients now get BUSY.", running.name.decode()
            )
        self._next_look, running.elapsed_ms = now + _LOOK_SECONDS, round(1000 * (now - running.started_at))
        clients = {
            each.connection.descriptor: each
            for each in server.clients.values()
            if each is not running.session and each.connection.is_idle and each.replica is None
        }
        listeners, waiting = {each.fileno(): each for each in self.listeners}, select.poll()
        for descriptor in (*clients, *listeners):
            waiting.register(descriptor, select.POLLIN)
        for descriptor, _ in waiting.poll(0):
            if descriptor in listeners:
                self._accept(listeners[descriptor])
            elif running.stop_reason is None:
                self._serve(clients[descriptor], running)

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError), ExitStack() as on_failure:
            link, loop = on_failure.enter_context(listener.accept()[0]), asyncio.get_running_loop()
            link.setblocking(False)
            (protocol := protocol_for(self._server, listener)()).connection_made(_StandIn(link))
            if isinstance(protocol, Secured):
                on_failure.callback(protocol.connection_lost, None)
                _shake_hands(link, protocol)
            on_failure.pop_all()
            adoption = cast(
                asyncio.Task[object], loop.create_task(loop.connect_accepted_socket(lambda: protocol, link))
            )
            self._adoptions.add(adoption)
            adoption.add_done_callback(self._adoptions.discard)

    def _serve(self, client: Peer, running: ScriptStatus) -> None:
        connection, secured, replies = client.connection, client.connection.secured, []
        try:
            data = os.read(connection.descriptor, _READ_BYTES)
            connection.pump.feed(secured.decrypt(data) if secured else data)
            while running.stop_reason is None and (argv := connection.pump.requests.next()) is not None:
                replies.append(encode_reply(self._reply(client, argv, running), client.resp3))
            data = secured.encrypt(b"".join(replies)) if secured else b"".join(replies)
            is_sound = os.write(connection.descriptor, data) == len(data)
        except (OSError, Damaged):
            is_sound = False
        if not is_sound or connection.pump.requests.held_bytes > connection.query_limit:
            connection.abort()
        else:
            connection.take_turn_soon()

    def _reply(self, client: Peer, argv: Sequence[bytes], running: ScriptStatus) -> Reply:
        command = None
        try:
            if not (command := find_command(argv)).signature.accepts(len(argv)):
                raise wrong_arity(command.name)
            client.admit(command, argv)
            if command.name == "shutdown" and b"nosave" in map(bytes.lower, argv[1:]):
                return self._shut_down(running)
            if command.name not in _ALLOWED or (client.queue is not None and command.name != "discard"):
                raise busy_error(is_function=running.is_function)
        except ReplyError as error:
            return self._server.engine.reject(client, command, error.with_traceback(None))
        try:
            return command.handler(client, *argv[command.words :])
        except ReplyError as error:
            return error.with_traceback(None)

    def _shut_down(self, running: ScriptStatus) -> Reply:
        """None of the script's writes reach the AOF or a replica."""
        engine = self._server.engine
        engine.effects, engine.journal = [], None
        running.stop_reason = ReplyError("The server is shutting down.")
        self._server.stop("User requested shutdown during a script", saves=False, forces=True)
        return Several()
