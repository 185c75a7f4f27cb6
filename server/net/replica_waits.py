"""Holds the clients in WAIT and WAITAOF until enough replicas have acknowledged all writes."""

from typing import NamedTuple

from rdbkit.client.connection import packed_command
from server.core.replies import Block
from server.net.blocking import BlockedClients
from server.net.peer import Peer
from server.replication.feed import Feed
from server.replication.replica import State

_GETACK = packed_command(("REPLCONF", "GETACK", "*"))


class _Wait(NamedTuple):
    offset: int
    wanted: int
    block: Block
    local: int  # This is the `numlocal` argument of WAITAOF.


def count_reached(feed: Feed, offset: int, *, on_disk: bool) -> int:
    """A replica that only acknowledges offset 0, as `aoftool follow` does, is never counted."""
    replicas = (each for each in feed.replicas if each.state is State.ONLINE and each.has_acknowledged)
    return sum((each.synced_offset if on_disk else each.offset) >= max(offset, 1) for each in replicas)


class ReplicaWaits:
    def __init__(self, feed: Feed, blocked: BlockedClients) -> None:
        self._feed, self._blocked = feed, blocked
        self._waits: dict[Peer, _Wait] = {}

    def add(self, client: Peer, offset: int, wanted: int, block: Block, local: int = 0) -> None:
        self._waits[client] = _Wait(offset, wanted, block, local)
        if self._feed.replicas:
            self._feed.append(_GETACK)

    def forget(self, client: Peer) -> None:
        self._waits.pop(client, None)

    def reconsider(self) -> None:
        for client, (offset, wanted, block, local) in list(self._waits.items()):
            if self._blocked.block_of(client) is not block:
                del self._waits[client]
                continue
            if on_disk := isinstance(block.on_timeout, list):
                count = block.on_timeout[1] = count_reached(self._feed, offset, on_disk=True)
            else:
                count = block.on_timeout = count_reached(self._feed, offset, on_disk=False)
            if count >= wanted and (not on_disk or block.on_timeout[0] >= local):
                self._blocked.give_up(client)
