"""Meets nodes, keeps the links to them, and learns from their heartbeats who else there is."""

from server.cluster import failures, ownership
from server.cluster.messages import (
    FAILED,
    HANDSHAKE,
    MASTER,
    NO_ADDRESS,
    NO_FAILOVER,
    REPLICA,
    SUSPECTED,
    Address,
    Kind,
    Message,
    Rumour,
)
from server.cluster.nodes import Link, Node
from server.cluster.sending import heartbeat, ping
from server.cluster.state import Dial, State
from server.process import log

MOST_NODES = 16384
BAN_SECONDS = 60
_SHORTEST_HANDSHAKE_MS = 1000
_CLOCK_SKEW_MS = 500
_SAMPLED_NODES = 5


def start_handshake(s: State, address: Address) -> Node | None:
    is_begun = any(node.is_in_handshake and node.address == address for node in s.nodes.values())
    return None if is_begun or len(s.nodes) >= MOST_NODES else s.add(s.new_id(), address, HANDSHAKE)


def forget(s: State, node_id: str, seconds: int = BAN_SECONDS) -> None:
    """The ban keeps gossip from bringing the node back before everyone has forgotten it."""
    if len(s.banned_until) < MOST_NODES:
        s.banned_until[node_id] = s.now + 1000 * seconds
    if node_id in s.nodes:
        s.remove(s.nodes[node_id])


def keep_in_touch(s: State, node: Node) -> None:
    timeout, link = s.options.node_timeout, node.link
    if node.is_in_handshake and s.now - node.created_at > max(timeout, _SHORTEST_HANDSHAKE_MS):
        s.remove(node)
    elif not node.has_address:  # Its silence must count, or else its replicas would never take over.
        node.ping_sent = node.ping_sent or s.now
    elif link is None:
        node.link = Link(s.now, False, node.address.ip, node=node)
        s.actions.append(Dial(node.link, node.address))
        ping(s, node)
    elif node.ping_sent and s.now - max(node.ping_sent, link.heard_at, link.created_at) > max(
        timeout // 2, 500
    ):
        s.hang_up(link)  # Only the connection may be at fault, and a new one still has time to show that.
    elif not node.ping_sent and s.now - node.pong_received > timeout // 2:
        ping(s, node)


def ping_someone(s: State) -> None:
    """News spreads through these pings long before the timeout calls for any."""
    if idle := [node for node in s.peers if node.link is not None and not node.ping_sent]:
        ping(s, min(s.chance.choices(idle, k=_SAMPLED_NODES), key=lambda node: node.pong_received))


def identify(s: State, link: Link, message: Message) -> Node | None:
    """Returns the sender if we know it. This can end a handshake, or close the link."""
    sender, dialled = s.nodes.get(message.sender), None if link.is_inbound else link.node
    if dialled is not None and dialled.is_in_handshake:
        return _end_handshake(s, dialled, sender, message) if message.kind is Kind.PONG else None
    if dialled is not None and dialled is not sender:
        log.warning("Another node answers at the address of %s.", dialled.id)
        dialled.address, dialled.flags, s.is_unsaved = Address(), dialled.flags | NO_ADDRESS, True
        s.hang_up(link)
        return None
    if sender is None or sender is s.myself or sender.is_in_handshake:
        return None
    if link.node is None:
        s.hang_up(sender.inbound_link)
        link.node, sender.inbound_link = sender, link
    return sender if link.node is sender else None


def _end_handshake(s: State, node: Node, known: Node | None, message: Message) -> Node | None:
    if known is not None:
        if known is not s.myself:
            _move(s, known, message.address._replace(ip=message.address.ip or node.address.ip))
            known.must_be_met |= node.must_be_met  # It may have been reset, and have forgotten us.
        s.remove(node)
        return None
    del s.nodes[node.id]
    node.id, node.flags = message.sender, REPLICA if message.master else MASTER
    node.address = message.address._replace(ip=message.address.ip or node.address.ip)
    s.nodes[node.id], s.is_unsaved = node, True
    return node


def _move(s: State, node: Node, address: Address) -> None:
    if address != node.address:
        log.info("The node %s is now at %s, bus port %d.", node.id, address.ip, address.bus_port)
        node.address, node.flags, s.is_unsaved = address, node.flags & ~NO_ADDRESS, True
        s.hang_up(node.link)


def take_heartbeat(s: State, link: Link, sender: Node | None, message: Message) -> None:
    """A stranger's ping gets its pong, but only MEET makes it one of us."""
    me, address = s.myself, message.address._replace(ip=message.address.ip or link.peer_ip)
    is_asked = message.kind is not Kind.PONG
    learns_ip = (
        link.is_inbound and not s.options.address.ip and (message.kind is Kind.MEET or not me.address.ip)
    )
    if learns_ip and me.address.ip != link.own_ip:
        me.address, s.is_unsaved = me.address._replace(ip=link.own_ip), True
    if sender is not None:
        if is_asked and link.is_inbound:
            sender.must_be_met = False
            _move(s, sender, address)
        _learn_about_sender(s, link, sender, message)
    elif message.kind is Kind.MEET and message.sender != me.id:
        start_handshake(s, address)
    if is_asked:  # An UPDATE goes first, so that a master that was away never counts on old slots.
        heartbeat(s, link, Kind.PONG)


def _learn_about_sender(s: State, link: Link, sender: Node, message: Message) -> None:
    sender.flags = sender.flags & ~NO_FAILOVER | message.flags & NO_FAILOVER
    sender.knows_extensions = message.knows_extensions
    if (sender.hostname, sender.human_name) != (message.hostname, message.human_name):
        sender.hostname, sender.human_name, s.is_unsaved = message.hostname, message.human_name, True
    ownership.learn_from_heartbeat(s, link, sender, message)
    if message.shard_id and sender.master is None:
        s.set_shard(sender, message.shard_id)
    if message.kind is Kind.PONG and not link.is_inbound:
        failures.note_pong(s, sender)
    for node_id, seconds in message.forgotten.items():
        if node_id in s.nodes and s.nodes[node_id] not in (s.myself, s.myself.master, sender):
            forget(s, node_id, min(seconds, BAN_SECONDS))
    for rumour in message.gossip:
        _hear(s, sender, rumour)


def _hear(s: State, sender: Node, rumour: Rumour) -> None:
    node, is_down = s.nodes.get(rumour.id), bool(rumour.flags & (SUSPECTED | FAILED))
    has_address = bool(rumour.address.ip) and not rumour.flags & (NO_ADDRESS | HANDSHAKE)
    if node is None:
        if has_address and rumour.id not in s.banned_until and len(s.nodes) < MOST_NODES:
            s.add(rumour.id, rumour.address, REPLICA if rumour.flags & REPLICA else MASTER)
    elif not (node is s.myself or node.is_in_handshake):
        failures.note_opinion(s, node, sender, is_down=is_down)
        if not is_down and node.seems_down and has_address:
            _move(s, node, rumour.address)
        # Another node's recent pong saves us a ping.
        is_recent = node.pong_received < 1000 * rumour.pong_received <= s.now + _CLOCK_SKEW_MS
        if is_recent and not (
            is_down or node.ping_sent or node.seems_down or failures.count_reports(s, node)
        ):
            node.pong_received = 1000 * rumour.pong_received
