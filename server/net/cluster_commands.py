"""Implements CLUSTER, ASKING, READONLY and READWRITE for a cluster node."""

import ipaddress
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

from rdbkit.protocol._slots import SLOTS, slot_of
from server.cluster import failures, operations, ownership, reports
from server.cluster.machine import Machine
from server.cluster.messages import Address
from server.cluster.node_lines import line_of
from server.cluster.options import BUS_PORT_OFFSET
from server.core.algorithms._numbers import parse_integer
from server.core.arguments import bounded, integer, pairs
from server.core.commands.databases import flushall
from server.core.registry import Handler
from server.core.replies import (
    OK,
    Reply,
    ReplyError,
    Status,
    Verbatim,
    bad_subcommand,
    shown,
    syntax_error,
    wrong_arity,
)
from server.net.client import Client
from server.net.cluster_node import ClusterNode

# A handler takes the client, the node, and the arguments.
HANDLERS: dict[str, Callable[..., Reply]] = {}


def _handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


@contextmanager
def _changing(node: ClusterNode) -> Iterator[Machine]:
    with node.changing() as machine:
        yield machine
    if node.save_problem:
        raise ReplyError(f"error saving the cluster node config: {node.save_problem}")


def _slot(text: bytes) -> int:
    return bounded(text, 0, SLOTS - 1, "Invalid or out of range slot")


def _slot_ranges(name: str, ends: Sequence[bytes]) -> Iterator[int]:
    if len(ends) % 2:
        raise wrong_arity(f"cluster|{name}")
    ranges = [range(_slot(first), _slot(last) + 1) for first, last in pairs(ends)]
    for run in ranges:
        if not run:
            raise ReplyError(f"start slot number {run.start} is greater than end slot number {run.stop - 1}")
    return chain(*ranges)


def _mode(name: bytes, words: Sequence[bytes], *choices: bytes) -> bytes:
    if len(words) > 1:
        raise bad_subcommand("cluster", name)
    if words and words[0].lower() not in choices:
        raise syntax_error()
    return b"".join(words).lower()


@_handles("asking")
def asking(c: Client, _: ClusterNode) -> Reply:
    c.is_asking = c.queue is None  # From inside a transaction or a script, it would outlast them.
    c.refresh()
    return OK


@_handles("readonly")
def readonly(c: Client, _: ClusterNode) -> Reply:
    c.reads_replica = True
    return OK


@_handles("readwrite")
def readwrite(c: Client, _: ClusterNode) -> Reply:
    c.reads_replica = False
    return OK


@_handles("cluster|info")
def info(_: Client, node: ClusterNode) -> Reply:
    fields = reports.summary(node.machine) | {"total_cluster_links_buffer_limit_exceeded": node.bus.overflows}
    return Verbatim("".join(f"{name}:{value}\r\n" for name, value in fields.items()).encode())


@_handles("cluster|myid")
def myid(_: Client, node: ClusterNode) -> Reply:
    return node.machine.myself.id


@_handles("cluster|myshardid")
def myshardid(_: Client, node: ClusterNode) -> Reply:
    return node.machine.myself.shard_id


@_handles("cluster|nodes")
def nodes(c: Client, node: ClusterNode) -> Reply:
    s, tls = node.machine, node.router.naming(c).tls
    return Verbatim("".join(line_of(s, each, tls=tls) + "\n" for each in s.nodes.values()).encode())


@_handles("cluster|replicas", "cluster|slaves")
def replicas(c: Client, node: ClusterNode, node_id: bytes) -> Reply:
    s, tls = node.machine, node.router.naming(c).tls
    if (master := operations.known(s, shown(node_id))).is_replica:
        raise ReplyError("The specified node is not a master")
    return [line_of(s, each, tls=tls) for each in s.replicas_of(master)]


@_handles("cluster|slots")
def slots(c: Client, node: ClusterNode) -> Reply:
    return reports.slots(node.machine, node.router.naming(c))


@_handles("cluster|shards")
def shards(c: Client, node: ClusterNode) -> Reply:
    return reports.shards(node.machine, node.router.naming(c))


@_handles("cluster|links")
def links(_: Client, node: ClusterNode) -> Reply:
    return reports.links(node.machine, node.bus.unsent_bytes)


@_handles("cluster|count-failure-reports")
def count_failure_reports(_: Client, node: ClusterNode, node_id: bytes) -> Reply:
    return failures.count_reports(node.machine, operations.known(node.machine, shown(node_id)))


@_handles("cluster|keyslot")
def keyslot(_: Client, _node: ClusterNode, key: bytes) -> Reply:
    return slot_of(key)


@_handles("cluster|countkeysinslot")
def countkeysinslot(c: Client, _: ClusterNode, slot: bytes) -> Reply:
    if not 0 <= (number := integer(slot)) < SLOTS:
        raise ReplyError("Invalid slot")
    return c.db.by_slot().count_in(number)


@_handles("cluster|getkeysinslot")
def getkeysinslot(c: Client, _: ClusterNode, slot: bytes, count: bytes) -> Reply:
    number, most = integer(slot), integer(count)
    if not 0 <= number < SLOTS or most < 0:
        raise ReplyError("Invalid slot or number of keys")
    return c.db.by_slot().keys_in(number, most)


