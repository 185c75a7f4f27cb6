"""Finds which master has which slots. Each is asked about itself, since gossip about it can be old."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby

from rdbkit.client.connection import Connection, is_error
from rdbkit.errors import BadArgument, Refused, Unreachable
from rdbkit.protocol._slots import SLOTS
from rdbtool.live.servers import Server

_UNFIT = {"fail", "fail?", "handshake", "noaddr"}
_SHOWN_RANGES = 10


class Incomplete(Unreachable):
    kind = "incomplete"
    hint = "Nothing was written. Bring the shard back, or wait for its replica to take over."


class Moving(Refused):
    kind = "migrating"
    hint = "Nothing was written. Try again once the resharding or the failover is over."


@dataclass(frozen=True)
class Node:
    """Two views of a node are equal if no slot and no key can have moved between them."""

    id: str
    server: Server = field(compare=False)
    flags: frozenset[str] = field(compare=False)
    master_id: str
    epoch: int
    slots: frozenset[int]
    migrating: dict[int, str]  # This gives the id of the node that each slot is moving to.
    importing: frozenset[int]
    # This count changes with each imported key. It is None if the server does not report it.
    keys_imported: str | None = None
    offset: int = field(default=0, compare=False)
    replicas: Sequence["Node"] = field(default=(), compare=False)


def is_cluster_node(connection: Connection) -> bool:
    reply = connection.call("CLUSTER", "NODES")
    if is_error(reply) and not re.search("cluster support disabled|unknown", str(reply)):
        connection.refuse("cluster|nodes", str(reply))
    return not is_error(reply)


def masters_of(server: Server) -> list[Node]:
    """Returns the masters in the order of their slots, and checks that each slot has exactly one."""
    with server.connection() as connection:
        if not is_cluster_node(connection):
            raise BadArgument("the server is not a cluster node", path=connection.name, remedy="no_cluster")
        listed, name = nodes_of(connection, server), connection.name
    masters = []
    for node in (each for each in listed if "master" in each.flags and "handshake" not in each.flags):
        replicas = [each for each in listed if each.master_id == node.id and not each.flags & _UNFIT]
        try:
            masters += _own_account(node, replicas) if node.slots or not node.flags & _UNFIT else []
        except Unreachable as error:
            if node.slots and error.kind == "denied":
                raise
            if node.slots:
                cause = f"the shard with slots {slots_text(node.slots)} is down: {error.cause}"
                raise Incomplete(cause, path=error.path) from None
    claims = Counter(slot for node in masters for slot in node.slots)
    if doubled := [slot for slot, count in claims.items() if count > 1]:
        raise Moving(f"slots {slots_text(doubled)} are changing hands, or have two masters", path=name)
    ids = {node.id for node in masters}
    unseen = (slot for node in masters for slot, target in node.migrating.items() if target not in ids)
    if lacking := {*range(SLOTS)} - claims.keys() | {*unseen}:
        cause = f"only {SLOTS - len(lacking):,} of {SLOTS:,} slots are covered, and not {slots_text(lacking)}"
        raise Incomplete(cause, path=name)
    return sorted(masters, key=lambda node: (min(node.slots, default=SLOTS), node.id))


def slot_ranges(slots: Iterable[int]) -> tuple[range, ...]:
    runs = (
        [slot for _, slot in run] for _, run in groupby(enumerate(sorted(slots)), lambda at: at[1] - at[0])
    )
    return tuple(range(run[0], run[-1] + 1) for run in runs)


def slots_text(slots: Iterable[int], limit: int = _SHOWN_RANGES) -> str:
    ranges = [f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in slot_ranges(slots)]
    return ",".join(ranges[:limit]) + (",..." if len(ranges) > limit else "")


def _own_account(node: Node, replicas: Sequence[Node]) -> list[Node]:
    """Asks a node about itself. The result is empty if the node is no longer a master."""
    with node.server.connection() as connection:
        calls = connection.info("commandstats")
        offset = int(connection.info("replication").get("master_repl_offset", 0))
        own = next(each for each in nodes_of(connection, node.server) if "myself" in each.flags)
    imported = calls.get("cmdstat_restore-asking", "").partition(",")[0] if offset or calls else None
    own = replace(own, server=node.server, keys_imported=imported, offset=offset, replicas=replicas)
    return [own] if "master" in own.flags and own.id == node.id else []


def nodes_of(connection: Connection, server: Server) -> list[Node]:
    text = connection.require("CLUSTER", "NODES").decode(errors="replace")
    lines = [line.split() for line in text.splitlines() if line.strip()]
    preference = _preference(connection, server, {_endpoint(words)[2] for words in lines} - {""})
    return [_node(words, server, preference) for words in lines]


def _endpoint(words: list[str]) -> tuple[str, int, str]:
    """Returns a node's address, its port, and its host name, which can be empty."""
    endpoint, _, extras = words[1].partition(",")
    address, _, port = endpoint.partition("@")[0].rpartition(":")
    return address, int(port), extras.partition(",")[0]


def _preference(connection: Connection, server: Server, hostnames: set[str]) -> str:
    """Infers `cluster-preferred-endpoint-type` from the endpoints that the cluster gives to clients."""
    slots = connection.optional("CLUSTER", "SLOTS") or ()
    given = {node[0] and node[0].decode(errors="replace") for _, _, *nodes in slots for node in nodes}
    if None in given:
        return "unknown-endpoint"
    # A certificate is more likely to have a host name than an address.
    if given & hostnames or server.address.uses_tls:
        return "hostname"
    is_named_so = not slots and (server.address.given_host or server.address.places[0][0]) in hostnames
    return "hostname" if is_named_so else "ip"


def _node(words: list[str], server: Server, preference: str) -> Node:
    """Parses `id ip:port@bus[,hostname] flags master ping pong epoch link slots...`."""
    address, port, hostname = _endpoint(words)
    host = {"ip": address, "hostname": hostname or address, "unknown-endpoint": ""}[preference]
    marks = marks_in(" ".join(words[8:]))
    return Node(
        id=words[0],
        server=server.to_node(host, port),
        flags=frozenset(words[2].split(",")),
        master_id=words[3],
        epoch=int(words[6]),
        slots=slots_in(words[8:]),
        migrating={slot: other for slot, way, other in marks if way == ">"},
        importing=frozenset(slot for slot, way, _ in marks if way == "<"),
    )


def slots_in(words: Iterable[str]) -> frozenset[int]:
    ranges = filter(None, (re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", word) for word in words))
    return frozenset(chain.from_iterable(range(int(each[1]), int(each[2] or each[1]) + 1) for each in ranges))


def marks_in(text: str) -> list[tuple[int, str, str]]:
    """Returns each slot in migration, with `>` if it is leaving or `<` if not, and the other node."""
    return [(int(slot), way, other) for slot, way, other in re.findall(r"\[(\d+)-([<>])-(\w+)\]", text)]
