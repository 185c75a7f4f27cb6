"""Takes one step of the protocol for each event. The same events and seed always give the same actions."""

from random import Random

from server.cluster import elections, failures, gossip, ownership
from server.cluster.messages import HEARTBEATS, NO_FAILOVER, PUBLICATIONS, Kind, Message
from server.cluster.nodes import Link, Node
from server.cluster.options import Options
from server.cluster.sending import announce, send
from server.cluster.state import Data, Deliver, State

_RANDOM_PING_MS = 1000
_STRANGER_MS = 10_000


class Machine(State):
    def __init__(self, options: Options, data: Data, chance: Random, now: int) -> None:
        super().__init__(options, data, chance, now)
        self._strangers: list[Link] = []
        self._pinged_at = now

    def configure(self, options: Options) -> None:
        me, was_announced = self.myself, bool(self.options.address.ip)
        before = me.address, me.hostname, me.human_name, me.flags
        me.address = options.address._replace(
            ip=options.address.ip or ("" if was_announced else me.address.ip)
        )
        me.hostname, me.human_name, self.options = options.hostname, options.human_name, options
        me.flags = me.flags & ~NO_FAILOVER | NO_FAILOVER * options.never_fails_over
        if before != (me.address, me.hostname, me.human_name, me.flags):
            self.is_unsaved = True
            announce(self, self.peers)
        self.conclude()

    def accept(self, peer_ip: str, own_ip: str) -> Link:
        self._strangers.append(link := Link(self.now, True, peer_ip, own_ip))
        return link

    def tick(self) -> None:
        """The driver calls this every `options.tick_ms`."""
        self.banned_until = {id: until for id, until in self.banned_until.items() if until > self.now}
        self._strangers = [link for link in self._strangers if link.node is None and not link.is_closed]
        for link in self._strangers:
            if self.now - max(link.created_at, link.heard_at) > max(self.options.node_timeout, _STRANGER_MS):
                self.hang_up(link)
        for node in list(self.nodes.values()):
            if node is not self.myself:
                gossip.keep_in_touch(self, node)
        if self.now - self._pinged_at >= _RANDOM_PING_MS:
            self._pinged_at = self.now
            gossip.ping_someone(self)
        for node in self.peers:
            failures.suspect_if_silent(self, node)
        elections.watch_handover(self)
        if self.myself.is_replica:
            ownership.move_to_an_orphan(self)
        self.conclude()

    def conclude(self) -> None:
        """Draws the consequences of a step, or of an operator's change."""
        elections.campaign(self)
        failures.judge_cluster(self)

    def receive(self, link: Link, message: Message) -> None:
        if link.is_closed:
            return
        self.received[message.kind] += 1
        link.heard_at, sender = self.now, gossip.identify(self, link, message)
        if sender is not None:
            self._read_header(link, sender, message)
        if message.kind in PUBLICATIONS:
            self.actions += [Deliver(message)] if sender else []
            return
        if message.kind in HEARTBEATS and not link.is_closed:
            gossip.take_heartbeat(self, link, sender, message)
        elif sender is not None:
            self._obey(link, sender, message)
        self.conclude()

    def _read_header(self, link: Link, sender: Node, message: Message) -> None:
        sender.heard_at, sender.offset = self.now, message.offset
        if message.current_epoch > self.current_epoch:
            self.current_epoch, self.is_unsaved = message.current_epoch, True
        if message.master is None and message.kind in HEARTBEATS:
            ownership.raise_epoch(self, sender, message.config_epoch)
        if message.is_paused:
            elections.note_paused_master(self, link, message)

    def _obey(self, link: Link, sender: Node, message: Message) -> None:
        subject = self.nodes.get(message.subject)
        if subject is not None and subject.is_in_handshake:
            return
        match message.kind:
            case Kind.FAIL if subject is not None:
                failures.mark_failed(self, subject)
            case Kind.UPDATE if subject is not None:
                ownership.learn_of_master(self, subject, message.subject_epoch, message.subject_slots)
            case Kind.AUTH_REQ:
                elections.vote(self, link, sender, message)
            case Kind.AUTH_ACK:
                elections.count_vote(self, sender, message)
            case Kind.MFSTART:
                elections.hand_over(self, link, sender)

    def publish(self, channel: bytes, payload: bytes, *, is_sharded: bool) -> None:
        leader = self.myself.leader
        links = (node.link for node in self.peers if not is_sharded or node.leader is leader)
        send(self, links, Kind.PUBLISHSHARD if is_sharded else Kind.PUBLISH, channel=channel, payload=payload)