@_handles("cluster|meet")
def meet(_: Client, node: ClusterNode, ip: bytes, port: bytes, *more: bytes) -> Reply:
    if len(more) > 1:
        raise bad_subcommand("cluster", b"MEET")
    if (number := parse_integer(port)) is None:
        raise ReplyError(f"Invalid base port specified: {shown(port)}")
    if (bus_port := parse_integer(more[0]) if more else number + BUS_PORT_OFFSET) is None:
        raise ReplyError(f"Invalid bus port specified: {shown(more[0])}")
    try:
        host = ipaddress.ip_address(shown(ip))
    except ValueError:
        host = None
    if host is None or b"%" in ip or not (0 < number < 1 << 16 and 0 < bus_port < 1 << 16):
        raise ReplyError(f"Invalid node address specified: {shown(ip)}:{shown(port)}")
    with _changing(node) as s:
        operations.meet(s, Address(str(host), *((0, number) if node.bus.tls else (number, 0)), bus_port))
    return OK


@_handles("cluster|forget")
def forget(_: Client, node: ClusterNode, node_id: bytes) -> Reply:
    with _changing(node) as s:
        operations.forget(s, shown(node_id))
    return OK


@_handles("cluster|addslots")
def addslots(_: Client, node: ClusterNode, *numbers: bytes) -> Reply:
    with _changing(node) as s:
        operations.add_slots(s, [*map(_slot, numbers)])
    return OK


@_handles("cluster|addslotsrange")
def addslotsrange(_: Client, node: ClusterNode, *ends: bytes) -> Reply:
    with _changing(node) as s:
        operations.add_slots(s, _slot_ranges("addslotsrange", ends))
    return OK


@_handles("cluster|delslots")
def delslots(_: Client, node: ClusterNode, *numbers: bytes) -> Reply:
    with _changing(node) as s:
        operations.delete_slots(s, [*map(_slot, numbers)])
    return OK


@_handles("cluster|delslotsrange")
def delslotsrange(_: Client, node: ClusterNode, *ends: bytes) -> Reply:
    with _changing(node) as s:
        operations.delete_slots(s, _slot_ranges("delslotsrange", ends))
    return OK


@_handles("cluster|flushslots")
def flushslots(c: Client, node: ClusterNode) -> Reply:
    if len(c.db.keys):
        raise ReplyError("DB must be empty to perform CLUSTER FLUSHSLOTS.")
    with _changing(node) as s:
        s.assign(s.myself.slots, None)
    return OK


@_handles("cluster|setslot")
def setslot(_: Client, node: ClusterNode, slot: bytes, action: bytes, *more: bytes) -> Reply:
    if node.machine.myself.is_replica:
        raise ReplyError("Please use SETSLOT only with masters.")
    number = _slot(slot)
    with _changing(node) as s:
        match action.lower(), [*map(shown, more)]:
            case b"migrating", [target]:
                operations.migrate_slot(s, number, target)
            case b"importing", [source]:
                operations.import_slot(s, number, source)
            case b"node", [owner]:
                operations.give_slot(s, number, owner)
            case b"stable", []:
                operations.stabilise_slot(s, number)
            case _:
                raise ReplyError("Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP")
    return OK


@_handles("cluster|bumpepoch")
def bumpepoch(_: Client, node: ClusterNode) -> Reply:
    with _changing(node) as s:
        word = b"BUMPED" if ownership.take_highest_epoch(s) else b"STILL"
    return Status(b"%b %d" % (word, s.myself.config_epoch))


@_handles("cluster|set-config-epoch")
def set_config_epoch(_: Client, node: ClusterNode, epoch: bytes) -> Reply:
    with _changing(node) as s:
        operations.set_epoch(s, integer(epoch))
    return OK


@_handles("cluster|saveconfig")
def saveconfig(_: Client, node: ClusterNode) -> Reply:
    with _changing(node) as s:
        s.is_unsaved = True
    return OK


@_handles("cluster|replicate")
def replicate(c: Client, node: ClusterNode, node_id: bytes) -> Reply:
    with _changing(node) as s:
        operations.replicate(s, shown(node_id), has_keys=bool(len(c.db.keys)))
    if (upstream := c.server.replication.upstream) is not None and upstream.drift:
        c.server.replication.follow((upstream.host, upstream.port))
    return OK


@_handles("cluster|failover")
def failover(_: Client, node: ClusterNode, *words: bytes) -> Reply:
    mode = _mode(b"FAILOVER", words, b"force", b"takeover")
    with _changing(node) as s:
        operations.fail_over(s, is_forced=mode == b"force", skips_vote=mode == b"takeover")
    return OK


@_handles("cluster|reset")
def reset(c: Client, node: ClusterNode, *words: bytes) -> Reply:
    mode, was_replica = _mode(b"RESET", words, b"soft", b"hard"), node.machine.myself.is_replica
    if len(c.db.keys) and not was_replica:
        raise ReplyError("CLUSTER RESET can't be called with master nodes containing keys")
    with _changing(node) as s:
        operations.reset(s, is_hard=mode == b"hard")
    if was_replica:
        flushall(c)
        c.log_as(b"FLUSHALL")
    return OK
