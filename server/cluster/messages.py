"""Declares what nodes tell each other. The numbers are those of Redis's bus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

# A node's flags are plain numbers, since enum.IntFlag is slow.
MASTER, REPLICA, SUSPECTED, FAILED, MYSELF, HANDSHAKE, NO_ADDRESS = (1 << bit for bit in range(7))
NO_FAILOVER = 1 << 9


class Kind(IntEnum):
    """The names are those of CLUSTER INFO."""

    PING = 0
    PONG = 1
    MEET = 2
    FAIL = 3
    PUBLISH = 4
    AUTH_REQ = 5
    AUTH_ACK = 6
    UPDATE = 7
    MFSTART = 8
    PUBLISHSHARD = 10


HEARTBEATS = (Kind.PING, Kind.PONG, Kind.MEET)
PUBLICATIONS = (Kind.PUBLISH, Kind.PUBLISHSHARD)


class Address(NamedTuple):
    ip: str = ""
    tcp_port: int = 0
    tls_port: int = 0
    bus_port: int = 0

    def port(self, *, tls: bool) -> int:
        return self.tls_port if tls else self.tcp_port


class Rumour(NamedTuple):
    """This is the sender's opinion of a third node. Its times are Unix times in seconds."""

    id: str
    address: Address
    flags: int
    ping_sent: int = 0
    pong_received: int = 0


@dataclass(slots=True)
class Message:
    """A replica sends its master's `slots` and `config_epoch`. Only an announced IP is in `address`."""

    kind: Kind
    sender: str
    address: Address
    flags: int = MASTER
    master: str | None = None
    current_epoch: int = 0
    config_epoch: int = 0
    slots: int = 0
    offset: int = 0
    is_cluster_ok: bool = False
    is_paused: bool = False  # The master takes no writes, for a manual failover.
    is_manual: bool = False  # The replica asks for votes although its master has not failed.
    knows_extensions: bool = False
    # Heartbeats have these.
    gossip: Sequence[Rumour] = ()
    hostname: str = ""
    human_name: str = ""
    shard_id: str = ""
    forgotten: Mapping[str, int] = field(default_factory=dict)  # Each ID is banned for that many seconds.
    # FAIL names a node, and UPDATE also has its configuration.
    subject: str = ""
    subject_epoch: int = 0
    subject_slots: int = 0
    # Publications have these.
    channel: bytes = b""
    payload: bytes = b""
