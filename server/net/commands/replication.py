"""Implements REPLICAOF, FAILOVER, SYNC, PSYNC, REPLCONF, ROLE, WAIT and INFO's replication section."""

import math
import re
import time
from collections.abc import Sequence

from rdbkit.client.sync import Position
from server.core.algorithms._numbers import parse_integer
from server.core.arguments import bounded, integer, pairs, timeout_from_milliseconds
from server.core.registry import command
from server.core.replies import OK, Block, Reply, ReplyError, Several, Status, shown, syntax_error
from server.net.client import Client
from server.net.failover import Request, is_server, place_of
from server.net.replica_waits import count_reached
from server.net.state import ServerState
from server.persistence.jobs import FAILURES
from server.replication.replica import Replica, State
from server.replication.roles import became_replica

_HOST = re.compile(rb"[\w.:%-]{1,255}")  # The host goes into INFO and redis.conf without escaping.


@command("replicaof", "slaveof")
def replicaof(c: Client, host: bytes, port: bytes) -> Reply:
    if c.server.cluster is not None:
        raise ReplyError("REPLICAOF not allowed in cluster mode.")
    if c.server.failover.request is not None:
        raise ReplyError("REPLICAOF not allowed while failing over.")
    replication, place = c.server.replication, None
    if (host.lower(), port.lower()) != (b"no", b"one"):
        if c.replica is not None or not _HOST.fullmatch(host):
            raise ReplyError(
                "Command is not valid when client is a replica." if c.replica else "Invalid master host"
            )
        place = host.decode(), bounded(port, 0, 65535, complaint="Invalid master port")
    upstream = replication.upstream
    if upstream is not None and place == (upstream.host, upstream.port) and upstream.drift is None:
        return Status(b"OK Already connected to specified master")
    if place is not None:
        if upstream is None:
            c.server.blocked.release_all(became_replica())
        replication.follow(place)
    elif upstream is not None:
        _become_primary(c.server)
    return OK


def _become_primary(server: ServerState) -> None:
    try:
        server.persistence.aof.complete()
    except FAILURES as error:
        problem = f"The log lacks the primary's data, and cannot be rewritten: {error}"
        raise ReplyError(f"{problem}. To go on without a log, CONFIG SET appendonly no.") from None
    server.replication.follow(None)


@command("failover")
def failover(c: Client, *words: bytes) -> Reply:
    server = c.server
    if server.cluster is not None:
        raise ReplyError("FAILOVER not allowed in cluster mode.")
    if [word.lower() for word in words] == [b"abort"]:
        server.failover.reconsider()  # The replica may have taken over since the last tick.
        if server.failover.request is None:
            raise ReplyError("No failover in progress.")
        server.failover.abort("a client has aborted it")
        return OK
    request, replicas = _failover_request(words), [*filter(is_server, server.replication.replicas)]
    if server.failover.request is not None:
        raise ReplyError("FAILOVER already in progress.")
    if server.replication.upstream is not None:
        raise ReplyError("FAILOVER is not valid when server is a replica.")
    if not replicas:
        raise ReplyError("FAILOVER requires connected replicas.")
    if request.forces and (request.target is None or request.deadline == math.inf):
        raise ReplyError("FAILOVER with force option requires both a timeout and target HOST and IP.")
    if request.target is not None:
        if not (states := [each.state for each in replicas if place_of(each) == request.target]):
            raise ReplyError("FAILOVER target HOST and PORT is not a replica.")
        if State.ONLINE not in states:
            raise ReplyError("FAILOVER target replica is not online.")
    server.failover.start(request)
    return OK


def _failover_request(words: Sequence[bytes]) -> Request:
    target, deadline, forces, unread = None, math.inf, False, [word.lower() for word in words]
    while unread:
        match unread:
            case [b"timeout", text, *unread] if deadline == math.inf:
                if (milliseconds := integer(text)) <= 0:
                    raise ReplyError("FAILOVER timeout must be greater than 0")
                deadline = time.monotonic() + milliseconds / 1000
            case [b"to", host, port, *unread] if target is None:
                target = shown(host), integer(port)
            case [b"force", *unread] if not forces:
                forces = True
            case _:
                raise syntax_error()
    return Request(target, deadline, forces)


@command("sync")
def sync(c: Client) -> Reply:
    return _serve(c, None, is_psync=False)


@command("psync")
def psync(c: Client, replication_id: bytes, offset: bytes, *more: bytes) -> Reply:
    reached = None if replication_id == b"?" else Position(shown(replication_id), integer(offset) - 1)
    if more and more[0].lower() == b"failover":
        _take_over(c.server, shown(replication_id))
    return _serve(c, reached, is_psync=True)


def _take_over(server: ServerState, replication_id: str) -> None:
    if server.cluster is not None:
        raise ReplyError("FAILOVER not allowed in cluster mode.")
    if server.replication.upstream is None or server.failover.request is not None:
        raise ReplyError("PSYNC FAILOVER can't be sent to a master.")
    if replication_id != server.replication.feed.id:
        raise ReplyError("PSYNC FAILOVER replid must match my replid.")
    _become_primary(server)


