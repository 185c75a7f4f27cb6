"""Holds what we know of one node, and of a connection to it. Times are Unix times in milliseconds, or 0."""

from dataclasses import dataclass, field

from server.cluster.messages import FAILED, HANDSHAKE, MASTER, NO_ADDRESS, REPLICA, SUSPECTED, Address


@dataclass(eq=False, slots=True)
class Link:
    """Each node dials every other one, and sends its pings there. So a pair of nodes has two links."""

    created_at: int
    is_inbound: bool
    peer_ip: str
    own_ip: str = ""
    node: "Node | None" = None  # An inbound link has none until a known node speaks on it.
    heard_at: int = 0
    is_closed: bool = False


@dataclass(eq=False, slots=True)
class Node:
    """A node has a made-up ID until its handshake ends."""

    id: str
    shard_id: str
    address: Address
    flags: int
    created_at: int = 0
    master: "Node | None" = field(default=None, repr=False)
    config_epoch: int = 0
    slots: int = field(default=0, repr=False)
    offset: int = 0
    hostname: str = ""
    human_name: str = ""
    link: Link | None = field(default=None, repr=False)
    inbound_link: Link | None = field(default=None, repr=False)
    knows_extensions: bool = False
    must_be_met: bool = False  # It gets MEET in place of PING, until it shows that it knows us.
    ping_sent: int = 0  # This is the time of the oldest ping that has no answer.
    pong_received: int = 0
    heard_at: int = 0
    failed_at: int = 0
    reports: dict[str, int] = field(default_factory=dict)  # These masters last said then that it is down.
    voted_at: int = 0  # We voted for one of its replicas then.
    wants_replica: bool = False  # A spare replica of another master may come over if it has none.
    orphaned_at: int = 0

    @property
    def is_master(self) -> bool:
        return bool(self.flags & MASTER)

    @property
    def is_replica(self) -> bool:
        return bool(self.flags & REPLICA)

    @property
    def is_in_handshake(self) -> bool:
        return bool(self.flags & HANDSHAKE)

    @property
    def has_address(self) -> bool:
        return bool(self.address.ip) and not self.flags & NO_ADDRESS

    @property
    def has_failed(self) -> bool:
        """A majority of the masters agreed on that."""
        return bool(self.flags & FAILED)

    @property
    def seems_down(self) -> bool:
        return bool(self.flags & (SUSPECTED | FAILED))

    @property
    def leader(self) -> "Node":
        """Returns the node whose slots and epoch this one speaks for."""
        return self.master or self
