"""Clusters on loopback, of real servers and of ours."""

from contextlib import ExitStack, contextmanager
from itertools import pairwise

from tests.support.live import serving
from tests.support.oracle import held_by
from tests.support.rdbserver import our_process, wait_for
from tests.support.servers import free_port

SLOTS = 16384
OURS = "rdbserver"  # This stands in the place of a release.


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


@contextmanager
def cluster_node(release, *, port=None, tls=None, **settings):
    """Starts a node that has a `port` and an `id`. With the certificates `tls`, it speaks only TLS."""
    own = {"port": port or free_port(), "bind": "127.0.0.1", "cluster_enabled": "yes", "hz": 100}
    secure = {"port": 0, "tls_port": own["port"], "tls_cluster": "yes", **tls.settings} if tls else {}
    chosen = own | secure | settings
    with our_process(**chosen) if release == OURS else serving(release, **chosen) as node:
        if "requirepass" in settings:
            node.connection.password = settings["requirepass"]
            node.connection.disconnect()
        node.port, node.id = own["port"], node("CLUSTER", "MYID")
        yield node


@contextmanager
def cluster_of(release, shards, *, replicas=0, **settings):
    """`replicas` of the shards have one each. `release` can be a list of each node's, masters first."""
    with ExitStack() as stack:
        releases = release if isinstance(release, list) else [release] * (shards + replicas)
        nodes = [stack.enter_context(cluster_node(each, **settings)) for each in releases]
        for epoch, node in enumerate(nodes, 1):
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


def wait_for_agreement(nodes):
    """Waits until all serve, see the same roles, slots and epochs, and have the links that votes need."""

    def view(node):
        lines = [line.replace(b"myself,", b"").split() for line in node("CLUSTER", "NODES").splitlines()]
        is_linked = all(each[7] == b"connected" or b"fail" in each[2] for each in lines)
        is_ready = is_linked and b"state:ok" in node("CLUSTER", "INFO")
        return is_ready and sorted([each[0], *each[2:4], each[8:] and [each[6], *each[8:]]] for each in lines)

    wait_for(lambda: (views := [*map(view, nodes)])[0] and views.count(views[0]) == len(views))
