"""Real clusters on loopback."""

import socket
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise

from tests.support.live import serving
from tests.support.oracle import held_by
from tests.support.rdbserver import wait_for
from tests.support.servers import free_port

SLOTS = 16384


class Cluster:
    def __init__(self, masters, replicas):
        self.masters, self.replicas, self.nodes = masters, replicas, masters + replicas
        self.url = f"redis://127.0.0.1:{masters[0].port}"

    def owner(self, key):
        slot = self.masters[0]("CLUSTER", "KEYSLOT", key)
        ports = (
            node[1] for first, last, node, *_ in self.masters[0]("CLUSTER", "SLOTS") if first <= slot <= last
        )
        port = next(ports)
        return next(node for node in self.nodes if node.port == port)

    def __call__(self, name, key, *words):
        return self.owner(key)(name, key, *words)

    def held(self):
        return {name: value for node in self.masters for name, value in held_by(node).items()}

    def open_migration(self, key, target):
        """Opens a migration of that key's slot. Returns the slot, and the node that has it."""
        source, slot = self.owner(key), target("CLUSTER", "KEYSLOT", key)
        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        return slot, source


def migrate(source, target, *keys, copy=False):
    source("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, *["COPY"] * copy, "KEYS", *keys)


def port_with_free_bus():
    while True:
        with (
            suppress(OSError, OverflowError),
            socket.create_server(("127.0.0.1", (port := free_port()) + 10000)),
        ):
            return port


@contextmanager
def cluster_of(release, shards, *, replicas=0, tls=None, **settings):
    """`replicas` of the shards have one each. With the certificates `tls`, the ports speak nothing else."""
    with ExitStack() as stack:
        nodes = []
        for epoch in range(1, shards + replicas + 1):
            own = {"port": port_with_free_bus(), "bind": "127.0.0.1", "cluster_enabled": "yes", "hz": 100}
            secure = {"port": 0, "tls_port": own["port"], "tls_cluster": "yes", **tls.settings} if tls else {}
            nodes.append(node := stack.enter_context(serving(release, **own | secure, **settings)))
            if "requirepass" in settings:
                node.connection.password = settings["requirepass"]
                node.connection.disconnect()
            node.port, node.id = own["port"], node("CLUSTER", "MYID")
            node("CLUSTER", "SET-CONFIG-EPOCH", epoch)
        for node, (start, stop) in zip(
            nodes, pairwise(SLOTS * n // shards for n in range(shards + 1)), strict=False
        ):
            node("CLUSTER", "ADDSLOTS", *range(start, stop))
        for number, node in enumerate(nodes):
            for other in nodes[:number]:
                node("CLUSTER", "MEET", "127.0.0.1", other.port)
        wait_for(lambda: all(each.id in node("CLUSTER", "NODES") for node in nodes for each in nodes))
        for replica, master in zip(nodes[shards:], nodes, strict=False):
            replica("CLUSTER", "REPLICATE", master.id)
            wait_for(lambda replica=replica: b"master_link_status:up" in replica("INFO", "replication"))
        wait_for(lambda: all(node("CLUSTER", "NODES").count(b"slave") == replicas for node in nodes))
        # Without full coverage, the state is ok before every node has heard of all slots.
        for fact in (b"cluster_state:ok", b"cluster_slots_assigned:16384"):
            wait_for(lambda fact=fact: all(fact in node("CLUSTER", "INFO") for node in nodes))
        yield Cluster(nodes[:shards], nodes[shards:])