def _serve(c: Client, reached: Position | None, *, is_psync: bool) -> Reply:
    if c.server.failover.request is not None:
        raise ReplyError("Can't SYNC while failing over", "NOMASTERLINK")
    if c.replica is None:
        replica = Replica(c.connection, c.introduction, acknowledges=is_psync)
        c.server.replication.serve(replica, reached, c.become_replica)
    return Several()


@command("replconf")
def replconf(c: Client, *arguments: bytes) -> Reply:
    if len(arguments) % 2:
        raise syntax_error()
    said = c.introduction
    if arguments and arguments[0].lower() == b"ack":
        offset, synced_offset, *_ = (parse_integer(word) or 0 for word in (*arguments[1::2], b"0"))
        if c.replica is not None:
            c.server.replication.acknowledged(c.replica, offset, synced_offset)
            c.server.replica_waits.reconsider()
        return Several()
    for option, value in pairs(arguments):
        match option.lower():
            case b"listening-port":
                said.port = bounded(value, -1, 65535)
            case b"ip-address" if _HOST.fullmatch(value):
                said.host = value.decode()
            case b"capa":
                said.abilities |= {value.lower()} & {b"psync2", b"rdbkit", b"rdb-channel-repl"}
            case b"version":
                said.valkey_version = shown(value[:20])
            case b"rdb-only":
                said.wants_only_snapshot = bool(bounded(value, 0, 1))
            case _:
                raise ReplyError(f"Unrecognized REPLCONF option: {shown(option[:100])}")
    return OK


@command("role")
def role(c: Client) -> Reply:
    replication = c.server.replication
    if (upstream := replication.upstream) is not None:
        offset = replication.feed.offset if upstream.applier else -1
        return ["slave", upstream.host, upstream.port, upstream.state, offset]
    online = (each for each in replication.replicas if each.state is State.ONLINE)
    return [
        "master",
        replication.feed.offset,
        [[each.host, str(each.said.port), str(each.offset)] for each in online],
    ]


@command("wait")
def wait(c: Client, replicas: bytes, timeout: bytes) -> Reply:
    replication = c.server.replication
    if replication.upstream is not None:
        raise ReplyError("WAIT cannot be used with replica instances.")
    wanted, timeout_ms = integer(replicas), timeout_from_milliseconds(timeout, c.now_ms)
    offset = replication.feed.written_until
    if (count := count_reached(replication.feed, offset, on_disk=False)) >= wanted or c.queue is not None:
        return count
    c.server.replica_waits.add(c, offset, wanted, block := Block((), object, timeout_ms, on_timeout=count))
    return block


def replication_fields(server: ServerState) -> dict[str, object]:
    replication, settings, now = server.replication, server.settings, time.monotonic()
    feed, upstream = replication.feed, replication.upstream
    fields: dict[str, object] = {"role": "slave" if upstream else "master"}
    if upstream is not None:
        applier = upstream.applier
        fields |= {
            "master_host": upstream.host,
            "master_port": upstream.port,
            "master_link_status": "up" if upstream.state == "connected" else "down",
            "master_last_io_seconds_ago": int(now - applier.heard_at) if applier else -1,
            "master_sync_in_progress": int(upstream.state == "sync"),
            **dict.fromkeys(("slave_read_repl_offset", "slave_repl_offset"), feed.offset),
            # Sentinel must not promote a replica that has stopped.
            "slave_priority": 0 if upstream.drift else settings["replica-priority"],
            "slave_read_only": 1,
            "replica_announced": int(settings.flag("replica-announced")),
        }
        if applier is None:
            fields["master_link_down_since_seconds"] = (
                int(now - upstream.down_since) if upstream.has_been_up else -1
            )
        if upstream.drift:
            fields["master_link_stopped_because"] = upstream.drift
    fields["connected_slaves"] = len(replication.replicas)
    if settings.number("min-replicas-to-write"):
        fields["min_slaves_good_slaves"] = replication.good_replicas
    for number, each in enumerate(replication.replicas):
        place = f"ip={each.host},port={each.said.port}"
        fields[f"slave{number}"] = (
            f"{place},state={each.state},offset={each.offset},lag={int(each.silent_seconds)}"
        )
    return fields | {
        "master_failover_state": server.failover.state,
        "master_replid": feed.id,
        "master_replid2": feed.previous_id,
        "master_repl_offset": feed.offset,
        "second_repl_offset": feed.previous_end + 1 if feed.previous_end >= 0 else -1,
        "repl_backlog_active": int(feed.is_active),
        "repl_backlog_size": feed.backlog_bytes,
        "repl_backlog_first_byte_offset": feed.offset - len(feed.backlog) + 1 if feed.is_active else 0,
        "repl_backlog_histlen": len(feed.backlog),
    }
