"""Carries the state machine's messages over TCP."""

import asyncio
import socket
import ssl
from collections.abc import Sequence
from logging import WARNING
from typing import Protocol, cast

from server.cluster import wire
from server.cluster.messages import Address, Message
from server.cluster.nodes import Link
from server.process import VERBOSE, log


class Owner(Protocol):
    """net/cluster_node.py implements this."""

    def secured(self, channel: asyncio.Protocol) -> asyncio.Protocol:
        """Puts TLS in front of a new inbound connection, if the bus has TLS."""

    def accept(self, peer_ip: str, own_ip: str) -> Link | None:
        """Returns None to refuse the connection."""

    def receive(self, link: Link, message: Message) -> None: ...

    def lose(self, link: Link) -> None: ...


class Bus:
    def __init__(self, owner: Owner, *, tls: bool) -> None:
        self.owner, self.tls = owner, tls
        self.channels: dict[Link, _Channel] = {}
        self._listeners: list[asyncio.Server] = []
        self.longest_publication = wire.LONGEST_MESSAGE
        self.buffer_limit = self.overflows = 0

    async def listen(self, sockets: Sequence[socket.socket]) -> None:
        loop = asyncio.get_running_loop()
        for each in sockets:
            listener = await loop.create_server(lambda: self.owner.secured(_Channel(self)), sock=each)
            self._listeners.append(listener)

    def dial(self, link: Link, address: Address, context: ssl.SSLContext | None) -> None:
        async def connect() -> None:
            try:
                await loop.create_connection(lambda: channel, address.ip, address.bus_port, ssl=context)
            except (OSError, UnicodeError) as error:
                log.debug("Cannot reach the bus at %s, port %d: %s", address.ip, address.bus_port, error)
                channel.connection_lost(None)
            finally:
                channel.dialling = None

        loop, channel = asyncio.get_running_loop(), _Channel(self, link)
        self.channels[link], channel.dialling = channel, loop.create_task(connect())

    def send(self, links: Sequence[Link], message: Message) -> None:
        data = wire.encode(message, tls=self.tls)
        for channel in filter(None, map(self.channels.get, links)):
            channel.write(data)
            if 0 < self.buffer_limit < channel.unsent_bytes and not channel.is_aborted:
                log.warning("Closing a link of the bus that is over cluster-link-sendbuf-limit.")
                self.overflows += 1
                channel.abort()

    def unsent_bytes(self, link: Link) -> int:
        return self.channels[link].unsent_bytes if link in self.channels else 0

    def hang_up(self, link: Link) -> None:
        if (channel := self.channels.pop(link, None)) is not None:
            channel.abort()

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()
        for link in list(self.channels):
            self.hang_up(link)


class _Channel(asyncio.Protocol):
    def __init__(self, bus: Bus, link: Link | None = None) -> None:
        self._bus, self._link = bus, link
        self._parser, self._waiting = wire.Parser(tls=bus.tls), bytearray()
        self._transport: asyncio.Transport | None = None
        self.dialling: asyncio.Task[None] | None = None
        self.is_aborted = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self._link is None and (peer := transport.get_extra_info("peername")):
            self._link = self._bus.owner.accept(peer[0], transport.get_extra_info("sockname")[0])
        if self._link is None or self.is_aborted:
            self.abort()
            return
        self._bus.channels[self._link] = self
        self._transport.write(bytes(self._waiting))
        self._waiting.clear()

    def data_received(self, data: bytes) -> None:
        if (link := self._link) is None or self.is_aborted:
            return
        self._parser.feed(data)
        try:
            while not link.is_closed:
                # Only a node that we know may make us hold a long publication.
                longest = self._bus.longest_publication if link.node else wire.LONGEST_MESSAGE
                self._parser.longest_publication = longest
                if (message := self._parser.next()) is None:
                    break
                self._bus.owner.receive(link, message)
        except wire.Malformed as error:
            log.log(
                WARNING if link.node else VERBOSE,
                "Closing the bus link with %s, since %s.",
                link.peer_ip,
                error,
            )
            self.abort()

    def connection_lost(self, _: Exception | None) -> None:
        self._transport = None
        if self._link is not None and self._bus.channels.pop(self._link, None) is not None:
            self._bus.owner.lose(self._link)

    @property
    def unsent_bytes(self) -> int:
        return len(self._waiting) if self._transport is None else self._transport.get_write_buffer_size()

    def write(self, data: bytes) -> None:
        if self._transport is None:
            self._waiting += data
        elif not self._transport.is_closing():
            self._transport.write(data)

    def abort(self) -> None:
        self.is_aborted = True
        if self._transport is not None:
            self._transport.abort()
        elif self.dialling is not None:
            self.dialling.cancel()
            asyncio.get_running_loop().call_soon(self.connection_lost, None)
