"""Registers the commands of a cluster node. Their code is imported only in cluster mode, to start quickly."""

from rdbkit.protocol.signatures import SIGNATURES
from server.core.commands.slots import no_cluster
from server.core.registry import command
from server.core.replies import Reply
from server.net.client import Client

_OF_LATER_RELEASES = ("cluster|flushslot", "cluster|syncslots")


def _register(name: str) -> None:
    @command(name)
    def handle(c: Client, *arguments: bytes) -> Reply:
        if c.server.cluster is None:
            raise no_cluster()
        from server.net.cluster_commands import HANDLERS

        return HANDLERS[name](c, c.server.cluster, *arguments)


for _name, _signature in SIGNATURES.items():
    if _signature.group == "cluster" and _name not in ("cluster", "cluster|help", *_OF_LATER_RELEASES):
        _register(_name)
