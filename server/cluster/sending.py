"""Composes our messages, and queues them for the driver."""

from collections.abc import Iterable
from typing import Any

from server.cluster.messages import SUSPECTED, Kind, Message, Rumour
from server.cluster.nodes import Link, Node
from server.cluster.state import Send, State

_FEWEST_RUMOURS = 3


def send(s: State, links: Iterable[Link | None], kind: Kind, **content: Any) -> None:
    if not (open_links := [link for link in links if link is not None]):
        return
    me, leader = s.myself, s.myself.leader
    message = Message(
        kind,
        me.id,
        s.options.address,
        me.flags,
        me.master.id if me.master else None,
        s.current_epoch,
        leader.config_epoch,
        leader.slots,
        s.data.offset,
        is_cluster_ok=s.is_ok,
        is_paused=s.manual is not None and s.manual.replica is not None,
        **content,
    )
    s.sent[kind] += len(open_links)
    s.actions.append(Send(open_links, message))


def broadcast(s: State, kind: Kind, **content: Any) -> None:
    send(s, (node.link for node in s.peers), kind, **content)


def heartbeat(s: State, link: Link, kind: Kind) -> None:
    """Redis 6.2 drops a heartbeat that has extensions, so a node gets them only once it has offered them."""
    extensions: dict[str, Any] = {}
    if link.node is not None and link.node.knows_extensions:
        me, bans = s.myself, s.banned_until.items()
        extensions = {"hostname": me.hostname, "human_name": me.human_name, "shard_id": me.shard_id}
        extensions["forgotten"] = {id: (until - s.now) // 1000 for id, until in bans if until > s.now}
    send(s, [link], kind, gossip=_gossip(s, link.node), knows_extensions=True, **extensions)


def ping(s: State, node: Node) -> None:
    if node.link is not None:
        node.ping_sent = node.ping_sent or s.now
        heartbeat(s, node.link, Kind.MEET if node.must_be_met else Kind.PING)


def announce(s: State, nodes: Iterable[Node]) -> None:
    """Tells them our news now, with a pong that nobody asked for."""
    for node in nodes:
        if node.link is not None:
            heartbeat(s, node.link, Kind.PONG)


def _gossip(s: State, receiver: Node | None) -> list[Rumour]:
    """Names a tenth of the nodes, and all that we suspect, so that a majority hears of those in time."""
    others = [node for node in s.peers if node is not receiver]
    suspected = [node for node in others if node.flags & SUSPECTED]
    rest = [node for node in others if not node.flags & SUSPECTED and node.has_address]
    chosen = s.chance.sample(rest, min(max(len(s.nodes) // 10, _FEWEST_RUMOURS), len(rest)))
    return [
        Rumour(node.id, node.address, node.flags, node.ping_sent // 1000, node.pong_received // 1000)
        for node in chosen + suspected
    ]
