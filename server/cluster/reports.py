"""Describes the cluster to clients."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from server.cluster.messages import FAILED, SUSPECTED
from server.cluster.nodes import Link, Node
from server.cluster.slots import ranges_in
from server.cluster.state import State
from server.core.replies import Reply


class Naming(NamedTuple):
    """Says how a client reaches nodes. `preferred` is the value of cluster-preferred-endpoint-type."""

    preferred: str
    tls: bool

    def endpoint(self, node: Node) -> str:
        return {"ip": node.address.ip, "hostname": node.hostname or "?"}.get(self.preferred, "")

    def port(self, node: Node) -> int:
        return node.address.port(tls=self.tls)


def _offset(s: State, node: Node) -> int:
    return s.data.offset if node is s.myself else node.offset


def slots(s: State, naming: Naming) -> Reply:
    """Leaves out the replicas that have failed, or that have no data yet."""

    def described(node: Node) -> Reply:
        others = {"ip": node.address.ip} | ({"hostname": node.hostname} if node.hostname else {})
        others.pop(naming.preferred, None)
        endpoint = None if naming.preferred == "unknown-endpoint" else naming.endpoint(node)
        return [endpoint, naming.port(node), node.id, others]

    rows: list[Reply] = []
    for master in s.voters:
        replicas = [node for node in s.replicas_of(master) if _offset(s, node) and not node.has_failed]
        nodes = [described(node) for node in (master, *replicas)]
        rows += ([run[0], run[-1], *nodes] for run in ranges_in(master.slots))
    return sorted(rows, key=lambda row: row[0])


def shards(s: State, naming: Naming) -> Reply:
    def described(node: Node) -> Reply:
        address, offset = node.address, _offset(s, node)
        ports = {"port": address.tcp_port, "tls-port": address.tls_port}
        return {
            "id": node.id,
            **{name: port for name, port in ports.items() if port},
            "ip": address.ip,
            "endpoint": naming.endpoint(node),
            **({"hostname": node.hostname} if node.hostname else {}),
            "role": "replica" if node.is_replica else "master",
            "replication-offset": offset,
            "health": "fail"
            if node.has_failed
            else "loading"
            if node.is_replica and not offset
            else "online",
        }

    members: defaultdict[str, list[Node]] = defaultdict(list)
    for node in (s.myself, *s.peers):
        members[node.shard_id].append(node)
    return [
        {
            "slots": [
                end for run in ranges_in(sum(node.slots for node in nodes)) for end in (run[0], run[-1])
            ],
            "nodes": [described(node) for node in sorted(nodes, key=lambda node: not node.slots)],
        }
        for nodes in members.values()
    ]


def links(s: State, unsent_bytes: Callable[[Link], int]) -> Reply:
    return [
        {
            "direction": "from" if link.is_inbound else "to",
            "node": node.id,
            "create-time": link.created_at,
            "events": "rw" if unsent_bytes(link) else "r",
            "send-buffer-allocated": unsent_bytes(link),
            "send-buffer-used": unsent_bytes(link),
        }
        for node in s.nodes.values()
        for link in (node.link, node.inbound_link)
        if link is not None
    ]


def summary(s: State) -> dict[str, object]:
    def count_slots(health: int) -> int:
        return sum(node.slots.bit_count() for node in s.voters if node.flags & (SUSPECTED | FAILED) == health)

    fields: dict[str, object] = {
        "cluster_state": "ok" if s.is_ok else "fail",
        "cluster_slots_assigned": sum(node.slots.bit_count() for node in s.voters),
        "cluster_slots_ok": count_slots(0),
        "cluster_slots_pfail": count_slots(SUSPECTED),
        "cluster_slots_fail": count_slots(FAILED),
        "cluster_known_nodes": len(s.nodes),
        "cluster_size": len(s.voters),
        "cluster_current_epoch": s.current_epoch,
        "cluster_my_epoch": s.myself.leader.config_epoch,
    }
    for direction, counts in (("sent", s.sent), ("received", s.received)):
        for kind, count in sorted(counts.items()):
            fields[f"cluster_stats_messages_{kind.name.lower().replace('_', '-')}_{direction}"] = count
        fields[f"cluster_stats_messages_{direction}"] = counts.total()
    return fields
