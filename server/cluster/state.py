"""Holds one node's view of the cluster, and the actions that it wants its driver to take."""

from collections import Counter
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple, Protocol, TypeAlias

from rdbkit.protocol._slots import SLOTS
from server.cluster.messages import MASTER, MYSELF, REPLICA, Address, Kind, Message
from server.cluster.nodes import Link, Node
from server.cluster.options import Options
from server.cluster.slots import ranges_in


class Data(Protocol):
    """The protocol asks this of the server's data, and changes nothing there."""

    @property
    def offset(self) -> int:
        """Returns the replication offset, which is 0 for a replica that lacks its master's data."""

    @property
    def is_in_sync(self) -> bool:
        """Returns whether the master's stream is being applied."""

    @property
    def age_ms(self) -> int | None:
        """Returns the time since the master was last heard, or None if we never had its data."""

    def count_keys(self, slot: int) -> int: ...


class Dial(NamedTuple):
    """What is sent on the link waits until it is connected."""

    link: Link
    address: Address


class Send(NamedTuple):
    links: list[Link]
    message: Message


class HangUp(NamedTuple):
    link: Link


class DropKeys(NamedTuple):
    slots: int


class Deliver(NamedTuple):
    publication: Message


Action: TypeAlias = Dial | Send | HangUp | DropKeys | Deliver


@dataclass
class Election:
    planned_at: int
    delay: int  # Our rank can add to it.
    started_at: int = 0
    epoch: int = 0
    voters: set[str] = field(default_factory=set)


@dataclass
class ManualFailover:
    ends_at: int
    replica: Node | None = None  # On the master, this replica asked for it.
    master_offset: int | None = None
    can_start: bool = False


class State:
    """The driver sets `now` before each step, and afterwards does this, in order:

    1. If `is_unsaved`, it stores nodes.conf. Nothing may be sent before that has succeeded.
    2. It replicates `myself.master`, and holds writes back while `paused_until` is not 0.
    3. It takes the `actions`.
    """

    def __init__(self, options: Options, data: Data, chance: Random, now: int) -> None:
        self.options, self.data, self.chance, self.now = options, data, chance, now
        self.myself = Node(self.new_id(), self.new_id(), options.address, MYSELF | MASTER, now)
        self.nodes = {self.myself.id: self.myself}
        self.owners: list[Node | None] = [None] * SLOTS
        self.disowned = 0  # Their owners no longer claim these slots, so any epoch wins them.
        self.migrating: dict[int, Node] = {}
        self.importing: dict[int, Node] = {}
        self.current_epoch = self.last_vote_epoch = 0
        self.banned_until: dict[str, int] = {}
        self.election: Election | None = None
        self.manual: ManualFailover | None = None
        self.paused_until = 0
        self.is_ok = False
        self.restarted_at = 0  # This is 0 once a restarted node has caught up with the others.
        self.in_minority_at = 0
        self.is_unsaved, self.can_save = True, True
        self.actions: list[Action] = []
        self.sent, self.received = Counter[Kind](), Counter[Kind]()

    def new_id(self) -> str:
        return self.chance.randbytes(20).hex()

    @property
    def peers(self) -> list[Node]:
        return [node for node in self.nodes.values() if not (node is self.myself or node.is_in_handshake)]

    @property
    def voters(self) -> list[Node]:
        """Only the masters that have slots count toward a majority."""
        return [node for node in self.nodes.values() if node.slots]

    @property
    def majority(self) -> int:
        return len(self.voters) // 2 + 1

    def replicas_of(self, master: Node) -> list[Node]:
        return [node for node in self.nodes.values() if node.master is master]

    def add(self, id: str, address: Address, flags: int) -> Node:
        node = self.nodes[id] = Node(id, self.new_id(), address, flags, self.now)
        self.is_unsaved |= not node.is_in_handshake
        return node

    def remove(self, node: Node) -> None:
        self.assign(node.slots, None)
        self.migrating = {slot: other for slot, other in self.migrating.items() if other is not node}
        self.importing = {slot: other for slot, other in self.importing.items() if other is not node}
        del self.nodes[node.id]
        for other in self.nodes.values():
            other.reports.pop(node.id, None)
            if other.master is node:
                other.master = None
        self._leave_master(node)
        self.hang_up(node.link)
        self.hang_up(node.inbound_link)
        self.is_unsaved |= not node.is_in_handshake

    def hang_up(self, link: Link | None) -> None:
        if link is None or link.is_closed:
            return
        node, link.node, link.is_closed = link.node, None, True
        if node is not None and link.is_inbound:
            node.inbound_link = None
        elif node is not None:
            node.link = None
        self.actions.append(HangUp(link))

    def assign(self, slots: int, owner: Node | None) -> None:
        if not slots:
            return
        for node in self.voters:
            node.slots &= ~slots
        for run in ranges_in(slots):
            self.owners[run.start : run.stop] = [owner] * len(run)
        if owner is not None:
            if not owner.slots and any(node.master for node in self.nodes.values()):
                owner.wants_replica = True
            owner.slots |= slots
        self.disowned &= ~slots
        self.is_unsaved = True

    def make_master(self, node: Node) -> None:
        if not node.is_master:
            self._leave_master(node)
            node.flags, node.wants_replica = node.flags & ~REPLICA | MASTER, node.is_replica
            self.is_unsaved = True

    def make_replica(self, node: Node, master: Node | None) -> None:
        """`master` is None if we have not heard of it yet."""
        if node.is_replica and master in (None, node.master):
            return
        self.assign(node.slots, None)
        self._leave_master(node)
        node.flags, node.master = node.flags & ~MASTER | REPLICA, master
        node.wants_replica, node.voted_at, self.is_unsaved = False, 0, True
        if master is not None:
            master.wants_replica = True
            self.set_shard(node, master.shard_id)

    def set_shard(self, node: Node, shard_id: str) -> None:
        if node.shard_id != shard_id:
            node.shard_id, self.is_unsaved = shard_id, True
            for replica in self.replicas_of(node):
                self.set_shard(replica, shard_id)

    def _leave_master(self, node: Node) -> None:
        master, node.master = node.master, None
        if master is not None and not self.replicas_of(master):
            master.wants_replica = False

    def next_epoch(self) -> int:
        self.current_epoch += 1
        self.is_unsaved = True
        return self.current_epoch

    def end_failover(self) -> None:
        self.election, self.manual, self.paused_until = None, None, 0
