"""Connects to the masters of a cluster, and to any other node that a MOVED or ASK reply names."""

import re
from contextlib import ExitStack, closing

from rdbkit.client.reconnecting import ReconnectingLink
from rdbkit.rdb.targets import Target
from rdbtool.cluster.topology import masters_of, slot_ranges
from rdbtool.live.servers import Server
from rdbtool.load.destination import Destination

_REDIRECTION = re.compile(r"(MOVED|ASK) \d+ (.*):(\d+)")


class Cluster:
    def __init__(self, server: Server, target: Target | None, stack: ExitStack) -> None:
        self._server, self._target, self._stack = server, target, stack
        self._detours: dict[tuple[str, int], Destination] = {}
        self.patience_seconds = server.timeout_seconds
        masters = masters_of(server)
        self.masters = [self._open(node.server) for node in masters]
        self.is_migrating = any(node.migrating for node in masters)
        self.shards = [slot_ranges(node.slots) for node in masters]

    def detour(self, reply: str) -> tuple[Destination, bool] | None:
        """Returns the node that a redirection names, and whether it needs ASKING.

        No replies from it are pending.
        """
        if (found := _REDIRECTION.fullmatch(reply)) is None:
            return None
        if (place := (found[2], int(found[3]))) not in self._detours:
            self._detours[place] = self._open(self._server.to_node(*place))
        self._detours[place].wake()
        return self._detours[place], found[1] == "ASK"

    def _open(self, server: Server) -> Destination:
        connection = self._stack.enter_context(server.connection())
        line = self._stack.enter_context(closing(ReconnectingLink(connection, server.dial)))
        return Destination(line, self._target, in_cluster=True)
