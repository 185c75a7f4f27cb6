"""Keeps asking one of a cluster's nodes for all of them, and turns to another if that one is out of touch."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from rdbkit.errors import BadArgument, Unreachable
from rdbtool.cluster.topology import Node, is_cluster_node, nodes_of
from rdbtool.live.servers import Server

_PAUSE_SECONDS = 0.2
_TIMEOUT_SECONDS = 2


class Gossip:
    """`nodes` is the latest answer, or None before the first."""

    def __init__(self, server: Server, known: Sequence[Server]) -> None:
        self._server, self._informants = server, deque([server, *known])
        self.nodes: list[Node] | None = None
        self.leaving = threading.Event()

    def ask_first(self) -> None:
        with self._server.connection() as connection:
            if not is_cluster_node(connection):
                raise BadArgument(
                    "the server is not a cluster node", path=connection.name, remedy="no_cluster"
                )
            self.nodes = nodes_of(connection, self._server)

    def run(self) -> None:
        while not self.leaving.is_set():
            informant = self._informants[0]
            self._informants.rotate(-1)
            with suppress(Unreachable):
                self._listen_to(informant)
            self.leaving.wait(_PAUSE_SECONDS)

    def _listen_to(self, informant: Server) -> None:
        with replace(informant, timeout_seconds=_TIMEOUT_SECONDS).connection() as connection:
            while not self.leaving.is_set():
                nodes = nodes_of(connection, informant)
                owners = {each.id for each in nodes if each.slots}
                members = [each for each in nodes if {each.id, each.master_id} & owners]
                places = {each.node for each in self._informants}
                self._informants += (each.server for each in members if each.server.node not in places)
                # A node that was removed, or that has lost most of the others, no longer hears the news.
                silent = sum(bool(each.flags & {"fail", "fail?"}) for each in nodes if each.slots)
                if 2 * silent > len(owners) or not any("myself" in each.flags for each in members):
                    return
                wanted = {None, *(each.server.node for each in members)}
                self._informants = deque(each for each in self._informants if each.node in wanted)
                self.nodes = nodes
                self.leaving.wait(_PAUSE_SECONDS)
